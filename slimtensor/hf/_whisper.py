"""Whisper's input features, first tokens, timestamps and segments."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from slimtensor._core.dtypes import Array
from slimtensor.errors import InputError, UnsupportedError
from slimtensor.hf._sampling import Scoring, log_total
from slimtensor.hf._scheduler import Encode, Job, Past, Row
from slimtensor.hf._searching import Said, limit_of, reply
from slimtensor.model import Model

_TICK = 0.02  # seconds from one timestamp to the next
_FRAMES_A_TICK = 2
_RANGE = 8  # of the logarithms of a recording's power, below the highest


class Segment(NamedTuple):
    """A stretch of a recording, and what is said in it."""

    start: float
    """In seconds."""
    end: float
    """In seconds."""
    ids: list[int]
    """As transformers gives them, with the tokens of its timestamps."""


class Timestamps:
    """The rule that text lies between pairs of timestamps, which never go back."""

    def __init__(self, settings: Mapping[str, Any], start: int) -> None:
        self._first, self._start = settings["no_timestamps_token_id"] + 1, start
        self._end_of_text = min(settings["eos_token_id"], default=settings["bos_token_id"])
        self._latest_start = settings["max_initial_timestamp_index"]

    def __call__(self, scores: Array, tokens: list[int]) -> None:
        first, said = self._first, tokens[self._start :]
        stamps = [token for token in said if token >= first]
        scores[first - 1] = -np.inf
        if not said:
            scores[:first] = -np.inf
            if self._latest_start is not None:
                scores[first + self._latest_start + 1 :] = -np.inf
        elif said[-1] < first:
            scores[first : max(stamps, default=0) + 1] = -np.inf
        elif len(said) == 1 or said[-2] >= first:  # a segment has begun
            scores[first:] = -np.inf
        else:  # one has ended
            scores[: self._end_of_text] = scores[first : said[-1]] = -np.inf
        if scores[first:].max(initial=-np.inf) > -np.inf and log_total(scores[first:]) > scores[:first].max():
            scores[:first] = -np.inf


def _segments(ids: list[int], first: int, offset: float, frames: int) -> tuple[list[Segment], int]:
    """Those of a window at `offset` seconds, and the frames that they cover. `first` is the token of time 0."""
    is_stamp = [token >= first for token in ids]
    cuts = [at for at in range(1, len(ids)) if is_stamp[at - 1] and is_stamp[at]]
    if not cuts:
        last = next((token - first for token in reversed(ids) if token >= first), 0)
        return [Segment(offset, offset + (last or frames // _FRAMES_A_TICK) * _TICK, ids)], frames
    complete = is_stamp[-2:] == [False, True]  # or else the speech after the last pair is heard again
    ends = [*cuts, len(ids)] if complete else cuts
    found = [
        Segment(offset + (ids[start] - first) * _TICK, offset + (ids[end - 1] - first) * _TICK, ids[start:end])
        for start, end in zip([0, *ends], ends, strict=False)
    ]
    if complete:
        return found, frames
    found[-1].ids.append(ids[cuts[-1]])
    return found, (ids[cuts[-1] - 1] - first) * _FRAMES_A_TICK or frames


class Whisper:
    def __init__(self, models: Mapping[str, Model], config: Mapping[str, Any]) -> None:
        self._features, facts, heard = models["features"], models["decoder"].metadata, models["encoder"].inputs[0]
        self._dtype, (_, self._bins, self._frames) = heard.dtype, (int(str(size)) for size in heard.shape)
        self._rate, self._capacity = int(facts["sampling_rate"]), int(facts["capacity"])
        self._taken = int(str(self._features.inputs[0].shape[0]))
        self._hop = int(facts.get("hop_length", 0))  # release 0.2 has none, and its features are of one whole window
        self._window = self._frames * self._hop or self._taken
        self._codes: dict[str, str] = json.loads(facts.get("languages", "{}"))
        self._forced = config.get("forced_decoder_ids") or ()

    def checked(self, given: Any, any_length: bool) -> Array:
        """Samples, or features of [bins, frames]."""
        try:
            sound = np.asarray(given)
        except ValueError as error:
            raise InputError(f"expected the samples of one recording: {error}") from None
        if sound.dtype.kind != "f":
            advice = (
                f"; divide them by {np.iinfo(sound.dtype).max + 1}"
                if sound.dtype.kind == "i" and sound.itemsize < 8
                else ""
            )
            raise InputError(f"expected samples as floats from -1 to 1, or input features; got {sound.dtype}{advice}")
        shape = sound.shape
        sound = sound[0] if sound.ndim == 3 and len(sound) == 1 else sound
        sound = sound.ravel() if sound.ndim == 2 and 1 in sound.shape and len(sound) != self._bins else sound
        if sound.ndim != 1 and (sound.ndim != 2 or len(sound) != self._bins):
            advice = ""
            if sound.ndim == 2 and min(shape) <= 8:
                advice = f". Mix its {min(shape)} channels into one, as with samples.mean({np.argmin(shape)})"
            raise InputError(
                f"expected one channel of samples at {self._rate} Hz, or input features of shape "
                f"({self._bins}, frames); got shape {shape}{advice}"
            )
        if not np.isfinite(sound).all():
            raise InputError("the recording has values that are not finite")
        most, unit = (self._window, "samples") if sound.ndim == 1 else (self._frames, "frames")
        if sound.shape[-1] > most and not any_length:
            raise InputError(
                f"the model hears {most} {unit} at a time, got {sound.shape[-1]}; transcribe() takes any length"
            )
        if sound.ndim == 1 and len(sound) > most and not self._hop:
            raise UnsupportedError(f"this folder's package takes at most {most} samples; export the model again")
        return sound

    def features(self, sound: Array) -> Array:
        """A recording that is shorter than a window is followed by silence, as transformers' processor does it."""
        if sound.ndim == 2:
            return sound.copy()
        samples = np.pad(sound.astype(np.float32, copy=False), (0, max(self._window - len(sound), 0)))
        if not self._hop:
            return self._features(samples)[0]  # type: ignore[no-any-return]
        frames, margin = len(samples) // self._hop, (self._taken - self._window) // 2
        samples = np.pad(samples, margin, "reflect")
        parts = (samples[at : at + self._taken] for at in range(0, frames * self._hop, self._window))
        logs = np.hstack([self._features(np.pad(part, (0, self._taken - len(part)))) for part in parts])[:, :frames]
        return (np.maximum(logs, logs.max() - _RANGE) + 4) / 4  # type: ignore[no-any-return]

    def _language(self, name: str, known: Mapping[str, int]) -> int:
        for token in (text := name.lower()), f"<|{self._codes.get(text, text)}|>":
            if token in known:
                return known[token]
        codes = ", ".join(sorted(token.strip("<|>") for token in known))
        raise InputError(f"the language {name!r} is not known; give as language one of the model's codes: {codes}")

    def opening(self, settings: Mapping[str, Any], given: Mapping[str, Any]) -> list[int | None]:
        """The decoder's first tokens. None stands for the language, where the model is to find it."""
        language, task = settings["language"], settings["task"]
        languages, tasks = settings["lang_to_id"] or {}, settings["task_to_id"] or {}
        for name, table in ("language", languages), ("task", tasks):
            if settings[name] and (not table or (given.get(name) and settings["is_multilingual"] is False)):
                raise InputError(f"this model is not multilingual, so it takes no {name}; give {name}=None")
        if task and task not in tasks:
            raise InputError(f"the task must be one of {', '.join(tasks)}; got {task!r}")
        if language or task:
            if given.get("forced_decoder_ids"):
                raise InputError("forced_decoder_ids does nothing beside a language or a task; give None for those")
            rest = [self._language(language, languages) if language else None, tasks.get(task or "transcribe")]
        else:
            forced = settings["forced_decoder_ids"] or self._forced
            if [place for place, _ in forced] != list(range(1, len(forced) + 1)):
                raise InputError(f"forced_decoder_ids must be for the positions from 1 on, with no gap; got {forced}")
            rest = [token for _, token in forced] or [None]
        start = settings["decoder_start_token_id"]
        tokens = [start, *(token for at, token in enumerate(rest) if token is not None or (at == 0 and languages))]
        plain = settings["no_timestamps_token_id"]
        if settings["return_timestamps"] and plain is None:
            raise InputError("timestamps need the setting no_timestamps_token_id, which this model lacks")
        tokens = tokens[:-1] if plain is not None and tokens[-1] == plain else tokens
        return tokens if plain is None or settings["return_timestamps"] else [*tokens, plain]

    def _hear(self, features: Array, opening: list[Any], settings: Mapping[str, Any], random: Any, report: bool) -> Job:
        """One window. Returns the reply, and leaves in `opening` the language that it finds."""
        features = np.pad(features, ((0, 0), (0, self._frames - features.shape[1])))
        past: Past = yield Encode(features.astype(self._dtype, copy=False))
        if None in opening:
            (past,), (logits,) = yield [Row(past, opening[:1])]
            languages = sorted(settings["lang_to_id"].values())
            opening[1] = languages[logits[languages].argmax()]
        (past,), (logits,) = yield [Row(past, opening[past.length :])]
        if report:
            yield Said(list(opening), past)
        if settings["max_length"] is not None:  # Whisper does not count the first tokens
            settings = {**settings, "max_length": settings["max_length"] + len(opening)}
        rule = Timestamps(settings, len(opening)) if settings["return_timestamps"] else None
        scoring = Scoring(settings, len(opening), limit_of(settings, len(opening), self._capacity), [], rule)
        return (yield from reply(scoring, opening, past, logits, random, report))

    def reply(self, sound: Array, opening: list[Any], settings: Mapping[str, Any], random: Any, report: bool) -> Job:
        return (yield from self._hear(self.features(sound), opening, settings, random, report))

    def segments(self, features: Array, opening: list[Any], settings: Mapping[str, Any], random: Any) -> Job:
        """Each window starts where the last whole segment of the one before it ended."""
        done = 0
        while done < features.shape[1]:
            window = features[:, done : done + self._frames]
            ids = yield from self._hear(window, opening, settings, random, False)
            ids = ids[:-1] if ids and ids[-1] in settings["eos_token_id"] else ids
            offset = done * _TICK / _FRAMES_A_TICK
            found, covered = _segments(ids, settings["no_timestamps_token_id"] + 1, offset, window.shape[1])
            yield from found
            done += covered
