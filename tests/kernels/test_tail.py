"""Complex arithmetic, transforms, solves and sampling, against torch."""

import itertools
import math
import random

import pytest
import torch
from support.by_name import assert_as_torch, aten, each, ours
from support.gpu import needs_cuda, upload
from support.operands import strided
from torch._subclasses import FakeTensorMode

import slimtensor as st

UNARY = "neg reciprocal sgn exp expm1 log log1p log2 log10 sqrt rsqrt sin cos tan sinh cosh tanh asin acos atan sigmoid"


def elementwise_calls():
    torch.manual_seed(0)
    x, n, one = torch.randn(4, 2, 3).permute(1, 2, 0), torch.randint(-9, 9, (3, 4)), torch.tensor(2, dtype=torch.int32)
    z, odd = torch.complex(x, x.flip(0)), n * 2 + 1
    return [
        *((name, operand) for name in UNARY.split() for operand in (z, x, n)), ("log1p", z * 1e-9), ("expm1", z * 1e-9),
        ("_conj_physical", z), ("conj_physical", x), ("sub.Tensor", z, x[0], {"alpha": 2}), ("sub.Tensor", n, 3),
        ("add.Tensor", z, z, {"alpha": 1j}), ("add.Scalar", n, 2), ("sub.Scalar", x, 1j), ("mul.Scalar", n, 3),
        ("mul.Scalar", one, 2), ("mul.Scalar", n, 2.5), ("mul.Tensor", x.double(), 2j), ("mul.Tensor", one, 0.5),
        ("pow.Tensor_Scalar", n, 2), ("pow.Scalar", 1j, x), ("div.Tensor", z, z[0]), ("div.Tensor", n, odd),
        ("div.Scalar", z, 2j), ("floor_divide", n, odd), ("floor_divide", n.float(), torch.tensor(0.1)),
        ("eq.Tensor", z, z[0]), ("ne.Tensor", n, x), ("eq.Scalar", n, 2), ("ne.Scalar", z, 0),
        ("bitwise_and.Tensor", n > 0, n < 5), ("bitwise_or.Tensor", n, one), ("bitwise_left_shift.Tensor", n, n * 9),
        ("bitwise_right_shift.Tensor", n.int(), n.int() * 5), ("where.self", x > 0, z, x[0]),
        ("sum", z), ("sum", n > 0), ("sum.dim_IntList", z, [0, -1], True), ("sum.dim_IntList", x[:0], [0]),
        ("sum.dim_IntList", one, [0]), ("mean", z), ("mean.dim", x, [1]), ("prod", odd[0]), ("prod.dim_int", z, 1),
        ("amax", x.log(), [1]), ("amax", n), ("cumsum", z, -1), ("cumsum", z[0, 0, 0], 0), ("cumprod", z, 1),
        ("cumsum", x, 0, {"dtype": torch.complex128}), ("index_add", n, 1, torch.tensor([3, 0, 3, 1]), n, {"alpha": 2}),
        ("index_add", x.bfloat16(), 0, torch.tensor([1, 1], dtype=torch.int32), x.bfloat16()),
        ("index_add", x, -2, torch.tensor([2, 0, 0]), x, {"alpha": -0.5}),
    ]  # fmt: skip


