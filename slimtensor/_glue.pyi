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

def use_numpy(array_type: type, code_of: Callable[[DType], int], dtype_of: Callable[[int], DType], /) -> None:
    """Must come before any use of an array or a dtype."""

def run_arrays(model: int, outputs: int, arrays: Sequence[Any], /) -> list[Array | None] | int | None:
    """The results; or a failure code; or None, having done nothing, unless all the inputs are plain arrays."""

class Handle:
    """Owns an AtenTensorHandle. The methods are Tensor's, with codes for dtypes and devices."""

    address: int
    shape: tuple[int, ...]
    stride: tuple[int, ...]
    ndim: int
    code: int
    dtype: DType
    gpu: int | None
    storage_offset: int
    data: int
    owns_data: bool
    read_only: bool
    def select(self, index: object, /) -> Handle: ...
    def as_strided(self, shape: object, stride: object, offset: tuple[object], relative: bool, /) -> Handle: ...
    def permute(self, dims: object, /) -> Handle: ...
    def reshape(self, shape: object, /) -> Handle: ...
    def clone(self) -> Handle: ...
    def contiguous(self) -> Handle: ...
    def to(self, dtype: int, device: tuple[int, int], /) -> Handle: ...
    def copy(self, source: Handle, non_blocking: bool, /) -> None: ...
    def fill(self, element: Handle, /) -> None: ...
    def zero(self) -> None: ...
    def item(self, kind: str, /) -> bool | int | float:
        """The kind is NumPy's: b, i, u or f."""

    def capsule(self, versioned: bool, copied: bool, /) -> object: ...
    def hand_over(self, stream: int, /) -> None: ...
    def array(self) -> Array: ...

def use_errors(check: Callable[[int], None], input_error: type[Exception], /) -> None:
    """Must come before any Handle is made."""

def own(address: int, /) -> Handle: ...
def empty(shape: object, stride: object, dtype: int, device: tuple[int, int], pinned: bool, /) -> Handle:
    """A stride of None means contiguous."""

def wrap(
    address: int, shape: object, stride: object, dtype: int, device: tuple[int, int], owner: object, read_only: bool, /
) -> Handle:
    """Memory that stays valid while owner lives."""

def from_capsule(capsule: object, /) -> Handle | None:
    """None for anything but an unused DLPack capsule."""

def wrap_plain_array(array: object, /) -> Handle | None:
    """None for anything but an ndarray of a few dimensions that a tensor can describe."""
