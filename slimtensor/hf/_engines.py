"""The two ways in which a package reads tokens: many conversations over a paged cache, or one over buffers."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from slimtensor._core.dtypes import Array
from slimtensor.hf._cache import PAGE_TOKENS, Cache, Page
from slimtensor.hf._scheduler import Engine, Past, Row
from slimtensor.model import Model
from slimtensor.tensor import asarray

_SOURCE_TOKENS = 1024  # that are encoded between two steps
_SPARE_TOKENS = 32  # padding that costs less than another call of the encoder


def _pages_for(tokens: int) -> int:
    return -(-tokens // PAGE_TOKENS)


def _power_of_two(count: int) -> int:
    return 1 << (count - 1).bit_length()


class PagedEngine:
    def __init__(self, models: Mapping[str, Model], halved: bool) -> None:
        """With `halved`, a float32 model's cache holds float16."""
        self._encoder, self._model = models.get("encoder"), models.get("decoder") or models["model"]
        facts, spec = self._model.metadata, self._model.inputs[-1]
        halved = halved and not isinstance(spec.shape[1], int)
        self._cache = Cache(int(facts["page_size"]) // (2 if halved else 1), spec.dtype, self._model.device)
        self._source_length = int(facts.get("source_length", 0))  # where every source has the same
        self._replays = self._model.device != "cpu"
        self.company = 8 if self._source_length else 32

    def _table(self, held: Sequence[Sequence[Page]]) -> Array:
        width = max(map(len, held))
        width = _power_of_two(max(width, 16)) if self._replays else width
        table = np.zeros((len(held), width), np.int64)
        for row, pages in zip(table, held, strict=True):
            row[: len(pages)] = [page.index for page in pages]
        return table

    def _encode_together(self, sources: Sequence[Array]) -> list[Past]:
        assert self._encoder
        lengths = [self._source_length or len(source) for source in sources]
        held = [tuple(self._cache.take() for _ in range(_pages_for(length))) for length in lengths]
        if self._source_length:
            inputs = [sources[0][None]]
        else:
            mask = np.arange(max(lengths)) < np.array(lengths)[:, None]
            inputs = [np.zeros(mask.shape, np.int64), mask.astype(np.int64)]
            inputs[0][mask] = np.concatenate(sources)
        self._encoder.run([*inputs, self._table(held), self._cache.array])
        return [Past(source=Past(pages, length)) for pages, length in zip(held, lengths, strict=True)]

    def encode(self, sources: Sequence[Array]) -> list[Past]:
        """Texts of about the same length go together."""
        count = 1 if self._source_length else np.cumsum(list(map(len, sources))).searchsorted(_SOURCE_TOKENS) + 1
        groups, padding = list[list[int]](), 0
        for at in sorted(range(min(count, len(sources))), key=lambda at: -len(sources[at])):
            padding += len(sources[groups[-1][0]]) - len(sources[at]) if groups else 0
            if not groups or padding > _SPARE_TOKENS:
                groups.append([])
                padding = 0
            groups[-1].append(at)
        pasts = dict[int, Past]()
        for group in groups:
            pasts.update(zip(group, self._encode_together([sources[at] for at in group]), strict=True))
        return [pasts[at] for at in range(len(pasts))]

    def _extended(self, past: Past, count: int) -> Past:
        """With room for more tokens. Its last page is copied only if another past has gone on in it."""
        pages, length = list((past.held or ())[: _pages_for(past.length)]), past.length + count
        if (used := past.length % PAGE_TOKENS) and pages[-1].filled != used:
            pages[-1] = self._cache.take(pages[-1])
        pages += [self._cache.take() for _ in range(_pages_for(length) - len(pages))]
        for at in range(past.length // PAGE_TOKENS, len(pages)):
            pages[at].filled = min(length - at * PAGE_TOKENS, PAGE_TOKENS)
        return Past(pages, length, past.source)

    def read(self, rows: Sequence[Row]) -> tuple[list[Past], Array]:
        pasts = [self._extended(past, len(ids)) for past, ids in rows]
        tokens, last, every = list[tuple[int, int, int]](), list[int](), pasts
        for row, (past, ids) in enumerate(rows):
            tokens += [(token, position, row) for position, token in enumerate(ids, past.length)]
            last.append(len(tokens) - 1)
        if self._replays:  # a graph is for one set of sizes, and to read a token twice changes nothing
            tokens += tokens[-1:] * (_power_of_two(len(tokens)) - len(tokens))
            more = _power_of_two(len(rows)) - len(rows)
            last, every = last + last[-1:] * more, pasts + pasts[-1:] * more
        inputs = [*np.array(tokens).T.copy(), np.array(last), self._table([past.held for past in every])]
        if self._encoder:
            sources = [past.source for past in every]
            inputs += [self._table([each.held for each in sources]), np.array([each.length - 1 for each in sources])]
        return pasts, self._model.run([*inputs, self._cache.array])[0]


class _Buffers:
    """A model whose state is a cache. Once no past has it, it may serve a new conversation."""

    def __init__(self, model: Model, spare: list[Model]) -> None:
        self.model, self._spare = model, spare
        self.filled = -1  # its tokens, if a past may go on from them in place

    def __del__(self) -> None:
        self._spare[:] = [self.model]


class BufferEngine:
    """For a model whose own code reads its cache, and for the packages of release 0.2."""

    company = 1

    def __init__(self, models: Mapping[str, Model]) -> None:
        self._encoder, model = models.get("encoder"), models.get("decoder") or models["model"]
        self._first, self._spare = model, [model]

    def encode(self, sources: Sequence[Array]) -> list[Past]:
        assert self._encoder
        return [Past(source=self._encoder(asarray(sources[0][None])))]  # as a Tensor, it stays on its device

    def _read(self, past: Past, ids: list[int]) -> tuple[Past, Array]:
        held = past.held
        if not past.length or held.filled != past.length:
            model = held.model.clone() if past.length else self._spare.pop() if self._spare else self._first.clone()
            held = _Buffers(model, self._spare)
            model.update_weights({"kv_cache.length": np.array([past.length])}) if past.length else model.reset()
        held.filled = -1
        calls: list[Any] = (
            [[np.array([[token]]), past.source] for token in ids] if self._encoder else [[np.array([ids])]]
        )
        logits = [held.model.run(inputs)[0] for inputs in calls][-1]
        held.filled = past.length + len(ids)
        return Past(held, held.filled, past.source), logits[0]

    def read(self, rows: Sequence[Row]) -> tuple[list[Past], Array]:
        pasts, logits = zip(*(self._read(*row) for row in rows), strict=True)
        return list(pasts), np.stack(logits)


def engine_for(models: Mapping[str, Model], halved: bool = False) -> Engine:
    is_paged = "page_size" in (models.get("decoder") or models["model"]).metadata
    return PagedEngine(models, halved) if is_paged else BufferEngine(models)