def other_calls():
    torch.manual_seed(0)
    a, b, z = torch.randn(2, 4, 4), torch.randn(2, 4, 3), torch.randn(2, 3, 3, dtype=torch.complex128)
    volume, grid = torch.randn(2, 3, 4, 1, 5).transpose(1, 2), torch.randn(2, 3, 2, 4, 3)
    singular, image = torch.tensor([[1.0, 2], [2, 4]]), torch.randint(-99, 99, (2, 4, 6, 6))
    solves = [("linalg_lu_solve", *torch.linalg.lu_factor(m), m[0], {"left": left, "adjoint": adjoint})
              for m, left, adjoint in itertools.product((a, z), (True, False), (True, False))]  # fmt: skip
    return [
        ("_linalg_det", a), ("_linalg_det", a.mT), ("_linalg_det", singular), ("_linalg_det", a[:, :0, :0]),
        ("_linalg_slogdet", a.double()), ("_linalg_slogdet", singular), ("linalg_inv_ex", a), ("linalg_inv_ex", z),
        ("_linalg_solve_ex", a, b), ("_linalg_solve_ex", a, b[..., 0]), ("_linalg_solve_ex", a[0], b),
        ("_linalg_solve_ex", a, b.mT, {"left": False}), ("linalg_inv_ex", torch.randn(40, 40).double()), *solves,
        *(("grid_sampler_3d", volume, grid, *modes) for modes in itertools.product((0, 1), (0, 1, 2), (False, True))),
        ("embedding_renorm", b[0], torch.tensor([[0, 3, 0]]), 0.5, 2.0), ("hann_window", 400), ("hann_window", 1),
        ("embedding_renorm", b[0], torch.tensor([1]), 0.1, math.inf), ("hann_window.periodic", 5, False),
        ("avg_pool2d", image, [3], [2], [1]), ("max_pool2d_with_indices", image, [2]),
        ("index_reduce", a[0, 0, 0], 0, torch.tensor([0]), b[0, 0, 0], "prod"),
        ("convolution", image, image[:, :2, :3, :3], image[0, 0, 0, :2], [2], [1], [1], False, [0], 2),
    ]  # fmt: skip


@each(elementwise_calls())
def test_elementwise_operators_and_reductions(call):
    assert_as_torch(call, layout=call[0] != "pow.Scalar")  # whose layout is the one that compiled code assumes


@each(other_calls())
def test_solves_and_sampling(call):
    assert_as_torch(call, layout="solve" not in call[0], rtol=1e-4, atol=1e-4)


@needs_cuda
@each([call for call in elementwise_calls()[63:] + other_calls()[:8] if call[0] != "amax"])
def test_on_cuda(call):
    assert_as_torch(call, "cuda", layout=False, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16, torch.int32])
@pytest.mark.parametrize("width", [0, 1, 17, 2048, 5003])
def test_logsumexp(dtype, width):
    torch.manual_seed(0)
    x = (torch.randn(8, width) * torch.logspace(-1, 3, 8)[:, None]).to(dtype)
    for dims, keep in ([1], False), ([-2], True), ([0, 1], False):
        assert_as_torch(("logsumexp", x, dims, keep), layout=False)
    if dtype.is_floating_point and width:
        x[0], x[1, :-1], x[2, -1], x[3, 0], x[4, -1] = -math.inf, -math.inf, math.inf, math.nan, math.nan
        x[5, 0], x[5, -1], x[6, 0], x[6, -1] = math.inf, math.nan, math.nan, math.inf
        assert_as_torch(("logsumexp", x, [1]))


@pytest.mark.parametrize("name", ["_conj", "_neg_view"])
def test_a_lazy_view_is_a_copy_with_its_strides(name):
    z = torch.randn(4, 6, dtype=torch.complex64)[:, 1::2].expand(2, 4, 3)
    result = ours((name, z))
    assert result.stride() == z.stride()
    assert torch.equal(result, aten(name)(z).clone())


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_positions_in_a_volume_are_rounded_as_libtorchs(dtype):
    torch.manual_seed(0)
    volume, grid = torch.rand(1, 2, 5, 20, 20).to(dtype), torch.randn(1, 6, 7, 8, 3).to(dtype)
    for modes in itertools.product((0, 1), (0, 1, 2), (False, True)):
        assert_as_torch(("grid_sampler_3d", volume, grid, *modes), rtol=0, atol=2 * torch.finfo(dtype).eps)


def test_a_complex_determinant():
    z = torch.randn(3, 5, 5, dtype=torch.complex64)
    torch.testing.assert_close(ours(("_linalg_det", z))[0], torch.linalg.det(z), rtol=1e-4, atol=1e-4)
    torch.testing.assert_close(ours(("_linalg_slogdet", z))[:2], tuple(torch.linalg.slogdet(z)))


