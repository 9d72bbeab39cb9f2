import random

import pytest
import torch
from support.operands import FLOATS, assert_as_libtorch, assert_rounded_from, assert_same, strided, values
from support.shims import LIBTORCH, call

import slimtensor as st


def images(rng, space, dtype):
    x = values(rng, [2, rng.choice([1, 3, 35]), *(rng.randint(7, 11) for _ in range(space))], dtype)
    return rng.choice([x, x[0], x.transpose(-1, -2), x.movedim(1, -1).contiguous().movedim(-1, 1)])


@pytest.mark.parametrize("space", [2, 3])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_pooling(space, dtype):
    rng = random.Random(0)
    for _ in range(40):
        x = images(rng, space, dtype)
        kernel = [rng.randint(1, 4) for _ in range(space)]
        stride = rng.choice([[], [2], [rng.randint(1, 4) for _ in kernel]])
        window = (kernel, stride, [rng.randint(0, n // 2) for n in kernel])
        ceil, sizes = rng.randrange(2), [rng.randint(1, 12) for _ in kernel]
        assert_as_libtorch(f"cpu_avg_pool{space}d", x, *window, ceil, rng.randrange(2), None, exact=False)
        assert_as_libtorch(f"cpu_avg_pool{space}d", x, *window, ceil, 0, 3, exact=False)
        assert_as_libtorch(f"cpu__adaptive_avg_pool{space}d", x, sizes, exact=False)
        x[..., 2, 3] = torch.nan
        if space == 2:  # in channels-last volumes, libtorch points such a window at another
            x[..., :2, :2] = -torch.inf
        assert_as_libtorch(f"cpu_max_pool{space}d_with_indices", x, *window, [rng.randint(1, 2)], ceil)
        assert_as_libtorch(f"cpu_adaptive_max_pool{space}d", x, sizes)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.int32], ids=str)
def test_pooling_of_other_dtypes(dtype):
    x = values(random.Random(1), [2, 20, 40, 40], dtype)
    assert_as_libtorch("cpu_max_pool2d_with_indices", x, [3], [2], [1], [1], 0)
    if dtype.is_floating_point:
        assert_as_libtorch("cpu_avg_pool2d", x, [3], [2], [1], 0, 1, None, exact=False)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("mode", [0, 1, 2])
def test_embedding_bag(dtype, mode):
    rng = random.Random(2)
    for last, padding, index_dtype in (0, -1, torch.int64), (1, 3, torch.int32):
        weight = strided(rng, [10, 37], dtype)
        indices = (values(rng, [30], torch.int64) % 10).to(index_dtype)
        offsets = torch.tensor([0, 4, 4, 5, 21, 30], dtype=index_dtype)
        factors = values(rng, [30], dtype) if mode == 0 and last else None
        exact = (weight.double(), indices, offsets, 0, mode, 0, factors if factors is None else factors.double())
        expected = LIBTORCH.call("cpu__embedding_bag", *exact, last, padding)
        for name in "cpu__embedding_bag", "cpu__embedding_bag_forward_only":
            results = call(name, weight, indices, offsets, 0, mode, 0, factors, last, padding)
            assert_rounded_from(results[0], expected[0], 16)
            if mode > 0:
                assert_same(results[1:3], expected[1:3])
            if mode == 2:
                assert_same(results[3], expected[3])


@pytest.mark.parametrize("width", [1, 16, 211])
@pytest.mark.parametrize("padding", [-1, 7])
def test_many_embedding_bags(width, padding):
    rng = random.Random(5)
    weight, indices = values(rng, [50, width], torch.float32), torch.tensor(rng.choices(range(50), k=5000))
    offsets = torch.tensor([0, *sorted(rng.choices(range(5001), k=400))])
    for mode in 0, 1:
        expected = LIBTORCH.call("cpu__embedding_bag", weight, indices, offsets, 0, mode, 0, None, 0, padding)
        results = call("cpu__embedding_bag", weight, indices, offsets, 0, mode, 0, None, 0, padding)
        assert_rounded_from(results[0], expected[0].double(), 100)
        assert_same(results[1], expected[1])
    indices[4321] = -(2**62)
    with pytest.raises(st.InputError, match=f"index {-(2**62)} is out of range"):
        call("cpu__embedding_bag", weight, indices, offsets, 0, 0, 0, None, 0, padding)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 2e-6), (torch.bfloat16, 1e-2)], ids=str)
