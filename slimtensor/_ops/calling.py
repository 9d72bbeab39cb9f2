"""call_op(), define_op() and load_library()."""

import os
from typing import Any

from slimtensor._core import neighbours
from slimtensor._core.native import check, lib
from slimtensor._ops.kernels import qualified
from slimtensor._runner.interop import result_maker
from slimtensor.errors import InputError


def _encoded(text: object, what: str) -> bytes:
    if not isinstance(text, (str, bytes, os.PathLike)) or b"\0" in os.fsencode(text):
        raise InputError(f"expected {what}, got {text!r}")
    return os.fsencode(text)


def load_library(path: str | os.PathLike[str]) -> None:
    """Load a kernel library that was built for PyTorch's stable ABI, or that defines C shims of its own.

    That runs its code, and it stays loaded. Load it before a model that needs it.
    """
    check(lib.slim_load_library(_encoded(path, "the path of a library")))


def define_op(schema: str) -> None:
    """Give a schema, such as "mylib::op(Tensor x) -> Tensor", to an operator whose library has only its kernels."""
    check(lib.slim_define_operator(_encoded(schema, "a schema")))


def call_op(name: str, /, *args: Any, **kwargs: Any) -> Any:
    """Call one of slimtensor's operators ("aten::sort.stable"), a library's ("torchvision::nms") or a registered one.

    The arguments are those of its schema, with any arrays for tensors. Results are arrays of the first one's kind.
    """
    from slimtensor._ops import values  # most programs never need it

    if not isinstance(name, str):
        raise InputError(f"expected a name such as 'mylib::op', got {name!r}")
    given = [
        item for each in (*args, *kwargs.values()) for item in (each if isinstance(each, (list, tuple)) else [each])
    ]
    with neighbours.deciding(given):
        return values.call(qualified(name), args, kwargs, result_maker(given))
