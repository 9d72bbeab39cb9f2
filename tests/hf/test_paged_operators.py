"""The operators on a paged cache, beside attention in NumPy."""

import os
import subprocess
import sys

import numpy as np
import pytest
from support.devices import both_devices

import slimtensor as st


class Layer:
    """Conversations of these lengths, in scattered pages that are NaN wherever nothing was stored."""

    def __init__(self, on, lengths, heads, depths, dtype="float32", halved=False):
        random = self.random = np.random.default_rng(0)
        width = -(-max(lengths) // 16)
        self.on, self.dtype, self.lengths = on, dtype, lengths
        self.pages = random.permutation(len(lengths) * width).reshape(-1, width)
        self.place = 32, 32 + heads * 16 * (depths[0] + depths[1] + -depths[1] % 16)
        cache = np.full((self.pages.size, self.place[1]), np.nan, np.float16 if halved else np.float32)
        self.cache = st.asarray(cache.view(np.float32), dtype, on)
        self.rows, self.positions = np.repeat(range(len(lengths)), lengths), np.hstack([range(n) for n in lengths])
        self.keys, self.values = (self.floats(sum(lengths), heads, depth) for depth in depths)
        self.call(
            "store_in_pages", self.cache, self.keys, self.values, self.pages, self.rows, self.positions, *self.place
        )

    def floats(self, *shape):
        """Exact in each dtype."""
        return st.asarray(self.random.integers(-64, 64, shape) / 32, self.dtype).numpy()

    def call(self, name, *args):
        placed = (st.asarray(each, device=self.on) if isinstance(each, np.ndarray) else each for each in args)
        return st.call_op(f"slimtensor::{name}", *placed)

    def attend(self, query, tokens, first, bias=None, sinks=None, softcap=0.0):
        where = self.pages, self.rows[tokens], first, self.positions[tokens]
        sizes = *self.place, *self.values.shape[1:]
        result = self.call("attend_to_pages", query, self.cache, *where, bias, sinks, *sizes, 0.3, softcap)
        return result.to("cpu", "float32").numpy()

    def expected(self, query, tokens, first, bias=None, sinks=None, softcap=0.0):
        found, group = [], query.shape[1] // self.keys.shape[1]
        for at, token in enumerate(tokens):
            last = self.positions[token]
            seen = slice(token - last + first[at], token + 1)
            keys, values = (x[seen].astype(np.float64).repeat(group, 1) for x in (self.keys, self.values))
            scores = 0.3 * np.einsum("hd,khd->hk", query[at].astype(np.float64), keys)
            scores = softcap * np.tanh(scores / softcap) if softcap else scores
            weights = np.exp(scores + (0 if bias is None else bias[at, :, first[at] : last + 1].astype(np.float64)))
            total = weights.sum(1) + (0 if sinks is None else np.exp(sinks.astype(np.float64)))
            found.append(np.einsum("hk,khd->hd", weights / total[:, None], values))
        return np.array(found)


@both_devices
@pytest.mark.parametrize(
    ("heads", "group", "depths", "dtype", "window", "extras"),
    [
        (2, 3, (64, 64), "float32", 999, False),
        (1, 7, (24, 40), "float32", 37, True),
        (3, 1, (5, 3), "halved", 270, False),
        (1, 2, (16, 272), "bfloat16", 999, True),
        (2, 1, (32, 80), "float16", 1, False),
    ],
)
def test_attention_to_each_conversations_own_keys(on, heads, group, depths, dtype, window, extras):
    halved = dtype == "halved"
    layer = Layer(on, [1, 19, 290], heads, depths, "float32" if halved else dtype, halved)
    tokens = np.array([0, 3, 16, 17, 19, 275, 276, 309]) if on == "cuda" else np.arange(310)
    for chosen in tokens, tokens[-1:]:
        query, first = layer.floats(len(chosen), heads * group, depths[0]), layer.positions[chosen] - window + 1
        more = (layer.floats(*query.shape[:2], 304), layer.floats(heads * group), 3.0) if extras else ()
        got, wanted = (f(query, chosen, first.clip(0), *more) for f in (layer.attend, layer.expected))
        np.testing.assert_allclose(got, wanted, atol={"bfloat16": 1e-2, "float16": 2e-3}.get(dtype, 2e-5))


def test_a_result_does_not_depend_on_its_company_to_the_last_bit():
    layer, tokens = Layer("cpu", [700, 40], 2, (64, 64)), np.arange(740)
    query, first = layer.floats(740, 6, 64), (layer.positions - 500).clip(0)
    together = layer.attend(query, tokens, first)
    for token in 0, 255, 256, 699, 739:
        np.testing.assert_array_equal(layer.attend(query[[token]], [token], first[[token]])[0], together[token])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda layer: layer.pages.fill(9), "page 9 is not one of the cache's 2"),
        (lambda layer: layer.rows.fill(1), "row 1 is not one of 1 conversations"),
        (lambda layer: layer.positions.fill(32), "position 32 is not within 2 pages"),
        (lambda layer: setattr(layer, "place", (33, layer.place[1])), "do not fit in a page"),
        (lambda layer: setattr(layer, "cache", layer.cache[:, 1:]), "the cache must be contiguous"),
    ],
)
def test_nothing_outside_the_cache_is_touched(change, message):
    change(layer := Layer("cpu", [20], 1, (8, 8)))
    with pytest.raises(st.SlimTensorError, match=message):
        layer.attend(layer.floats(1, 1, 8), [0], np.array([0]))
    with pytest.raises(st.SlimTensorError, match=message):
        where = layer.pages, layer.rows, layer.positions
        layer.call("store_in_pages", layer.cache, layer.keys, layer.values, *where, *layer.place)


@pytest.mark.skipif("SLIMTENSOR_CPU_ISA" in os.environ, reason="the instruction set is already forced")
@pytest.mark.parametrize("isa", ["portable", "avx2"])
def test_lower_instruction_sets(isa):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", __file__, "-k", "own_keys and cpu"]
    subprocess.run(command, env={**os.environ, "SLIMTENSOR_CPU_ISA": isa}, check=True)