@pytest.mark.parametrize(("bias", "batch"), [(False, 3), (True, 3), (True, 131)])
def test_lstm(dtype, tolerance, bias, batch):
    torch.manual_seed(0)
    layer = torch.nn.LSTM(5, 19, bias=bias, bidirectional=True).to(dtype).requires_grad_(False)
    x, hidden, cell = (torch.randn(shape).to(dtype) for shape in ([7, batch, 5], [2, batch, 19], [2, batch, 19]))
    weights = [[w.clone() for w in side] * (1 if bias else 2) for side in layer.all_weights]
    out, states = layer.double()(x.double(), (hidden.double(), cell.double()))
    for side in 0, 1:
        start = (hidden[side : side + 1], cell[side : side + 1])
        results = call("cpu_mkldnn_rnn_layer", x, *weights[side], *start, side, [], 2, 19, 1, bias, 1, 0, 0)
        expected = (out.chunk(2, -1)[side], *(state[side : side + 1] for state in states))
        for actual, wanted in zip(results[:3], expected, strict=True):
            torch.testing.assert_close(actual, wanted.to(dtype), rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_products_made_of_others(dtype):
    rng = random.Random(3)
    a, b, addend = strided(rng, [3, 5, 7], dtype), strided(rng, [3, 7, 33], dtype), strided(rng, [33], dtype)
    for name, args, rest in [
        ("_addmm_activation", (addend, a[0], b[0]), (1, 1, 0)),
        ("_addmm_activation", (addend, a[0], b[0]), (0.5, 2, 1)),
        ("addmv", (addend, b[0].t(), a[0, 0]), (0.5, 2)),
        ("addbmm", (addend, a, b), (0.5, 2)),
    ]:
        exact = LIBTORCH.call(f"cpu_{name}", *(t.double() for t in args), *rest)
        assert_rounded_from(call(f"cpu_{name}", *args, *rest), exact, 42)


@pytest.mark.parametrize("rows", [0, 1, 4, 13])
def test_int8_products(rows):
    rng = random.Random(4)
    a, weight = strided(rng, [rows, 1301], torch.int8), values(rng, [70, 1301], torch.int8)
    a[:1], weight[0] = -127, -127  # their sum is odd and above 2**24
    for b in weight.t(), weight.t().contiguous():
        out = torch.empty(rows, 70, dtype=torch.int32)
        call("cpu__int_mm_out", out, a, b)
        assert torch.equal(out, a.int() @ b.int())
    for dtype in torch.float32, torch.bfloat16, torch.float16:
        x, scales = strided(rng, [rows, 1301], dtype), values(rng, [70], dtype) / 128
        exact = x.double() @ weight.double().t() * scales.double()
        assert_rounded_from(call("cpu__weight_int8pack_mm", x, weight, scales), exact, 1301)


def bag(indices, offsets):
    return "_embedding_bag", (torch.ones(3, 2), torch.tensor(indices), torch.tensor(offsets), 0, 0, 0, None, 0, -1)


@pytest.mark.parametrize(
    ("name", "args", "message"),
    [
        (*bag([0, 3], [0]), "index 3 is out of range"),
        (*bag([-1], [0]), "index -1 is out of range"),
        (*bag([0, 1], [0, 3]), "offset 1 is 3"),
        (*bag([0, 1], [1]), "offset 0 is 1"),
        ("avg_pool2d", (torch.ones(1, 2, 2), [3], [], [0], 0, 0, None), "too small"),
        ("avg_pool2d", (torch.ones(1, 2, 2), [2], [], [2], 0, 0, None), "more than half"),
        ("avg_pool2d", (torch.ones(1, 2, 2), [2], [], [0], 0, 0, 0), "divisor"),
        ("adaptive_max_pool3d", (torch.ones(1, 2, 2), [1, 1, 1]), "rank 4 or 5"),
        ("_weight_int8pack_mm", (torch.ones(1, 2), torch.ones(3, 2), torch.ones(3)), "int8 matrix"),
    ],
)
def test_bad_arguments(name, args, message):
    with pytest.raises(st.InputError, match=message):
        call(f"cpu_{name}", *args)
