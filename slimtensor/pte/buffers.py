"""Memory with one owner."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from slimtensor._core import dtypes
from slimtensor.errors import InputError
from slimtensor.pte import mapping
from slimtensor.pte.mapping import Data
from slimtensor.tensor import Tensor, empty, from_blob

Buffer = TypeVar("Buffer", bound="FreeableBuffer")


class FreeableBuffer:
    """Host bytes, or an address that need not be host memory.

    release runs exactly once: on free(), at the end of a with block, or when the buffer is collected.
    """

    def __init__(self, data: Data, release: Callable[[], object] | None = None) -> None:
        view = mapping.as_bytes(data)
        self._hold(view, mapping.address_of(view), view.nbytes, "cpu", release)

    @staticmethod
    def from_address(
        address: int, size: int, release: Callable[[], object] | None = None, device: str | None = None
    ) -> "FreeableBuffer":
        """A buffer over memory that you vouch for."""
        if not (isinstance(address, int) and isinstance(size, int) and 0 <= address <= address + size <= 1 << 64):
            raise InputError(f"expected an address and a size that fit in 64 bits, got {address!r} and {size!r}")
        buffer = FreeableBuffer.__new__(FreeableBuffer)
        buffer._hold(None, address, size, device, release)
        return buffer

    def _hold(
        self, view: memoryview | None, address: int, size: int, device: str | None, release: Callable[[], object] | None
    ) -> None:
        self._held = [(view, address, size, release)]  # pop() is atomic, so one thread gets the release
        self.device = device
        self.is_host = view is not None

    def _contents(self) -> tuple[memoryview | None, int]:
        for view, address, _, _ in self._held:
            return view, address
        raise InputError("the buffer was freed")

    @property
    def size(self) -> int:
        """In bytes; 0 once it is freed."""
        return sum(held[2] for held in self._held)

    @property
    def address(self) -> int:
        """The address of its first byte."""
        return self._contents()[1]

    @property
    def data(self) -> memoryview:
        """The host bytes, read-only."""
        view, address = self._contents()
        if view is None:
            where = f" on {self.device}" if self.device else ""
            raise InputError(f"the buffer is the address {address:#x}{where}, and has no host bytes")
        return view

    def __bytes__(self) -> bytes:
        return bytes(self.data)

    def free(self) -> None:
        """Let go of the memory."""
        try:
            release = self._held.pop()[3]
        except (IndexError, AttributeError):  # freed before, or never made
            return
        if release is not None:
            release()

    __del__ = free

    def __enter__(self: Buffer) -> Buffer:
        return self

    def __exit__(self, *exception: object) -> None:
        self.free()

    def __reduce__(self) -> str:
        raise TypeError("a buffer has one owner, and cannot be copied")

    def __repr__(self) -> str:
        contents = f"{self.size} bytes at {self.address:#x} on {self.device}" if self._held else "freed"
        return f"<{type(self).__name__}: {contents}>"


class DeviceMemoryBuffer(FreeableBuffer):
    """Uninitialised memory from the device's registered allocator. It goes back once this and its views are gone."""

    def __init__(self, size: int, device: object = "cpu") -> None:
        self._memory = [empty([size], "uint8", device)]
        memory = self._memory[0]
        view = mapping.as_bytes(memory.numpy().data) if memory.device == "cpu" else None
        self._hold(view, memory.data_ptr, size, memory.device, self._memory.clear)

    def view(self, offset: int, shape: Sequence[int], stride: Sequence[int], dtype: object) -> Tensor:
        """A tensor that starts offset bytes into the buffer."""
        self._contents()
        return view_bytes(self._memory[0], offset, shape, stride, dtype)


def span_of(shape: Sequence[int], stride: Sequence[int]) -> int:
    """The elements from a tensor's first to just past its last."""
    return 0 if 0 in shape else 1 + sum((size - 1) * step for size, step in zip(shape, stride, strict=True))


def view_bytes(memory: Tensor, offset: int, shape: Sequence[int], stride: Sequence[int], dtype: object) -> Tensor:
    """A tensor of any dtype over a part of a vector of bytes, which it keeps alive."""
    item = dtypes.from_code(dtypes.code_of(dtype)).itemsize
    size = span_of(shape, stride) * item
    if min([offset, *shape, *stride]) < 0 or offset % item or offset + size > memory.size:
        tensor = f"{dtypes.name_of(dtype)}{list(shape)} with strides {list(stride)}"
        raise InputError(f"{tensor} at byte {offset} is misaligned, or outside a buffer of {memory.size} bytes")
    return from_blob(memory.data_ptr + offset, shape, stride, dtype, memory.device, memory)
