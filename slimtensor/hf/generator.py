"""Generator."""

import copy
import json
import os
from collections.abc import Iterator
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from slimtensor.errors import FormatError, InputError
from slimtensor.hf._sampling import Sampler
from slimtensor.loading import load_all


class Generator:
    """One conversation with a model that hf.export() wrote. It needs no torch. For another thread, clone() it."""

    def __init__(self, folder: str | os.PathLike[str], **load_options: Any) -> None:
        """The options are those of load()."""
        path = Path(folder, "generation_config.json")
        if not path.is_file() or not path.with_name("model.pt2").is_file():
            raise InputError(f"{os.fspath(folder)} is not a folder that hf.export() wrote for a model that generates")
        try:
            self._settings = {name: value for name, value in json.loads(path.read_bytes()).items() if value is not None}
        except (ValueError, AttributeError) as error:
            raise FormatError(f"{path} is not a JSON object: {error}") from None
        self._models = load_all(path.with_name("model.pt2"), **load_options)
        self._name = "decoder" if "encoder" in self._models else "model"
        self.metadata = self._models[self._name].metadata
        """The package's: `task`, `capacity`, and for speech `sampling_rate`."""
        if "capacity" not in self.metadata:
            self.close()
            raise InputError(f"{path.with_name('model.pt2')} does not generate; open it with slimtensor.load()")
        self._capacity, self._turn = int(self.metadata["capacity"]), object()
        self._tokens: list[int] = []

    @property
    def tokens(self) -> list[int]:
        """The conversation so far: all that was given or yielded."""
        return list(self._tokens)

    def _ids(self, given: Any) -> Any:
        ids, count = np.asarray(given), int(self.metadata["vocabulary"])
        ids = ids[0] if ids.ndim == 2 and len(ids) == 1 else ids
        if ids.ndim != 1 or (ids.size and ids.dtype.kind not in "iu"):
            raise InputError(f"expected the token ids of one text, got {ids.dtype} of shape {ids.shape}")
        if len(odd := ids[(ids < 0) | (ids >= count)]):
            raise InputError(f"token ids are from 0 to {count - 1}, got {odd[0]}")
        return ids.astype(np.int64)

    def _encode(self, given: Any) -> Any:
        if "features" not in self._models:
            return self._models["encoder"](self._ids(given)[None])
        if (sound := np.asarray(given)).dtype.kind != "f":
            raise InputError(f"expected samples from -1 to 1, or input features; got {sound.dtype}")
        if sound.ndim == 1:
            if len(sound) > (window := int(str(self._models["features"].inputs[0].shape[0]))):
                raise InputError(f"the model hears {window} samples at a time, got {len(sound)}; give them in parts")
            sound = self._models["features"](np.pad(sound.astype(np.float32), (0, window - len(sound))))
        encoder = self._models["encoder"]
        return encoder((sound[None] if sound.ndim == 2 else sound).astype(encoder.inputs[0].dtype))

    def _read(self, ids: list[int], encoded: Any) -> Any:
        """The logits after these. A decoder takes one token at a time."""
        model = self._models[self._name]
        if encoded is None:
            return model(np.array([ids]))["logits"][0]
        return [model(np.array([[token]]), encoded) for token in ids][-1]["logits"][0]

    def _start_decoder(self, encoded: Any) -> Any:
        """Whisper's first tokens say the language, which it finds, and that it is to transcribe."""
        get = self._settings.get
        self.reset()
        self._tokens = [get("decoder_start_token_id", get("bos_token_id", 0))]
        logits = self._read(self._tokens, encoded)
        more = []
        if languages := list(get("lang_to_id", {}).values()):
            language = self._settings["lang_to_id"].get(f"<|{get('language')}|>")
            more = [language or languages[logits[languages].argmax()], get("task_to_id", {})[get("task", "transcribe")]]
        more += [self._settings[name] for name in ["no_timestamps_token_id"] if name in self._settings]
        self._tokens += more
        return self._read(more, encoded) if more else logits

    def _continue(self, ids: list[int], wants_reply: bool) -> Any:
        """The last token of a reply is read only now. The cache says how far it is, even after an interruption."""
        room = self._capacity - len(self._tokens) - wants_reply
        if len(ids) > room:
            raise InputError(
                f"the prompt has {len(ids)} tokens, and the conversation has room for {max(room, 0)}, of its "
                f"{self._capacity}; reset() it, or export with a larger capacity"
            )
        unread = (self._tokens + ids)[int(np.asarray(self._models["model"].weights["kv_cache.length"])[0]) :]
        if not unread:
            raise InputError("the prompt has no tokens")
        self._tokens += ids
        return self._read(unread, None)

    def _stream(self, logits: Any, encoded: Any, sample: Sampler, most: int, turn: object) -> Iterator[int]:
        for made in range(most):
            if turn is not self._turn:
                raise InputError("this reply ended when the conversation went on, or was reset")
            logits = self._read(self._tokens[-1:], encoded) if made else logits
            forced = self._settings.get("forced_bos_token_id") if len(self._tokens) == 1 else None
            forced = self._settings.get("forced_eos_token_id", forced) if made == most - 1 else forced
            token = sample(logits, self._tokens, made) if forced is None else int(np.min(forced))
            self._tokens.append(token)
            yield token
            if token in sample.stops:
                return

    def generate(
        self,
        ids: Any,
        *,
        max_new_tokens: int | None = None,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        repetition_penalty: float | None = None,
        seed: int | None = None,
    ) -> Iterator[int]:
        """Read the prompt now, and yield the ids of the reply, with its stop token. The defaults are the model's own.

        Args:
            ids: The next tokens of the conversation. For an encoder-decoder it is the encoder's input, and starts a
                new conversation. Whisper takes samples, or its input features.
            max_new_tokens: The reply also ends when the conversation is full. With 0 the prompt is only read.
            temperature: 0 is greedy.
            top_k: Draw from so many of the likeliest tokens; 0 is all.
            top_p: Draw from the likeliest tokens that together have this probability.
            repetition_penalty: Above 1, it makes tokens of the conversation less likely.
            seed: The same seed gives the same draws.
        """
        choices = {"temperature": temperature, "top_k": top_k, "top_p": top_p, "repetition_penalty": repetition_penalty}
        sample, most = Sampler(self._settings, seed, **choices), max_new_tokens
        if most is not None and (not isinstance(most, Integral) or most < 0):
            raise InputError(f"max_new_tokens must be a whole number of at least 0, got {most!r}")
        encoded = self._encode(ids) if "encoder" in self._models else None
        logits = self._continue(self._ids(ids).tolist(), most != 0) if encoded is None else self._start_decoder(encoded)
        if most is None:
            most = self._settings.get("max_length", self._capacity) - len(self._tokens)
            most = self._settings.get("max_new_tokens", most if most > 0 else self._capacity)
        self._turn = object()
        return self._stream(logits, encoded, sample, min(most, self._capacity - len(self._tokens)), self._turn)

    def clone(self) -> "Generator":
        """Another conversation, which goes on from this point and shares the weights."""
        other = copy.copy(self)
        other._models, other._tokens = {name: model.clone() for name, model in self._models.items()}, self.tokens
        return other

    def reset(self) -> None:
        """Start again, with an empty conversation."""
        self._models[self._name].reset()
        self._tokens, self._turn = [], object()

    def close(self) -> None:
        """Free the model. Its clones stay usable."""
        for model in self._models.values():
            model.close()

    def __enter__(self) -> "Generator":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
