"""A mask of attention that hides nothing, whatever the inputs and their sizes, is dropped.

transformers builds one for an encoder that is given none. Without it, attention reads less, and can round its keys.
"""

import math
from typing import Any

import torch

from slimtensor._export.passes.nodes import RESHAPES, aten, value_of

Bounds = tuple[float, float]  # of all elements; False is 0 and True is 1

_ANY: Bounds = -math.inf, math.inf
# Their elements are among those of their first argument.
_PICKING = {*RESHAPES, aten.expand.default, aten.unsqueeze.default, aten.permute.default, aten.slice.Tensor}
_PICKING |= {aten.clone.default, aten.index.Tensor}


def _bounds(node: Any) -> Bounds:
    """It goes back only through the few operators that make such masks. A weight can be updated, so it has none."""
    if not isinstance(node, torch.fx.Node):
        return (node, node) if isinstance(node, (int, float)) and not math.isnan(node) else _ANY
    operator, args, dtype = node.target, node.args, getattr(node.meta.get("val"), "dtype", None)
    if operator in _PICKING:
        return _bounds(args[0])
    if operator in (aten.full.default, aten.scalar_tensor.default, torch.ops.prims.convert_element_type.default):
        found = _bounds(args[operator is aten.full.default])
        return found if found in ((0, 0), (1, 1)) else _ANY  # which every dtype holds
    if operator is torch.ops.prims.iota.default and dtype == torch.int64:
        return (_bounds(node.kwargs["start"])[0], math.inf) if _bounds(node.kwargs["step"])[0] > 0 else _ANY
    if operator in (aten.add.Tensor, aten.sub.Tensor) and not node.kwargs and dtype != torch.bool:
        first, second = _bounds(args[0]), _bounds(args[1])
        if second == (0, 0):
            return first
        return (0, 0) if operator is aten.sub.Tensor and first == second == (1, 1) else _ANY
    if operator is aten.mul.Tensor:
        first, second = sorted(map(_bounds, args), key=lambda bounds: bounds != (0, 0))
        return first if first == (0, 0) and max(map(abs, second)) <= torch.finfo(torch.float32).max else _ANY
    if operator is aten.ge.Scalar:
        return (1, 1) if _bounds(args[0])[0] >= _bounds(args[1])[1] > -math.inf else _ANY
    if operator is aten.bitwise_and.Tensor:
        return (1, 1) if _bounds(args[0]) == _bounds(args[1]) == (1, 1) else _ANY
    if operator is aten.where.self and (condition := _bounds(args[0])) in ((0, 0), (1, 1)):
        return _bounds(args[1 if condition == (1, 1) else 2])
    return _ANY


def drop_empty_masks(graph: Any) -> None:
    for node in graph.find_nodes(op="call_function", target=aten._scaled_dot_product_flash_attention_for_cpu.default):
        mask = node.kwargs.get("attn_mask")
        if mask is not None and value_of(mask).dtype == torch.float32 and _bounds(mask) == (0, 0):
            node.kwargs = {name: value for name, value in node.kwargs.items() if name != "attn_mask"}
            node.meta.pop("eager_input_vals", None)
