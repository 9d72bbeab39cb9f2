import os
import random
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from support.operands import FLOATS, INTEGERS, assert_rounded_from, strided, values
from support.shims import SLIM, call, constant

import slimtensor as st
from slimtensor.abi import ffi, lib

SIZES = [1, 1, 2, 3, 6, 7, 16, 31, 32, 33, 64, 65, 130]


def product_case(rng, dtype):
    """Runs one of the four shims on random operands, and returns its result and all that went into it."""
    batch = rng.choice([[], [], [1], [3], [17]])
    m, n, k = (rng.choice(SIZES) if rng.random() < 0.97 else 0 for _ in range(3))
    a, b, out = (strided(rng, [*batch, *shape], dtype) for shape in [(m, k), (k, n), (m, n)])
    if batch and rng.random() < 0.2:
        b = b[:1].expand(b.shape)
    weight = constant(b) if rng.random() < 0.5 else b
    if rng.random() < 0.3:
        call("cpu_bmm_out" if batch else "cpu_mm_out", out, a, weight)
        return out, torch.zeros((), dtype=dtype), a, b, 0, 1
    addend = strided(rng, rng.choice([[], [n], [m, 1], [m, n], [*batch, m, n]]), dtype)
    beta, alpha = rng.choice([(1, 1), (1, 1), (0, 1), (2, 1), (1, 2), (3, 0)])
    call("cpu_baddbmm_out" if batch else "cpu_addmm_out", out, addend, a, weight, beta, alpha)
    return out, addend, a, b, beta, alpha


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_float_products(dtype):
    for seed in range(150):
        out, addend, a, b, beta, alpha = product_case(random.Random(seed), dtype)
        assert_rounded_from(out, alpha * (a.double() @ b.double()) + beta * addend.double(), 2 * a.shape[-1])


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integer_products_wrap(dtype):
    for seed in range(20):
        out, addend, a, b, beta, alpha = product_case(random.Random(seed), dtype)
        assert torch.equal(out, alpha * (a @ b) + beta * addend)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize(("m", "n", "k"), [(1, 2500, 300), (13, 200, 2100), (1700, 70, 600), (100, 515, 1031)])
def test_products_of_many_blocks(dtype, m, n, k):
    rng = random.Random(0)
    a, bias = values(rng, [m, k], dtype), values(rng, [n], dtype)
    for b in values(rng, [k, n], dtype), values(rng, [n, k], dtype).T:
        weight = constant(b)
        for operand in b, weight, weight:
            out = torch.empty(m, n, dtype=dtype)
            call("cpu_addmm_out", out, bias, a, operand, 1, 1)
            assert_rounded_from(out, a.double() @ b.double() + bias.double(), k)


def test_the_copies_of_a_weight_that_is_sliced_in_many_ways_have_a_bound():
    table = values(random.Random(0), [2048, 256], torch.float32)
    weight, before = constant(table), st.memory_stats().allocated_bytes
    for rows in range(2, 400):
        part, out = SLIM.invoke("_reinterpret_tensor", weight, 2, [256, rows], [1, 256], 0), torch.empty(2, rows)
        call("cpu_mm_out", out, table[:2], part)
        assert_rounded_from(out, table[:2].double() @ table[:rows].double().T, 256)
    assert 0 < st.memory_stats().allocated_bytes - before < 4 * table.nbytes


def test_a_weight_on_the_heap_that_one_row_reads_keeps_no_copy():
    b = torch.ones(300, 300)
    weight, before = constant(b), st.memory_stats().allocated_bytes

    def held_after(rows, calls):
        for _ in range(calls):
            call("cpu_mm_out", torch.empty(rows, 300), b[:rows], weight)
        return st.memory_stats().allocated_bytes - before

    assert held_after(200, 1) == 0
    assert held_after(200, 1) >= b.nbytes
    assert held_after(1, 1) == held_after(200, 5) == 0
    assert held_after(8, 100) >= b.nbytes


