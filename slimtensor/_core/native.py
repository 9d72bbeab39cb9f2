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
    "check",
    "ffi",
    "glue",
    "include_dir",
    "keep_raised",
    "lib",
    "library_path",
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


_raised = threading.local()


def keep_raised(kind: object, error: BaseException, traceback: Any) -> None:
    """Keeps the exception of a callback until native code has unwound, and check() raises it.

    No `try` would do: a signal that came while native code ran is raised before the callback's first statement.
    """
    _raised.error = error.with_traceback(traceback)


def check(status: int) -> None:
    """Raise this thread's last error if status, from a call through cffi or ctypes, is a failure code."""
    if status:
        if "error" in vars(_raised):
            raise vars(_raised).pop("error")
        raise _ERRORS[lib.slim_last_error_kind()](text_of(lib.slim_last_error()))


glue.use_errors(check, errors.InputError)


def warn(message: str) -> None:
    """A warning that points at the first caller outside slimtensor."""
    level, frame = 2, sys._getframe(1)
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, stacklevel=level)


@ffi.def_extern(error=False)  # type: ignore[untyped-decorator]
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
