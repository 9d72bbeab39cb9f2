import random

import pytest
import torch
from support.operands import FLOATS, INTEGERS, assert_as_libtorch, strided, values
from support.shims import call

import slimtensor as st

SIZES = [torch.bool, torch.float16, torch.float32, torch.int64, torch.complex128]
NUMBERS = [*FLOATS, *INTEGERS]


def positions(rng, shape, size, low=0):
    return (values(rng, shape, torch.int64) + 100) % (size - low) + low


def random_indices(rng, x):
    """Tensors, masks and gaps for the leading dimensions of x, which broadcast together."""
    if rng.random() < 0.3:
        first = rng.randrange(x.dim())
        return [None] * first + [values(rng, x.shape[first : rng.randint(first + 1, x.dim())], torch.bool)]
    common = [rng.randint(1, 4) for _ in range(rng.randrange(3))]
    indices = [
        positions(rng, [rng.choice([n, 1]) for n in common[rng.randrange(2) :]], size, -size)
        for size in x.shape[: rng.randint(1, x.dim())]
    ]
    return [rng.choice([None, index, index.int()]) for index in indices[:-1]] + indices[-1:]


def random_tensor(rng, dtype):
    return strided(rng, [rng.randint(2, 5) for _ in range(rng.randint(1, 4))], dtype)


@pytest.mark.parametrize("dtype", SIZES, ids=str)
def test_index(dtype):
    rng = random.Random(0)
    for _ in range(80):
        x = random_tensor(rng, dtype)
        assert_as_libtorch("cpu_index_Tensor", x, random_indices(rng, x))


def test_large_gathers_are_shared_between_threads():
    rng = random.Random(1)
    x, rows = values(rng, [50, 1300], torch.float32), positions(rng, [7, 11], 50)
    assert_as_libtorch("cpu_index_Tensor", x, [rows])
    assert_as_libtorch("cpu_index_Tensor", x.t().contiguous(), [None, rows])


