"""How a model is to be loaded."""

import operator
from collections.abc import Mapping
from typing import Any, NamedTuple

from slimtensor._core import devices
from slimtensor.errors import InputError

Bounds = Mapping[Any, tuple[int, int | None]]  # by a size's name, or by (input, axis)
PRECISIONS = ("bfloat16", "int8", "int4")
_MOST_INSTANCES = 1024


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
        if not isinstance(instances, int) or not 1 <= instances <= _MOST_INSTANCES:
            raise InputError(f"instances must be an integer from 1 to {_MOST_INSTANCES}, got {instances!r}")
        if precision is not None and precision not in PRECISIONS:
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
