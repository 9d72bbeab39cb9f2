"""The library's table of operators."""

import itertools
from functools import cache
from typing import NamedTuple

from slimtensor._core import devices
from slimtensor._core.native import CData, ffi, lib, result_of, text_of

_SERVED = {
    lib.SLIM_SERVED_NO: None,
    lib.SLIM_SERVED_NATIVE: "native",
    lib.SLIM_SERVED_HOST: "host",
    lib.SLIM_SERVED_PYTHON: "python",
    lib.SLIM_SERVED_LIBRARY: "library",
}


class Row(NamedTuple):
    schema: str
    shim: str  # without its prefix
    served: dict[str, str | None]  # for "cpu" and "cuda": "native", "host", "python" or None
    writes: int  # a bit for each of the shim's arguments
    views: int

    @property
    def built_in(self) -> bool:
        return "native" in self.served.values()

    @property
    def name(self) -> str:
        return self.schema.partition("(")[0]


def _row(info: CData) -> Row:
    served = {"cpu": _SERVED[info.cpu], "cuda": _SERVED[info.cuda]}
    return Row(text_of(info.schema), text_of(info.shim), served, info.writes, info.views)


@cache
def named(name: str) -> Row | None:
    """By a shim's whole name, or as "aten::sort.stable"."""
    info = ffi.new("SlimOperatorInfo*")
    return _row(info) if lib.slim_operator_named(name.encode(), info) else None


def rows() -> list[Row]:
    info = ffi.new("SlimOperatorInfo*")
    return [_row(info) for _ in itertools.takewhile(lambda index: lib.slim_operator_at(index, info), itertools.count())]


def served(name: str, device: str) -> str | None:
    """How the registry would serve an operator or a shim now: as a Row says, or "library"."""
    return _SERVED[result_of("SlimServed", lib.slim_operator_served, name.encode(), devices.parse(device)[0])]
