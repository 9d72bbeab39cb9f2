"""Makes slimtensor's own operators known to torch, so that a program can call them."""

from collections.abc import Callable
from typing import Any

import torch

from slimtensor._core import operators
from slimtensor._export.collisions import WRITERS
from slimtensor._ops.calling import call_op
from slimtensor.hf._cache import PAGE_TOKENS

_C_TYPES = {"Tensor": "AtenTensorHandle", "Optional[Tensor]": "AtenTensorHandle*", "int": "int64_t", "float": "double"}
_library = torch.library.Library("slimtensor", "FRAGMENT")


def _operator(name: str, fake: Callable[..., Any]) -> Any:
    """In eager mode too, the kernel is slimtensor's."""
    row = operators.named(qualified := f"slimtensor::{name}")
    assert row
    _library.define(row.schema.removeprefix("slimtensor::"))
    _library.impl(name, lambda *args: call_op(qualified, *args), "CompositeExplicitAutograd")
    torch.library.register_fake(qualified, fake, lib=_library)
    return getattr(torch.ops.slimtensor, name).default


store_in_pages = _operator("store_in_pages", lambda *_: None)
attend_to_pages = _operator("attend_to_pages", lambda query, *rest: query.new_empty(*query.shape[:2], rest[-3]))
look_up = _operator("look_up", lambda table, ids: table.new_empty(*ids.shape, table.shape[1]))


def _stored(
    _: None, cache: Any, key: Any, value: Any, pages: Any, rows: Any, positions: Any, *__: int
) -> tuple[Any, Any]:
    kept = positions >= 0
    written, at = torch.cat([key, value], -1)[kept], positions[kept]
    distinct, places = (pages[rows[kept], at // PAGE_TOKENS] * PAGE_TOKENS + at % PAGE_TOKENS).unique(
        return_inverse=True
    )
    return written[: len(distinct)].index_copy(0, places, written)[places], written


WRITERS["store_in_pages", "default"] = _stored


def shims(device: str) -> dict[str, Any]:
    """Inductor's options for calling the operators as C functions, which is faster than by name."""
    declared = {}
    for operator in store_in_pages, attend_to_pages, look_up:
        schema = operator._schema
        # Inductor passes a place for a result also where there is none, and the function then never reads it.
        types = [*(_C_TYPES[str(each.type)] for each in schema.arguments), "AtenTensorHandle*"]
        name = schema.name.partition("::")[2]
        declared[operator] = [f"AOTITorchError aoti_torch_{device}_{name}({', '.join(types)})"]
    return {"aot_inductor.custom_ops_to_c_shims": declared}


class TiedLookups(torch.overrides.TorchFunctionMode):
    """Embeddings that are also the output layer go through look_up, so at a precision no float copy is needed."""

    def __init__(self, embeddings: list[Any]) -> None:
        super().__init__()
        self._embeddings = embeddings

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is torch.nn.functional.embedding and any(args[1] is each.weight for each in self._embeddings):
            return look_up(args[1], args[0])
        return function(*args, **kwargs or {})
