"""A convolution becomes oneDNN's, which reads its weight as it is and keeps images channels-last."""

from typing import Any

import torch

from slimtensor._export.passes.nodes import aten, call, is_cpu_float, replace, value_of


def replace_convolutions(graph: Any) -> None:
    for node in graph.find_nodes(op="call_function", target=aten.convolution.default):
        image, weight, bias, stride, padding, dilation, transposed, _, groups = node.args
        sizes = value_of(weight).shape
        if transposed or not is_cpu_float(node) or len(sizes) != 4:
            continue
        if not all(isinstance(size, int) and size > 0 for size in (*sizes, *stride, *dilation, groups)):
            continue
        stride, padding, dilation = (list(steps) * (2 // len(steps)) for steps in (stride, padding, dilation))
        # An image of one channel or one pixel has no layout to go by, so Inductor and oneDNN may each assume another.
        grows = any(2 * pad > step * (size - 1) for pad, step, size in zip(padding, dilation, sizes[2:], strict=True))
        if sizes[1] * groups > 1 and not grows:
            operator = torch.ops.mkldnn._convolution_pointwise.default
            replace(
                node,
                call(node, operator, image, weight, bias, padding, stride, dilation, groups, "none", [], "", like=node),
            )
