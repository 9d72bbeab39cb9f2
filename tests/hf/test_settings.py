"""A generation setting gives transformers' tokens, or is refused by its name."""

import numpy as np
import pytest
import torch
import transformers
from support.cases import chat
from support.cases.chat import PROMPTS, folder_of, generating, reply_of

import slimtensor as st
from slimtensor import hf
from slimtensor.hf._sampling import Scoring
from slimtensor.hf._settings import SETTINGS, settle

# Each is made from the reply that the model gives without it.
CHANGES = [
    lambda plain: {"eos_token_id": [plain[5]]},
    lambda plain: {"eos_token_id": plain[2], "min_new_tokens": 4},
    lambda plain: {"eos_token_id": plain[3], "min_length": 40, "min_new_tokens": 1},
    lambda plain: {"eos_token_id": 7, "exponential_decay_length_penalty": (2, 1.5)},
    lambda plain: {"repetition_penalty": 0.3},
    lambda plain: {"repetition_penalty": 0.1, "no_repeat_ngram_size": 2},
    lambda plain: {"encoder_repetition_penalty": 9.0, "encoder_no_repeat_ngram_size": 2},
    lambda plain: {"bad_words_ids": [plain[2:4]], "forced_eos_token_id": 3},
    lambda plain: {"sequence_bias": [[plain[1:3], -100.0], [[plain[1], 11], 50.0], [[12], 1.0]]},
    lambda plain: {"suppress_tokens": plain[3:5]},
    lambda plain: {"begin_suppress_tokens": plain[:1]},
    lambda plain: {"num_beams": 4, "length_penalty": 2.0, "early_stopping": True, "no_repeat_ngram_size": 1},
    lambda plain: {"num_beams": 3, "repetition_penalty": 5.0, "renormalize_logits": True},
]


@pytest.mark.parametrize("name", ["llama", "bart"])
def test_settings_that_are_stored_or_given_are_followed(name, tmp_path):
    model, made = generating(name), getattr(chat, name)
    plain = reply_of(model, PROMPTS[0], max_new_tokens=12)
    for change in CHANGES:
        settings = {**change(plain), "max_new_tokens": 12}
        wanted = [reply_of(model, prompt, **settings) for prompt in PROMPTS]
        assert wanted[0] != plain, settings
        assert hf.Generator(folder_of(made, tmp_path, **settings)).generate_all(PROMPTS) == wanted, settings
        assert list(hf.Generator(folder_of(made, tmp_path)).generate(PROMPTS[0], **settings)) == wanted[0], settings


@pytest.mark.parametrize("name", ["llama", "t5", "doge"])
@pytest.mark.parametrize(("early", "penalty"), [(True, 1.0), (False, 2.0), (False, -1.0), ("never", 1.0)])
def test_beams_that_stop_at_different_lengths(name, early, penalty, tmp_path):
    model = generating(name)
    settings = {"num_beams": 3, "max_new_tokens": 20, "early_stopping": early, "length_penalty": penalty}
    settings["eos_token_id"] = list(range(3, 99, 9))
    wanted = [reply_of(model, prompt, **settings) for prompt in PROMPTS]
    assert hf.Generator(folder_of(getattr(chat, name), tmp_path)).generate_all(PROMPTS, **settings) == wanted


def test_the_first_token_can_be_forced_for_each_call(tmp_path):
    model, generator = generating("bart"), hf.Generator(folder_of(chat.bart, tmp_path, forced_bos_token_id=90))
    for token, beams in (91, 1), (92, 4), (None, 1):
        settings = {"forced_bos_token_id": token, "num_beams": beams, "max_length": 9}
        assert list(generator.generate(PROMPTS[0], **settings)) == reply_of(model, PROMPTS[0], **settings)


