"""Searches, reductions, transforms and the other rare operators, against torch's on the CPU."""

import itertools
import math

import pytest
import torch
import torch.nn.functional as F
from support.gpu import DEVICES

import slimtensor as st

pytestmark = pytest.mark.parametrize("device", ["cpu", *DEVICES[:1]])
DTYPES = [torch.float32, torch.bfloat16, torch.float64, torch.int32]


def run(device, name, *args, **options):
    def place(value):
        return st.asarray(value, device=device) if isinstance(value, torch.Tensor) else value

    found = st.call_op(f"aten::{name}", *map(place, args), **{key: place(value) for key, value in options.items()})
    assert all(each.device == device for each in (found if isinstance(found, tuple) else [found]))
    fetched = [torch.from_dlpack(each.to("cpu")) for each in (found if isinstance(found, tuple) else [found])]
    return tuple(fetched) if isinstance(found, tuple) else fetched[0]


def same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)


def tied(dtype, *shape):
    return (torch.randn(shape, generator=torch.Generator().manual_seed(len(shape))) * 8).round().to(dtype)


@pytest.mark.parametrize("dtype", DTYPES)
def test_running_extremes(device, dtype):
    x = tied(dtype, 2, 600, 2)
    if dtype.is_floating_point:
        x[0, 300] = x[0, 520] = math.nan
    for name, (each, dim) in itertools.product(["cummax", "cummin"], [(x, 1), (x[:, :3].mT, 2), (x[:0], 1)]):
        same(run(device, name, each, dim), tuple(getattr(torch, name)(each, dim)))


@pytest.mark.parametrize("dtype", [*DTYPES, torch.complex64])
def test_products_and_masks(device, dtype):
    x = (tied(torch.float32, 2, 600, 2) > 0).to(dtype) * 2 - 1
    x[:, ::200] *= 2j if dtype.is_complex else 2
    for each, dim in (x, 1), (x.mT, 0), (x[:, :0], 1):
        same(run(device, "cumprod", each, dim), each.cumprod(dim))
        same(run(device, "prod.dim_int", each, dim), each.prod(dim))
    if dtype.is_floating_point:
        logs = x.relu().log()
        torch.testing.assert_close(run(device, "logcumsumexp", logs, 1), logs.double().logcumsumexp(1).to(dtype))
    for mask in x[0] == 1, torch.tensor(False):
        same(run(device, "masked_select", x, mask), x.masked_select(mask))
        same(run(device, "masked_scatter", x, mask, x.flip(1).mT), x.masked_scatter(mask, x.flip(1).mT))


@pytest.mark.parametrize("dtype", DTYPES)
def test_searches(device, dtype):
    lines, x = tied(dtype, 3, 40), tied(dtype, 3, 50)
    if dtype.is_floating_point:
        x[0, :3] = torch.tensor([math.nan, math.inf, -math.inf])
    ordered, sorter = lines.sort(stable=True)
    for right in False, True:
        expected = torch.searchsorted(ordered, x, right=right)
        same(run(device, "searchsorted.Tensor", ordered, x, right=right), expected)
        same(run(device, "searchsorted.Tensor", lines, x, right=right, sorter=sorter, out_int32=True), expected.int())
        same(run(device, "bucketize.Tensor", x, ordered[0], right=right), torch.bucketize(x, ordered[0], right=right))
    same(run(device, "searchsorted.Scalar", ordered[0], 0.5), torch.searchsorted(ordered[0], 0.5))
    same(run(device, "kthvalue", lines, 7, 1)[0], ordered[:, 6])


@pytest.mark.parametrize("dtype", DTYPES)
def test_histograms(device, dtype):
    x = tied(dtype, 9, 31)
    for each, bins, low, high in (x, 7, 0, 0), (x.T, 8, -4, 4), (x * 0, 3, 0, 0), (x[:0], 3, 0, 0), (x, 8, 0, 7):
        exact = each if dtype.is_floating_point else each.double()  # torch counts integers only on a GPU
        same(run(device, "histc", each, bins, low, high), torch.histc(exact, bins, low, high).to(dtype))
    with pytest.raises(st.RunError, match="cannot range from"):
        run(device, "histc", torch.tensor([1, math.nan]))


@pytest.mark.parametrize("dtype", DTYPES)
def test_index_add(device, dtype):
    x, rows, source = tied(dtype, 4, 5), torch.tensor([4, 0, 4]), tied(dtype, 3, 4).T
    same(run(device, "index_add", x, 1, rows, source, alpha=2), x.index_add(1, rows, source, alpha=2))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_sampling(device, dtype):
    torch.manual_seed(0)
    x, grid = torch.randn(2, 4, 5, 6, 3, dtype=dtype).movedim(-1, 1), torch.randn(2, 2, 3, 4, 3, dtype=dtype)
    for options in itertools.product([0, 1], [0, 1, 2], [False, True]):
        expected = torch.grid_sampler_3d(x, grid, *options)
        torch.testing.assert_close(run(device, "grid_sampler_3d", x, grid, *options), expected)
    image, points = x[:, :, 0], grid[:, 0, ..., :2]
    expected = F.grid_sample(image, points, align_corners=True)
    torch.testing.assert_close(run(device, "cudnn_grid_sampler", image, points), expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("dims", [[2], [0], [1, 2], [2, 0, 1]])
def test_transforms(device, dtype, dims):
    torch.manual_seed(0)
    x = torch.randn(9, 2, 6, dtype=dtype)
    z = torch.complex(x, x.flip(0))
    calls = [("_fft_c2c", z, dims, 1, forward) for forward in (False, True)]
    calls += [("_fft_r2c", x, dims, 0, onesided) for onesided in (False, True)]
    calls.append(("_fft_c2r", torch.fft.rfftn(x, dim=dims), dims, 2, x.size(dims[-1])))
    for name, *args in calls:
        torch.testing.assert_close(run(device, name, *args), getattr(torch.ops.aten, name)(*args))


@pytest.mark.parametrize("dtype", [*DTYPES, torch.complex64])
def test_reductions_and_rare_functions(device, dtype):
    x = tied(torch.float32, 3, 5, 4).to(dtype) * (1 + 0.5j if dtype.is_complex else 1)
    calls = [("sum.dim_IntList", x, [0, 2], True), ("sum.dim_IntList", x[:0], [0]), ("sum.default", x[0, 0, 0])]
    calls += [("eq.Tensor", x, x[0]), ("div.Scalar", x, 3), ("pow.Tensor_Scalar", x, 2)]
    calls += [(f"{name}.default", x) for name in ("neg", "sgn", "exp", "sin", "tanh", "sqrt", "log1p", "atan", "acos")]
    calls += [] if dtype.is_complex else [("amax.default", x, [1]), ("floor_divide.default", x, x * x + 1)]
    for name, *args in calls:
        packet, overload = name.split(".")
        expected = getattr(getattr(torch.ops.aten, packet), overload)(*args)
        torch.testing.assert_close(run(device, name.removesuffix(".default"), *args), expected, equal_nan=True)
