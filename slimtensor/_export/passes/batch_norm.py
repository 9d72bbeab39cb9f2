"""What scales and shifts each channel of a convolution's result, as a batch norm does, goes into its weight and bias.

The graph works both out from the module's own weights in each call, so those keep their names and can be updated. The
product with the weight is left to the runtime, which does it once.
"""

from typing import Any

import torch

from slimtensor._export.passes.nodes import aten, call, is_cpu_float, only_user, value_of

_STEPS = aten.add.Tensor, aten.sub.Tensor, aten.mul.Tensor, aten.div.Tensor


def _from_weights(graph: Any) -> set[Any]:
    found: set[Any] = set()
    for node in graph.nodes:
        sources = node.all_input_nodes
        if node.op == "get_attr" or (node.op == "call_function" and sources and found.issuperset(sources)):
            found.add(node)
    return found


def _next_step(node: Any, channels: int, fixed: set[Any]) -> tuple[Any, Any] | None:
    """The only user, and its other operand, if that is one value for each channel and does not depend on an input."""
    user = only_user(node)
    if user is None or user.target not in _STEPS or user.kwargs or len(user.args) != 2:
        return None
    commutes = user.target in (aten.add.Tensor, aten.mul.Tensor)
    other = user.args[1] if user.args[0] is node else user.args[0] if commutes else None
    if not isinstance(other, torch.fx.Node) or other not in fixed or not is_cpu_float(other):
        return None
    sizes = list(value_of(other).shape)
    return (
        (user, other)
        if all(isinstance(n, int) for n in sizes) and sizes in ([channels, 1, 1], [1, channels, 1, 1])
        else None
    )


def fold_batch_norms(graph: Any) -> bool:
    """Returns whether any weight is now scaled."""
    fixed, scaled = _from_weights(graph), False
    for node in graph.find_nodes(op="call_function", target=torch.ops.mkldnn._convolution_pointwise.default):
        image, weight, bias, *rest = node.args
        if weight.op != "get_attr":
            continue
        channels, last, scale = value_of(weight).shape[0], node, None
        while step := _next_step(last, channels, fixed):
            last, operand = step
            vector = call(last, aten.reshape.default, operand, [channels])
            if last.target in (aten.mul.Tensor, aten.div.Tensor):
                vector = call(last, aten.reciprocal.default, vector) if last.target is aten.div.Tensor else vector
                scale = vector if scale is None else call(last, aten.mul.Tensor, scale, vector)
                bias = bias and call(last, aten.mul.Tensor, bias, vector)
            else:
                vector = call(last, aten.neg.default, vector) if last.target is aten.sub.Tensor else vector
                bias = vector if bias is None else call(last, aten.add.Tensor, bias, vector)
        if scale is not None:
            weight = call(last, aten.mul.Tensor, weight, call(last, aten.reshape.default, scale, [channels, 1, 1, 1]))
            weight.meta["should_fallback"] = scaled = True
        if last is not node:
            last.replace_all_uses_with(call(last, node.target, image, weight, bias, *rest, like=node))
    graph.eliminate_dead_code()
    return scaled