def test_an_operand_that_changes_is_read_again():
    a, b, out = torch.eye(40), torch.zeros(40, 70), torch.empty(40, 70)
    for value in 1, 2:
        call("cpu_mm_out", out, a, b.fill_(value))
        assert torch.equal(out, b)


def test_nan_is_ignored_only_where_its_factor_is_zero():
    nan, ones, out = torch.full((8, 8), torch.nan), torch.ones(8, 8), torch.empty(8, 8)
    call("cpu_addmm_out", out, nan, ones, ones, 0, 1)
    assert torch.equal(out, 8 * ones)
    call("cpu_addmm_out", out, ones, nan, ones, 1, 0)
    assert torch.equal(out, ones)
    call("cpu_mm_out", out, nan, 0 * ones)
    assert out.isnan().all()


@pytest.mark.parametrize("operand", range(3))
def test_the_output_may_be_an_operand(operand):
    rng = random.Random(0)
    operands = [values(rng, [300, 300], torch.float32) for _ in range(3)]
    exact = torch.addmm(*(x.double() for x in operands))
    call("cpu_addmm_out", operands[operand], *operands, 1, 1)
    assert_rounded_from(operands[operand], exact, 300)


@pytest.mark.parametrize(
    ("out", "a", "b", "message"),
    [
        (torch.ones(2, 4), torch.ones(2, 3), torch.ones(5, 4), "cannot multiply"),
        (torch.ones(2, 4), torch.ones(3), torch.ones(3, 4), "rank 2"),
        (torch.ones(2, 5), torch.ones(2, 3), torch.ones(3, 4), r"output must be float32\[2, 4\]"),
        (torch.ones(2, 4), torch.ones(2, 3), torch.ones(3, 4).double(), "differ in dtype"),
        (*(torch.ones(2, 2).bool() for _ in range(3)), "bool is not supported"),
    ],
)
def test_bad_operands(out, a, b, message):
    with pytest.raises(st.SlimTensorError, match=message):
        call("cpu_mm_out", out, a, b)


@pytest.mark.skipif("SLIMTENSOR_CPU_ISA" in os.environ, reason="the instruction set is already forced")
@pytest.mark.parametrize(("isa", "vnni"), [("portable", "1"), ("avx2", "1"), ("avx2", "0"), ("avx512", "0")])
def test_lower_instruction_sets(isa, vnni):
    flags = Path("/proc/cpuinfo").read_text().split()
    if vnni == "0" and {"avx2": "avx_vnni", "avx512": "avx512_vnni"}[isa] not in flags:
        pytest.skip("this machine has no such VNNI to do without")
    if vnni == "1" and ffi.string(lib.slim_cpu_isa()).decode() in {"portable", isa}:
        pytest.skip("not below this machine's instruction set")
    names = ["precision", "rounded_convolution", "rounded_attention", "quantized"]
    names += ["matmul", "convolution", "attention", "random", "layers"] * (vnni == "1")
    files = [Path(__file__).with_name(f"test_{name}.py") for name in names]
    # Three threads split the work unevenly, and must not spin where there are fewer cores.
    environment = os.environ | {"SLIMTENSOR_CPU_ISA": isa, "OMP_NUM_THREADS": "3", "OMP_WAIT_POLICY": "passive"}
    environment["SLIMTENSOR_CPU_VNNI"] = environment["SLIMTENSOR_CPU_BF16"] = vnni
    subprocess.run([sys.executable, "-m", "pytest", "-qx", *files], env=environment, check=True)


@pytest.mark.parametrize(
    ("variable", "printed"), [("portable", "portable"), ("sse9", "must be portable, avx2 or avx512")]
)
def test_the_variable_picks_the_instruction_set(variable, printed):
    script = "from slimtensor.abi import ffi, lib; print(ffi.string(lib.slim_cpu_isa() or lib.slim_last_error()))"
    environment = os.environ | {"SLIMTENSOR_CPU_ISA": variable}
    assert printed in subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
