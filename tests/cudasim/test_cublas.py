"""The stand-in for cuBLAS. A NumPy array of shape [columns, leading dimension] is a column-major matrix."""

from ctypes import c_longlong

import ml_dtypes
import numpy as np
import pytest

from . import harness as h
from .harness import call, download, status

TYPES = {np.float32: 0, np.float64: 1, np.float16: 2, ml_dtypes.bfloat16: 14}
COMPUTE_32F, COMPUTE_32F_PEDANTIC, COMPUTE_64F, COMPUTE_TF32, TF32_MATH = 68, 69, 70, 77, 3
NOT_INITIALIZED, INVALID_VALUE, EXECUTION_FAILED, NOT_SUPPORTED = 1, 7, 13, 15


@pytest.fixture
def handle(gpu):
    return gpu.create("cublasCreate_v2", "cublasDestroy_v2")


def square(handle, a, c, size=1, leading=1, compute=COMPUTE_32F):
    one, zero, matrix = np.ones(1, np.float32), np.zeros(1, np.float32), (a, 0, leading)
    return status(
        "cublasGemmEx", handle, 0, 0, size, size, size, one, *matrix, *matrix, zero, c, 0, leading, compute, -1
    )


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize(("op_a", "op_b"), [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_batched_product(gpu, handle, dtype, op_a, op_b):
    (m, n, k), stored = (3, 4, 5), np.random.default_rng(0).integers(-4, 5, (3, 2, 6, 7))
    a, b, c = ((gpu.upload(x.astype(dtype)), TYPES[dtype], 7, c_longlong(42)) for x in stored)
    scalar, compute = (np.float64, COMPUTE_64F) if dtype is np.float64 else (np.float32, COMPUTE_32F)
    alpha, beta = np.array([2], scalar), np.array([-1], scalar)
    call("cublasGemmStridedBatchedEx", handle, op_a, op_b, m, n, k, alpha, *a, *b, beta, *c, 2, compute, -1)
    alpha[0] = 0  # it was read during the call
    left, right, result = (x if op else x.swapaxes(1, 2) for x, op in zip(stored, (op_a, op_b, 0), strict=True))
    result[:, :m, :n] = 2 * left[:, :m, :k] @ right[:, :k, :n] - result[:, :m, :n]
    np.testing.assert_array_equal(download(c[0], 84, dtype).astype(int), stored[2].ravel())


def test_tf32_only_when_asked_for(gpu, handle):
    a, c = gpu.upload(np.array([1 + 2**-12], np.float32)), gpu.malloc(4)
    for mode, compute, is_rounded in [
        (0, COMPUTE_32F, False),
        (0, COMPUTE_TF32, True),
        (TF32_MATH, COMPUTE_32F, True),
        (TF32_MATH, COMPUTE_32F_PEDANTIC, False),
    ]:
        call("cublasSetMathMode", handle, mode)
        assert square(handle, a, c, compute=compute) == 0
        assert download(c, 1, np.float32) == (1 if is_rounded else 1 + 2**-11)


def test_runs_on_the_stream_of_the_handle(gpu, handle):
    a, c, stream = gpu.upload(np.array([3], np.float32)), gpu.malloc(4), gpu.stream()
    call("cublasSetStream_v2", handle, stream)
    assert square(handle, a, c) == 0
    assert np.isnan(download(c, 1, np.float32))
    assert download(c, 1, np.float32, stream) == 9


def test_mistakes(gpu, handle):
    a, c = gpu.malloc(16), gpu.malloc(12)
    assert square(None, a, c) == NOT_INITIALIZED
    assert square(handle, a, c, size=-1) == square(handle, a, c, size=2, leading=1) == INVALID_VALUE
    assert square(handle, a, c, compute=COMPUTE_64F) == NOT_SUPPORTED
    call("cudaSetDevice", 1)
    assert square(handle, a, c) == EXECUTION_FAILED
    call("cudaSetDevice", 0)
    assert square(handle, a, c, size=2, leading=2) == 0
    assert status("cudaDeviceSynchronize") == h.ILLEGAL_ADDRESS
