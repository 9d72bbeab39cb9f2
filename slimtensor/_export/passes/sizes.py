"""A dynamic size is read from the first tensor that has it.

Tracing may ask any tensor for it again. That would count as a second user of a layer's result, which keeps the other
passes from fusing the layer with what follows it.
"""

from typing import Any

from slimtensor._export.passes.nodes import aten, replace, value_of


def share_sizes(graph: Any) -> None:
    first: dict[str, Any] = {}
    for node in graph.find_nodes(op="call_function", target=aten.sym_size.int):
        if (earlier := first.setdefault(str(value_of(node)), node)) is not node:
            replace(node, earlier)
