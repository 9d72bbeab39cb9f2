"""Images that are joined along their channels for a convolution stay channels-last.

Where the parts are views or sums, Inductor would transpose each into a contiguous whole, and that back again.
"""

from typing import Any

import torch

from slimtensor._export.passes.nodes import aten, call, replace, value_of


def join_channels_last(graph: Any) -> None:
    convolution = torch.ops.mkldnn._convolution_pointwise.default
    for node in graph.find_nodes(op="call_function", target=aten.cat.default):
        parts, *dim = node.args
        convolved = any(user.target is convolution and user.args[0] is node for user in node.users)
        if convolved and dim in ([1], [-3]) and all(value_of(part).dim() == 4 for part in parts):
            pixels = [call(node, aten.permute.default, part, [0, 2, 3, 1]) for part in parts]
            replace(node, call(node, aten.permute.default, call(node, aten.cat.default, pixels, 3), [0, 3, 1, 2]))
