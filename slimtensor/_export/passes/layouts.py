"""as_strided reads memory as eager mode laid it out. The tensor that it views keeps that layout, whatever the other
passes do to the convolutions before it."""

import operator
from typing import Any

import torch
from torch._inductor.inductor_prims import force_stride_order

from slimtensor._export.passes.nodes import aten, call, value_of


def _read_by_layout(node: Any) -> list[Any]:
    """A branch, a loop or an operator that writes may have such a view inside."""
    if isinstance(node.target, torch._ops.HigherOrderOperator):
        return list(node.all_input_nodes)
    return list(node.args[:1]) if any(name in str(node.target) for name in ("as_strided", "aten.resize")) else []


def _is_view(node: Any) -> bool:
    return bool(getattr((node.args[0] if node.target is operator.getitem else node).target, "is_view", False))


def _pinned(node: Any, before: Any) -> Any:
    """A dynamic stride is worked out from the sizes, as the node's own strides are about to change."""
    value = value_of(node)
    strides, stride = [1] * value.dim(), 1
    for dim in sorted(range(value.dim()), key=lambda dim: (_hint(value.stride(dim)), _hint(value.size(dim)))):
        size = value.size(dim) if isinstance(value.size(dim), int) else call(before, aten.sym_size.int, node, dim)
        fixed = isinstance(stride, int) and isinstance(size, int)
        strides[dim], stride = stride, stride * size if fixed else call(before, operator.mul, stride, size)
    return call(before, force_stride_order, node, strides)


def _hint(size: Any) -> int:
    """Its value in the example, or a large one if it depends on the data."""
    return size if isinstance(size, int) else size.node.hint or 1 << 40


def pin_layouts(graph: Any) -> None:
    changing: set[Any] = set()
    for node in list(graph.nodes):
        if node.target is aten.convolution.default or not changing.isdisjoint(node.all_input_nodes):
            changing.add(node)
        for base in _read_by_layout(node):
            user = node
            while _is_view(base):
                base, user = base.args[0], base
            if base in changing and base.target is not force_stride_order and getattr(value_of(base), "ndim", 0) > 1:
                user.replace_input_with(base, _pinned(base, user))
