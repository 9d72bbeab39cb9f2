"""Compares an operator that is called by name with torch's."""

import pytest
import torch
from torch.utils import _pytree as pytree

from slimtensor import asarray, call_op
from support.gpu import download, upload
from support.operands import assert_same_layout


def aten(name):
    space, _, name = name.rpartition("::")
    packet, _, overload = name.partition(".")
    return getattr(getattr(getattr(torch.ops, space or "aten"), packet), overload or "default")


def each(calls):
    """Parametrises `call` with (name, *args), where a dict at the end holds keywords."""
    return pytest.mark.parametrize("call", calls, ids=lambda call: call[0])


def split(call):
    name, *args = call
    kwargs = args.pop() if isinstance(args[-1], dict) else {}
    return name, args, kwargs


def ours(call, device="cpu"):
    name, args, kwargs = split(call)
    kwargs = pytree.tree_map_only(torch.dtype, lambda dtype: str(dtype).removeprefix("torch."), kwargs)
    args = pytree.tree_map_only(torch.dtype, lambda dtype: str(dtype).removeprefix("torch."), args)
    name = name if "::" in name else f"aten::{name}"
    if device == "cpu":
        return pytree.tree_map(
            lambda x: torch.from_dlpack(asarray(x)) if hasattr(x, "dtype") else x, call_op(name, *args, **kwargs)
        )
    args, kwargs = pytree.tree_map_only(torch.Tensor, upload, (args, kwargs))
    return pytree.tree_map(lambda x: download(x) if hasattr(x, "dtype") else x, call_op(name, *args, **kwargs))


def assert_as_torch(call, device="cpu", layout=True, **tolerances):
    name, args, kwargs = split(call)
    expected = pytree.tree_leaves(aten(name)(*args, **kwargs))
    for actual, wanted in zip(pytree.tree_leaves(ours(call, device)), expected, strict=True):
        torch.testing.assert_close(actual, wanted, equal_nan=True, **tolerances)
        if layout and torch.is_tensor(wanted) and wanted.numel():
            assert_same_layout(actual, wanted)
