"""The core shims called from C, beside libtorch's."""

import ctypes

import pytest

from bench.harness.cache import shim_libraries
from bench.micro.shims import LARGE, SMALL, open_loops


@pytest.fixture(scope="module")
def loops():
    return open_loops()


@pytest.mark.parametrize("peer", shim_libraries())
@pytest.mark.parametrize("case", SMALL | LARGE)
def test_shim(benchmark, loops, case, peer):
    operands = ctypes.c_void_p(ctypes.CDLL(str(shim_libraries()[peer]))._handle), (ctypes.c_void_p * 6)()
    assert loops.make_operands(*operands) == 0
    calls = 1000 if case in SMALL else 1
    benchmark.group = f"{case}, {calls} calls"
    assert benchmark(loops[f"loop_{case}"], *operands, ctypes.c_int64(calls)) == 0
    loops.delete_operands(*operands)
