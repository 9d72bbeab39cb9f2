"""Max pooling of a channels-last image repeats the edge in place of its padding, which changes no maximum.

Inductor would put a mask on each load, and that takes most of the time.
"""

import functools
import math
import operator
from typing import Any

import torch
from torch._inductor.inductor_prims import force_stride_order

from slimtensor._export.passes.nodes import aten, call, is_cpu_float, only_user, replace, value_of

_MOST_TAPS = 9  # each becomes nodes of its own
_INDICES = {"dtype": torch.int64, "device": torch.device("cpu"), "requires_grad": False}


def _taps(node: Any, axis: int) -> list[Any]:
    """For each place in the window, the index that each output reads along the image's height (0) or width (1)."""
    image, window, stride, padding = node.args[:4]
    last, outputs = value_of(image).shape[2 + axis] - 1, value_of(node)[0].shape[2 + axis]
    taps = []
    for start in range(-padding[axis], window[axis] - padding[axis]):
        at = call(node, torch.ops.prims.iota.default, outputs, start=start, step=stride[axis], **_INDICES)
        inside = call(node, aten.clamp_max.default, call(node, aten.clamp_min.default, at, 0), last)
        taps.append(call(node, aten.reshape.default, inside, [-1] if axis else [-1, 1]))
    return taps


def _suits(node: Any) -> bool:
    image, window, stride, padding, dilation, *_ = node.args
    values, shape = only_user(node), value_of(image).shape
    if not (values and values.target is operator.getitem and values.args[1] == 0 and is_cpu_float(image)):
        return False
    if len(shape) != 4 or not all(isinstance(n, int) for n in (*shape[1:], *window, *stride, *padding, *dilation)):
        return False
    small = len(window) == 2 and math.prod(window) <= _MOST_TAPS
    return small and any(padding) and max(dilation) == 1 and value_of(image).stride(1) == 1


def pool_without_masks(graph: Any) -> None:
    for node in list(graph.nodes):
        if "prims._low_memory_max_pool_with_offsets" in str(node.target) and _suits(node):
            image, rows, columns = node.args[0], _taps(node, 0), _taps(node, 1)
            taps = (call(node, aten._unsafe_index.Tensor, image, [None, None, y, x]) for y in rows for x in columns)
            maxima = functools.reduce(functools.partial(call, node, aten.maximum.default), taps)
            values = only_user(node)  # what follows counts on its layout
            replace(values, call(node, force_stride_order, maxima, list(value_of(values).stride())))
            graph.erase_node(node)
