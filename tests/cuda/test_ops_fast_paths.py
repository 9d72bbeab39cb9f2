"""Each faster path is taken where it should be, and agrees with the plain path behind it."""

import contextlib
import math
import random

import pytest
import torch
import torch.nn.functional as F
from cudasim import control
from support.devices import simulated_gpu
from support.gpu import call, needs_cuda, needs_simulator, needs_sm80
from support.helpers import run_python
from support.operands import FLOATS, assert_rounded_from, assert_same, values

import slimtensor as st

pytestmark = needs_cuda
EFFICIENT = "cuda__scaled_dot_product_efficient_attention"


@contextlib.contextmanager
def without(name):
    st.cuda.set_fast_path(name, False)
    try:
        yield
    finally:
        st.cuda.set_fast_path(name, True)


def linear(dtype, rows=5, offset=0):
    rng = random.Random(0)
    x, weight, bias = (
        values(rng, shape, dtype)[offset:] for shape in ([rows + offset, 9], [6 + offset, 9], [6 + offset])
    )
    out = torch.full((rows, 6), math.nan, dtype=dtype)
    call("cuda_addmm_out", out, bias, x, weight.T, 1, 2)
    assert_rounded_from(out, 2 * x.double() @ weight.double().T + bias.double(), 18)


def test_the_switches(monkeypatch):
    with without("split_keys"):
        assert [name for name, enabled in st.cuda.fast_paths().items() if not enabled] == ["split_keys"]
    assert all(st.cuda.fast_paths().values())
    with pytest.raises(st.InputError, match="no fast path 'warp'; there are cublaslt, "):
        st.cuda.set_fast_path("warp", False)
    monkeypatch.setenv("SLIMTENSOR_CUDA_PLAIN", "cublaslt,skip_masked")
    code = "import slimtensor as st; print(*(name for name, on in st.cuda.fast_paths().items() if not on))"
    assert run_python(code).split() == ["cublaslt", "skip_masked"]


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_linear_with_and_without_cublaslt(dtype):
    for rows, offset in (5, 0), (5, 1), (1, 0):  # a choice for aligned operands must not serve others
        linear(dtype, rows, offset)
        with without("cublaslt"):
            linear(dtype, rows, offset)


def work(action):
    """The kernels and products that an action queues."""
    before = control.kernels() + control.calls()
    action()
    made = control.kernels() + control.calls() - before
    return {
        name: n for name, n in made.items() if not name.startswith("cu") or name.endswith(("Ex", "Matmul", "Heuristic"))
    }


@needs_simulator
def test_a_linear_with_a_bias_is_one_launch():
    linear(torch.float16)
    assert work(lambda: linear(torch.float16)) == {"cublasLtMatmul": 1}
    with without("cublaslt"):
        assert work(lambda: linear(torch.float16)) == {"move_4_narrow": 1, "cublasGemmEx": 1}


@needs_simulator
@pytest.mark.parametrize(("declining", "rows"), [("cublasLtMatmulAlgoGetHeuristic", 101), ("cublasLtMatmul", 102)])
def test_cublas_takes_over_if_cublaslt_declines(declining, rows):
    control.fail_call(declining, code=15)  # not supported
    assert work(lambda: linear(torch.float32, rows))["cublasGemmEx"] == 1


@needs_simulator
def test_int8_is_one_launch():
    a, out = torch.ones(4, 16, dtype=torch.int8), torch.zeros(4, 4, dtype=torch.int32)
    call("cuda__int_mm_out", out, a, a.T)
    assert work(lambda: call("cuda__int_mm_out", out, a, a.T)) == {"cublasLtMatmul": 1}


def attend(q, k, v, bias=None):
    out = call(EFFICIENT, q, k, v, bias, True, 0.0, False, None)[0]
    exact = F.scaled_dot_product_attention(*(x if x is None else x.double() for x in (q, k, v, bias)), enable_gqa=True)
    torch.testing.assert_close(out.double(), exact, rtol=3e-3, atol=3e-3)


def heads(count, length):
    return values(random.Random(length), [1, count, length, 8], torch.float16)


