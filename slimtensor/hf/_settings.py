"""transformers' generation settings: what each may be, and which of them are served."""

import difflib
import math
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any, NamedTuple

from slimtensor.errors import InputError, UnsupportedError


class Kind(NamedTuple):
    text: str
    holds: Callable[[Any], bool]


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and not math.isnan(value)


def _is_count(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= 0


def _list_of(holds: Callable[[Any], bool], least: int = 0) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, (list, tuple)) and len(value) >= least and all(map(holds, value))


def _pair_of(first: Callable[[Any], bool], second: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, (list, tuple)) and len(value) == 2 and first(value[0]) and second(value[1])


def _number(text: str, holds: Callable[[Any], bool]) -> Kind:
    return Kind(text, lambda value: _is_number(value) and holds(value))


_FLAG = Kind("True or False", lambda value: isinstance(value, bool))
_TEXT = Kind("a string", lambda value: isinstance(value, str))
_COUNT = Kind("a whole number of at least 0", _is_count)
_AMOUNT = _number("at least 0", lambda x: 0 <= x < math.inf)
_FACTOR = _number("above 0", lambda x: 0 < x < math.inf)
_SHARE = _number("above 0 and at most 1", lambda x: 0 < x <= 1)
_CHANCE = _number("from 0 to 1", lambda x: 0 <= x <= 1)
_ID = Kind("a token id", _is_count)
_IDS = Kind("a list of token ids", _list_of(_is_count))
_ID_OR_IDS = Kind("a token id or a list of them", lambda value: _ID.holds(value) or _IDS.holds(value))
_PHRASES = Kind("a list of lists of token ids", _list_of(_list_of(_is_count, 1)))
_BIASES = Kind("pairs of a list of token ids and a number", _list_of(_pair_of(_list_of(_is_count, 1), _is_number)))
_FORCED = Kind("pairs of a position and a token id", _list_of(_pair_of(_is_count, lambda x: x is None or _is_count(x))))
_NAMED_IDS = Kind("a dict of token ids", lambda value: isinstance(value, dict) and _IDS.holds([*value.values()]))
_ANY = Kind("anything", lambda _: True)


class Setting(NamedTuple):
    kind: Kind | None  # None if it is not served
    neutral: Any = None  # the value with which it does nothing; None always does nothing too
    only: str = ""  # "sampling" or "speech": it does nothing elsewhere. "given": stored, it changes no token


def _all(names: str, setting: Setting) -> dict[str, Setting]:
    return dict.fromkeys(names.split(), setting)


SETTINGS = {
    **_all("max_length max_new_tokens min_length min_new_tokens", Setting(_COUNT)),
    "max_time": Setting(_AMOUNT),
    **_all("bos_token_id decoder_start_token_id forced_bos_token_id", Setting(_ID)),
    **_all("eos_token_id forced_eos_token_id", Setting(_ID_OR_IDS, ())),
    "num_beams": Setting(Kind("a whole number from 1 to 256", lambda x: _is_count(x) and 1 <= x <= 256), 1),
    "length_penalty": Setting(_number("a number", math.isfinite), 1.0),
    "early_stopping": Setting(Kind('True, False or "never"', lambda x: _FLAG.holds(x) or x == "never"), False),
    **_all("do_sample renormalize_logits remove_invalid_values", Setting(_FLAG, False)),
    "temperature": Setting(_AMOUNT, 1.0, "sampling"),
    "top_k": Setting(_COUNT, 0, "sampling"),
    **_all("top_p typical_p", Setting(_SHARE, 1.0, "sampling")),
    **_all("min_p epsilon_cutoff eta_cutoff", Setting(_CHANCE, 0.0, "sampling")),
    **_all("repetition_penalty encoder_repetition_penalty", Setting(_FACTOR, 1.0)),
    **_all("no_repeat_ngram_size encoder_no_repeat_ngram_size", Setting(_COUNT, 0)),
    **_all("suppress_tokens begin_suppress_tokens", Setting(_IDS, ())),
    "bad_words_ids": Setting(_PHRASES, ()),
    "sequence_bias": Setting(_BIASES, ()),
    "exponential_decay_length_penalty": Setting(Kind("a start and a factor", _pair_of(_is_count, _FACTOR.holds))),
    # Whisper's
    **_all("language task", Setting(_TEXT, None, "speech")),
    **_all("return_timestamps is_multilingual", Setting(_FLAG, None, "speech")),
    **_all("lang_to_id task_to_id", Setting(_NAMED_IDS, None, "speech")),
    **_all("no_timestamps_token_id prev_sot_token_id", Setting(_ID, None, "speech")),
    "max_initial_timestamp_index": Setting(_COUNT, None, "speech"),
    "forced_decoder_ids": Setting(_FORCED, (), "speech"),
    # These say how transformers pads, stores or speeds up its work, and change no token.
    **_all(
        "pad_token_id use_cache cache_implementation cache_config max_cache_len prefill_chunk_size low_memory "
        "compile_config disable_compile continuous_batching_config use_mtp is_assistant num_assistant_tokens "
        "num_assistant_tokens_schedule assistant_confidence_threshold assistant_early_exit assistant_lookbehind "
        "target_lookbehind prompt_lookup_num_tokens max_matching_ngram_size speculation_type transformers_version",
        Setting(_ANY),
    ),
    # Not served
    **_all("stop_strings watermarking_config dola_layers constraints force_words_ids", Setting(None)),
    **_all("guidance_scale num_return_sequences num_beam_groups", Setting(None, 1)),
    **_all("penalty_alpha diversity_penalty", Setting(None, 0)),
    "token_healing": Setting(None, False),
    "top_h": Setting(None, None, "sampling"),
    "assistant_ensemble_weight": Setting(None, None, "given"),
    **_all(
        "output_attentions output_hidden_states output_scores output_logits return_dict_in_generate",
        Setting(None, False, "given"),
    ),
    **_all(
        "prompt_ids compression_ratio_threshold logprob_threshold no_speech_threshold", Setting(None, None, "speech")
    ),
    **_all(
        "condition_on_prev_tokens return_token_timestamps force_unique_generate_call", Setting(None, False, "speech")
    ),
}
_TOP_K = 50  # transformers' default, where it samples
_NONE_IS_THE_MODELS = ("max_new_tokens", "temperature", "top_k", "top_p", "repetition_penalty")


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping) and all(isinstance(key, tuple) for key in value):  # a sequence_bias
        return list(value.items())
    return value.tolist() if hasattr(value, "tolist") else value


