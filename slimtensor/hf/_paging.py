"""Puts slimtensor's operators on a paged cache in the place of a model's cache and attention function.

The model sees only the tokens of one step, from any conversations. Its cache hands their keys and values back, and the
attention function stores whatever it is given. That is right if the model treats each token by itself outside
attention, which a comparison with the untouched model must show.
"""

import contextlib
import contextvars
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import torch
import transformers
from transformers.cache_utils import CacheLayerMixin

from slimtensor.errors import UnsupportedError
from slimtensor.hf._cache import PAGE_TOKENS
from slimtensor.hf._operators import attend_to_pages, store_in_pages

OVER_PAGES = "slimtensor_pages"


class Place(NamedTuple):
    """Of a layer's keys and values in a page."""

    offset: int
    heads: int
    key_depth: int
    value_depth: int

    @property
    def end(self) -> int:
        return self.offset + self.heads * PAGE_TOKENS * (
            self.key_depth + self.value_depth + -self.value_depth % PAGE_TOKENS
        )


def place_after(end: int, key: Any, value: Any) -> Place:
    return Place(end, key.shape[1], key.shape[3], value.shape[3])


def _by_token(tensor: Any) -> Any:
    return tensor.transpose(1, 2).flatten(0, 1)


def store(
    cache: Any, place: Place, page_size: int, key: Any, value: Any, pages: Any, rows: Any, positions: Any
) -> None:
    """key and value are [batch, heads, length, depth]."""
    store_in_pages(cache, _by_token(key), _by_token(value), pages, rows, positions, place.offset, page_size)


class Call(NamedTuple):
    """One of a step's calls of the attention function."""

    place: Place
    stores: bool = False  # or else it reads an earlier layer's keys, or the source's
    to_source: bool = False
    window: int = 0  # a token sees only so many,
    chunk: int = 0  # or only those of its own run of so many


