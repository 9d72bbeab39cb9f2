"""Sorting, scans, indexing and random numbers on a GPU, against torch on the CPU."""

import math
import random

import pytest
import torch
from cudasim import control
from support.gpu import call, download, needs_cuda, needs_simulator, upload
from support.gpu_meta import assert_cuda_layout
from support.helpers import run_python
from support.operands import FLOATS, INTEGERS, assert_same_layout, strided, values

import slimtensor as st

pytestmark = needs_cuda
aten = torch.ops.aten
REALS = [*FLOATS, *INTEGERS, torch.bool]


def assert_equal(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)


def with_extremes(rng, x):
    if x.dtype.is_floating_point:
        extremes = [math.nan, -math.nan, math.inf, -math.inf, 0.0, -0.0]
    else:
        extremes = [] if x.dtype == torch.bool else [torch.iinfo(x.dtype).min, torch.iinfo(x.dtype).max]
    for value in extremes * 2 if x.numel() else []:
        x[tuple(map(rng.randrange, x.shape))] = value
    return x


def check_sorts(x, dim, descending, counts):
    expected = x.sort(dim=dim, descending=descending, stable=True)
    results = call("cuda_sort_stable", x, 1, dim, descending) if descending else call("cuda_sort", x, dim, False)
    assert_equal(results, tuple(expected))
    assert_cuda_layout(results, torch.sort, x, dim)
    for k in counts:
        results = call("cuda_topk", x, k, dim, descending, True)
        assert_equal(results, tuple(part.narrow(dim, 0, k) if x.dim() else part for part in expected))
        assert_cuda_layout(results, torch.topk, x, k, dim)


@pytest.mark.parametrize("dtype", REALS)
def test_sort_and_topk(dtype):
    rng = random.Random(str(dtype))
    for shape in [], [0], [3, 0], [1], [300], [3, 5, 7], [70, 9]:
        x = with_extremes(rng, strided(rng, shape, dtype))
        for dim in range(max(len(shape), 1)):
            check_sorts(x, dim, rng.random() < 0.5, [rng.randint(0, shape[dim]) if shape else 1])


@pytest.mark.parametrize(("dtype", "shape"), [(torch.float16, [2, 4099]), (torch.int64, [10300])])
def test_lines_that_are_merged(dtype, shape):
    rng = random.Random(0)
    check_sorts(with_extremes(rng, strided(rng, shape, dtype)), -1, dtype == torch.int64, [5, 2500])


@pytest.mark.parametrize("dtype", [*REALS, torch.complex64])
def test_cumsum(dtype):
    rng = random.Random(0)
    for shape in [], [0], [2500], [3, 0, 2], [4, 5, 6], [2, 1030, 3]:
        x = strided(rng, shape, torch.int8).to(dtype)  # whole numbers, whose sums do not depend on their order
        x = x * (1 - 2j) if dtype.is_complex else x
        for dim in [1] if 1030 in shape else range(max(len(shape), 1)):
            out = call("cuda_cumsum", x, dim, None)
            assert_equal(out, x.cumsum(dim))
            assert_cuda_layout(out, torch.cumsum, x, dim)


def test_cumsum_of_many_segments_and_of_many_columns():
    for x in values(random.Random(0), [40000], torch.int32), values(random.Random(0), [33, 4100], torch.int64):
        assert_equal(call("cuda_cumsum", x, 0, None), x.cumsum(0))


@pytest.mark.parametrize("dtype", [torch.int8, torch.int32, torch.float64])
def test_cumsum_converts_first(dtype):
    x = torch.linspace(0, 9, 1500)
    torch.testing.assert_close(call("cuda_cumsum", x, 0, dtype), x.cumsum(0, dtype=dtype))


@pytest.mark.parametrize("dtype", [*REALS, torch.complex64])
def test_nonzero(dtype):
    rng = random.Random(0)
    for shape in [], [0, 3], [1], [3, 4, 5], [7, 450]:
        x = with_extremes(rng, strided(rng, shape, dtype)) if not dtype.is_complex else torch.randn(shape) * 1j
        x.mul_(values(rng, shape, torch.bool))
        out = call("cuda_nonzero", x)
        assert_equal(out, x.nonzero())
        if out.numel():
            assert_same_layout(out, x.nonzero())
    assert call("cuda_nonzero", torch.zeros(5, 2, dtype=dtype)).shape == (0, 2)


