"""Arguments for each operator that has a CUDA kernel, and for each fast path.

Sizes are odd, so that tiles have edges, and small, so that the simulator can run them too.
"""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from slimtensor._core import dtypes
from slimtensor._core.dtypes import Array
from slimtensor._core.operators import Row


class Sample(NamedTuple):
    args: Sequence[Any]
    kwargs: dict[str, Any]


Samples = dict[str, list[Sample]]  # by operator
FLOATS = ("float32", "float16", "bfloat16")


def given(*args: Any, **kwargs: Any) -> Sample:
    return Sample(args, kwargs)


def _typed(values: Array, dtype: str) -> Array:
    return values.astype(dtypes.from_code(dtypes.code_of(dtype)))


class Maker:
    def __init__(self) -> None:
        self._random = np.random.default_rng(0)

    def floats(self, *shape: int, dtype: str = "float32") -> Array:
        values = self._random.standard_normal(shape)
        return _typed(values + 1j * self._random.standard_normal(shape) if "complex" in dtype else values, dtype)

    def integers(self, low: int, high: int, *shape: int, dtype: str = "int64") -> Array:
        return self._random.integers(low, high, shape).astype(dtype)

    def distinct(self, *shape: int) -> Array:
        """Each row is a permutation, so no result depends on the order of ties or of writes."""
        return self._random.random(shape).argsort(-1)

    def image(self, *shape: int, dtype: str = "float32") -> Array:
        """Channels-last."""
        return np.moveaxis(self.floats(shape[0], *shape[2:], shape[1], dtype=dtype), -1, 1)

    def by_schema(self, row: Row) -> list[Sample]:
        """For an operator that needs only matrices of one shape, dimensions and numbers; none for any other."""
        known: dict[str, Callable[[], Any]] = {
            "Tensor": lambda: abs(self.floats(5, 67)) + 0.5,
            "int": lambda: 1,
            "SymInt": lambda: 2,
            "Scalar": lambda: 1.5,
        }
        listed = row.schema.partition("(")[2].rpartition(") ->")[0]
        needed = [
            part.split() for part in re.sub(r"\(\w.*?\)", "", listed).split(", ") if "=" not in part and part != "*"
        ]
        if not all(kind in known for kind, _ in needed):
            return []
        return [given(**{name: known[kind]() for kind, name in needed})]


def _shapes(m: Maker) -> Samples:
    x, z = m.floats(6, 70), m.floats(5, 67, dtype="complex64")
    return {
        "view.dtype": [given(x, "int32")],
        "view_as_real": [given(z)],
        "view_as_complex": [given(m.floats(9, 2))],
        "reshape": [given(x.T, [2, -1])],
        "permute": [given(x, [1, 0])],
        "slice.Tensor": [given(x, 1, 3, 60, 2)],
        "narrow": [given(x, 1, 3, 50)],
        "cat": [given([x, m.floats(70, 6).T], 1)],
        "full": [given([3, 100], 2.5)],
        "_efficientzerotensor": [given([3, 100])],
        "new_empty": [given(x, [0, 3])],
        "new_zeros": [given(x, [3, 100])],
        "add.Tensor": [
            given(x, x[0], alpha=2),
            given(z, z[0]),
            *(given(wide, wide[0]) for wide in (_typed(9 * x, "int64"), _typed(x, "float64"), _typed(z, "complex128"))),
        ],
        "mul.Tensor": [given(x, x[0]), given(z, z[0])],
        "abs": [given(x), given(z)],
        "angle": [given(x), given(z)],
        **{name: [given(x, [7, -1])] for name in ("view", "_unsafe_view")},
        **{name: [given(z)] for name in ("real", "imag")},
        **{name: [given(x, [1])] for name in ("squeeze.dims", "flip")},
        **{name: [given(x, [1, 2, 3, 0])] for name in ("pad", "constant_pad_nd")},
        **{
            name: [given(x, dtype="float16")] for name in ("to.dtype_layout", "_to_copy", "prims::convert_element_type")
        },
        "as_strided": [given(x, [5, 9], [3, 2])],
        "expand": [given(x, [2, 6, 70])],
        "split_with_sizes": [given(x, [2, 4])],
        "empty.memory_format": [given([0, 3])],
        "empty_like": [given(x[:0])],
        "select_scatter": [given(x, m.floats(70), 0, 2)],
        "where.self": [given(x > 0, x, x[0]), given(z.real > 0, z, z[0])],
        "prims::rev": [given(z, [1])],
        "repeat": [given(z, [2, 1, 3])],
        "resize": [given(x, [7, 9])],
        "as_strided_copy": [given(x, [5, 9], [3, 2])],
        "as_strided_scatter": [given(x, m.floats(5, 9), [5, 9], [20, 2])],
        "diagonal_scatter": [given(x, m.floats(6), 1)],
        "empty_strided": [given([0, 3], [1, 1])],
        "new_empty_strided": [given(x, [0, 3], [1, 1])],
    }


