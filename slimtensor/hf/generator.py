"""Generator."""

import copy
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from slimtensor._core.dtypes import Array
from slimtensor._core.files import MANIFEST, PACKAGE
from slimtensor._formats.opening import open_models
from slimtensor.errors import FormatError, InputError, SlimTensorError
from slimtensor.hf._engines import engine_for
from slimtensor.hf._sampling import Scoring
from slimtensor.hf._scheduler import Encode, Job, Past, Request, Row, Scheduler
from slimtensor.hf._searching import Said, limit_of, random_of, reply
from slimtensor.hf._settings import settle
from slimtensor.hf._whisper import Segment, Whisper
from slimtensor.loading import load_all


def _json_object(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()).items())
    except (ValueError, AttributeError) as error:
        raise FormatError(f"{path} is not a JSON object: {error}") from None


def _text_job(tokens: list[int], past: Past, source: Array | None, scoring: Scoring, random: Any, report: bool) -> Job:
    if source is not None:
        past = yield Encode(source)
    (past,), (logits,) = yield [Row(past, tokens[past.length :])]
    if report:
        yield Said(tokens, past)
    return (yield from reply(scoring, tokens, past, logits, random, report))


def _whole(job: Job) -> Job:
    yield tuple((yield from job))


class Generator:
    """One conversation with a model that hf.export() wrote. It needs no torch. For another thread, clone() it."""

    def __init__(self, folder: str | os.PathLike[str], **load_options: Any) -> None:
        """The folder is the one that hf.export() wrote, or what `slimtensor unpack` made of it.

        The options are those of load(). On a GPU, `cuda_graphs` is True unless it is given.
        """
        path = Path(folder, "generation_config.json")
        if not path.is_file() or not any(path.with_name(name).is_file() for name in (PACKAGE, MANIFEST)):
            raise InputError(f"{os.fspath(folder)} is not a folder that hf.export() wrote for a model that generates")
        self._stored = _json_object(path)
        with open_models(folder) as found:
            manifest, rounded = found.parts(found.names[0]).manifest, found.rounded
        if "capacity" not in manifest.metadata:
            raise InputError(f"{os.fspath(folder)} does not generate; open it with slimtensor.load()")
        models = load_all(
            folder, **{"cuda_graphs": "page_size" in manifest.metadata and manifest.device != "cpu", **load_options}
        )
        self.metadata = (models.get("decoder") or models["model"]).metadata
        """The package's: `task`, `capacity`, and for speech `sampling_rate`."""
        self._capacity, self._vocabulary = int(self.metadata["capacity"]), int(self.metadata["vocabulary"])
        config = path.with_name("config.json")
        speech = "features" in models
        self._whisper = Whisper(models, _json_object(config) if config.is_file() else {}) if speech else None
        self._source_size: Any = models["encoder"].inputs[0].shape[1] if "encoder" in models else None
        halved = bool(load_options.get("precision") or rounded)
        self._scheduler: Scheduler | None = Scheduler(engine_for(models, halved))
        self._tokens: list[int] = []
        self._past = Past()
        self._request: Request | None = None

    @property
    def tokens(self) -> list[int]:
        """The conversation so far: all that was given or yielded."""
        return list(self._tokens)

    def _open(self) -> Scheduler:
        if self._scheduler is None:
            raise InputError("the generator is closed")
        return self._scheduler

    def _settle(self, given: Mapping[str, Any]) -> dict[str, Any]:
        return settle(self._stored, given, self._vocabulary, self._whisper is not None)

    def _ids(self, given: Any) -> Array:
        try:
            ids = np.asarray(given)
        except ValueError:
            raise InputError("expected the token ids of one text; generate_all() takes several") from None
        ids = ids[0] if ids.ndim == 2 and len(ids) == 1 else ids
        if ids.ndim != 1 or (ids.size and ids.dtype.kind not in "iu"):
            raise InputError(f"expected the token ids of one text, got {ids.dtype} of shape {ids.shape}")
        if len(odd := ids[(ids < 0) | (ids >= self._vocabulary)]):
            raise InputError(f"token ids are from 0 to {self._vocabulary - 1}, got {odd[0]}")
        return ids.astype(np.int64)

    def _job(self, one: Any, settings: dict[str, Any], given: Mapping[str, Any], seed: Any, report: bool) -> Job:
        """For one input, which is checked now. It returns the reply."""
        random = random_of(seed) if settings["do_sample"] or seed is not None else None
        if self._whisper:
            sound = self._whisper.checked(one, any_length=False)
            return self._whisper.reply(sound, self._whisper.opening(settings, given), settings, random, report)
        ids, source = self._ids(one), None
        if self._source_size:
            if not 0 < len(ids) <= self._source_size.max:
                raise InputError(f"the encoder takes from 1 to {self._source_size.max} tokens, got {len(ids)}")
            starts = settings["decoder_start_token_id"], settings["bos_token_id"], 0
            tokens, source = [next(start for start in starts if start is not None)], ids
        else:
            room = self._capacity - len(self._tokens) - (settings["max_new_tokens"] != 0)
            if len(ids) > room:
                raise InputError(
                    f"the prompt has {len(ids)} tokens, and the conversation has room for {max(room, 0)}, of its "
                    f"{self._capacity}; reset() it, or export with a larger capacity"
                )
            tokens = self._tokens + ids.tolist()
            if len(tokens) == self._past.length:
                raise InputError("the prompt has no tokens")
        if settings["max_new_tokens"] is None and (most := given.get("max_length")) is not None and most <= len(tokens):
            raise InputError(f"max_length is {most}, and {len(tokens)} tokens come before the reply")
        limit = limit_of(settings, len(tokens), self._capacity)
        scoring = Scoring(settings, len(tokens), limit, tokens if source is None else ids.tolist())
        return _text_job(tokens, self._past, source, scoring, random, report)

    def _end_reply(self) -> None:
        if self._request:
            self._request.done = True
        self._request = None

    def _keep(self, past: Past) -> None:
        """An encoder-decoder's next call starts afresh, so its pages are free at once."""
        self._past = Past() if self._source_size else past

    def _stream(self, request: Request) -> Iterator[int]:
        try:
            while request is self._request:
                if (said := self._open().take(request)) is None:
                    return
                self._tokens += said.tokens
                self._keep(said.past)
                yield said.tokens[0]
            if request.results or request.need:
                raise InputError("this reply ended when the conversation went on, or was reset")
        finally:
            if request is self._request:
                self._end_reply()

    def generate(self, ids: Any, *, seed: int | None = None, **settings: Any) -> Iterator[int]:
        """Read the prompt now, and yield the ids of the reply, with its stop token.

        Args:
            ids: The next tokens of the conversation. For an encoder-decoder it is the encoder's input, and starts a
                new conversation. Whisper takes up to 30 seconds of samples, or its input features.
            seed: The same seed gives the same draws.
            settings: Those of transformers' GenerationConfig, which replace the model's own. Giving one for sampling
                turns sampling on, and `temperature=0` is greedy. With `max_new_tokens=0` the prompt is only read. The
                reply also ends when the conversation is full.
        """
        scheduler = self._open()
        job = self._job(ids, self._settle(settings), settings, seed, report=True)
        self._end_reply()
        request = scheduler.submit(job)
        try:
            said = scheduler.take(request)
        except BaseException:
            request.done = True
            raise
        self._tokens, self._request = list(said.tokens), request
        self._keep(said.past)
        return self._stream(request)

    def generate_all(self, inputs: Iterable[Any], *, seed: int | None = None, **settings: Any) -> list[list[int]]:
        """The reply to each input, in their order, as a clone's generate() would give it. They share their steps.

        The conversation stays as it was. All the inputs are checked before any is read.
        """
        scheduler, settled, jobs = self._open(), self._settle(settings), list[Job]()
        if isinstance(inputs, (str, Mapping)) or not isinstance(inputs, Iterable):
            raise InputError(f"generate_all() takes a list of inputs, got {type(inputs).__name__}")
        for at, one in enumerate(inputs):
            try:
                jobs.append(_whole(self._job(one, settled, settings, seed, report=False)))
            except SlimTensorError as error:
                raise type(error)(f"input {at}: {error}") from None
        return list(map(list, scheduler.take_all(jobs)))

    def transcribe(self, samples: Any, *, seed: int | None = None, **settings: Any) -> Iterator[Segment]:
        """Yield the segments of a recording of any length, with Whisper. The conversation stays as it was.

        Args:
            samples: One channel of floats at `metadata["sampling_rate"]`, or input features.
            seed: As for generate().
            settings: As for generate(), such as `language`, `task` and `num_beams`. Lengths are for each 30 seconds.
        """
        scheduler, whisper = self._open(), self._whisper
        if whisper is None:
            raise InputError(f"transcribe() is for Whisper, and this model is for {self.metadata['task']}")
        if not settings.setdefault("return_timestamps", True):
            raise InputError("transcribe() needs timestamps; generate() takes return_timestamps=False")
        settled, sound = self._settle(settings), whisper.checked(samples, any_length=True)
        opening, random = whisper.opening(settled, settings), random_of(seed)
        if not sound.size:
            return iter(())
        request = scheduler.submit(whisper.segments(whisper.features(sound), opening, settled, random))
        return (segment for segment in iter(lambda: scheduler.take(request), None))

    def clone(self) -> "Generator":
        """Another conversation, which goes on from this point. It shares the weights, and the cache so far."""
        self._open()
        other = copy.copy(self)
        other._tokens, other._request = self.tokens, None
        return other

    def reset(self) -> None:
        """Start again, with an empty conversation."""
        self._end_reply()
        self._tokens, self._past = [], Past()

    def close(self) -> None:
        """Free the conversation, and with the last of its clones the model."""
        self._end_reply()
        self._past, self._scheduler, self._whisper = Past(), None, None

    def __enter__(self) -> "Generator":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
