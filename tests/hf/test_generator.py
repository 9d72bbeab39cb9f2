"""hf.Generator, on a small Llama."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from support.cases import assert_close, chat
from support.gpu import needs_cuda

import slimtensor as st
from slimtensor import hf
from slimtensor.hf._sampling import Sampler

SYSTEM = [7, 8, 9, 10, 11]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "model.pt2").symlink_to(chat.on_cpu.path)
    (tmp_path / "generation_config.json").write_text("{}")
    return tmp_path


@pytest.fixture
def generator(folder):
    with hf.Generator(folder) as made:
        yield made


def expected(prompt, count, **settings):
    return (
        chat.small("llama")
        .generate(torch.tensor([prompt]), max_new_tokens=count, **settings)[0, len(prompt) :]
        .tolist()
    )


def test_eight_conversations_at_once_give_the_tokens_of_transformers(generator):
    def reply(prompt):
        with generator.clone() as own:
            return list(own.generate(prompt, max_new_tokens=32))

    prompts = [list(range(20 + at, 21 + 2 * at)) for at in range(8)]
    generator.generate(SYSTEM, max_new_tokens=0)
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(reply, prompts)) == [expected(SYSTEM + prompt, 32) for prompt in prompts]
    assert len(list(generator.generate([1]))) == 96 - len(SYSTEM) - 1


def test_a_conversation_goes_on_from_a_reply_that_was_left_unfinished(generator):
    reply = generator.generate(SYSTEM)
    said = [next(reply), next(reply)]
    assert list(generator.generate([5], max_new_tokens=8)) == expected([*SYSTEM, *said, 5], 8)
    with pytest.raises(st.InputError, match="this reply ended"):
        next(reply)
    generator.reset()
    assert list(generator.generate([5], max_new_tokens=8)) == expected([5], 8)


@pytest.mark.parametrize(
    ("ids", "options", "message"),
    [
        ([3] * 91, {}, "has 91 tokens, and the conversation has room for 90"),
        ([300], {}, "from 0 to 299, got 300"),
        ("text", {}, "expected the token ids of one text"),
        ([[1], [2]], {}, "expected the token ids of one text"),
        ([], {}, "has no tokens"),
        ([3], {"top_p": 0}, "top_p must be above 0"),
        ([3], {"max_new_tokens": -1}, "max_new_tokens must be"),
    ],
)
def test_a_refused_prompt_leaves_the_conversation_as_it_was(generator, ids, options, message):
    generator.generate(SYSTEM, max_new_tokens=0)
    with pytest.raises(st.InputError, match=message):
        generator.generate(ids, **options)
    assert list(generator.generate([4], max_new_tokens=4)) == expected([*SYSTEM, 4], 4)


@pytest.mark.parametrize(
    "make",
    [
        lambda plain: {"eos_token_id": [plain[5]]},
        lambda plain: {"eos_token_id": plain[2], "min_new_tokens": 4},
        lambda plain: {"repetition_penalty": 0.3},
        lambda plain: {"repetition_penalty": 0.1, "no_repeat_ngram_size": 2},
        lambda plain: {"bad_words_ids": [plain[2:4]], "forced_eos_token_id": 2},
        lambda plain: {"suppress_tokens": plain[3:5]},
        lambda plain: {"begin_suppress_tokens": plain[:1]},
    ],
)
def test_the_settings_of_the_model_are_followed(folder, make):
    settings = make(plain := expected(SYSTEM, 24))
    (folder / "generation_config.json").write_text(json.dumps({**settings, "max_new_tokens": 24}))
    with hf.Generator(folder) as generator:
        assert list(generator.generate(SYSTEM)) == expected(SYSTEM, 24, **settings) != plain


def test_a_seed_repeats_the_draws(generator):
    def draw(seed):
        generator.reset()
        return list(generator.generate(SYSTEM, max_new_tokens=12, temperature=1, seed=seed))

    assert draw(1) == draw(1) != draw(2)


@pytest.mark.parametrize("cut", [{"top_p": 0.75}, {"top_k": 2}])
def test_sampling_follows_the_probabilities_of_the_likeliest_tokens(cut):
    sample, logits = Sampler({}, 0, temperature=2, **cut), 2 * np.log([0.05, 0.5, 0.15, 0.3])
    shares = np.bincount([sample(logits, [], 0) for _ in range(2000)], minlength=4) / 2000
    np.testing.assert_allclose(shares, [0, 0.625, 0, 0.375], atol=0.03)


def test_only_the_cache_is_state():
    with st.load(chat.on_cpu.path) as model:
        state = [weight.name for weight, is_state in model._runner.weights if is_state]
    assert sorted(state) == [f"kv_cache.{name}" for name in ("keys0", "keys1", "length", "values0", "values1")]


@needs_cuda
def test_the_same_export_runs_on_cuda():
    with st.load(chat.on_cuda.path) as model, torch.no_grad():
        model(np.array([SYSTEM]))
        with model.clone() as clone:
            for each, token in (clone, 3), (model, 4):
                wanted = chat.small("llama")(torch.tensor([[*SYSTEM, token]])).logits[:, -1].numpy()
                assert_close(each(np.array([[token]]))["logits"], wanted, 2e-3)