def _linear(m: Maker, dtype: str) -> Sample:
    bias, x, w, out = (m.floats(*shape, dtype=dtype) for shape in [(24,), (9, 40), (24, 40), (9, 24)])
    return given(bias, x, w.T, out=out)


def _products(m: Maker) -> Samples:
    a, b, out = m.floats(3, 9, 40), m.floats(3, 40, 24), m.floats(3, 9, 24)
    bytes_a, bytes_b = (m.integers(-128, 128, rows, 32, dtype="int8") for rows in (24, 16))
    small_a, small_b = (m.floats(16, 32, dtype="float8_e4m3fn") for _ in range(2))
    scaled = small_a, small_b.T, np.full((), 0.5, np.float32), np.full((), 3, np.float32)
    words = m.integers(-(2**31), 2**31, 2, 2, 32, 4, dtype="int32")
    scales = m.floats(8, 16, 2, dtype="bfloat16")
    ends, experts = np.array([2, 2, 9], np.int32), m.floats(3, 16, 32, dtype="float8_e4m3fn")
    return {
        "mm.out": [given(*s.args[1:], **s.kwargs) for s in (_linear(m, dtype) for dtype in (*FLOATS, "float64"))],
        "bmm.out": [given(a, b, out=out)],
        "mm": [given(a[0], b[0])],
        "bmm": [given(a, b)],
        "matmul": [given(a, b[0])],
        "dot": [given(a[0, 0], a[0, 1])],
        "addmm": [given(out[0], a[0], b[0])],
        "baddbmm": [given(out, a, b)],
        "addmv": [given(out[0, :, 0], a[0], a[1, 0])],
        "addbmm": [given(out[0], a, b)],
        "addmm.out": [*(_linear(m, dtype) for dtype in FLOATS), given(out[1], a[0], b[0], beta=2, alpha=3, out=out[0])],
        "baddbmm.out": [given(out[0], a, b, out=out)],
        "_int_mm.out": [given(bytes_a, bytes_b.T, out=np.zeros((24, 16), np.int32))],
        "_weight_int8pack_mm": [given(m.floats(3, 32, dtype=dtype), bytes_b, m.floats(16)) for dtype in FLOATS],
        "_weight_int4pack_mm": [given(m.floats(rows, 256, dtype="bfloat16"), words, 32, scales) for rows in (1, 19)],
        "mm.dtype_out": [given(_typed(a[0], "float16"), _typed(b[0], "float16"), "float32", out=out[0])],
        "inductor::_mm_plus_mm": [given(a[0], b[0], a[1], b[1], out[0])],
        "_scaled_mm": [
            given(*scaled, out_dtype="bfloat16"),
            given(*scaled[:2], m.floats(16, 1), m.floats(1, 16), out_dtype="bfloat16"),
        ],
        "_scaled_mm.out": [given(*scaled, out_dtype="float32", out=m.floats(16, 16))],
        "_grouped_mm": [given(a, b), *(given(_typed(a[0], dtype), _typed(b, dtype), ends) for dtype in FLOATS)],
        "_scaled_grouped_mm": [given(small_a, experts.swapaxes(1, 2), m.floats(16), m.floats(3, 16), ends)],
    }


def _convolution(x: Array, w: Array, bias: Array | None, stride: int = 1, groups: int = 1, up: bool = False) -> Sample:
    rank = x.ndim - 2
    return given(x, w, bias, [stride] * rank, [1] * rank, [1] * rank, up, [0] * rank, groups)


def _depthwise(m: Maker, dtype: str) -> Sample:
    return _convolution(m.image(2, 16, 7, 9, dtype=dtype), m.floats(16, 1, 3, 3, dtype=dtype), None, groups=16)


