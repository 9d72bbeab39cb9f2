"""How a model is to be loaded. Only their types are checked here: the native runner decides what they mean."""

import operator
import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from slimtensor._core import devices
from slimtensor._core.native import CData, ffi
from slimtensor.errors import InputError

Bounds = Mapping[Any, tuple[int, int | None]]  # by a size's name, or by (input, axis)
PRECISIONS = ("bfloat16", "int8", "int4")
NO_LIMIT = (1 << 63) - 1


class Options(NamedTuple):
    device: str | None = None
    instances: int = 1
    bounds: Bounds = {}
    precision: str | None = None
    cuda_graphs: bool = False
    keep_float: tuple[str, ...] = ()

    @staticmethod
    def checked(
        device: object, instances: Any, bounds: Any, precision: Any, cuda_graphs: Any, keep_float: Any
    ) -> "Options":
        instances = 1 if instances is None else instances
        if not isinstance(instances, int) or not 0 < instances < 1 << 31:
            raise InputError(f"instances must be a positive integer, got {instances!r}")
        if precision is not None and not (isinstance(precision, str) and precision.isprintable()):
            raise InputError(f"precision must be one of {PRECISIONS} or None, got {precision!r}")
        if cuda_graphs not in (False, True):
            raise InputError(f"cuda_graphs must be True or False, got {cuda_graphs!r}")
        patterns = [keep_float] if isinstance(keep_float, str) else keep_float
        if not isinstance(patterns, (list, tuple, set)) or not all(
            isinstance(p, str) and p.isprintable() for p in patterns
        ):
            raise InputError(f'keep_float must be patterns of weight names, as ["head.*"]; got {keep_float!r}')
        device = None if device is None else devices.text_of(device)
        return Options(device, instances, _bounds(bounds), precision, bool(cuda_graphs), tuple(patterns))


class Sources:
    """Makes SlimModelSources, and keeps what they point to."""

    def __init__(self) -> None:
        self.all: list[dict[str, Any]] = []
        self._kept: list[object] = []

    def new(self, ctype: str, value: Any) -> CData:
        self._kept.append((value, made := ffi.new(ctype, value)))
        return made

    def text(self, text: str | None) -> CData:
        return ffi.NULL if text is None else self.new("char[]", os.fsencode(text))

    def add(self, options: Options, name: str | None, own_state: bool, **fields: Any) -> None:
        bounds = [(self.text(key), a, NO_LIMIT if b is None else b) for key, (a, b) in options.bounds.items()]
        fields |= {
            "struct_size": ffi.sizeof("SlimModelSource"),
            "name": self.text(name),
            "instances": options.instances,
            "device_index": devices.parse(options.device or "cuda")[1],
            "bounds": self.new("SlimBound[]", bounds),
            "num_bounds": len(bounds),
            "precision": self.text(options.precision),
            "cuda_graphs": options.cuda_graphs,
            "own_state": own_state,
            "keep_float": self.new("const char*[]", list(map(self.text, options.keep_float))),
            "num_keep_float": len(options.keep_float),
        }
        self.all.append(fields)

    def pointer(self) -> CData:
        return self.new("SlimModelSource[]", self.all)


def _bounds(given: Any) -> Bounds:
    try:
        bounds = {
            "{}[{:d}]".format(*name) if isinstance(name, tuple) else str(name): (
                operator.index(least),
                None if most is None else operator.index(most),
            )
            for name, (least, most) in ({} if given is None else given).items()
        }
        if all(0 <= size < 1 << 63 for pair in bounds.values() for size in pair if size is not None):
            return bounds
    except (TypeError, ValueError, AttributeError, IndexError):
        pass
    raise InputError(
        f'bounds must be as {{"batch": (1, 64), ("ids", 1): (0, None)}}, with sizes from 0 up; got {given!r}'
    )