@pytest.mark.parametrize(
    "cuts",
    [
        {"top_k": 5},
        {"top_p": 0.6, "top_k": 0},
        {"min_p": 0.3},
        {"min_p": 1.0},
        {"typical_p": 0.5},
        {"epsilon_cutoff": 0.03},
        {"eta_cutoff": 0.3},
        {"top_k": 20, "top_p": 0.9, "min_p": 0.1, "typical_p": 0.9},
    ],
)
def test_the_tokens_that_may_be_drawn_are_those_of_transformers(cuts):
    config = transformers.GenerationConfig(**{"do_sample": True, "temperature": 1.3, "top_k": 50, **cuts})
    processors = chat.small("llama")._get_logits_processor(config, 1, device="cpu")
    scoring = Scoring(settle({}, {"temperature": 1.3, **cuts}, 300, False), 1, 9, [])
    for logits in 2 * np.random.default_rng(0).standard_normal((20, 300), np.float32):
        wanted = processors(torch.tensor([[1]]), torch.tensor(logits[None]))[0].numpy()
        kept, scores = scoring.narrow(logits)
        assert kept.tolist() == np.flatnonzero(wanted > -np.inf).tolist()
        np.testing.assert_allclose(scores, wanted[kept], 1e-5)


def test_draws_follow_the_probabilities():
    scoring = Scoring(settle({}, {"temperature": 2, "top_k": 2}, 4, False), 0, 9, [])
    logits, random = 2 * np.log([0.05, 0.5, 0.15, 0.3]), np.random.default_rng(0)
    shares = np.bincount([scoring.draw(logits, random) for _ in range(2000)], minlength=4) / 2000
    np.testing.assert_allclose(shares, [0, 0.625, 0, 0.375], atol=0.03)


@pytest.mark.parametrize("beams", [1, 3])
def test_a_seed_repeats_the_draws_in_any_company(beams, tmp_path):
    generator = hf.Generator(folder_of(chat.llama, tmp_path))
    settings = {"max_new_tokens": 12, "temperature": 3, "num_beams": beams}
    alone = [list(generator.clone().generate(prompt, seed=1, **settings)) for prompt in PROMPTS]
    assert generator.generate_all(PROMPTS, seed=1, **settings) == alone
    assert generator.generate_all(PROMPTS, seed=2, **settings) != alone


def test_every_setting_of_transformers_is_in_the_table():
    assert {name for name in vars(transformers.GenerationConfig()) if name[0] != "_"} <= SETTINGS.keys()


def test_a_neutral_value_changes_nothing():
    plain = settle({}, {}, 300, True)
    for name in SETTINGS.keys() - {"temperature", "top_k", "top_p"}:  # which turn sampling on
        assert settle({}, {name: SETTINGS[name].neutral}, 300, True) == plain, name


@pytest.mark.parametrize(
    ("name", "value", "off", "error"),
    [
        ("guidance_scale", 3.0, 1, st.UnsupportedError),
        ("num_return_sequences", 2, 1, st.UnsupportedError),
        ("stop_strings", ["."], None, st.UnsupportedError),
        ("do_sample", "false", False, st.InputError),
        ("num_beams", 2.5, 1, st.InputError),
        ("sequence_bias", [[[300], 1.0]], None, st.InputError),
    ],
)
def test_a_setting_that_cannot_take_effect_is_refused_until_it_is_turned_off(name, value, off, error, tmp_path):
    generator = hf.Generator(folder_of(chat.llama, tmp_path, **{name: value}))
    for given in {}, {name: value}:
        with pytest.raises(error, match=f"give {name}={off}" if error is st.UnsupportedError else name):
            generator.generate([5], **given)
    wanted = reply_of(generating("llama"), [5], max_new_tokens=3)
    assert list(generator.generate([5], max_new_tokens=3, **{name: off})) == wanted


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"num_beam": 2}, "did you mean num_beams"),
        ({"language": "de"}, "Whisper"),
        ({"output_scores": True}, "output_"),
    ],
)
def test_what_is_given_in_vain_is_refused(given, message):
    with pytest.raises(st.SlimTensorError, match=message):
        settle({}, given, 300, False)