@pytest.mark.parametrize("dtype", [torch.bool, torch.int16, torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("accumulate", [False, True])
def test_index_put(dtype, accumulate):
    rng = random.Random(2)
    for _ in range(50):
        x = random_tensor(rng, dtype)
        indices = random_indices(rng, x)
        shape = torch.ops.aten.index(x, indices).shape
        source = values(rng, shape[rng.randint(0, len(shape)) :], dtype)
        expected = torch.ops.aten.index_put(x.contiguous(), indices, source, accumulate)
        torch.testing.assert_close(call("cpu_index_put", x, indices, source, accumulate), expected)
        call("index_put_out", x, x, indices, len(indices), source, accumulate)
        torch.testing.assert_close(x, expected)


@pytest.mark.parametrize("dtype", NUMBERS, ids=str)
def test_scatters(dtype):
    rng = random.Random(3)
    for _ in range(6):
        x = random_tensor(rng, dtype)
        dim = rng.randrange(x.dim())
        index = positions(rng, [rng.randint(1, n) for n in x.shape], x.shape[dim])
        source, out = strided(rng, x.shape, dtype), strided(rng, x.shape, dtype)
        for name in "cpu_scatter_src_out", "scatter_out":
            call(name, out.zero_(), x, dim, index, source)
            assert torch.equal(out, x.scatter(dim, index, source))
        call("cpu_scatter_value_out", out, x, dim, index, 3.0)
        assert torch.equal(out, x.scatter(dim, index, 3))
        tolerance = {"rtol": 0.03, "atol": 0.03} if dtype in (torch.float16, torch.bfloat16) else {}
        for how in "sum", "prod", "mean", "amax", "amin":
            for own in False, True:
                name = rng.choice(["cpu_scatter_reduce_two_out", "scatter_reduce_out"])
                call(name, out.copy_(x), out, dim, index, source, how, own)
                torch.testing.assert_close(
                    out, x.scatter_reduce(dim, index, source, how, include_self=own), **tolerance
                )


def test_large_scatters():
    rng = random.Random(6)
    x, source = values(rng, [300, 150], torch.float32), values(rng, [300, 150], torch.float32)
    for dim, index in (1, positions(rng, x.shape, 150)), (0, positions(rng, [300, 1], 40).expand(x.shape)):
        out = torch.empty_like(x)
        call("cpu_scatter_reduce_two_out", out, x, dim, index, source, "sum", 1)
        torch.testing.assert_close(out, x.scatter_add(dim, index, source))


def test_operands_that_overlap_the_output_are_read_first():
    x = torch.tensor([1, 2, 3, 0])
    call("cpu_scatter_src_out", x, x, 0, x, x)
    assert x.tolist() == [0, 1, 2, 3]


@pytest.mark.filterwarnings("ignore:index_reduce")
@pytest.mark.parametrize("how", ["prod", "mean", "amax", "amin"])
def test_index_reduce(how):
    rng = random.Random(4)
    x, source = strided(rng, [3, 4, 2], torch.float32), strided(rng, [3, 6, 2], torch.float32)
    source[0, 0, 0] = torch.nan
    assert_as_libtorch("cpu_index_reduce", x, 1, positions(rng, [6], 3), source, how, 0, exact=False)


@pytest.mark.parametrize("dtype", SIZES, ids=str)
def test_masks(dtype):
    rng = random.Random(5)
    for shape in [], [0], [7], [3, 0], [4, 5, 6]:
        x, mask = strided(rng, shape, dtype), strided(rng, shape[1:], torch.bool)
        assert_as_libtorch("cpu_nonzero", x * mask)
        assert_as_libtorch("cpu_masked_select", x, mask)
        assert_as_libtorch("cpu_masked_scatter", x, mask, strided(rng, [11, 11], dtype))
        for size in 3, 100:
            assert torch.equal(call("cpu_nonzero_static", mask, size, -1), mask.nonzero_static(size=size))


def test_repeat_interleave():
    assert_as_libtorch("cpu_repeat_interleave_Tensor", torch.tensor([2, 0, 3]), None)
    assert_as_libtorch("cpu_repeat_interleave_Tensor", torch.tensor([1, 9, 3], dtype=torch.int32)[::2], 4)


X, ONE = torch.ones(2, 3), torch.ones(1, 1)


@pytest.mark.parametrize(
    ("name", "args", "message"),
    [
        ("index_Tensor", (X, [torch.tensor([2])]), "index 2 is out of range for dimension 0 of size 2"),
        ("index_Tensor", (X, [None, torch.tensor([-4])]), "index -4 is out of range for dimension 1"),
        ("index_Tensor", (torch.ones(2, 9), [torch.arange(9000) // 8999 * 2]), "index 2"),
        ("index_Tensor", (X, [None, None, torch.tensor([0])]), "too many"),
        ("index_Tensor", (X, [torch.ones(3, dtype=torch.bool)]), "does not match"),
        ("index_Tensor", (X, [torch.ones(1)]), "must be int64"),
        ("index_Tensor", (X[:0], [torch.tensor([0])]), "no element"),
        ("index_put", (X, [torch.tensor([5])], ONE, 1), "index 5"),
        ("scatter_src_out", (X, X, 1, torch.tensor([[-1]]), ONE), "index -1"),
        ("scatter_src_out", (X, X, 1, torch.tensor([[0, 0]]), ONE), "are larger"),
        ("scatter_reduce_two_out", (X, X, 1, torch.tensor([[0]]), ONE, "median", 1), "got median"),
        ("masked_scatter", (X, X > 0, ONE), "selects 6"),
        ("repeat_interleave_Tensor", (torch.tensor([1, -1]), None), "-1 times"),
        ("repeat_interleave_Tensor", (torch.tensor([1, 2]), 2), "add up to 3"),
    ],
)
def test_bad_arguments(name, args, message):
    with pytest.raises(st.InputError, match=message):
        call(f"cpu_{name}", *args)


@pytest.mark.parametrize("shape", [[9000], [9000, 1], [9000, 5], [9000, 70]])
def test_rows_are_added_in_their_order_on_any_thread(shape):
    generator = torch.Generator().manual_seed(0)
    rows, index = torch.randn(shape, generator=generator), torch.randint(-50, 50, shape[:1], generator=generator)
    expected = torch.ones(50, *shape[1:])
    for at, row in zip(index.tolist(), rows, strict=True):
        expected[at] += row
    assert torch.equal(call("cpu_index_put", torch.ones_like(expected), [index], rows, True), expected)
    index[-1] = 50
    with pytest.raises(st.SlimTensorError, match="50"):
        call("cpu_index_put", expected, [index], rows, True)


def test_sums_of_values_go_on_after_a_negative_index():
    x, index, source = torch.zeros(5), torch.tensor([1, 4, 1, 0, 2, 2, -1, 3, 1]), 2 ** torch.arange(9.0)
    assert torch.equal(call("cpu_index_put", x, [index], source, True), x.index_put([index], source, True))
