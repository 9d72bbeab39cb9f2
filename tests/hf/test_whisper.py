"""Whisper, beside transformers."""

import numpy as np
import pytest
import torch
import transformers
from support.cases import chat
from support.cases.chat import folder_of

import slimtensor as st
from slimtensor import hf

WINDOW = 6400  # samples
FEATURES = np.random.default_rng(0).standard_normal((1, 80, 40), np.float32)


def noise(count):
    """Louder in some parts, so that the features of one depend on the others."""
    return (np.random.default_rng(count).standard_normal(count) * np.geomspace(1e-5, 0.3, count)).astype(np.float32)


def features_of(samples):
    extractor, padded = transformers.WhisperFeatureExtractor(), np.pad(samples, (0, max(WINDOW - len(samples), 0)))
    options = {"truncation": False, "padding": "longest", "sampling_rate": 16000, "return_tensors": "pt"}
    return extractor(padded, **options).input_features


@pytest.fixture
def generator(tmp_path):
    with hf.Generator(folder_of(chat.whisper, tmp_path)) as made:
        yield made


@pytest.mark.parametrize(
    ("stored", "given"),
    [
        ({}, {}),
        ({}, {"task": "translate"}),
        ({}, {"language": "German", "task": "translate"}),
        ({}, {"language": "<|fr|>", "num_beams": 3}),
        ({"language": "french"}, {}),
        ({"language": "french"}, {"language": "de"}),
        ({"forced_decoder_ids": [[1, 93], [2, 94], [3, 98]]}, {}),
        ({"forced_decoder_ids": [[1, None], [2, 95]]}, {}),
        ({"forced_decoder_ids": [[1, 93], [2, 94]]}, {"language": "en"}),
        ({"max_new_tokens": None, "max_length": 5, "begin_suppress_tokens": list(range(50))}, {}),
    ],
)
def test_the_first_tokens_and_the_reply(stored, given, tmp_path):
    model, stored = chat.listener(), {"max_new_tokens": 6, "suppress_tokens": list(range(89, 120)), **stored}
    for name, value in stored.items():
        setattr(model.generation_config, name, value)
    wanted = model.generate(torch.tensor(FEATURES), return_dict_in_generate=True, **given).sequences[0].tolist()
    generator = hf.Generator(folder_of(chat.whisper, tmp_path, **stored))
    reply = list(generator.generate(FEATURES, **given))
    assert generator.tokens == wanted
    assert generator.generate_all([FEATURES, FEATURES[0]], **given) == [reply] * 2


@pytest.mark.parametrize("count", [1000, WINDOW, 5 * WINDOW + 777])
@pytest.mark.parametrize("given", [{}, {"language": "de", "num_beams": 2}, {"sequence_bias": [[[89], 4.0]]}])
def test_the_segments_of_a_recording_of_any_length(generator, count, given):
    samples, options = noise(count), {"max_new_tokens": 12, **given}
    features = features_of(samples)
    np.testing.assert_allclose(generator._whisper.features(samples), features[0], atol=1e-3)
    (wanted,) = chat.listener().generate(features, return_timestamps=True, return_segments=True, **options)["segments"]
    for sound in samples, features.numpy():
        got = list(generator.transcribe(sound, **options))
        assert [segment.ids for segment in got] == [segment["tokens"].tolist() for segment in wanted]
        np.testing.assert_allclose([segment[:2] for segment in got], [(s["start"], s["end"]) for s in wanted])
    assert generator.tokens == []


@pytest.mark.parametrize(
    ("sound", "given", "message"),
    [
        (np.zeros((3000, 2)), {}, r"Mix its 2 channels into one, as with samples.mean\(1\)"),
        (np.zeros((2, 3000)), {}, r"samples.mean\(0\)"),
        (np.zeros((128, 40)), {}, r"input features of shape \(80, frames\)"),
        (np.zeros(100, np.int16), {}, "divide them by 32768"),
        (np.full(100, np.nan), {}, "not finite"),
        (np.zeros(100), {"language": "polish"}, "'polish' is not known.*de, en, fr"),
        (np.zeros(100), {"task": "sing"}, "the task must be one of transcribe, translate"),
        (np.zeros(100), {"forced_decoder_ids": [[2, 94]]}, "with no gap"),
        (np.zeros(100), {"no_speech_threshold": 0.6}, "give no_speech_threshold=None"),
    ],
)
def test_what_is_wrong_is_said_in_the_users_terms(generator, sound, given, message):
    for method in generator.generate, generator.transcribe:
        with pytest.raises(st.SlimTensorError, match=message):
            method(sound, **given)


def test_each_method_points_to_the_other(generator, tmp_path):
    with pytest.raises(st.InputError, match=r"transcribe\(\) takes any length"):
        generator.generate(noise(WINDOW + 1))
    assert list(generator.transcribe(np.zeros(0))) == []
    with pytest.raises(st.InputError, match="is for Whisper"):
        hf.Generator(folder_of(chat.llama, tmp_path / "llama")).transcribe(noise(100))