def _layers(m: Maker) -> Samples:
    image, volume = m.floats(2, 4, 9, 11), m.floats(1, 2, 5, 6, 7)
    rows, offsets = m.integers(0, 20, 12), np.array([0, 5, 5, 9])
    bags = [given(m.floats(20, 35), rows, offsets, mode=mode) for mode in range(3)]
    bags.append(given(m.floats(20, 35, dtype="float64"), rows, offsets))
    doubles = _typed(image, "float64")
    resized = [given(each, [5, 14], False) for each in (image, doubles)]
    return {
        "convolution": [
            _convolution(image, m.floats(6, 4, 3, 3), m.floats(6)),
            _convolution(m.image(1, 8, 7, 9, dtype="float16"), m.image(6, 4, 3, 3, dtype="float16"), None, 2, 2),
            _convolution(image, m.floats(4, 3, 4, 4), m.floats(3), 2, up=True),
            _convolution(image[:, :, 0], m.floats(6, 4, 3), None),
            _convolution(volume, m.floats(3, 2, 3, 3, 3), None),
            *(_depthwise(m, dtype) for dtype in ("float32", "float64")),
            *(
                _convolution(m.image(1, 8, 7, 9, dtype=d), m.image(8, 8, 3, 3, dtype=d), None)
                for d in (*FLOATS, "float64")
            ),
        ],
        "avg_pool2d": [
            *(given(each, [3, 3], [2, 1], [1, 1]) for each in (image, doubles)),
            given(m.image(1, 8, 7, 7), [7, 7], [1, 1]),
        ],
        "avg_pool3d": [given(volume, [2, 3, 2])],
        "_adaptive_avg_pool2d": [given(image, [4, 3])],
        "_adaptive_avg_pool3d": [given(volume, [2, 4, 3])],
        "max_pool2d_with_indices": [given(x, [3, 3], [2, 1], [1, 1]) for x in (image, _typed(9 * image, "int64"))],
        "max_pool3d_with_indices": [given(volume, [2, 3, 2])],
        "adaptive_max_pool2d": [given(image, [4, 3])],
        "adaptive_max_pool3d": [given(volume, [2, 4, 3])],
        **{f"_upsample_{kind}2d_aa": resized for kind in ("bilinear", "bicubic", "lanczos")},
        **{f"_embedding_bag{kind}": bags for kind in ("", "_forward_only")},
        "_thnn_fused_lstm_cell": [given(m.floats(3, 140), m.floats(3, 140), m.floats(3, 35))],
        "_thnn_fused_gru_cell": [given(m.floats(3, 105), m.floats(3, 105), m.floats(3, 35))],
    }


def _heads(m: Maker, queries: int, keys: int, depth: int, dtype: str, heads: int = 1) -> list[Array]:
    """Queries, keys and values. The queries' heads share one of keys."""
    return [m.floats(1, n, rows, depth, dtype=dtype) for n, rows in [(heads, queries), (1, keys), (1, keys)]]


def _attention(m: Maker) -> Samples:
    half, full = _heads(m, 35, 35, 32, "float16"), _heads(m, 19, 37, 16, "float32")
    sequence_first = [x.swapaxes(1, 2) for x in half]
    return {
        "_scaled_dot_product_flash_attention": [
            given(*half, is_causal=True),
            *(given(*_heads(m, 70, 70, depth, dtype)) for depth in (64, 128) for dtype in FLOATS[1:]),
            *(given(*_heads(m, 3, 9, depth, dtype)) for depth in (64, 128, 256) for dtype in FLOATS[1:]),
        ],
        "_scaled_dot_product_efficient_attention": [
            given(*full, m.floats(1, 1, 19, 37), False),
            given(*_heads(m, 2, 5, 512, "float16"), None, False),
            *(given(*_heads(m, 3, 9, depth, "float32"), None, False) for depth in (128, 256)),
        ],
        "_scaled_dot_product_cudnn_attention": [given(*half, None, False, is_causal=True)],
        "_flash_attention_forward": [given(*sequence_first, None, None, 35, 35, 0.0, False, False)],
        "_efficient_attention_forward": [given(*sequence_first, *[None] * 5, 0.0, 0)],
    }


