"""CuPy and torch, if the program has imported them: the streams that they have set, and their idle memory.

The library asks only when it works on a GPU, so a call on the CPU never gets here.
"""

import atexit
import sys
import threading
from collections.abc import Iterable
from typing import Any

from slimtensor._core.native import CData, callback, ffi, lib

_ARRAYS = {"torch": "Tensor", "cupy": "ndarray"}
_UNDECIDED = ffi.new(
    "char[]",
    b"CuPy and torch have each set a stream, and the arguments do not say which is meant; choose one with "
    b"`with slimtensor.cuda.stream(...)`",
)
_INTERRUPTED = ffi.new("char[]", b"an exception came while CuPy and torch were asked for their streams")


class _Call(threading.local):
    arguments: Iterable[object] = ()


_call = _Call()


def library_of(value: object) -> Any:
    """The module torch or cupy, if the value is its array."""
    for name, array in _ARRAYS.items():
        if isinstance(value, getattr(sys.modules.get(name), array, ())):
            return sys.modules[name]
    return None


def _torch() -> Any:
    """None unless it has used a GPU."""
    is_initialized = getattr(sys.modules.get("torch.cuda"), "is_initialized", None)
    return sys.modules["torch"] if is_initialized and is_initialized() else None


def _stream_of_cupy(index: int) -> int | None:
    """None until its import has ended, and if it cannot start CUDA, as when it was built for a newer driver."""
    cupy: Any = sys.modules.get("cupy")
    if not hasattr(cupy, "get_default_memory_pool"):
        return None
    try:
        address: int = cupy.cuda.get_current_stream(index).ptr
    except cupy.cuda.runtime.CUDARuntimeError:
        return None
    return address


class deciding:
    """Where both libraries have set a stream, work within this follows the one that the GPU arguments are from."""

    def __init__(self, arguments: Iterable[object]) -> None:
        self._arguments = arguments

    def __enter__(self) -> None:
        self._before = _call.arguments
        _call.arguments = self._before or self._arguments  # the outermost call has them all

    def __exit__(self, *exception: object) -> None:
        _call.arguments = self._before


def neighbours_stream(index: int, stream: CData) -> CData:
    torch = _torch()
    of_torch = torch._C._cuda_getCurrentRawStream(index) if torch else 0  # as Triton asks; it makes no object
    of_cupy = _stream_of_cupy(index)
    chosen = of_torch or of_cupy
    if of_torch and of_cupy and of_torch != of_cupy:
        found = {library_of(value) for value in _call.arguments if getattr(value, "is_cuda", True)} - {None}
        if len(found) != 1:
            return _UNDECIDED
        chosen = of_torch if torch in found else of_cupy
    if chosen:
        stream[0] = ffi.cast("void*", chosen)
    return ffi.NULL


def free_neighbours_memory(index: int) -> bool:
    torch, cupy = _torch(), None if _stream_of_cupy(0) is None else sys.modules["cupy"]
    if cupy and index < 0:
        cupy.get_default_pinned_memory_pool().free_all_blocks()
    elif cupy:
        with cupy.cuda.Device(index):
            cupy.get_default_memory_pool().free_all_blocks()
    if torch:
        torch.cuda.empty_cache()
    return bool(torch or cupy)


callback(neighbours_stream, _INTERRUPTED)
callback(free_neighbours_memory, False)
_HOOKS = ffi.new("SlimCudaNeighbours*", (lib.neighbours_stream, lib.free_neighbours_memory))
lib.slim_cuda_set_neighbours(_HOOKS)
atexit.register(lib.slim_cuda_set_neighbours, ffi.NULL)
