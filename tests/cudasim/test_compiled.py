"""Kernels and images that nvcc made."""

import ctypes
import functools
import math
import subprocess
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from support.helpers import nvcc

from . import control
from . import harness as h
from .harness import error_of, ptx

WARP, BLOCK = (32, 1, 1), (128, 1, 1)


@functools.cache
def kernels():
    command = [nvcc(), "-O3", "-ptx", "-arch=sm_80", Path(__file__).with_name("kernels.cu"), "-o", "-"]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout


def test_cub_sort(gpu):
    keys, indices = np.random.default_rng(0).normal(size=512).round(1).astype(np.float32), np.zeros(512, np.int32)
    before = keys.copy()
    gpu.run(gpu.kernel(kernels(), "sort_pairs"), keys, indices, block=BLOCK)
    np.testing.assert_array_equal(indices, np.argsort(-before, kind="stable"))
    np.testing.assert_array_equal(keys, before[indices])


def test_cub_scan_and_reduction(gpu):
    values, total = np.random.default_rng(0).integers(-(2**40), 2**40, (3, 128)), np.zeros(1)
    before = values.copy()
    gpu.run(gpu.kernel(kernels(), "scan_and_sum"), values, total, ctypes.c_int(77), grid=(3, 1, 1), block=BLOCK)
    np.testing.assert_array_equal(values, before.cumsum(1))
    assert total == before[:, :77].sum()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_math_library(gpu, dtype):
    rows = np.zeros((128, 9), dtype)
    rows[:, 0] = np.geomspace(1e-3, 1e18, 128)
    expected = [
        [
            math.sin(x),
            math.tan(x),
            math.exp(-x),
            math.log(x),
            x ** float(rows.dtype.type(0.3)),
            math.erf(x),
            math.atan(x),
            x % 0.75,
            math.lgamma(x),
        ]
        for x in rows[:, 0].tolist()
    ]
    gpu.run(gpu.kernel(kernels(), f"math_{dtype}"), rows, block=BLOCK)
    np.testing.assert_allclose(rows, expected, rtol=8 * np.finfo(dtype).eps, atol=8 * np.finfo(dtype).eps)


def test_structs_tables_calls_and_asserts(gpu):
    kernel, table = gpu.kernel(kernels(), "look_up"), (ctypes.c_int64 * 6)(5, 10, 20, 30, 40, 50)
    values = np.arange(32) % 5
    gpu.run(kernel, ctypes.c_int8(-1), table, values, block=WARP, shared=128)
    np.testing.assert_array_equal(values, np.resize([9, 59, 29, 279, 49], 32))
    assert error_of(gpu.run, kernel, ctypes.c_int8(0), table, np.arange(32), block=WARP, shared=128) == h.ASSERT
    assert "index < table.count" in control.last_report()


@pytest.mark.parametrize(
    ("name", "dtype"), [("f16", np.float16), ("bf16", ml_dtypes.bfloat16), ("tf32", np.float32), ("s8", np.int8)]
)
def test_tensor_cores(gpu, name, dtype):
    rng, depth = np.random.default_rng(0), 32 // np.dtype(dtype).itemsize
    a, b, c = (rng.integers(-99, 99, shape) for shape in [(16, depth), (depth, 8), (16, 8)])
    result, stored_b = c.astype(np.int32 if name == "s8" else np.float32), b if name == "f16" else b.T.copy()
    gpu.run(gpu.kernel(kernels(), f"product_{name}"), a.astype(dtype), stored_b.astype(dtype), result, block=WARP)
    np.testing.assert_array_equal(result, a @ b + c)


@pytest.mark.parametrize(
    ("options", "runs_on"),
    [
        ("-cubin -arch=sm_86 -lineinfo", [86, 89]),
        ("-fatbin -arch=compute_80 -code=sm_80,sm_90,compute_80 --compress-mode=none", [80, 86, 89, 90, 120]),
        ("-fatbin -gencode=arch=compute_80,code=sm_86 -gencode=arch=compute_90,code=compute_90", [86, 89, 90, 120]),
    ],
)
def test_images_load_only_where_they_can_run(gpu, tmp_path, options, runs_on):
    (tmp_path / "k.ptx").write_bytes(ptx(".loc 1 1 1\n st.global.u32 [%a0], 7;", '.file 1 "k.cu"'))
    subprocess.run([nvcc(), *options.split(), "k.ptx", "-o", "image"], check=True, cwd=tmp_path)
    image = (tmp_path / "image").read_bytes()
    for sm in (75, 80, 86, 89, 90, 120):
        control.set_compute_capability(*divmod(sm, 10))
        if sm in runs_on:
            value = np.zeros(1, np.int32)
            gpu.run(gpu.kernel(image), value)
            assert value == 7
        else:
            assert error_of(gpu.module, image) == h.NO_BINARY


def test_work_is_counted(gpu):
    control.reset()
    body = """.shared .align 16 .b8 s[16]; ld.global.v2.u32 {%r0, %r1}, [%e0]; fma.rn.f32 %r0, %r0, %r1, %r1;
        setp.lt.u32 %p0, %t, 3; @%p0 add.f16x2 %r1, %r0, %r0; add.u32 %r2, %t, 1;
        st.shared.u16 [s], 7; ld.shared.u8 %r3, [s];
        mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 {%r4, %r5}, {%r0, %r1}, {%r2}, {%r0, %r1};
        st.global.u32 [%e0], %r0;"""
    gpu.run(gpu.kernel(ptx(body)), np.zeros(32), block=WARP)
    assert control.work("k") == control.work() == (2 * 16 * 8 * 8, 32 * 2 + 3 * 2, 32 * 8, 32 * 4, 32, 32 * 2)
