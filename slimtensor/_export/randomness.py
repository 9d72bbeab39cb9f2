"""Which results of eager mode depend on chance, so that a right package differs from them."""

from typing import Any

import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from slimtensor._export.collisions import loses_writes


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


def _written(operator: Any, args: Any, kwargs: Any) -> Any:
    if not isinstance(operator, torch._ops.OpOverload):
        return args
    given = arguments_of(operator, args, kwargs)
    return [given[each.name] for each in operator._schema.arguments if each.alias_info and each.alias_info.is_write]


class Randomness(TorchDispatchMode):  # type: ignore[misc]
    """Follows random numbers and colliding writes through the operators of a call, and the memory that they write."""

    supports_higher_order_operators = True

    def __init__(self, numbers: bool, collisions: bool) -> None:
        super().__init__()
        self._numbers, self._collisions = numbers, collisions
        self._reached: dict[int, Any] = {}  # storages, kept so that no address is used again
        self._everything = False  # one became a Python number

    def reaches(self, tensor: Any) -> bool:
        return self._everything or tensor.untyped_storage()._cdata in self._reached

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        results = func(*args, **(kwargs or {}))
        if isinstance(func, torch._ops.OpOverload):
            by_chance = draws(func, args, kwargs or {}) or (self._collisions and loses_writes(func, results, args))
        else:
            by_chance = self._numbers
        if by_chance or any(map(self.reaches, _tensors((args, kwargs)))):
            self._everything |= isinstance(results, (bool, int, float))
            for tensor in _tensors(results if results is not None else _written(func, args, kwargs or {})):
                self._reached[tensor.untyped_storage()._cdata] = tensor.untyped_storage()
        return results