def _given(given: Mapping[str, Any], speech: bool) -> dict[str, Any]:
    for name, value in given.items():
        if name not in SETTINGS:
            guesses = "".join(f"; did you mean {other}?" for other in difflib.get_close_matches(name, SETTINGS, 1))
            raise InputError(f"{name} is not one of the settings for generation{guesses}")
        if SETTINGS[name].only == "speech" and not speech and value is not None:
            raise InputError(f"{name} is a setting of Whisper's, and this model does not take speech")
    return {name: _plain(x) for name, x in given.items() if x is not None or name not in _NONE_IS_THE_MODELS}


def _asks_to_sample(name: str, value: Any) -> bool:
    _, neutral, only = SETTINGS[name]
    return only == "sampling" and value is not None and (name in _NONE_IS_THE_MODELS or value != neutral)


def _require_known_tokens(settings: Mapping[str, Any], vocabulary: int) -> None:
    """Those that would be read or favoured. One that is only forbidden, or only stops a reply, may be any."""
    named = {
        **{name: [settings[name] or 0] for name in ("decoder_start_token_id", "forced_bos_token_id")},
        "forced_eos_token_id": settings["forced_eos_token_id"],
        "sequence_bias": [token for phrase, _ in settings["sequence_bias"] for token in phrase],
        "forced_decoder_ids": [token or 0 for _, token in settings["forced_decoder_ids"]],
    }
    for name, tokens in named.items():
        if max(tokens, default=0) >= vocabulary:
            raise InputError(f"{name} has the token {max(tokens)}, and the model's are from 0 to {vocabulary - 1}")


def settle(stored: Mapping[str, Any], given: Mapping[str, Any], vocabulary: int, speech: bool) -> dict[str, Any]:
    """Every setting's value for one call. Stored entries that transformers does not act on are left out."""
    given = _given(given, speech)
    chosen = {"top_k": _TOP_K, **{name: x for name, x in stored.items() if name in SETTINGS and x is not None}}
    for name in "bos_token_id", "eos_token_id":  # some checkpoints say with -1 that they have none
        if chosen.get(name) == -1:
            del chosen[name]
    for total, new in ("max_length", "max_new_tokens"), ("min_length", "min_new_tokens"):
        if given.get(total) is not None:
            chosen.pop(new, None)
    if speech:  # Whisper samples only for a caller who asks it to
        chosen.pop("do_sample", None)
    if any(_asks_to_sample(name, value) for name, value in given.items()):
        chosen["do_sample"] = True
    chosen |= given
    samples = chosen.get("do_sample") is True and chosen.get("temperature") != 0
    settings = {name: setting.neutral for name, setting in SETTINGS.items()}
    for name, value in chosen.items():
        kind, neutral, only = SETTINGS[name]
        applies = {"": True, "sampling": samples, "speech": speech, "given": name in given}[only]
        if value is None or not (applies or (kind and name in given)):
            continue
        whose = "" if name in given else "in generation_config.json, "
        if kind is None and value not in (neutral, []):
            raise UnsupportedError(
                f"{whose}{name}={value!r:.60} is not supported; give {name}={neutral} to turn it off"
            )
        if kind and not kind.holds(value):
            raise InputError(f"{whose}{name} must be {kind.text}, got {value!r:.60}")
        settings[name] = [value] if kind is _ID_OR_IDS and _is_count(value) else value
    settings["do_sample"] = samples
    if speech and samples:
        settings["num_beams"] = 1
    _require_known_tokens(settings, vocabulary)
    return settings
