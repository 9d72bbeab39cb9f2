from collections.abc import Callable, Sequence
from typing import Any

from slimtensor._core.dtypes import Array, DType

RELEASE: int
"""The address of a SlimRelease that drops the reference which retain() took."""

class BufferExporter:
    """Gives a subclass the buffer protocol of the object that its _buffer() returns."""

def retain(owner: object, /) -> int:
    """Take a reference to owner; the result is the context for RELEASE."""

def retained(address: int) -> Any:
    """The object for which retain() gave that address."""

def make_capsule(managed: int, versioned: bool, /) -> object:
    """A DLPack capsule that owns the managed tensor."""

def take_capsule(capsule: object, /) -> tuple[int, bool] | None:
    """Take the managed tensor from a capsule and say whether it is versioned; None if there is none to take."""

def use_numpy(array_type: type, code_of: Callable[[DType], int], dtype_of: Callable[[int], DType], /) -> None:
    """Must come before the next two."""

def array_of(handle: int, /) -> Array:
    """A view of a host tensor. It takes ownership of the handle."""

def run_arrays(model: int, outputs: int, arrays: Sequence[Any], /) -> list[Array | None] | int | None:
    """The results; or a failure code; or None, having done nothing, unless all the inputs are plain arrays."""
