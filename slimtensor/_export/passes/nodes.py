"""What the passes share."""

from typing import Any

import torch
from torch._inductor.virtualized import V
from torch.utils import _pytree as pytree

aten = torch.ops.aten
RESHAPES = aten.reshape.default, aten.view.default


def value_of(node: Any) -> Any:
    return node.meta["val"] if isinstance(node, torch.fx.Node) else node


def is_cpu_float(node: Any) -> bool:
    value = node.meta.get("val")
    return isinstance(value, torch.Tensor) and value.dtype == torch.float32 and value.device.type == "cpu"


def only_user(node: Any) -> Any:
    return next(iter(node.users)) if len(node.users) == 1 else None


def call(before: Any, operator: Any, *args: Any, like: Any = None, **kwargs: Any) -> Any:
    """A new node. Its example value is that of `like`, or else is worked out."""
    with before.graph.inserting_before(before):
        node = before.graph.call_function(operator, args, kwargs)
    if like is not None:
        node.meta = {key: value for key, value in like.meta.items() if key != "eager_input_vals"}
    else:
        with V.fake_mode:
            node.meta["val"] = operator(*pytree.tree_map(value_of, args), **kwargs)
    return node


def replace(old: Any, new: Any) -> None:
    old.replace_all_uses_with(new)
    old.graph.erase_node(old)
