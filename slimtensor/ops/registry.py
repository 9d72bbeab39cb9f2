"""register_op(), and the look-up of an operator by any of its names."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from slimtensor.errors import InputError


class Operator(NamedTuple):
    function: Callable[..., Any]
    takes_tensors: bool = False


_registered: dict[str, Operator] = {}


def key_of(name: str) -> str:
    """One key for "aten::median.dim", "aten.median.dim" and the shim "aoti_torch_cpu_median_dim"."""
    name = name.removeprefix("torch.ops.").removesuffix(".default")
    if aten := re.fullmatch(r"(?:aten::|aten\.|aoti_torch_(?:cpu_|cuda_|aten_)?)(.+)", name):
        return "aten::" + aten[1].replace(".", "_")
    return name if "::" in name else name.replace(".", "::", 1)


def register_op(name: str, function: Callable[..., Any] | None, *, tensors: bool = False) -> None:
    """Serve a custom operator ("mylib::op"), or a shim that slimtensor lacks, with a Python function.

    Register it before loading a model that needs it. The function gets the operator's arguments with NumPy arrays
    for tensors, or with Tensors if tensors is set, and returns its results as any arrays. None removes it.
    """
    if not isinstance(name, str) or "::" not in key_of(name):
        raise InputError(f"expected a name such as 'mylib::op', 'aten::gcd' or 'aoti_torch_cpu_gcd', got {name!r}")
    if function is None:
        _registered.pop(key_of(name), None)
    elif callable(function):
        _registered[key_of(name)] = Operator(function, tensors)
    else:
        raise InputError(f"the operator {name} must be callable, got {type(function).__name__}")


def built_in() -> dict[str, Callable[..., Any]]:
    from slimtensor.ops import fft, linalg, rare, statistics

    modules = (fft, linalg, rare, statistics)
    return {f"aten::{name}": function for module in modules for name, function in module.OPERATORS.items()}


def find(name: str) -> Operator | None:
    """An overload or an `_out` form is also served by the plain name."""
    key = key_of(name)
    keys = dict.fromkeys([key, key.removesuffix("_out"), key.partition(".")[0]])
    if registered := next((_registered[key] for key in keys if key in _registered), None):
        return registered
    return next((Operator(function) for function in map(built_in().get, keys) if function), None)
