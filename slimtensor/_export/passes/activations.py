"""An activation goes into the convolution or the linear layer before it.

By now torch has split each into arithmetic, in a way that changes with its version. So the arithmetic is told by what
it computes: it must give the activation's values.
"""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch.nn import functional
from torch.utils._python_dispatch import _disable_current_modes

from slimtensor._export.passes.nodes import is_cpu_float

_MOST_NODES = 12
# By oneDNN's name and algorithm.
_CURVES: dict[tuple[str, str], Callable[[Any], Any]] = {
    ("relu", ""): functional.relu,
    ("swish", ""): functional.silu,
    ("gelu", "none"): functional.gelu,
    ("gelu", "tanh"): functools.partial(functional.gelu, approximate="tanh"),
    ("hardswish", ""): functional.hardswish,
    ("hardsigmoid", ""): functional.hardsigmoid,
    ("sigmoid", ""): torch.sigmoid,
    ("tanh", ""): torch.tanh,
}


class Activation(NamedTuple):
    result: Any  # the last of its nodes
    name: str
    scalars: list[float]
    algorithm: str


def _chain(source: Any) -> Iterator[list[Any]]:
    """Each run of pointwise nodes that depends on the source alone, and of which only the last is used elsewhere."""
    inside, waiting = [source], set(source.users)
    while len(inside) <= _MOST_NODES:
        ready = [
            node
            for node in waiting
            if torch.Tag.pointwise in getattr(node.target, "tags", ()) and set(node.all_input_nodes) <= set(inside)
        ]
        if not ready:
            return
        inside.append(min(ready))
        waiting = (waiting | set(inside[-1].users)) - {inside[-1]}
        if is_cpu_float(inside[-1]) and all(set(node.users) <= set(inside) for node in inside[:-1]):
            yield list(inside)


def _identify(nodes: list[Any]) -> Activation | None:
    numbers = [n for node in nodes[1:] for n in (*node.args, *node.kwargs.values()) if isinstance(n, (int, float))]
    far = torch.logspace(-45, 38.5, 836, dtype=torch.float64)
    beside = [probe for n in numbers for probe in (n - 1e-3, n * 0.999, n, n * 1.001, n + 1e-3)]
    special = torch.tensor([0, -12, *beside, math.inf, math.nan], dtype=torch.float64)
    x = torch.cat([special, -special, torch.linspace(-12, 12, 2401, dtype=torch.float64), far, -far])
    values = {nodes[0]: x}
    for node in nodes[1:]:
        args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), values.__getitem__)
        values[node] = node.target(*args, **kwargs)
    y = values[nodes[-1]].double()
    low, high, slope = float(y[x.isfinite()].min()), float(y[x.isfinite()].max()), -float(y[1]) / 12
    candidates: list[tuple[str, list[float], str, Any]] = [
        (name, [], algorithm, curve(x)) for (name, algorithm), curve in _CURVES.items()
    ]
    candidates += [("hardtanh", [low, high], "", x.clamp(low, high))] * (-1e29 < low < high < 1e29)
    candidates += [("leaky_relu", [slope], "", functional.leaky_relu(x, slope))] * (0 < slope < 1)
    # However small a value is, it must be the same. Only a curve such as x * (1 + erf(x)) may cancel, and only near 0.
    cancelled = 1e-15 * x.abs().where(x.abs() < 20, 0)

    def is_it(curve: Any) -> bool:
        return bool((torch.isclose(y, curve, 1e-7, 0, equal_nan=True) | ((y - curve).abs() <= cancelled)).all())

    matching = (each for each in candidates if is_it(each[-1]))
    return next((Activation(nodes[-1], *each[:-1]) for each in matching), None)


def activation_of(source: Any) -> Activation | None:
    """The longest that alone uses this node."""
    with _disable_current_modes():
        return next(filter(None, map(_identify, reversed(list(_chain(source))))), None)


def fuse_activations(graph: Any) -> None:
    operators = torch.ops.mkldnn._convolution_pointwise.default, torch.ops.mkldnn._linear_pointwise.default
    for node in [node for node in graph.nodes if node.target in operators and node.args[-3] == "none"]:
        if found := activation_of(node):
            node.args = (*node.args[:-3], found.name, found.scalars, found.algorithm)
            found.result.replace_all_uses_with(node)
