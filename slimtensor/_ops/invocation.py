"""One call of a Python kernel: values become arrays, and its results tensors that a model may write."""

import numbers
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from slimtensor._core.dtypes import Array
from slimtensor._core.native import CData, check, ffi, lib, text_of
from slimtensor._ops import values
from slimtensor.tensor import Tensor, asarray


def _call(function: Callable[..., Any], arguments: Sequence[CData], finish: Callable[[Tensor], Any]) -> Any:
    args = [values.read(value, finish) for value in arguments if not value.keyword]
    return function(
        *args, **{text_of(value.keyword): values.read(value, finish) for value in arguments if value.keyword}
    )


def _owned(result: Any) -> Any:
    """With a copy of each array, since the kernel may keep its own."""
    if isinstance(result, (list, tuple)):
        return [_owned(item) for item in result]
    plain = result is None or isinstance(result, (str, numbers.Number))
    return result if plain and not isinstance(result, np.generic) else asarray(result).clone()


def _give(returned: Any, results: CData) -> None:
    made = values.Values()
    for result in returned if isinstance(returned, tuple) else [] if returned is None else [returned]:
        check(lib.slim_kernel_return(results, ffi.new("SlimValue*", made.fields(_owned(result)))))


def run_in_numpy(name: str, arguments: Sequence[CData], results: CData) -> None:
    """These kernels neither keep nor write an argument."""
    from slimtensor._ops.in_numpy import KERNELS

    _give(_call(KERNELS[name.removeprefix("aten::").replace(".", "_")], arguments, Tensor.numpy), results)


def _differ(a: Array, b: Array) -> bool:
    """In any bit."""
    bits = f"u{a.itemsize}" if a.itemsize <= 8 else f"V{a.itemsize}"
    return bool((a.view(bits) != b.view(bits)).any())


def run_registered(
    function: Callable[..., Any], takes_tensors: bool, arguments: Sequence[CData], results: CData
) -> None:
    """A user's function may keep what it is given, while the model goes on to reuse or free that memory. So it gets
    copies, and what it changes in them is written back."""
    copies: list[tuple[Tensor, Array]] = []
    lent: list[weakref.ref[Tensor]] = []

    def argument(tensor: Tensor) -> Tensor | Array:
        if takes_tensors and (tensor.owns_data or tensor.device != "cpu"):
            lent.append(weakref.ref(tensor))
            return tensor
        copy = (tensor.clone() if tensor.device == "cpu" else tensor).numpy()
        copy.flags.writeable = not tensor.read_only
        copies.append((tensor, copy))
        return asarray(copy) if takes_tensors else copy

    try:
        returned = _call(function, arguments, argument)
        for tensor, copy in [pair for pair in copies if _differ(pair[0].numpy(), pair[1])]:
            tensor.copy_(copy)
        _give(returned, results)
    finally:
        for kept in (reference() for reference in lent):  # those that are still alive get memory of their own
            if kept is not None:
                check(lib.aoti_torch_assign_tensors(kept.clone().handle, kept.handle))
