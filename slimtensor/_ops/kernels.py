"""Python functions as kernels in the registry of operators."""

import os
from collections.abc import Callable
from typing import Any

from slimtensor._core.native import CData, callback, check, ffi, glue, lib, text_of
from slimtensor.errors import InputError


def qualified(name: str) -> str:
    """The dispatcher's name for "torch.ops.aten.median.dim" or "mylib.op.default"."""
    name = name.removeprefix("torch.ops.").removesuffix(".default")
    return name if "::" in name else name.replace(".", "::", 1)


def run_kernel(context: CData, name: CData, arguments: CData, count: int, results: CData) -> int:
    from slimtensor._ops import invocation  # most programs never need it

    given = [arguments[at] for at in range(count)]
    if context:
        function, takes_tensors = glue.retained(int(ffi.cast("uintptr_t", context)))
        invocation.run_registered(function, takes_tensors, given, results)
    else:
        invocation.run_in_numpy(text_of(name), given, results)
    return 0


callback(run_kernel, on_error=1)
check(lib.slim_register_kernel(ffi.NULL, lib.run_kernel, ffi.NULL, ffi.NULL))


def register_op(name: str, function: Callable[..., Any] | None, *, tensors: bool = False) -> None:
    """Implement a custom operator ("mylib::op"), or a shim that slimtensor lacks, with a Python function.

    Register it before loading a model that needs it. The function gets the operator's arguments with NumPy arrays
    for tensors, or with Tensors if tensors is set, and returns its results as any arrays. None removes it.
    """
    if not isinstance(name, str) or "\0" in name or not ("::" in qualified(name) or name.startswith("aoti_torch_")):
        raise InputError(f"expected a name such as 'mylib::op', 'aten::gcd' or 'aoti_torch_cpu_gcd', got {name!r}")
    if function is not None and not callable(function):
        raise InputError(f"the operator {name} must be callable, got {type(function).__name__}")
    kernel = ffi.NULL if function is None else lib.run_kernel
    context = ffi.cast("void*", glue.retain((function, tensors)))
    check(
        lib.slim_register_kernel(os.fsencode(qualified(name)), kernel, context, ffi.cast("SlimRelease", glue.RELEASE))
    )
