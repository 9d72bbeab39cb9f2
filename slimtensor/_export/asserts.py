"""On a GPU a bad index is a device-side assert, after which the process cannot use CUDA again. The comparison makes up
inputs and counts on eager mode to refuse bad ones, so an operator that might assert is first tried on the CPU."""

import contextlib
from typing import Any

import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

_CHECKED_ARGUMENTS = {"index", "indices", "offsets", "repeats", "target", "pages"}
_CHECKING_OPERATORS = {"_assert_async", "masked_scatter", "masked_scatter_", "multinomial"}


def _may_assert(operator: Any) -> bool:
    if not isinstance(operator, torch._ops.OpOverload) or operator.namespace not in ("aten", "slimtensor"):
        return False
    tensors = {each.name for each in operator._schema.arguments if "Tensor" in str(each.type)}
    return operator.overloadpacket.__name__ in _CHECKING_OPERATORS or not tensors.isdisjoint(_CHECKED_ARGUMENTS)


def _on_host(tensor: Any) -> Any:
    """Floats become float32, which every operator takes there."""
    return tensor.to("cpu", torch.float32 if tensor.is_floating_point() else tensor.dtype, copy=True)


class TriedOnHost(TorchDispatchMode):  # type: ignore[misc]
    supports_higher_order_operators = True

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if _may_assert(func):
            with contextlib.suppress(NotImplementedError):
                copies, named = pytree.tree_map_only(torch.Tensor, _on_host, (args, kwargs or {}))
                func(*copies, **named)
        return func(*args, **kwargs or {})
