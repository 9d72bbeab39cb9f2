"""Compares the steps of a generating model's programs with the untouched model."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from slimtensor._export.differences import difference
from slimtensor.errors import RunError
from slimtensor.hf._decoders import source_example
from slimtensor.hf._programs import Program, takes, tokens
from slimtensor.hf._scheduler import Engine, Past, Row
from slimtensor.signature import InputSpec
from slimtensor.tensor import asarray

_STEPS = 4


class Uncompiled:
    """A program over pages, with what an engine needs of a Model."""

    def __init__(self, program: Program, facts: Mapping[str, Any]) -> None:
        cache = asarray(program.args[-1])
        self._module, self.metadata, self.device = program.module, facts, cache.device
        self.inputs = [InputSpec(cache.dtype, cache.shape, cache.stride, cache.device)]

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        tensors = [torch.from_dlpack(asarray(each)).to(self.device) for each in inputs]
        return [result.cpu().numpy() for result in self._module(*tensors).values()]


class Reference:
    """What the model gives for a few conversations, each by itself."""

    def __init__(self, model: Any, capacity: int, beyond_window: bool) -> None:
        window = (getattr(model.config.get_text_config(decoder=True), "sliding_window", None) or 0) * beyond_window
        longer = window + 3 if 18 < window < capacity - _STEPS - 3 else min(21, capacity - _STEPS)
        self._dtype, self._texts, self._sources, self._wanted = model.dtype, [], [], []
        for at, length in enumerate((1, longer, 5)):
            ids = tokens(model, at + 1, length + _STEPS - 1)[-1:].to(model.device)
            inputs = {"input_ids": ids, **takes(model, attention_mask=torch.ones_like(ids))}
            if model.config.is_encoder_decoder:
                source = source_example(model, (9, 1, 6)[at])
                inputs = {model.main_input_name: source, "decoder_input_ids": ids}
                self._sources.append(asarray(source[0]).numpy())
            self._texts.append(ids[0].tolist())
            logits = model(**inputs, **takes(model, logits_to_keep=_STEPS)).logits
            self._wanted.append(logits[0, -_STEPS:].cpu().to(self._dtype))

    def require_same(self, engine: Engine) -> None:
        """The conversations share their steps, and the longest prompt is read in two parts."""
        pasts = [] if self._sources else [Past()] * len(self._texts)
        while len(pasts) < len(self._sources):
            pasts += engine.encode(self._sources[len(pasts) :])
        (pasts[1],), _ = engine.read([Row(pasts[1], self._texts[1][:3])])
        for step in range(_STEPS):
            ends = [len(text) - _STEPS + 1 + step for text in self._texts]
            rows = [
                Row(past, text[past.length : end]) for past, text, end in zip(pasts, self._texts, ends, strict=True)
            ]
            pasts, logits = engine.read(rows)
            for got, wanted, end in zip(logits, self._wanted, ends, strict=False):
                if problem := difference(torch.tensor(np.asarray(got)).to(self._dtype), wanted[step]):
                    raise RunError(f"after {end} tokens, the package's output {problem}")
