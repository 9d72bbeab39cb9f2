"""Where several values are written to one place, any of them may stay. Made-up indices can cause that."""

from collections.abc import Callable
from typing import Any

import torch

from slimtensor._export.differences import difference


def _put(result: Any, _: Any, indices: Any, values: Any, accumulate: bool = False, *__: Any) -> tuple[Any, Any]:
    return (values if accumulate else torch.ops.aten.index(result, indices)), values


def _scatter(result: Any, _: Any, dim: int, index: Any, source: Any) -> tuple[Any, Any]:
    return result.gather(dim, index), source[tuple(map(slice, index.shape))]


def _copy(result: Any, _: Any, dim: int, index: Any, source: Any) -> tuple[Any, Any]:
    return result.index_select(dim, index), source


# By name and overload. From the result and the arguments, each gives what stayed at the places, and what was written.
WRITERS: dict[tuple[str, str], Callable[..., tuple[Any, Any]]] = {
    ("index_put", "default"): _put,
    ("scatter", "src"): _scatter,
    ("index_copy", "default"): _copy,
}


def writer_of(operator: Any) -> Callable[..., tuple[Any, Any]] | None:
    return WRITERS.get((operator.overloadpacket.__name__.rstrip("_"), operator._overloadname))


def loses_writes(operator: Any, result: Any, args: Any) -> bool:
    if (writer := writer_of(operator)) is None:
        return False
    stayed, written = torch.broadcast_tensors(*(each.cpu() for each in writer(result, *args)))
    return bool(difference(stayed, written))
