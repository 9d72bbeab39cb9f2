"""CuPy and torch, if the program has imported them: the streams that they have set, and their idle memory.

The library asks only when it works on a GPU, so a call on the CPU never gets here.
"""

import atexit
import contextlib
import sys
import threading
from collections.abc import Iterable, Iterator
from typing import Any

from slimtensor._core.native import CData, callback, ffi, lib

_ARRAYS = {"torch": "Tensor", "cupy": "ndarray"}
_UNDECIDED = ffi.new(
    "char[]",
    b"CuPy and torch have each set a stream, and the arguments do not say which is meant; choose one with "
    b"`with slimtensor.cuda.stream(...)`",
)
_INTERRUPTED = ffi.new("char[]", b"an exception came while CuPy and torch were asked for their streams")
_NOTHING = contextlib.nullcontext()


class _Call(threading.local):
    library: Any = None  # the one whose GPU arrays are the arguments


_call = _Call()


def library_of(value: object) -> Any:
    """The module torch or cupy, if the value is its array."""
    libraries = ((sys.modules.get(name), array) for name, array in _ARRAYS.items())
    return next((library for library, array in libraries if isinstance(value, getattr(library, array, ()))), None)


@contextlib.contextmanager
def _following(library: Any) -> Iterator[None]:
    before, _call.library = _call.library, library
    try:
        yield
    finally:
        _call.library = before


def deciding(arguments: Iterable[object]) -> contextlib.AbstractContextManager[None]:
    """Where both libraries have set a stream, work within this follows the one that the GPU arguments are from."""
    if "cupy" not in sys.modules or _torch() is None:
        return _NOTHING
    found = {library_of(value) for value in arguments if getattr(value, "is_cuda", True)} - {None}
    return _following(found.pop()) if len(found) == 1 else _NOTHING


def _torch() -> Any:
    """None unless it has used a GPU."""
    cuda = sys.modules.get("torch.cuda")
    return sys.modules["torch"] if cuda is not None and getattr(cuda, "is_initialized", bool)() else None


def _cupy() -> Any:
    """None until its import has ended, and if it cannot start CUDA, as when it was built for a newer driver."""
    cupy: Any = sys.modules.get("cupy")
    if not hasattr(cupy, "get_default_memory_pool"):
        return None
    try:
        cupy.cuda.get_current_stream(0)
    except cupy.cuda.runtime.CUDARuntimeError:
        return None
    return cupy


def neighbours_stream(index: int, stream: CData) -> CData:
    torch, cupy = _torch(), _cupy()
    of_torch = torch._C._cuda_getCurrentRawStream(index) if torch else 0  # as Triton asks; it makes no object
    of_cupy = cupy.cuda.get_current_stream(index).ptr if cupy else 0
    chosen = of_torch or of_cupy
    if of_torch and of_cupy and of_torch != of_cupy:
        if _call.library is None:
            return _UNDECIDED
        chosen = of_torch if _call.library is torch else of_cupy
    if chosen:
        stream[0] = ffi.cast("void*", chosen)
    return ffi.NULL


def free_neighbours_memory(index: int) -> bool:
    torch, cupy = _torch(), _cupy()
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
