"""Gives a model another attention function through transformers' own interfaces, and a cache of fixed size for it.

That cache is buffers for one conversation. It serves the models whose own code reads it, which pages cannot.
"""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

import torch
import transformers
from transformers.cache_utils import CacheLayerMixin
from transformers.masking_utils import sdpa_mask

from slimtensor.errors import UnsupportedError

OVER_BUFFERS = "slimtensor_buffers"


class FixedLayer(CacheLayerMixin):
    """It holds the whole conversation. A sliding window is in the mask, whose hidden keys the kernels skip."""

    is_sliding = False

    def __init__(self, keys: Any, values: Any, length: Any) -> None:
        super().__init__()
        self.keys, self.values, self._length, self.is_initialized = keys, values, length, True

    def lazy_initialization(self, *_: Any) -> None:
        """It is made whole."""

    def update(self, keys: Any, values: Any, *_: Any, **__: Any) -> tuple[Any, Any]:
        places = self._length + torch.arange(keys.shape[2], device=keys.device)
        return self.keys.index_copy_(2, places, keys), self.values.index_copy_(2, places, values)

    def get_mask_sizes(self, _: Any) -> tuple[int, int]:
        return self.keys.shape[2], 0

    def get_seq_length(self) -> Any:
        return self._length

    def get_max_length(self) -> Any:
        return self.keys.shape[2]


def _mask(*args: Any, dtype: Any = torch.float32, **kwargs: Any) -> Any:
    """To be added, so that each layer need not convert it."""
    visible = sdpa_mask(*args, **{**kwargs, "allow_is_causal_skip": False})
    return None if visible is None else torch.where(visible, 0, -torch.inf).to(dtype)


def _attend(
    module: Any, query: Any, key: Any, value: Any, attention_mask: Any = None, **options: Any
) -> tuple[Any, None]:
    """The heads that share a key head become more queries of it, so nothing copies the cache for each."""
    mask = attention_mask
    if any(options.get(name) is not None for name in ("softcap", "s_aux")):  # the fused kernel has neither
        own = sys.modules[type(module).__module__].eager_attention_forward
        return own(module, query, key, value, mask, **options)[0], None
    if (bias := options.get("position_bias")) is not None:
        mask = bias if mask is None else mask + bias
    heads, group = key.shape[1], query.shape[1] // key.shape[1]

    def packed(x: Any) -> Any:
        x = x.unflatten(1, (heads, group)) if x.shape[1] > 1 else x[:, :, None].expand(-1, -1, group, -1, -1)
        return x.transpose(2, 3).flatten(2, 3)

    if mask is not None and group > 1:  # once for all layers
        if not hasattr(mask, name := f"packed_{heads}_{group}"):
            setattr(mask, name, packed(mask))
        mask = getattr(mask, name)
    mixed = torch.nn.functional.scaled_dot_product_attention(
        packed(query), key, value, mask, scale=options.get("scaling")
    )
    return mixed.unflatten(2, (-1, group)).transpose(1, 2).flatten(2, 3), None


transformers.AttentionInterface.register(OVER_BUFFERS, _attend)
transformers.AttentionMaskInterface.register(OVER_BUFFERS, _mask)


@contextlib.contextmanager
def adapted(model: Any, capacity: int, attention: str | None) -> Iterator[None]:
    """Meanwhile the model uses the attention of that name, and takes no branch that depends on a tensor's values."""
    with contextlib.ExitStack() as stack:

        def change(owner: Any, name: str, value: object) -> None:
            stack.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)

        change(torch.compiler, "_is_compiling_flag", True)  # so that eager mode takes the branches that export does
        takes_attention = attention and model._can_set_attn_implementation()
        for module in model.modules():
            if isinstance(module, transformers.PreTrainedModel):
                # The public properties would also overwrite those of the configuration's parts.
                if takes_attention:
                    change(module.config, "_attn_implementation_internal", attention)
                if model.dtype != torch.bfloat16 or module.config._experts_implementation != "grouped_mm":
                    change(
                        module.config, "_experts_implementation_internal", "batched_mm"
                    )  # torch groups only bfloat16
            if getattr(module, "rope_type", None) in ("dynamic", "longrope"):
                config = module.config
                limit = config.rope_parameters.get("original_max_position_embeddings", config.max_position_embeddings)
                if capacity > limit:
                    raise UnsupportedError(f"its rotary embedding changes after {limit} tokens; give that capacity")
                change(module, "rope_type", "default")
        yield