def _indexing(m: Maker) -> Samples:
    x, rows, places = m.floats(6, 70), m.integers(0, 6, 9), m.distinct(6, 70)
    keys = [m.distinct(2, 67).astype(np.float32), m.distinct(1, 2500).astype(np.int32), m.distinct(1, 2500)]
    return {
        "index.Tensor": [given(x, [rows]), given(x, [None, rows])],
        "index_put": [
            given(x, [rows], m.floats(9, 70), True),
            given(np.zeros(5, np.int8), [np.array([4, 0, 4])], np.array([1, 2, 3], np.int8), True),  # part of a word
        ],
        "index_put.out": [given(x, [m.distinct(6)[:4]], m.floats(4, 70), False, out=x)],
        "scatter.src_out": [given(x, 1, places, m.floats(6, 70), out=x)],
        "scatter.value_out": [given(x, 1, places[:, :9], 2.5, out=x)],
        "scatter_reduce.two_out": [given(x, 1, places // 2, x, how, out=x) for how in ("sum", "amax", "mean")],
        "_unsafe_index.Tensor": [given(x, [rows])],
        **{name: [given(x, 1, places, m.floats(6, 70))] for name in ("scatter.src", "scatter_add")},
        "scatter.value": [given(x, 1, places[:, :9], 2.5)],
        "index_select": [given(x, 0, rows)],
        "embedding": [given(x, rows)],
        "gather": [given(x, 1, places)],
        "nonzero_static": [given(x > 0, size=size) for size in (9, 400)],
        "nonzero": [given(m.floats(3, 1500) > 0)],
        "repeat_interleave.Tensor": [given(rows), given(rows, output_size=int(rows.sum()))],
        "sort": [given(key) for key in keys],
        "sort.stable": [given(m.integers(0, 9, 2, 300), stable=True, descending=True)],
        "topk": [given(key, 5) for key in keys],
        "searchsorted.Tensor": [given(np.sort(x), m.floats(6, 9)), given(x[0], x, right=True, sorter=x[0].argsort())],
        "searchsorted.Scalar": [given(np.sort(x[0]), 0.5)],
        "bucketize.Tensor": [given(x, np.sort(x[0]))],
        "histc": [given(x, 7), given(places.astype(np.int32), 8, 0, 63)],
        "index_add": [given(x, 0, rows, m.floats(9, 70))],
        "index_reduce": [given(x, 0, rows, m.floats(9, 70), "amax")],
        "grid_sampler_3d": [given(m.floats(2, 3, 4, 5, 6), m.floats(2, 3, 3, 3, 3), 0, 2, False)],
        "cudnn_grid_sampler": [
            given(m.floats(2, 3, 8, 9, dtype=dtype), m.floats(2, 5, 4, 2, dtype=dtype))
            for dtype in ("float32", "float64")
        ],
        "masked_select": [given(x, x > 0)],
        "masked_scatter": [given(x, x > 0, m.floats(6, 70))],
        "cumsum": [given(m.floats(2, 5000), 1), given(places, 0)],
        "cumprod": [given(each, 0) for each in (x, places, m.floats(6, 70, dtype="complex64"))],
    }


def _elements(m: Maker) -> Samples:
    x, z, whole = m.floats(3, 4, 10), m.floats(3, 4, 10, dtype="complex64"), m.integers(1, 9, 5, 67)
    bitwise = "bitwise_and", "bitwise_or", "bitwise_left_shift", "bitwise_right_shift"
    return {
        **{f"{name}.Tensor": [given(whole, whole[0])] for name in bitwise},
        **{name: [given(np.tanh(x)), given(z)] for name in ("asin", "acos", "atan", "exp", "tanh")},
        **{name: [given(x, [1], True), given(z, [0, 2])] for name in ("sum.dim_IntList", "mean.dim")},
        "sum.IntList_out": [given(x, [2], out=m.floats(3, 4))],
        "_fft_c2c": [given(z, [0, 2], 1, True)],
        "_fft_r2c": [given(x, [1, 2], 0, True)],
        "_fft_c2r": [given(z, [2], 2, 18)],
    }


def _random(m: Maker) -> Samples:
    like, size = m.floats(3, 100), [3, 100]
    return {
        "rand": [given(size)],
        "rand.generator": [given(size, generator=None)],
        "rand_like": [given(like)],
        "rand_like.generator": [given(like, generator=None)],
        "randint": [given(99, size)],
        "randint.generator": [given(99, size, generator=None)],
        "randint.low": [given(-9, 99, size)],
        "randint.low_out": [given(-9, 99, size, out=np.zeros(size, np.int64))],
        "randint_like": [given(like, 99)],
        "randint_like.low_dtype": [given(like, -9, 99)],
        "multinomial": [given(abs(like), 4), given(abs(like), 4, True)],
    }


def _qualified(samples: Samples) -> Samples:
    return {name if "::" in name else f"aten::{name}": each for name, each in samples.items()}


def _paged(m: Maker) -> Samples:
    """Two conversations, of which one is long enough for its keys to be shared among blocks."""
    pages, rows, last = m.distinct(40).reshape(2, 20), np.array([0, 1, 1]), np.array([4, 298, 299])
    size, stores, attends = 64 + 2 * 16 * (24 + 48), [], []
    for dtype in FLOATS:
        cache, key, value = (m.floats(*shape, dtype=dtype) for shape in ((40, size), (3, 2, 24), (3, 2, 48)))
        stores.append(given(cache, key, value, pages, rows, np.array([-1, 298, 299]), 64, size))
        query, more = m.floats(3, 10, 24, dtype=dtype), (m.floats(3, 10, 320, dtype=dtype), m.floats(10, dtype=dtype))
        bias_and_sinks, softcap = (more, 2.0) if dtype == "float32" else ((None, None), 0.0)
        where = pages, rows, np.array([0, 0, 270]), last
        attends.append(given(query, cache, *where, *bias_and_sinks, 64, size, 2, 40, 0.2, softcap))
    return {"slimtensor::store_in_pages": stores, "slimtensor::attend_to_pages": attends}


def of_operators(rows: Sequence[Row]) -> Samples:
    m = Maker()
    families = _shapes, _products, _layers, _attention, _indexing, _elements, _random, _paged
    written = {name: each for family in families for name, each in _qualified(family(m)).items()}
    return {row.name: written.get(row.name) or m.by_schema(row) for row in rows}


def of_tiles() -> Samples:
    """Products whose shapes take each kind of tile, in each arithmetic, on a GPU with one multiprocessor."""
    m, shapes = Maker(), [(121, 120), (57, 56), (25, 56)]
    expert = m.floats(1, 128, 64, dtype="float8_e4m3fn").swapaxes(1, 2)
    return _qualified(
        {
            "convolution": [
                _convolution(m.image(1, channels, 1, rows, dtype=d), m.image(columns, channels, 3, 3, dtype=d), None)
                for d in FLOATS
                for rows, columns, channels in [*((*shape, 8) for shape in shapes), (25, 9, 2)]
            ],
            "_grouped_mm": [
                given(m.floats(rows, 24, dtype=d), m.floats(1, 24, columns, dtype=d), np.array([rows], np.int32))
                for d in FLOATS
                for rows, columns in [(300, 120), (121, 56)]
            ],
            "_weight_int8pack_mm": [
                given(m.floats(rows, 64, dtype=d), m.integers(-128, 128, columns, 64, dtype="int8"), m.floats(columns))
                for d in FLOATS[1:]
                for rows, columns in shapes
            ],
            "_scaled_grouped_mm": [
                given(m.floats(1, rows, 64, dtype="float8_e4m3fn"), expert, m.floats(1, rows), m.floats(1, 128))
                for rows, _ in shapes
            ],
        }
    )


def of_fast_paths() -> dict[str, Samples]:
    """Calls that take each one."""
    m = Maker()
    products = _products(m)
    bias = np.zeros((1, 1, 20, 200), np.float32)
    bias[..., 50:] = -np.inf
    paths = {
        "cublaslt": {name: products[name] for name in ("addmm.out", "_int_mm.out", "_scaled_mm")},
        "split_keys": {"_scaled_dot_product_flash_attention": [given(*_heads(m, 1, 600, 32, "float16"))]},
        "pack_queries": {"_scaled_dot_product_flash_attention": [given(*_heads(m, 2, 40, 32, "float16", heads=4))]},
        "skip_masked": {
            "_scaled_dot_product_efficient_attention": [given(*_heads(m, 20, 200, 16, "float32"), bias, False)]
        },
        "vector_depthwise": {"convolution": [_depthwise(m, dtype) for dtype in FLOATS]},
        "three_tf32": {"convolution": _layers(m)["convolution"][:1]},
        "split_sums": {
            "convolution": [
                _convolution(m.image(1, 64, 3, 3, dtype="float16"), m.image(8, 64, 3, 3, dtype="float16"), None)
            ]
        },
    }
    return {path: _qualified(samples) for path, samples in paths.items()}
