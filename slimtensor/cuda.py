"""CUDA devices, streams and events. The current device, and each device's current stream, are per thread."""

from __future__ import annotations

import contextlib
import ctypes
import os
import threading
from collections.abc import Iterator
from typing import Any

from slimtensor._core import devices, memory
from slimtensor._core.native import CData, callback, check, ffi, lib, result_of, text_of
from slimtensor.errors import DeviceError, InputError

__all__ = [
    "Event",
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
_entered = threading.local()  # the guards of the streams that this thread is within
_found_paths: dict[bytes, CData] = {}


@callback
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
    kind, index = devices.parse("cuda" if device is None else device)
    if kind != devices.CUDA:
        raise DeviceError(f"expected a CUDA device, got {device!r}")
    return current_device() if index < 0 else index


def device_count() -> int:
    """The number of GPUs. It is 0 with no driver or runtime; any other function here then says which is missing."""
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
    """A GPU's compute capability as one number, such as 80 for sm_80."""
    return int(result_of("int32_t", lib.slim_cuda_compute_capability, _index(device)))


def allow_tf32(allowed: bool) -> None:
    """Let matrix products and convolutions round float32 factors to TF32: faster, with three decimal digits."""
    check(lib.slim_cuda_allow_tf32(bool(allowed)))


def allow_convolution_tf32(allowed: bool) -> None:
    """Let only convolutions round float32 factors to TF32, as PyTorch does by default."""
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
    """A new stream that has no implicit order with the default one. `with stream:` makes it and its device current."""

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
        address = memory.address_of(address, "a stream, an object with __cuda_stream__ or an address")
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

    def query(self) -> bool:
        """Whether all its work is done. It does not wait."""
        return bool(result_of("bool", lib.slim_cuda_stream_query, self._pointer, self._index))

    def wait_event(self, event: Event) -> None:
        """Make later work on this stream wait for an event. The host does not wait."""
        if not isinstance(event, Event):
            raise InputError(f"expected a slimtensor.cuda.Event, got {event!r}")
        if event._pointer is not None:
            check(lib.slim_cuda_stream_wait_event(self._pointer, self._index, event._pointer))

    def wait_stream(self, other: object) -> None:
        """Make later work on this stream wait for what is now queued on another. The host does not wait."""
        source = Stream.wrap(other, self.device)
        check(lib.slim_cuda_stream_wait(self._pointer, self._index, source._pointer, source._index))

    def __enter__(self) -> Stream:
        guard = result_of("CUDAStreamGuardHandle", lib.aoti_torch_create_cuda_stream_guard, self._pointer, self._index)
        vars(_entered).setdefault("guards", []).append(guard)
        return self

    def __exit__(self, *exception: object) -> None:
        lib.aoti_torch_delete_cuda_stream_guard(_entered.guards.pop())

    @property
    def _as_parameter_(self) -> ctypes.c_void_p:
        return ctypes.c_void_p(self.handle)

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stream) and (self._index, self.handle) == (other._index, other.handle)

    def __hash__(self) -> int:
        return hash((self._index, self.handle))

    def __repr__(self) -> str:
        return f"<Stream {self.handle:#x} on {self.device}>"


class Event:
    """A mark in a stream's work, to wait for or to time. It belongs to the device of its first record()."""

    def __init__(self, enable_timing: bool = True) -> None:
        self._timed, self._index = bool(enable_timing), -1
        self._pointer: CData = None

    def record(self, stream: object = None) -> Event:
        """Mark what is now queued on a stream, by default the current one. Returns this event."""
        on = current_stream() if stream is None else Stream.wrap(stream)
        pointer = self._pointer
        if pointer is None:
            made = result_of("SlimCudaEvent*", lib.slim_cuda_event_create, on._index, self._timed)
            pointer = ffi.gc(made, lib.slim_cuda_event_destroy)
        elif on._index != self._index:
            raise InputError(f"this event belongs to cuda:{self._index}, and the stream to {on.device}")
        check(lib.slim_cuda_event_record(pointer, on._pointer, on._index))
        self._pointer, self._index = pointer, on._index
        return self

    def query(self) -> bool:
        """Whether the marked work is done. It does not wait."""
        return self._pointer is None or bool(result_of("bool", lib.slim_cuda_event_query, self._pointer))

    def synchronize(self) -> None:
        """Wait until the marked work is done."""
        if self._pointer is not None:
            check(lib.slim_cuda_event_synchronize(self._pointer))

    def wait(self, stream: object = None) -> None:
        """Make later work on a stream, by default the current one, wait for the marked work."""
        (current_stream() if stream is None else Stream.wrap(stream)).wait_event(self)

    def elapsed_time(self, end: Event) -> float:
        """The milliseconds from this event to a later one. It waits for both."""
        if not isinstance(end, Event) or self._pointer is None or end._pointer is None:
            raise InputError("elapsed_time() needs two of slimtensor's events that have been recorded")
        if not (self._timed and end._timed) or self._index != end._index:
            raise InputError("elapsed_time() needs two events of one device, with enable_timing=True")
        return float(result_of("float", lib.slim_cuda_event_milliseconds, self._pointer, end._pointer))


def exchanged_stream(index: int) -> int:
    """The current stream's number for DLPack and the CUDA array interface."""
    return (
        int(ffi.cast("uintptr_t", result_of("void*", lib.aoti_torch_get_current_cuda_stream, index))) or _LEGACY_STREAM
    )


def current_stream(device: object = None) -> Stream:
    """The stream that this thread uses on a GPU: that of a `with`, or else the one that CuPy or torch has set."""
    index = _index(device)
    return Stream.wrap(exchanged_stream(index), index)


@contextlib.contextmanager
def device(i: object) -> Iterator[None]:
    """Make a device current for this thread."""
    guard = result_of("CUDAGuardHandle", lib.aoti_torch_create_cuda_guard, _index(i))
    try:
        yield
    finally:
        lib.aoti_torch_delete_cuda_guard(guard)


def stream(s: object) -> Stream:
    """For `with`: make a stream, ours or another library's, and its device current for this thread."""
    return Stream.wrap(s)
