"""Random operands for the operator tests, and the comparison of a result with float64 arithmetic."""

import os
from pathlib import Path

import torch

from slimtensor.abi import ffi, lib
from support.shims import LIBTORCH, call

FLOATS = [torch.float32, torch.float64, torch.bfloat16, torch.float16]
INTEGERS = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]


def has_pairs():
    """Whether products use a dot product of bfloat16. The portable set imitates one."""
    isa, cpu = ffi.string(lib.slim_cpu_isa()).decode(), Path("/proc/cpuinfo").read_text()
    fast = isa == "portable" or (isa == "avx512" and "avx512_bf16" in cpu and "AuthenticAMD" in cpu)
    return fast and os.environ.get("SLIMTENSOR_CPU_BF16") != "0"


def values(rng, shape, dtype):
    generator = torch.Generator().manual_seed(rng.getrandbits(32))
    if dtype.is_floating_point:
        return torch.randn(shape, generator=generator, dtype=torch.float64).to(dtype)
    return (
        torch.randint(0, 2, shape, generator=generator).bool()
        if dtype == torch.bool
        else torch.randint(-100, 100, shape, generator=generator).to(dtype)
    )


def strided(rng, shape, dtype):
    """A tensor whose dimensions may lie in any order in memory, with gaps between them."""
    order = list(range(len(shape)))
    if rng.random() < 0.5:
        rng.shuffle(order)
    steps = [2 if rng.random() < 0.1 else 1 for _ in shape]
    margins = [rng.choice([0, 0, 0, 1]) for _ in shape]
    whole = values(rng, [shape[d] * steps[d] + margins[d] for d in order], dtype)
    view = whole.permute([order.index(d) for d in range(len(shape))])
    return view[tuple(slice(margin, None, step) for margin, step in zip(margins, steps, strict=True))]


def assert_rounded_from(actual, exact, terms):
    """Allows one rounding to the result's dtype, and the error of summing `terms` products of size 1."""
    assert actual.shape == exact.shape
    summing = torch.finfo(torch.float64 if actual.dtype == torch.float64 else torch.float32).eps
    torch.testing.assert_close(
        actual.double(), exact, rtol=torch.finfo(actual.dtype).eps, atol=4 * summing * (terms + 4), equal_nan=True
    )


def relative_error(actual, exact):
    """In the 2-norm."""
    assert actual.shape == exact.shape
    return float((actual.double() - exact).norm() / exact.double().norm().clamp(min=1e-300))


def assert_same_layout(actual, expected):
    def layout(tensor):
        return [stride for stride, size in zip(tensor.stride(), tensor.shape, strict=True) if size > 1]

    assert (actual.dtype, actual.shape, layout(actual)) == (expected.dtype, expected.shape, layout(expected))


def assert_same(actual, expected, exact=True):
    """A tensor or a tuple of them has the dtypes, layouts and values of another."""
    if isinstance(expected, tuple):
        for one, other in zip(actual, expected, strict=True):
            assert_same(one, other, exact)
        return
    torch.testing.assert_close(actual, expected, equal_nan=True, **({"rtol": 0, "atol": 0} if exact else {}))
    if expected.numel():
        assert_same_layout(actual, expected)


def assert_as_libtorch(name, *args, exact=True):
    assert_same(call(name, *args), LIBTORCH.call(name, *args), exact)