def _reach(sees: Callable[..., Any], capacity: int, device: Any) -> tuple[int, int]:
    """The window or the chunk that a model's own function for its mask comes to."""
    keys, zero = torch.arange(capacity, device=device), torch.zeros((), dtype=torch.int64, device=device)
    window = int(sees(zero, zero, keys[-1], keys).sum())
    chunk = int(sees(zero, zero, keys, zero).sum())
    edges = [at for edge in (0, window, chunk, 2 * chunk, capacity) for at in range(edge - 2, edge + 2)]
    queries = torch.tensor([*edges, *range(0, capacity, capacity // 16)], device=device).clamp(0, capacity - 1)[:, None]
    for reach in (0, 0), (window, 0), (0, chunk):
        if torch.equal(sees(zero, zero, queries, keys), (keys >= _first_seen(queries, *reach)) & (keys <= queries)):
            return reach
    raise UnsupportedError("its mask is neither causal, a sliding window nor chunks")


def _first_seen(positions: Any, window: int, chunk: int) -> Any:
    if window:
        return (positions - window + 1).clamp(min=0)
    return positions - positions % chunk if chunk else torch.zeros_like(positions)


class StepLayer(CacheLayerMixin):
    def __init__(self, step: "Step", past: Any, is_sliding: bool = False) -> None:
        super().__init__()
        self._step, self._past, self.is_sliding, self.is_initialized = step, past, is_sliding, True

    def lazy_initialization(self, *_: Any) -> None:
        """It has no memory."""

    def update(self, keys: Any, values: Any, *_: Any, **__: Any) -> tuple[Any, Any]:
        self.keys, self.values = self._step.shown(keys), values
        return self.keys, self.values

    def get_mask_sizes(self, length: Any) -> tuple[Any, int]:
        return length, 0

    def get_seq_length(self) -> Any:
        return self._past

    def get_max_length(self) -> int:
        return -1


class Step:
    """One run of a decoder. With no page size it computes no attention, and finds the calls."""

    def __init__(self, inputs: Mapping[str, Any], capacity: int, calls: list[Call], page_size: int = 0) -> None:
        self._inputs, self._capacity, self._calls, self._page_size = inputs, capacity, calls, page_size
        self._made = 0
        self._known: dict[int, tuple[Any, Any]] = {}  # by a tensor's id: that, and the keys or the Call behind it
        self._stored: list[tuple[Any, Any, Place]] = []
        self._ranges: dict[object, tuple[Any, Any]] = {}

    def shown(self, keys: Any) -> Any:
        """Models such as T5 take the length of the keys for the width of a bias, so a decoder gets a stand-in."""
        if "source_pages" not in self._inputs:
            return keys
        batch, heads, _, depth = keys.shape
        stand_in = keys.new_zeros(()).expand(batch, heads, self._inputs["pages"].shape[1] * PAGE_TOKENS, depth)
        self._known[id(stand_in)] = stand_in, keys
        return stand_in

    def source_layer(self, place: Place, like: Any) -> StepLayer:
        layer = StepLayer(self, 1)
        layer.keys = layer.values = like.new_zeros(like.shape[0], place.heads, 1, place.key_depth)
        self._known[id(layer.keys)] = layer.keys, Call(place, to_source=True)
        return layer

    def _find(self, query: Any, key: Any, value: Any, mask: Any, options: Mapping[str, Any]) -> Call:
        behind = self._known.get(id(key), (key, key))[1]
        if mask is not None and not hasattr(mask, "sees"):
            raise UnsupportedError("it changes its mask")
        if isinstance(behind, Call) and behind.to_source:
            if (bias := options.get("position_bias")) is not None and bias.any():
                raise UnsupportedError("it biases its attention to the source")
            return behind
        window, chunk = (0, 0) if mask is None else _reach(mask.sees, self._capacity, query.device)
        for stored_key, stored_value, place in self._stored:
            if key is stored_key and value is stored_value:
                return Call(place, window=window, chunk=chunk)
        if behind.shape[::2] != query.shape[::2] or value.shape[:3] != behind.shape[:3]:
            raise UnsupportedError("it attends to other keys than its tokens'")
        place = place_after(self._stored[-1][2].end if self._stored else 0, behind, value)
        self._stored.append((key, value, place))
        return Call(place, True, False, window, chunk)

    def _range(self, call: Call) -> tuple[Any, Any]:
        if (kind := call[2:]) not in self._ranges:
            positions = self._inputs["positions"]
            last = self._inputs["source_last"][self._inputs["rows"]] if call.to_source else positions
            self._ranges[kind] = _first_seen(positions, call.window, call.chunk), last
        return self._ranges[kind]

    def attend(self, query: Any, key: Any, value: Any, mask: Any, options: Mapping[str, Any]) -> Any:
        batch, heads, length, depth = query.shape
        if not self._page_size:
            self._calls.append(self._find(query, key, value, mask, options))
            return query.new_zeros(batch, length, heads, self._calls[-1].place.value_depth)
        call, self._made = self._calls[self._made], self._made + 1
        cache, rows, place = self._inputs["cache"], self._inputs["rows"], call.place
        pages = self._inputs["source_pages" if call.to_source else "pages"]
        if call.stores:
            key = self._known.get(id(key), (key, key))[1]
            store(cache, place, self._page_size, key, value, pages, rows, self._inputs["positions"])
        bias, scale = None if call.to_source else options.get("position_bias"), options.get("scaling")
        mixed = attend_to_pages(
            *(_by_token(query), cache, pages, rows, *self._range(call)),
            *(None if bias is None else _by_token(bias).contiguous(), options.get("s_aux")),
            *(place.offset, self._page_size, place.heads, place.value_depth),
            *(float(depth**-0.5 if scale is None else scale), float(options.get("softcap") or 0)),
        )
        return mixed.view(batch, length, heads, place.value_depth)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        before = _step.set(self)
        try:
            yield
        finally:
            _step.reset(before)


_step = contextvars.ContextVar[Step]("step")


def _mask(
    batch_size: Any, q_length: Any, *, mask_function: Any, dtype: Any = None, device: Any = None, **_: Any
) -> Any:
    """A stand-in that carries the model's function."""
    mask = torch.zeros(batch_size, 1, q_length, 1, dtype=dtype, device=device)
    mask.sees = mask_function
    return mask


def _attention(
    _: Any, query: Any, key: Any, value: Any, attention_mask: Any = None, **options: Any
) -> tuple[Any, None]:
    return _step.get().attend(query, key, value, attention_mask, options), None


transformers.AttentionInterface.register(OVER_PAGES, _attention)
transformers.AttentionMaskInterface.register(OVER_PAGES, _mask)
