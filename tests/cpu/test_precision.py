"""Matrix products whose weight is held in bfloat16, int8 or int4."""

import functools
import random

import pytest
import torch
from support.operands import assert_rounded_from, relative_error, strided, values
from support.shims import call, constant

PRECISIONS = ["bfloat16", "int8", "int4"]
ERRORS = {"bfloat16": 0.0035, "int8": 0.014, "int4": 0.1}  # in the 2-norm, for normal values


def product(a, b, precision):
    out = torch.empty(len(a), b.shape[1], dtype=a.dtype)
    call("cpu_mm_out", out, a, constant(b, precision))
    return out


def rotation(depth):
    """As core/compact_format.h describes it."""
    two, three = torch.tensor([[1.0, 1], [1, -1]]).double(), torch.eye(3).double() - 2 / 3
    signs = torch.tensor([-1 if 0x963C5AF066CCAA00 >> k & 1 else 1 for k in range(64)])
    groups = {12: (1, 2), 9: (2, 0), 8: (0, 3), 6: (1, 1), 4: (0, 2), 3: (1, 0), 2: (0, 1), 1: (0, 0)}
    size, (i, j) = next(item for item in groups.items() if depth // 64 % item[0] == 0)
    across = functools.reduce(torch.kron, [three] * i + [two] * j, torch.eye(1).double())
    across[:, 3::4] *= -1 if j > 1 else 1
    return torch.block_diag(
        *[torch.kron(across, functools.reduce(torch.kron, [two] * 6) * signs)] * (depth // 64 // size)
    )


def whole_numbers(rng, m, n, k, precision):
    """Operands that rounding leaves as they are: each block has the extreme that makes its scale 1."""
    generator, most = torch.Generator().manual_seed(rng.getrandbits(32)), 8 if precision == "int4" else 127
    a = torch.randint(-63, 64, (m, k), generator=generator).float()
    b = torch.randint(1 - most, most, (k, n), generator=generator).float()
    a[:, ::32], a[:, 1::32], b[::32] = 127, 0, -most
    return ((a.double() @ rotation(k)).float(), (rotation(k).T @ b.double()).float()) if precision == "int8" else (a, b)


@pytest.mark.parametrize("precision", PRECISIONS)
def test_every_product_counts_once(precision):
    for seed in range(60):
        rng = random.Random(seed)
        m, n = rng.choice([1, 2, 3, 4, 5, 6, 7, 101, 400]), rng.choice([1, 15, 16, 33, 80, 130])
        k = rng.choice([64, 192, 256, 384, 576, 640, 1024, 1536] if precision == "int8" else [32, 63, 96, 600])
        a, b = whole_numbers(rng, m, n, k, precision)
        out = product(a, b.T.contiguous().T if seed % 2 else b, precision)
        exact = a.double() @ b.double()
        slack = {"bfloat16": 0, "int8": 1e-6 * 127 * 63 * k * 64, "int4": 0.01 * k * (k % 32 > 0)}[precision]
        assert (out - exact).abs().max() <= slack


def test_int8_bears_outliers_and_a_mean():
    """The first needs the rotation, and the second its signs."""
    rng = random.Random(0)
    normal, b = values(rng, [20, 1024], torch.float32), values(rng, [1024, 100], torch.float32)
    for a in normal.index_fill(1, torch.tensor([300]), 30), normal + 3:
        assert relative_error(product(a, b, "int8"), a @ b) < 0.016


def test_no_depth_overflows_int8():
    a = (torch.ones(1, 64).double() @ rotation(64)).float().repeat(1, 2203)  # all of whose integers would be 127
    assert relative_error(product(a, a.T, "int8"), a.double() @ a.T.double()) < ERRORS["int8"]


@pytest.mark.parametrize("precision", ["bfloat16", "int8"])
@pytest.mark.parametrize(
    ("name", "algorithm"),
    [("gelu", "none"), ("gelu", "tanh"), ("swish", ""), ("sigmoid", ""), ("tanh", ""), ("hardswish", ""), ("relu", "")],
)
def test_a_fused_activation(precision, name, algorithm):
    """With an input of zeros, the results are those of the bias. Then every row has its own."""
    bias = torch.cat([torch.linspace(-15, 15, 1001), torch.tensor([-1e30, -200, 200, 1e30, torch.nan])])
    x, weight = torch.zeros(7, 5), torch.ones(len(bias), 5)
    out = call("cpu__linear_pointwise", x, constant(weight, precision), bias, name, [], algorithm)
    curve = getattr(torch.nn.functional, name.replace("swish", "silu") if name == "swish" else name)
    exact = curve(bias.double(), **({"approximate": algorithm} if algorithm else {}))
    torch.testing.assert_close(out.double(), exact.expand(7, -1), rtol=2e-4, atol=5e-5, equal_nan=True)

    rng = random.Random(0)
    x, weight = values(rng, [35, 9], torch.float32), constant(values(rng, [83, 9], torch.float32), precision)
    plain, fused = (call("cpu__linear_pointwise", x, weight, None, kind, [], algorithm) for kind in ("none", name))
    exact = curve(plain, **({"approximate": algorithm} if algorithm else {}))
    torch.testing.assert_close(fused, exact, rtol=2e-4, atol=5e-5)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("precision", PRECISIONS)
def test_the_error_on_normal_values(precision, dtype):
    for seed in range(12):
        rng = random.Random(seed)
        batch, (m, n, k) = rng.choice([[], [3]]), (rng.choice([17, 130]) for _ in range(3))
        a, b, addend, out = (strided(rng, [*batch, *shape], dtype) for shape in [(m, k), (k, n), (m, n), (m, n)])
        call("cpu_baddbmm_out" if batch else "cpu_addmm_out", out, addend, a, constant(b, precision), 2, 0.5)
        exact = 2 * addend.double() + 0.5 * a.double() @ b.double()
        least = 0.1 if dtype == torch.float32 else 0
        assert least * ERRORS[precision] <= relative_error(out, exact) < ERRORS[precision]


def test_int4_keeps_8_bits_for_a_layer_that_scores_a_vocabulary():
    rng = random.Random(0)
    a, b = values(rng, [2, 32], torch.float32), values(rng, [32, 16384], torch.float32)
    assert torch.equal(product(a, b, "int4"), product(a, b, "int8"))


def test_bfloat16_loses_nothing_of_such_operands():
    rng = random.Random(0)
    a, b = values(rng, [9, 300], torch.bfloat16).float(), values(rng, [300, 50], torch.bfloat16).float()
    assert_rounded_from(product(a, b, "bfloat16"), a.double() @ b.double(), 300)


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
def test_the_largest_values_do_not_saturate(precision, scale):
    signs = torch.tensor([[1.0, 1], [-1, -1], [1, -1], [1, 0.004], [0.5, 0.5]]).repeat(1, 2048)
    exact = signs.double() @ signs.T.double()
    torch.testing.assert_close(product(signs * scale, signs.T / scale, precision).double(), exact, rtol=0.02, atol=300)


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf])
def test_what_is_not_finite_reaches_its_own_row_and_column(precision, value):
    for k in 0, 37, 69:
        a, b = torch.ones(5, 70), torch.ones(70, 20)
        a[3, k] = b[k, 17] = value
        a[1] = b[:, 2] = 0
        assert torch.equal(product(a, b, precision).isfinite(), (a @ b).isfinite())


@pytest.mark.parametrize("precision", PRECISIONS)
def test_a_row_has_the_same_results_alone(precision):
    rng = random.Random(0)
    a, b = values(rng, [203, 300], torch.float32), values(rng, [300, 500], torch.float32)
    a *= torch.logspace(-3, 3, 203)[:, None]
    weight, bias = constant(b.T.contiguous(), precision), values(rng, [500], torch.float32)
    together, *alone = (call("cpu__linear_pointwise", x, weight, bias, "none", [], "") for x in [a, *a.split(1)])
    assert torch.equal(together, torch.cat(alone))