def random_indices(rng, shape):
    common = rng.choice([[], [4], [3, 2], [0]])
    chosen = rng.sample(range(len(shape)), rng.randint(1, len(shape)))

    def index(size):
        sizes = [rng.choice([1, n, n]) for n in common[rng.randint(0, 1) :]]
        return strided(rng, sizes, rng.choice([torch.int64, torch.int32])).remainder_(2 * size).sub_(size)

    return [index(shape[d]) if d in chosen else None for d in range(max(chosen) + 1)]


@pytest.mark.parametrize("dtype", [*REALS, torch.complex128])
def test_index_and_index_put(dtype):
    rng = random.Random(str(dtype))
    for _ in range(15):
        x = strided(rng, [rng.randint(1, 5) for _ in range(rng.randint(1, 4))], torch.int8).to(dtype)
        indices = random_indices(rng, x.shape)
        picked = call("cuda_index_Tensor", x, indices)
        assert_equal(picked, aten.index(x, indices))
        if any(index is not None and index.dim() for index in indices):
            assert_cuda_layout(picked, aten.index, x, indices)
        else:  # where the meta function disagrees with torch's own kernels
            assert_same_layout(picked, aten.index(x, indices))
        accumulate = rng.random() < 0.5 and not dtype.is_complex
        x = x if dtype.is_complex else x.clamp(0, 3).to(dtype)  # sums that bfloat16 holds exactly
        # Repeated indices are assigned equal values.
        source = torch.ones(picked.shape[1:], dtype=dtype) if accumulate else (aten.index(x, indices) == 0).to(dtype)
        out, expected = strided(rng, x.shape, dtype), aten.index_put(x, indices, source, accumulate)
        call("index_put_out", out, x, indices, len(indices), source, accumulate)
        assert_equal(out, expected)
        out = call("cuda_index_put", x, indices, source, accumulate)
        assert_equal(out, expected)
        assert_cuda_layout(out, aten.index_put, x, indices, source, accumulate)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float16, torch.float32, torch.complex128])
@pytest.mark.parametrize("columns", [slice(0, 16), slice(0, 6), slice(1, 17), slice(4, 12), slice(0, 32, 2)])
@pytest.mark.parametrize("width", [32, 34])
def test_whole_rows_move_at_every_alignment(dtype, columns, width):
    table, rows = (torch.arange(5 * width) % 97).to(dtype).view(5, width)[:, columns], torch.tensor([4, 0, -2])
    assert_equal(call("cuda_index_Tensor", table, [rows]), table[rows])
    out, source = torch.zeros(5, width, dtype=dtype)[:, columns], table[:3].flip(1)
    call("index_put_out", out, table, [rows], 1, source, False)
    assert_equal(out, table.index_put([rows], source))


def test_masks_and_host_operands():
    x = torch.randn(4, 5, 3)
    mask, rows = x[0] > 0, torch.tensor([3, 0])
    assert_equal(call("cuda_index_Tensor", x, [None, mask]), x[:, mask])
    assert_equal(call("cuda_index_Tensor", x, [st.asarray(rows)]), x[rows])
    out = upload(x)
    call("index_put_out", out, out, [None, mask], 2, st.asarray(torch.tensor(7.0)), False)
    assert_equal(download(out), x.masked_fill(mask, 7))


@pytest.mark.parametrize("dtype", REALS)
def test_scatters(dtype):
    rng = random.Random(str(dtype))
    for reduce in ["sum", "prod", "amax", "amin"] + ["mean"] * (dtype != torch.bool):
        for include_self in False, True:
            dim = rng.randrange(3)
            x, out, src = (strided(rng, shape, dtype) for shape in ([3, 4, 5], [3, 4, 5], [4, 4, 6]))
            for each in x, src:
                each.copy_(values(rng, each.shape, torch.int8) % 5 - 2)
                with_extremes(rng, each) if reduce in ("amax", "amin") else None
            index = strided(rng, [3, 3, 4], torch.int64).remainder_(x.size(dim))
            name = rng.choice(["cuda_scatter_reduce_two_out", "scatter_reduce_out"])
            call(name, out, x, dim, index, src, reduce, include_self)
            assert_equal(out, x.scatter_reduce(dim, index, src, reduce, include_self=include_self))
    index = torch.rand(3, 4, 5).argsort(1)[:2, :3]
    for name, source in ("cuda_scatter_src_out", src), ("scatter_out", src), ("cuda_scatter_value_out", 1):
        call(name, out, x, -2, index, source)
        assert_equal(out, x.scatter(1, index, source))


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.uint8, torch.int64])
def test_many_threads_add_to_neighbouring_elements(dtype):
    out, index = torch.zeros(5, dtype=dtype), torch.arange(600) % 3 + 1
    call("scatter_reduce_out", out, out.clone(), 0, index, torch.ones(600, dtype=dtype), "sum", True)
    assert out.tolist() == [0, 200, 200, 200, 0]


