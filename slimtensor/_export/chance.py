"""Which results of eager mode a right package may differ from: random ones, and those that a tie or a sign decides."""

from typing import Any

import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

# Each with the place of the indices among its results.
_CHOOSING = dict.fromkeys(
    ("topk", "sort", "kthvalue", "max", "min", "median", "nanmedian", "mode", "cummax", "cummin"), 1
)
_CHOOSING |= {"argmax": 0, "argmin": 0}
# Each with the results that may change sign together.
_SIGNED = {"_linalg_eigh": (1,), "linalg_eig": (1,), "_linalg_svd": (0, 2), "linalg_qr": (0, 1)}
_ROUNDINGS = 8  # by which two right results may differ before a step that magnifies it


def arguments_of(operator: Any, args: Any, kwargs: Any) -> dict[str, Any]:
    parameters = operator._schema.arguments
    defaults = {each.name: each.default_value for each in parameters if each.has_default_value()}
    return defaults | dict(zip((each.name for each in parameters), args, strict=False)) | dict(kwargs)


def draws(operator: Any, args: Any, kwargs: Any) -> bool:
    """Whether this call of an operator takes random numbers."""
    if torch.Tag.nondeterministic_seeded not in getattr(operator, "tags", ()):
        return False
    given = arguments_of(operator, args, kwargs)
    rates = ["dropout_p", "dropout", *["p"] * ("dropout" in operator.name())]
    return all(given.get(name) is not False for name in ("train", "training")) and all(
        given.get(name) != 0 for name in rates
    )


def calls_in(program: Any) -> list[Any]:
    graphs = (part.graph for part in program.graph_module.modules() if isinstance(part, torch.fx.GraphModule))
    return [node for graph in graphs for node in graph.nodes if isinstance(node.target, torch._ops.OpOverload)]


def _tensors(values: Any) -> list[Any]:
    return [leaf for leaf in pytree.tree_leaves(values) if isinstance(leaf, torch.Tensor)]


class Randomness(TorchDispatchMode):  # type: ignore[misc]
    """Follows random numbers through the operators of a call, and through the memory that they write."""

    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()
        self._reached: dict[int, Any] = {}  # storages, kept so that no address is used again
        self._everything = False  # one became a Python number

    def reaches(self, tensor: Any) -> bool:
        return self._everything or tensor.untyped_storage()._cdata in self._reached

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        results = func(*args, **(kwargs or {}))
        opaque = not isinstance(func, torch._ops.OpOverload)
        if opaque or draws(func, args, kwargs or {}) or any(map(self.reaches, _tensors((args, kwargs)))):
            self._everything |= isinstance(results, (bool, int, float))
            for tensor in _tensors(results if results is not None else args):
                self._reached[tensor.untyped_storage()._cdata] = tensor.untyped_storage()
        return results


class OtherChoices(TorchDispatchMode):  # type: ignore[misc]
    """Breaks ties, picks signs and rounds to integers in other ways that are as right."""

    supports_higher_order_operators = True

    def __init__(self, seed: int) -> None:
        super().__init__()
        self._random = torch.Generator().manual_seed(seed)

    def _noise(self, tensor: Any) -> Any:
        return (2 * torch.rand(tensor.shape, generator=self._random, dtype=torch.float64) - 1).to(tensor.device)

    def nudged(self, tensor: Any) -> Any:
        """As a few roundings might leave it."""
        if not tensor.is_floating_point() or tensor.element_size() == 1:
            return tensor
        roundings = _ROUNDINGS if tensor.element_size() > 2 else 1
        change = 1 + roundings * torch.finfo(tensor.dtype).eps * self._noise(tensor)
        return torch.empty_like(tensor).copy_(tensor.double() * change)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(getattr(func, "overloadpacket", None), "__name__", ""), kwargs or {}
        if name == "round" or name.startswith(("quantize_per", "fake_quantize")):
            args = self.nudged(args[0]), *args[1:]
        results = func(*args, **kwargs)
        if name in _SIGNED:
            return tuple(-part if at in _SIGNED[name] else part for at, part in enumerate(results))
        if name in _CHOOSING and (isinstance(results, tuple) or not _CHOOSING[name]) and not kwargs.get("stable"):
            keys = self.nudged(args[0]).double()
            other = func(
                keys + (1e-30 if args[0].is_floating_point() else 0.25) * self._noise(keys), *args[1:], **kwargs
            )
            return (results[0], other[1]) if _CHOOSING[name] else other
        return results
