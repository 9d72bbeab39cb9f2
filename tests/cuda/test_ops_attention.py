"""Attention on a GPU, against torch's on the CPU in float64."""

import math
import random

import pytest
import torch
import torch.nn.functional as F
from cudasim import control
from support.devices import simulated_gpu
from support.gpu import call, needs_cuda, needs_simulator, needs_sm80, upload
from support.gpu_meta import assert_cuda_layout
from support.operands import strided, values

import slimtensor as st

pytestmark = needs_cuda
TOLERANCE = {torch.float32: 2e-5, torch.float16: 3e-3, torch.bfloat16: 2e-2}
FLASH, EFFICIENT, CUDNN = (f"_scaled_dot_product_{kind}_attention" for kind in ("flash", "efficient", "cudnn"))


def run(name, *args, scale=None, rest=()):
    results = call(f"cuda_{name}", *args, scale, *rest)
    assert_cuda_layout(results, getattr(torch.ops.aten, name).default, *args)
    return results


def band(q, k, left=math.inf, right=math.inf, from_end=False):
    distance = torch.arange(k.size(2)) - torch.arange(q.size(2))[:, None] - from_end * (k.size(2) - q.size(2))
    return torch.where((distance >= -left) & (distance <= right), 0, -math.inf)


def check(results, q, k, v, mask, scale=None, masked_logsumexp=0.0):
    out, logsumexp = results[:2]
    tolerance = TOLERANCE[q.dtype]
    q, k, v = (x.double().repeat_interleave(q.size(1) // x.size(1), 1) for x in (q, k, v))
    exact = F.scaled_dot_product_attention(q, k, v, mask.double(), scale=scale)
    torch.testing.assert_close(out.double(), exact, rtol=tolerance, atol=tolerance)
    if logsumexp.numel():
        exact = (q @ k.mT * (q.size(3) ** -0.5 if scale is None else scale) + mask).logsumexp(-1)
        exact[exact == -math.inf] = masked_logsumexp
        rows, padding = logsumexp.flatten(2).double().tensor_split([q.size(2)], -1)
        torch.testing.assert_close(rows, exact, rtol=1e-4, atol=1e-4)
        assert (padding == math.inf).all()


def operands(rng, dtype, queries, keys, depth, value_depth=None, batch=1, heads=1, group=1):
    shapes = (heads * group, queries, depth), (heads, keys, depth), (heads, keys, value_depth or depth)
    return [rng.choice([strided, values])(rng, [batch, *shape], dtype) for shape in shapes]


@pytest.mark.parametrize("depth", [1, 20, 64, 72, 128, 200, 256, 512])
@pytest.mark.parametrize("dtype", TOLERANCE)
def test_every_head_size_over_several_tiles(dtype, depth):
    q, k, v = operands(random.Random(depth), dtype, 67, 75, depth)
    causal = depth % 64 == 0
    results = run(FLASH, q, k, v, 0.0, causal, False)
    check(results, q, k, v, band(q, k, right=0 if causal else math.inf, from_end=True))


@pytest.mark.parametrize("depth", [64, 128])
@pytest.mark.parametrize("dtype", TOLERANCE)
def test_long_tiles_with_a_bias_that_keeps_rising(dtype, depth):
    q, k, v = operands(random.Random(depth), dtype, 150, 201, depth, group=2)
    bias = (values(random.Random(0), [1, 2, 150, 208], dtype) + torch.arange(208) / 16).to(dtype)[..., :201]
    for causal in False, True:
        check(
            run(EFFICIENT, q, k, v, bias, True, 0.0, causal),
            q,
            k,
            v,
            bias + band(q, k, right=0 if causal else math.inf),
        )


@needs_simulator
@needs_sm80
@pytest.mark.parametrize("depth", [64, 128])
def test_a_warp_reads_each_key_once_for_32_queries(depth):
    q, k = torch.ones(1, 1, 128, depth).half(), torch.ones(1, 1, 2048, depth).half()
    with simulated_gpu():
        call(f"cuda_{FLASH}", q, k, k, 0.0, False, False, None)
        assert control.work().shared_read <= 1.125 * (128 // 32) * 2 * k.nbytes


@needs_simulator
@pytest.mark.parametrize("mask", [-math.inf, -65504, torch.finfo(torch.bfloat16).min])
def test_a_cache_that_is_a_tenth_full_is_mostly_not_read(mask):
    q, k, v = (torch.randn(1, *sizes, 64).bfloat16() for sizes in [(8, 1), (2, 2048), (2, 2048)])
    bias = torch.where(torch.arange(2048) < 205, 0, mask).bfloat16().expand(1, 8, 1, 2048)
    for processors in 4, 132:
        with simulated_gpu(processors=processors):
            check(run(EFFICIENT, q, k, v, bias, True, 0.0, False), q, k, v, bias)
            assert control.work("attend_bfloat16_64").global_read <= (k.nbytes + v.nbytes) / 5


@pytest.mark.parametrize("name", [EFFICIENT, CUDNN])
@pytest.mark.parametrize("dtype", TOLERANCE)
def test_bias_causal_scale_and_groups(dtype, name):
    rng = random.Random(f"{dtype}{name}")
    for _ in range(8):
        sizes = rng.choice([1, 5, 33]), rng.choice([1, 9, 70]), rng.choice([8, 13, 32]), rng.choice([None, 5, 80])
        q, k, v = operands(rng, dtype, *sizes, *(rng.randint(1, 2) for _ in range(3)))
        full = (*q.shape[:3], k.size(2))
        bias = strided(rng, [rng.choice([1, size, size]) for size in full], rng.choice([dtype, torch.float32]))
        bias[bias < -0.5] = -math.inf  # which masks some rows wholly
        bias = bias.expand(full) if rng.random() < 0.7 else None
        causal, scale = rng.random() < 0.5, rng.choice([None, 0.3, -0.2])
        rest = (False,) if name == CUDNN else ()
        results = run(name, q, k, v, bias, rng.random() < 0.7, 0.0, causal, *rest, scale=scale)
        check(results, q, k, v, band(q, k, right=0 if causal else math.inf) + (0 if bias is None else bias), scale)


@pytest.mark.parametrize(("depth", "value_depth"), [(600, 8), (8, 520), (264, 300)])
@pytest.mark.parametrize("dtype", TOLERANCE)
def test_deep_heads_over_split_keys(dtype, depth, value_depth):
    q, k, v = operands(random.Random(0), dtype, 2, 260, depth, value_depth, group=2)
    check(run(EFFICIENT, q, k, v, None, True, 0.0, False), q, k, v, band(q, k))


@pytest.mark.parametrize("dtype", TOLERANCE)
def test_few_queries_over_many_keys(dtype):
    rng = random.Random(str(dtype))
    for queries, group in (1, 4), (3, 1), (9, 8):
        q, k, v = operands(rng, dtype, queries, rng.randint(300, 400), 16, group=group)
        bias = strided(rng, [1, group, queries, k.size(2)], dtype)
        bias[..., 60:200] = bias[:, 0, 0] = -math.inf
        check(run(EFFICIENT, q, k, v, bias, True, 0.0, False), q, k, v, bias)
        args = (*(x.transpose(1, 2) for x in (q, k, v)), None, None, queries, k.size(2), 0.0, True, False)
        out, logsumexp, *_ = call("cuda__flash_attention_forward", *args, None, 270, None, None, None)
        check((out.transpose(1, 2), logsumexp), q, k, v, band(q, k, 270, 0, from_end=True))


@pytest.mark.parametrize("dtype", TOLERANCE)
def test_rows_that_see_nothing(dtype):
    q, k, v = operands(random.Random(0), dtype, 70, 3, 8)
    results = run(FLASH, q, k, v, 0.0, True, False)
    check(results, q, k, v, band(q, k, right=0, from_end=True), masked_logsumexp=math.inf)
    assert not results[0][:, :, :67].any()
    assert not run(EFFICIENT, q, k[:, :, :0], v[:, :, :0], None, True, 0.0, False)[0].any()
    assert run(EFFICIENT, q[:, :, :0], k, v, None, True, 0.0, False)[0].shape == (1, 1, 0, 8)


@pytest.mark.parametrize("keys", [40, 300])
def test_the_lowest_finite_bias_does_not_mask_a_row(keys):
    q, k, v = operands(random.Random(0), torch.float32, 2, keys, 8)
    out = run(EFFICIENT, q, k, v, torch.full((1, 1, 2, keys), torch.finfo().min), False, 0.0, False)[0]
    torch.testing.assert_close(out, v.mean(2, keepdim=True).expand_as(out))


@pytest.mark.parametrize(("left", "right"), [(None, None), (3, 0), (0, 70), (66, 2)])
@pytest.mark.parametrize("version", ["", "_v2"])
def test_flash_forward_with_windows(version, left, right):
    q, k, v = operands(random.Random(0), torch.float16, 70, 140, 8, group=2)
    args = (*(x.transpose(1, 2) for x in (q, k, v)), None, None, 70, 140, 0.0, False, False)
    results = call(f"cuda__flash_attention_forward{version}", *args, None, left, right, *[None] * (4 if version else 2))
    assert_cuda_layout(results, torch.ops.aten._flash_attention_forward.default, *args)
    mask = band(q, k, *(math.inf if side is None else side for side in (left, right)), from_end=True)
    check((results[0].transpose(1, 2), results[1]), q, k, v, mask)


@pytest.mark.parametrize(("mask_type", "window"), [(0, None), (1, None), (2, None), (2, 3)])
def test_efficient_forward(mask_type, window):
    q, k, v = operands(random.Random(0), torch.float32, 5, 9, 8, 4, batch=2, heads=2)
    args = (*(x.transpose(1, 2) for x in (q, k, v)), None, None, None, None, None, 0.0, mask_type, True)
    out, logsumexp, *_ = run("_efficient_attention_forward", *args, rest=(None, window))
    mask = band(q, k, (window or math.inf) - 1, 0 if mask_type else math.inf, from_end=mask_type == 2)
    check((out.transpose(1, 2), logsumexp), q, k, v, mask)


@needs_simulator
def test_bfloat16_without_its_tensor_cores():
    q, k, v = operands(random.Random(0), torch.bfloat16, 5, 9, 16)
    bias = torch.randn(9).bfloat16().expand(1, 1, 5, 9)
    with simulated_gpu(capability=(7, 5)):
        check(run(EFFICIENT, q, k, v, bias, True, 0.0, False), q, k, v, bias)
        assert control.kernels()["attend_float32_64"] == 1


@needs_simulator
def test_nothing_is_copied_and_no_scores_are_stored():
    q, k, v = (upload(x) for x in torch.randn(2, 9, 3, 2, 16).half().permute(2, 0, 3, 1, 4))
    before = control.kernels()
    call(f"cuda_{FLASH}", q, k, v, 0.0, True, False, None)
    assert control.kernels() - before == {"attend_float16_64": 1}


def test_what_is_refused():
    x, deep = torch.ones(1, 1, 2, 8), torch.ones(1, 1, 2, 65537)
    for args, cause in [
        ((x, x, x, 0.5, False, False), "dropout"),
        ((x, x, x, 0.0, False, True), "debug masks"),
        ((deep, deep, deep, 0.0, False, False), "1 to 65536"),
        ((x.double(), x.double(), x.double(), 0.0, False, False), "float64"),
    ]:
        with pytest.raises(st.UnsupportedError, match=cause):
            call(f"cuda_{FLASH}", *args, None)
    with pytest.raises(st.UnsupportedError, match="packed sequences"):
        call("cuda__flash_attention_forward", x, x, x, torch.arange(2), None, 2, 2, 0.0, False, False, *[None] * 5)
    with pytest.raises(st.InputError, match="differ in shape"):
        call(f"cuda_{FLASH}", x, x, torch.ones(1, 1, 3, 8), 0.0, False, False, None)
