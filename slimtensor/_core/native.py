"""The one module that imports the compiled binding."""

import atexit
import contextlib
import errno
import os
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from slimtensor import errors

try:
    import slimtensor._cffi as _cffi
    import slimtensor._glue as glue
except ModuleNotFoundError as error:
    if not (error.name or "").startswith("slimtensor."):
        raise
    raise ImportError(
        f"{os.path.dirname(__file__)} is slimtensor's source, and is not built. "
        "Run `make build` in the checkout, or leave the checkout to use an installed slimtensor."
    ) from None

__all__ = [
    "CData",
    "callback",
    "check",
    "ffi",
    "glue",
    "include_dir",
    "lib",
    "library_path",
    "listed_by",
    "result_of",
    "text_of",
    "warn",
]

CData = Any  # a cffi value
ffi: Any = _cffi.ffi
"""cffi's `FFI` object, which knows the types of the C headers: `ffi.new("AtenTensorHandle*")` holds a result."""
lib: Any = _cffi.lib
"""Every function and constant of the C headers, such as `lib.aoti_torch_copy_`. Most functions return a status."""

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_ERRORS: dict[int, type[errors.SlimTensorError]] = {
    lib.SLIM_ERROR_INPUT: errors.InputError,
    lib.SLIM_ERROR_FORMAT: errors.FormatError,
    lib.SLIM_ERROR_UNSUPPORTED: errors.UnsupportedError,
    lib.SLIM_ERROR_DEVICE: errors.DeviceError,
    lib.SLIM_ERROR_OUT_OF_MEMORY: errors.OutOfMemoryError,
    lib.SLIM_ERROR_RUN: errors.RunError,
}


def text_of(pointer: CData) -> str:
    return bytes(ffi.string(pointer)).decode(errors="replace")


_raised: dict[int, BaseException] = {}  # by thread


def _keep_raised(kind: object, error: BaseException, traceback: Any) -> None:
    """Keeps the exception of a callback until native code has unwound, and check() raises it.

    No `try` would do: a signal that came while native code ran is raised before the callback's first statement.
    """
    _raised[threading.get_ident()] = error.with_traceback(traceback)


def callback(function: Callable[..., Any], on_error: object = None) -> None:
    """Gives the library the function that the binding declares under that name. on_error is its result if it raises."""
    ffi.def_extern(error=on_error, onerror=_keep_raised)(function)


def check(status: int) -> None:
    """Raise this thread's last error if status, from a call through cffi or ctypes, is a failure code."""
    if _raised and threading.get_ident() in _raised:  # a callback's own exception comes first
        raise _raised.pop(threading.get_ident())
    if status:
        raise _ERRORS[lib.slim_last_error_kind()](text_of(lib.slim_last_error()))


glue.use_errors(check, errors.InputError)


def warn(message: str) -> None:
    """A warning that points at the first caller outside slimtensor."""
    level, frame = 2, sys._getframe(1)
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, stacklevel=level)


@callback
def show_warning(message: CData) -> bool:
    try:
        warn(text_of(message))
    except Warning:  # the program has made errors of warnings
        return False
    return True


lib.slim_set_warning_handler(lib.show_warning)
atexit.register(lib.slim_set_warning_handler, ffi.NULL)


def result_of(ctype: str, function: Callable[..., int], *args: object) -> Any:
    """Call a function whose last parameter points to its result, of type ctype."""
    result = ffi.new(ctype + "*")
    try:
        status = function(*args, result)
    except OverflowError as error:
        raise errors.InputError(f"a number is out of range: {error}") from None
    check(status)
    return result[0]


@callback
def collect_name(names: CData, name: CData) -> None:
    ffi.from_handle(names).append(text_of(name))


def listed_by(function: Callable[..., int], *args: object) -> list[str]:
    """Call a function whose last parameters are a visitor of texts and its context."""
    found: list[str] = []
    check(function(*args, lib.collect_name, ffi.new_handle(found)))
    return found


def library_path() -> str:
    """The path of libslimtensor.so."""
    return os.path.join(os.path.dirname(_cffi.__file__), "lib", "libslimtensor.so")


def include_dir() -> str:
    """The folder to give a compiler so that it finds <slimtensor/slimtensor.h>."""
    return os.path.join(os.path.dirname(_cffi.__file__), "include")


@contextlib.contextmanager
def memory_errors() -> Iterator[None]:
    """Gives Python's and the system's ways of running out of memory the library's error."""
    try:
        yield
    except (MemoryError, OSError) as error:
        if isinstance(error, errors.SlimTensorError) or (isinstance(error, OSError) and error.errno != errno.ENOMEM):
            raise
        raise errors.OutOfMemoryError(f"out of memory: {error}".removesuffix(": ")) from error