@needs_simulator
@pytest.mark.parametrize("processors", [4, 132])
def test_one_query_fills_the_gpu(processors):
    with simulated_gpu(processors=processors):
        attend(heads(1, 1), heads(1, 4096), heads(1, 4096))
        assert processors <= control.blocks()["attend_float16_64"] <= 2 * processors
    with simulated_gpu(processors=processors), without("split_keys"):
        attend(heads(1, 1), heads(1, 300), heads(1, 300))
        assert control.blocks() == {"attend_float16_64": 1}


@needs_simulator
def test_grouped_queries_share_a_block():
    for context, blocks in (contextlib.nullcontext(), 2), (without("pack_queries"), 10):
        with simulated_gpu(), context:
            attend(heads(10, 3), heads(2, 20), heads(2, 20))
            assert control.blocks() == {"attend_float16_64": blocks}


@pytest.mark.parametrize("mask", [-65504, torch.finfo(torch.float32).min])
@pytest.mark.parametrize("keys", [200, 700])
def test_a_row_with_only_finite_masks_weighs_all_its_keys(mask, keys):
    q, k, v = (x.float() for x in (heads(2, 5), heads(1, keys), heads(1, keys)))
    bias = torch.full((1, 2, 5, keys), float(mask))
    bias[..., :3, 70:100] = bias[..., 3, 5] = 0
    expected = torch.softmax(q @ k.mT * q.size(3) ** -0.5 + bias, -1) @ v
    torch.testing.assert_close(call(EFFICIENT, q, k, v, bias, True, 0.0, False, None)[0], expected, rtol=0, atol=1e-3)


@pytest.mark.parametrize("mask", [-math.inf, -65504.0, torch.finfo(torch.float32).min])
def test_masked_tiles_are_not_read(mask):
    q, k, v = heads(2, 5), heads(1, 330), heads(1, 330)
    bias = torch.full((1, 2, 5, 330), mask)
    bias[..., 70:100] = bias[0, 1, 2, 329] = 0  # no probe looks at the second
    attend(q, k, v, bias)
    expected = call(EFFICIENT, q, k, v, bias, True, 0.0, False, None)[:2]
    with without("skip_masked"):
        assert_same(call(EFFICIENT, q, k, v, bias, True, 0.0, False, None)[:2], expected)
    v[:, :, :64] = v[:, :, 192:256] = math.nan
    with without("split_keys"):
        torch.testing.assert_close(
            call(EFFICIENT, q, k, v, bias, True, 0.0, False, None)[:2], expected, rtol=0, atol=1e-3
        )
        with without("skip_masked"):
            assert call(EFFICIENT, q, k, v, bias, True, 0.0, False, None)[0].isnan().all()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("transposed", [False, True])
def test_depthwise_vectors(dtype, transposed):
    rng = random.Random(0)
    x = values(rng, [2, 5, 6, 16], dtype).permute(0, 3, 1, 2)
    args = (x, values(rng, [16, 1, 3, 2], dtype), values(rng, [16], dtype), [2, 1], [1, 0], [1, 2], transposed, [0], 16)
    before = control.kernels() if control.active() else None
    result = call("cuda_convolution", *args)
    assert before is None or (control.kernels() - before)[f"depthwise_vectors_{str(dtype).removeprefix('torch.')}"] == 1
    assert_rounded_from(result, torch.convolution(*(a.double() for a in args[:3]), *args[3:]), 6)
    with without("vector_depthwise"):
        assert_same(call("cuda_convolution", *args), result)


@needs_sm80
def test_tf32_for_convolution_alone():
    x, exact = torch.full((64, 64), 1 + 2**-12), 64 * (1 + 2**-11)
    product, window = torch.empty(64, 64), ([1], [0], [1], False, [0], 1)
    st.cuda.allow_convolution_tf32(True)
    try:
        call("cuda_mm_out", product, x, x)
        convolved = call("cuda_convolution", x[None], x[..., None], None, *window)
    finally:
        st.cuda.allow_convolution_tf32(False)
    assert (product - exact).abs().max() < 1e-3
    assert (convolved == 64).all()
    assert (call("cuda_convolution", x[None], x[..., None], None, *window) - exact).abs().max() < 1e-3