@needs_simulator
def test_scalars_make_nothing_wait():
    out, index = upload(torch.zeros(4)), upload(torch.tensor([1]))
    before = control.calls()
    call("cuda_scatter_value_out", out, out, 0, index, 2.5)
    call("index_put_out", out, out, [index], 1, st.asarray(torch.tensor(1.0)), True)
    assert not [name for name in control.calls() - before if "Synchronize" in name or "Memcpy" in name]
    assert download(out).tolist() == [0, 3.5, 0, 0]


@pytest.mark.parametrize("index", [4, -5])
def test_an_index_out_of_range_is_a_device_assert(index, complaints):
    complaints.allow("out of (bounds|range).*, at `call|[Aa]ssert")
    code = f"""
import numpy as np, slimtensor as st
from slimtensor.abi import check, ffi, lib
x, index, one = (st.asarray(np.array(a)).to("cuda") for a in ([1, 2, 3, 4], [0, {index}], 1))
check(lib.aoti_torch_index_put_out(x.handle, x.handle, [index.handle], 1, one.handle, False))
try:
    st.cuda.synchronize()
except st.DeviceError as error:
    print(error)
"""
    assert "assert" in run_python(code)


@pytest.mark.parametrize("dtype", FLOATS)
def test_rand(dtype):
    def draw():
        return call("cuda_rand", [61, 67], dtype, None, 1, 0, None)

    st.manual_seed(1)
    first, second = draw(), draw()
    st.manual_seed(1)
    assert torch.equal(draw(), first) and not torch.equal(first, second)
    assert_cuda_layout(first, lambda: torch.rand(61, 67, dtype=dtype, device="cuda"))
    assert 0 <= first.min() <= first.max() < 1
    assert (first.double().flatten().sort().values - torch.linspace(0, 1, first.numel())).abs().max() < 0.035


def test_the_generator_is_philox():
    """Random123's known answer for a zero key and counter starts 6627e8d5 e169c58d."""
    st.manual_seed(0)
    assert call("cuda_rand", [], torch.float64, None, None, 0, None).item() == (0xE169C58D6627E8D5 >> 11) / 2**53


@pytest.mark.parametrize("dtype", [torch.int64, torch.int8, torch.float32])
def test_randint(dtype):
    st.manual_seed(0)
    out = torch.full((50, 41), 99, dtype=dtype)
    call("cuda_randint_low_out", out[:, 1:], -3, 5, [50, 40])
    counts = (out[:, 1:].long().flatten() + 3).bincount()
    assert len(counts) == 8 and (counts - 250).abs().max() < 60 and (out[:, 0] == 99).all()


def test_randint_over_all_of_int64():
    st.manual_seed(0)
    out = torch.empty(200, dtype=torch.int64)
    call("cuda_randint_low_out", out, -(2**63), 2**63 - 1, [200])
    assert out.min() < -(2**62) and out.max() > 2**62 and out.unique().numel() == 200


def test_bad_arguments():
    x = torch.ones(3)
    for name, args, error, cause in [
        ("cuda_topk", (x, 4, 0, True, True), st.InputError, "cannot take 4"),
        ("cuda_sort", (x.to(torch.float8_e5m2), 0, False), st.UnsupportedError, "float8_e5m2"),
        ("cuda_cumsum", (x, 0, torch.bool), st.UnsupportedError, "bool"),
        ("cuda_index_Tensor", (x, [x]), st.InputError, "int64 or int32"),
        ("cuda_index_Tensor", (torch.ones([1] * 9), [torch.tensor(0)] * 9), st.UnsupportedError, "at most 8"),
        ("scatter_reduce_out", (x, x, 0, x.long(), x, "median", True), st.InputError, "median"),
        ("cuda_rand", ([2], torch.int32, None, None, 0, None), st.UnsupportedError, "int32"),
        ("cuda_randint_low_out", (x, 0, 5, [4]), st.InputError, "sizes"),
        ("cuda_randint_low_out", (x, 5, 5, [3]), st.InputError, "no integer"),
    ]:
        with pytest.raises(error, match=cause):
            call(name, *args)
