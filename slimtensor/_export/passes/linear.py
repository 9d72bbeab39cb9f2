"""A linear layer whose result goes through an activation becomes oneDNN's, which can apply that as it stores."""

from typing import Any

import torch

from slimtensor._export.passes.activations import activation_of
from slimtensor._export.passes.nodes import RESHAPES, aten, call, is_cpu_float, only_user, replace, value_of


def replace_linear_layers(graph: Any) -> None:
    for node in [node for node in graph.nodes if node.target in (aten.addmm.default, aten.mm.default)]:
        *biases, rows, transposed = node.args
        if node.kwargs or not is_cpu_float(node) or transposed.target is not aten.permute.default:
            continue
        weight, result = transposed.args[0], node
        if weight.op != "get_attr" or list(transposed.args[1]) != [1, 0]:
            continue
        if any(list(value_of(bias).shape) != [value_of(weight).shape[0]] for bias in biases):
            continue
        # The layer of a tensor with more dimensions is a product between two reshapes.
        if (user := only_user(node)) and user.target in RESHAPES and rows.target in RESHAPES:
            before, after = value_of(rows.args[0]).shape, value_of(user).shape
            if list(map(str, before[:-1])) == list(map(str, after[:-1])) and str(before[-1]) == str(
                value_of(rows).shape[1]
            ):
                rows, result = rows.args[0], user
        found = activation_of(result)
        # Where generated code goes on with the result, it applies the activation at no cost.
        if found and not any(torch.Tag.pointwise in getattr(user.target, "tags", ()) for user in found.result.users):
            operator = torch.ops.mkldnn._linear_pointwise.default
            replace(result, call(result, operator, rows, weight, next(iter(biases), None), "none", [], "", like=result))
    graph.eliminate_dead_code()
