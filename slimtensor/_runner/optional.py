"""Inputs that a call may leave out. The metadata `optional_inputs` lists each as NAME=FILL, with an integer."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from slimtensor.signature import InputSpec


class OptionalInputs(NamedTuple):
    specs: Sequence[InputSpec]
    fills: Mapping[str, int]

    @staticmethod
    def of(specs: Sequence[InputSpec], metadata: Mapping[str, str]) -> "OptionalInputs | None":
        fills = {name: int(value) for name, value in re.findall(r"(\w+)=(\d+)", metadata.get("optional_inputs", ""))}
        return OptionalInputs(specs, fills) if fills else None

    def completed(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """The keywords, with those that are missing or None. These take their sizes from the first input."""
        kwargs = dict(kwargs)
        first = args[0] if args else kwargs.get(str(self.specs[0].name))
        for spec in self.specs[len(args) :]:
            if spec.name and spec.name in self.fills and kwargs.get(spec.name) is None and first is not None:
                shape = first.shape if hasattr(first, "shape") else np.shape(first)
                sizes = dict(zip(map(str, self.specs[0].shape), shape, strict=False))
                own = [size if isinstance(size, int) else sizes.get(size.name, size.min) for size in spec.shape]
                kwargs[spec.name] = np.full(own, self.fills[spec.name], spec.dtype)
        return kwargs
