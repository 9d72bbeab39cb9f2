"""CUDA devices and streams. The current device, and each device's current stream, are per thread."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator
from typing import Any

from slimtensor._core import devices
from slimtensor._core.native import CData, check, ffi, lib, result_of, text_of
from slimtensor.errors import DeviceError, InputError

__all__ = [
    "Stream",
    "allow_convolution_tf32",
    "allow_tf32",
    "compute_capability",
    "current_device",
    "current_stream",
    "device",
    "device_count",
    "fast_paths",
    "is_available",
    "set_fast_path",
    "stream",
    "synchronize",
]

_LEGACY_STREAM = 1  # how other libraries are told of the default stream
_found_paths: dict[bytes, CData] = {}


@ffi.def_extern()  # type: ignore[untyped-decorator]
def find_library(name: CData) -> CData:
    """Where the cu13 extra has one of NVIDIA's libraries."""
    try:
        from cuda.pathfinder import load_nvidia_dynamic_lib

        path = load_nvidia_dynamic_lib(ffi.string(name).decode()).abs_path
    except (ImportError, RuntimeError, OSError):
        path = None
    return _found_paths.setdefault(ffi.string(name), ffi.new("char[]", os.fsencode(path))) if path else ffi.NULL


lib.slim_cuda_set_library_finder(lib.find_library)


def _index(device: object) -> int:
    """The index of a device given as 1, "cuda:1" or "cuda"; None is the current one."""
    kind, index = devices.parse("cuda" if device is None else f"cuda:{device}" if isinstance(device, int) else device)
    if kind != devices.CUDA:
        raise DeviceError(f"expected a CUDA device, got {device!r}")
    return current_device() if index < 0 else index


def device_count() -> int:
    """0 where there is no driver or runtime; any other function here then says which is missing."""
    try:
        return int(result_of("int32_t", lib.slim_cuda_device_count))
    except DeviceError:
        return 0


def is_available() -> bool:
    """Whether there is a GPU that slimtensor can use."""
    return device_count() > 0


def current_device() -> int:
    """The index of this thread's GPU."""
    return int(result_of("int32_t", lib.aoti_torch_get_current_device_index))


def compute_capability(device: object = None) -> int:
    """As 80 for sm_80."""
    return int(result_of("int32_t", lib.slim_cuda_compute_capability, _index(device)))


def allow_tf32(allowed: bool) -> None:
    """Let matrix products and convolutions round float32 factors to TF32: faster, with three decimal digits."""
    check(lib.slim_cuda_allow_tf32(bool(allowed)))


def allow_convolution_tf32(allowed: bool) -> None:
    """The same for convolutions alone, which is what PyTorch allows by default."""
    check(lib.slim_cuda_allow_convolution_tf32(bool(allowed)))


def fast_paths() -> dict[str, bool]:
    """The faster paths of the operators, and whether each is on. Each has a plain path behind it."""
    paths: dict[str, bool] = {}
    name = ffi.new("const char**")
    while True:
        enabled = result_of("int32_t", lib.slim_cuda_fast_path_at, len(paths), name)
        if not name[0]:
            return paths
        paths[text_of(name[0])] = bool(enabled)


def set_fast_path(name: str, enabled: bool) -> None:
    """Turn one of `fast_paths()` on or off, for all threads."""
    check(lib.slim_cuda_set_fast_path(name.encode(), bool(enabled)))


def device_of(address: int) -> str:
    index = result_of("int32_t", lib.slim_cuda_device_of, ffi.cast("void*", address))
    if index < 0:
        raise InputError(f"the address {address:#x} is not in a GPU's memory")
    return f"cuda:{index}"


def synchronize(device: object = None) -> None:
    """Wait for all streams of a device."""
    check(lib.slim_cuda_synchronize(_index(device)))


class Stream:
    """A new stream that has no implicit order with the default one."""

    def __init__(self, device: object = None) -> None:
        self._index = index = _index(device)
        created = result_of("void*", lib.slim_cuda_stream_create, index)
        self._pointer = ffi.gc(created, lambda pointer, destroy=lib.slim_cuda_stream_destroy: destroy(pointer, index))
        self._owner: object = None

    @classmethod
    def wrap(cls, stream: Any, device: object = None) -> Stream:
        """Another library's stream, which is kept alive: an object with __cuda_stream__, or an address."""
        if isinstance(stream, Stream):
            return stream
        if hasattr(stream, "__cuda_stream__"):
            protocol = stream.__cuda_stream__
            address = (protocol() if callable(protocol) else protocol)[1]
        else:
            address = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
        if not isinstance(address, int) or address < 0:
            raise InputError(f"expected a stream, an object with __cuda_stream__ or an address, got {stream!r}")
        known = getattr(stream, "device_index", getattr(stream, "device_id", -1))  # torch's name, and CuPy's
        wrapped = cls.__new__(cls)
        wrapped._index = _index(known if known >= 0 else device)
        wrapped._pointer = ffi.cast("void*", 0 if address == _LEGACY_STREAM else address)
        wrapped._owner = stream
        return wrapped

    @property
    def handle(self) -> int:
        """The cudaStream_t; 0 for the default stream."""
        return int(ffi.cast("uintptr_t", self._pointer))

    @property
    def exchanged(self) -> int:
        """The number that DLPack and the CUDA array interface use, for which 0 is ambiguous."""
        return self.handle or _LEGACY_STREAM

    @property
    def device(self) -> str:
        """The GPU that it belongs to."""
        return f"cuda:{self._index}"

    def synchronize(self) -> None:
        """Wait until its work is done."""
        check(lib.slim_cuda_stream_synchronize(self._pointer, self._index))

    def wait_stream(self, other: object) -> None:
        """Make later work on this stream wait for what is now queued on another. The host does not wait."""
        source = Stream.wrap(other, self.device)
        check(lib.slim_cuda_stream_wait(self._pointer, self._index, source._pointer, source._index))

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stream) and (self._index, self.handle) == (other._index, other.handle)

    def __hash__(self) -> int:
        return hash((self._index, self.handle))

    def __repr__(self) -> str:
        return f"<Stream {self.handle:#x} on {self.device}>"


def current_stream(device: object = None) -> Stream:
    """The stream that this thread uses on a GPU."""
    index = _index(device)
    pointer = result_of("void*", lib.aoti_torch_get_current_cuda_stream, index)
    return Stream.wrap(int(ffi.cast("uintptr_t", pointer)), index)


@contextlib.contextmanager
def _guard(guard: CData, delete: Callable[[CData], int]) -> Iterator[None]:
    try:
        yield
    finally:
        delete(guard)


@contextlib.contextmanager
def device(i: object) -> Iterator[None]:
    """Make a device current for this thread."""
    guard = result_of("CUDAGuardHandle", lib.aoti_torch_create_cuda_guard, _index(i))
    with _guard(guard, lib.aoti_torch_delete_cuda_guard):
        yield


@contextlib.contextmanager
def stream(s: object) -> Iterator[Stream]:
    """Make a stream, ours or another library's, and its device current for this thread."""
    chosen = Stream.wrap(s)
    guard = result_of("CUDAStreamGuardHandle", lib.aoti_torch_create_cuda_stream_guard, chosen._pointer, chosen._index)
    with _guard(guard, lib.aoti_torch_delete_cuda_stream_guard):
        yield chosen
