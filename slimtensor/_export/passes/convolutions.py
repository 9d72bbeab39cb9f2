"""A convolution becomes oneDNN's, which reads its weight as it is and keeps images channels-last."""

from operator import getitem
from typing import Any

import torch

from slimtensor._export.passes.activations import activation_of
from slimtensor._export.passes.nodes import aten, call, is_cpu_float, replace, value_of


def _suits(sizes: Any, padding: Any, stride: Any, dilation: Any, groups: Any) -> bool:
    if not all(isinstance(size, int) and size > 0 for size in (*sizes, *stride, *dilation, groups)):
        return False
    # An image of one channel or one pixel has no layout to go by, so Inductor and oneDNN may each assume another.
    grows = any(2 * pad > step * (size - 1) for pad, step, size in zip(padding, dilation, sizes[2:], strict=True))
    return sizes[1] * groups > 1 and not grows


def _with_plain_strides(image: Any, before: Any) -> Any:
    """A view may give a dimension of size 1 any stride. Inductor overlooks that, but libtorch then takes the image not
    to be channels-last, and writes another layout than Inductor reads. Arithmetic makes it a tensor of its own."""
    source = image
    while source.target in (getitem, aten.slice.Tensor, aten.split.Tensor, aten.split_with_sizes.default):
        source = source.args[0]
    has_ones = any(isinstance(size, int) and size == 1 for size in value_of(image).shape)
    return call(before, aten.mul.Tensor, image, 1.0) if has_ones and getattr(source.target, "is_view", False) else image


def lift_sequences(graph: Any) -> None:
    """A convolution in one dimension, with its activation, becomes that of an image of one row."""
    images: dict[Any, Any] = {}
    for node in graph.find_nodes(op="call_function", target=aten.convolution.default):
        line, weight, bias, stride, padding, dilation, transposed, _, groups = node.args
        if transposed or not is_cpu_float(node) or value_of(weight).dim() != 3:
            continue
        window = [0, *padding], [1, *stride], [1, *dilation], groups
        outputs, channels, taps = value_of(weight).shape
        if _suits((outputs, channels, 1, taps), *window) and (found := activation_of(node)):
            image = images.get(line) or _with_plain_strides(call(node, aten.unsqueeze.default, line, 2), node)
            row = call(node, aten.unsqueeze.default, weight, 2)
            like = call(node.next, aten.unsqueeze.default, node, 2)
            fused = call(
                node, torch.ops.mkldnn._convolution_pointwise.default, image, row, bias, *window, *found[1:], like=like
            )
            found.result.replace_all_uses_with(result := call(node, aten.squeeze.dim, fused, 2))
            images[result] = fused
    graph.eliminate_dead_code()


def replace_convolutions(graph: Any) -> None:
    for node in graph.find_nodes(op="call_function", target=aten.convolution.default):
        image, weight, bias, stride, padding, dilation, transposed, _, groups = node.args
        if transposed or not is_cpu_float(node) or value_of(weight).dim() != 4:
            continue
        window = *(list(steps) * (2 // len(steps)) for steps in (padding, stride, dilation)), groups
        if _suits(value_of(weight).shape, *window):
            image = _with_plain_strides(image, node)
            replace(
                node,
                call(
                    node,
                    torch.ops.mkldnn._convolution_pointwise.default,
                    image,
                    weight,
                    bias,
                    *window,
                    "none",
                    [],
                    "",
                    like=node,
                ),
            )