def random_transforms():
    rng = random.Random(0)
    for _ in range(150):
        shape = [rng.choice([1, 2, 3, 4, 7, 8]) for _ in range(rng.randint(1, 5))]
        dims = rng.sample(range(len(shape)), rng.randint(1, len(shape)))
        x = strided(rng, shape, rng.choice([torch.float32, torch.float64]))
        z, scale, flag = torch.complex(x, x.flip(0)), rng.randrange(3), rng.random() < 0.6
        yield "_fft_c2c", z, dims, scale, flag
        yield "_fft_r2c", x, dims, scale, flag
        yield "_fft_c2r", torch.fft.rfftn(x, dim=dims), dims, scale, shape[dims[-1]]


def assert_assumed_layout(result, call, device):
    name, x, *rest = call
    with FakeTensorMode():  # which is what Inductor goes by
        assumed = aten(name)(torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=device), *rest)
    steps = zip(result.shape, result.stride, assumed.stride(), strict=True)
    assert all(size < 2 or one == other for size, one, other in steps), (name, x.shape, x.stride(), rest)


def test_transforms():
    for call in random_transforms():
        assert_as_torch(call, layout=False, rtol=1e-4, atol=1e-3)
        assert_assumed_layout(st.call_op(f"aten::{call[0]}", st.asarray(call[1]), *call[2:]), call, "cpu")


@needs_cuda
def test_transforms_on_cuda_have_cuffts_layouts():
    for call in random_transforms():
        assert_assumed_layout(st.call_op(f"aten::{call[0]}", upload(call[1]), *call[2:]), call, "cuda")


@pytest.mark.parametrize("length", [37, 400, 2 * 101, 31 * 29, 300_007])
def test_long_transforms_and_prime_lengths(length):
    x = torch.randn(length, dtype=torch.float64)
    for call in ("_fft_r2c", x, [0], 1, True), ("_fft_c2r", torch.fft.rfft(x), [0], 2, length):
        assert_as_torch(call, rtol=1e-9, atol=1e-9)


def test_normal_has_the_asked_mean_and_spread():
    mean, std = torch.tensor([[-5.0], [3]]), torch.full([20_000], 2.0)
    st.manual_seed(0)
    for call, means in [
        (("normal.Tensor_Tensor", mean, std), mean[:, 0]),
        (("normal.Tensor_float", mean.expand(2, 20_000), 2.0), mean[:, 0]),
        (("normal.float_Tensor", 1.0, std), torch.tensor(1.0)),
        (("normal.float_float", 1.0, 2.0, [20_000]), torch.tensor(1.0)),
    ]:
        drawn = ours(call)
        torch.testing.assert_close((drawn.mean(-1), drawn.std(-1)), (means, means * 0 + 2), rtol=0, atol=0.06)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (("linalg_inv_ex", torch.zeros(2, 3, 3), {"check_errors": True}), "matrix 0 of the batch is singular"),
        (("_linalg_det", torch.ones(2, 3)), "expected square matrices"),
        (("linalg_lu_solve", torch.eye(2), torch.tensor([1, 9], dtype=torch.int32), torch.eye(2)), "pivot 9"),
        (("_fft_c2c", torch.ones(2), [0], 0, True), "expected complex numbers"),
        (("_fft_r2c", torch.ones(2), [0, 0], 0, True), "twice"),
        (("_fft_c2r", torch.ones(2) * 1j, [0], 0, 8), "too short"),
        (("floor_divide", torch.tensor([1]), torch.tensor([0])), "by zero"),
        (("bitwise_or.Tensor", torch.ones(1), torch.ones(1)), "float32 is not supported"),
        (("embedding", torch.eye(2), torch.tensor([-1])), "index -1 is negative"),
        (("amax", torch.ones(0)), "nothing to choose from"),
        (("normal.Tensor_float", torch.ones(1), -1.0), "negative"),
        (("convolution", *[torch.full([1, 1, 1], 2**30)] * 2, None, [1], [0], [1], False, [0], 1), "not be exact"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(st.SlimTensorError, match=message):
        ours(call)
