"""hf.Generator: conversations, their shared steps and their cache."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from cudasim import control
from support.cases import chat
from support.cases.chat import PROMPTS, folder_of, generating, reply_of
from support.gpu import needs_cuda

import slimtensor as st
from slimtensor import hf
from slimtensor.hf import _cache

SYSTEM = [7, 8, 9, 10, 11]


@pytest.fixture
def generator(tmp_path):
    with hf.Generator(folder_of(chat.llama, tmp_path)) as made:
        yield made


def expected(prompt, count, **settings):
    return reply_of(generating("llama"), prompt, max_new_tokens=count, **settings)


def watch_steps(generator):
    """A list that gets, for each step, how many tokens each row has."""
    engine, steps = generator._scheduler._engine, []
    read = engine.read
    engine.read = lambda rows: steps.append([len(row.ids) for row in rows]) or read(rows)
    return steps


def pages_in_use(generator):
    cache = generator._scheduler._engine._cache
    return len(cache.array) - len(cache._free)


@pytest.mark.parametrize("name", ["llama", "doge", "bart", "bart_over_buffers", "t5"])
def test_many_inputs_in_one_call(name, tmp_path):
    wanted = [reply_of(generating(name), prompt, max_new_tokens=20) for prompt in PROMPTS]
    with hf.Generator(folder_of(getattr(chat, name), tmp_path)) as generator:
        assert generator.generate_all(iter(PROMPTS * 10), max_new_tokens=20) == wanted * 10
        assert generator.generate_all([]) == generator.tokens == []
        with pytest.raises(st.InputError, match="input 1: token ids are from"):
            generator.generate_all([[5], [-1]])


@pytest.mark.parametrize(("made", "model"), [(chat.llama, generating("llama")), (chat.on_cpu, chat.small("llama"))])
def test_clones_on_threads_go_on_from_a_shared_start(made, model, tmp_path):
    def reply(prompt):
        with generator.clone() as own:
            return list(own.generate(prompt, max_new_tokens=20))

    generator = hf.Generator(folder_of(made, tmp_path))
    generator.generate(SYSTEM, max_new_tokens=0)
    wanted = [reply_of(model, SYSTEM + prompt, max_new_tokens=20) for prompt in PROMPTS]
    with ThreadPoolExecutor(80) as pool:
        assert list(pool.map(reply, PROMPTS * 20)) == wanted * 20
    assert generator.generate_all(PROMPTS, max_new_tokens=20) == wanted
    assert generator.tokens == SYSTEM
    assert len(list(generator.generate([1]))) == int(generator.metadata["capacity"]) - len(SYSTEM) - 1


def test_a_reply_goes_on_while_a_long_prompt_is_read_in_parts(generator):
    steps, long = watch_steps(generator), np.random.default_rng(0).integers(3, 300, 600).tolist()
    first = generator.clone().generate(SYSTEM, max_new_tokens=30)
    second = generator.generate(long, max_new_tokens=8)
    assert steps == [[5], *[[1, 128]] * 4, [1, 88]]
    assert (list(second), list(first)) == (expected(long, 8), expected(SYSTEM, 30))


def test_a_request_that_fails_or_is_left_does_not_disturb_the_others(generator):
    engine = generator._scheduler._engine
    read = engine.read

    def failing(rows):
        results = read(rows)
        if any(row.ids == [13, 13] for row in rows):
            raise st.RunError("unlucky")
        return results

    engine.read = failing
    steps = watch_steps(generator)
    kept, left = (generator.clone().generate(SYSTEM, max_new_tokens=count) for count in (40, 500))
    with pytest.raises(st.RunError, match="unlucky"):
        generator.generate([13, 13])
    with pytest.raises(st.RunError, match="input 0: the highest score"):
        generator.generate_all([[5]], suppress_tokens=list(range(300)))
    assert (list(kept), generator.tokens) == (expected(SYSTEM, 40), [])
    assert steps[-20:] == [[1]] * 20
    assert next(left) == expected(SYSTEM, 1)[0]


def test_an_interruption_leaves_every_reply_able_to_go_on(generator):
    def interrupt(rows):
        del engine.read
        engine.read(rows)
        raise KeyboardInterrupt

    engine, other = generator._scheduler._engine, generator.clone().generate(SYSTEM, max_new_tokens=9)
    engine.read = interrupt
    with pytest.raises(KeyboardInterrupt):
        generator.generate([5])
    assert (list(other), list(generator.generate([6], max_new_tokens=4))) == (expected(SYSTEM, 9), expected([6], 4))


def test_clones_and_beams_share_their_past_and_give_back_their_pages(generator, monkeypatch):
    monkeypatch.setattr(_cache, "_KEPT_BYTES", 0)
    gc.disable()
    try:
        start = list(range(3, 163))
        generator.generate(start, max_new_tokens=0)
        clones = [generator.clone() for _ in range(200)]
        assert pages_in_use(generator) == 10
        assert {tuple(clone.generate([5], max_new_tokens=3)) for clone in clones} == {(*expected([*start, 5], 3),)}
        assert pages_in_use(generator) == 210
        clones[0].generate([6])
        clones.clear()
        wanted = expected([*start, 5], 20, num_beams=4)
        assert list(generator.generate([5], max_new_tokens=20, num_beams=4)) == wanted
        assert pages_in_use(generator) == 12
        assert list(generator.generate([6], max_new_tokens=4)) == expected([*start, 5, *wanted, 6], 4)
        generator.reset()
        assert pages_in_use(generator) == 0
    finally:
        gc.enable()


def test_a_conversation_goes_on_from_a_reply_that_was_left_unfinished(generator):
    reply = generator.generate(SYSTEM)
    said = [next(reply), next(reply)]
    generator.generate_all([[4]], max_new_tokens=5)  # meanwhile the reply gets ahead of its reader
    assert list(generator.generate([5], max_new_tokens=8)) == expected([*SYSTEM, *said, 5], 8)
    with pytest.raises(st.InputError, match="this reply ended"):
        next(reply)
    generator.reset()
    assert list(generator.generate([5], max_new_tokens=8)) == expected([5], 8)


@pytest.mark.parametrize(
    ("ids", "options", "message"),
    [
        ([3] * 635, {}, "has 635 tokens, and the conversation has room for 634"),
        ([300], {}, "from 0 to 299, got 300"),
        ("text", {}, "expected the token ids of one text"),
        ([[1], [2]], {}, "expected the token ids of one text"),
        ([[1], [2, 3]], {}, "expected the token ids of one text"),
        ([], {}, "has no tokens"),
        ([3], {"top_p": 0}, "top_p must be above 0"),
        ([3], {"max_new_tokens": -1}, "max_new_tokens must be"),
        ([3], {"max_length": 6}, "max_length is 6, and 6 tokens"),
        ([3], {"seed": -1}, "the seed must be"),
    ],
)
def test_a_refused_prompt_leaves_the_conversation_as_it_was(generator, ids, options, message):
    generator.generate(SYSTEM, max_new_tokens=0)
    with pytest.raises(st.InputError, match=message):
        generator.generate(ids, **options)
    assert list(generator.generate([4], max_new_tokens=4)) == expected([*SYSTEM, 4], 4)


def test_a_clone_outlives_its_closed_origin(generator):
    generator.generate(SYSTEM, max_new_tokens=0)
    clone = generator.clone()
    generator.close()
    with pytest.raises(st.InputError, match="closed"):
        generator.generate([4])
    assert list(clone.generate([4], max_new_tokens=4)) == expected([*SYSTEM, 4], 4)


def test_the_package_holds_no_cache():
    with st.load(chat.llama.path) as model:
        assert not any(is_state for _, is_state in model._runner.weights)


@needs_cuda
def test_the_same_export_runs_on_cuda(tmp_path):
    wanted = [reply_of(chat.small("llama"), prompt, max_new_tokens=5) for prompt in PROMPTS[1::2]]
    with hf.Generator(folder_of(chat.on_cuda, tmp_path)) as generator:
        generator.generate(PROMPTS[1], max_new_tokens=0)
        first = list(generator.clone().generate([wanted[0][0]], max_new_tokens=2))
        second = list(generator.clone().generate([wanted[0][0]], max_new_tokens=2))  # in a copy of the page
        assert first == second == wanted[0][1:3]
        generator.reset()
        before = control.graph_launches() if control.active() else None
        assert generator.generate_all([*PROMPTS[1::2], PROMPTS[1]], max_new_tokens=5) == [*wanted, wanted[0]]
        assert before is None or control.graph_launches() == before + 3  # all steps of one token but the first
