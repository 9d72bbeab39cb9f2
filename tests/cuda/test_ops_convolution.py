"""Convolution on a GPU, against float64 arithmetic on the CPU."""

import math
import random

import pytest
import torch
from cudasim import control
from support.devices import simulated_gpu
from support.gpu import call, needs_cuda, needs_simulator
from support.gpu_meta import assert_cuda_layout
from support.helpers import run_python
from support.operands import FLOATS, assert_rounded_from, strided, values

import slimtensor as st

pytestmark = needs_cuda


def check_convolution(x, w, bias, *options):
    out = call("cuda_convolution", x, w, bias, *options)
    x64, w64 = x.double().contiguous(), w.double().contiguous()
    exact = torch.convolution(x64, w64, None if bias is None else bias.double(), *options)
    assert_rounded_from(out, exact, w.numel() // w.size(int(options[3])))
    assert_cuda_layout(out, torch.convolution, x, w, bias, *options)


def channels_last(tensor):
    return tensor.movedim(1, -1).contiguous().movedim(-1, 1)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("dtype", FLOATS)
def test_convolutions_of_any_shape_and_layout(dtype, transposed):
    rng = random.Random(f"{dtype}{transposed}")
    for _ in range(30):
        space, groups = rng.choice([1, 2, 2, 3]), rng.choice([1, 1, 2, 3])
        channels, out_channels = rng.choice([1, 1, 2, 3, 7, 8]), rng.choice([1, 2, 5, 8])
        pointwise = rng.random() < 0.25
        kernel, stride, dilation = (
            [rng.randint(1, most) for _ in range(space)] for most in (1 if pointwise else 3, 3 if space < 3 else 2, 2)
        )
        padding = [rng.randint(0, size - 1 if transposed or pointwise else 2) // (1 + transposed) for size in kernel]
        extra = [rng.randrange(max(s, d)) if transposed else 0 for s, d in zip(stride, dilation, strict=True)]
        sizes = [(k - 1) * d + rng.randint(1, 7 - space) for k, d in zip(kernel, dilation, strict=True)]
        shape = [groups * channels, out_channels] if transposed else [groups * out_channels, channels]
        x, w = (
            rng.choice([channels_last, torch.Tensor.contiguous, torch.Tensor.detach])(strided(rng, each, dtype))
            for each in ([rng.choice([1, 2, 4]), groups * channels, *sizes], shape + kernel)
        )
        bias = strided(rng, [groups * out_channels], dtype) if rng.random() < 0.6 else None
        check_convolution(x, w, bias, stride, padding, dilation, transposed, extra, groups)


def test_an_empty_batch():
    out = call("cuda_convolution", torch.ones(0, 2, 5), torch.ones(3, 2, 2), None, [1], [0], [1], False, [0], 1)
    assert out.shape == (0, 3, 4)


def operands(dtype, image, weight, layout=channels_last):
    return (layout(values(random.Random(len(shape)), shape, dtype)) for shape in (image, weight))


def window(stride=1, padding=1, transposed=False, groups=1):
    return [stride], [padding], [1], transposed, [0], groups


def launched(*args, **gpu):
    with simulated_gpu(**gpu):
        check_convolution(*args)
        return set(control.kernels())


@pytest.fixture
def tf32():
    st.cuda.allow_convolution_tf32(True)
    yield
    st.cuda.allow_convolution_tf32(False)


# Each kind of tile, over several of them in each direction, with edges.
TILES = {
    "large": ([2, 16, 11, 11], [250, 16, 3, 3]),
    "small": ([1, 32, 11, 11], [130, 32, 3, 3]),
    "flat": ([1, 32, 9, 9], [130, 32, 3, 3]),
    "narrow": ([2, 10, 9, 9], [130, 10, 3, 3]),
}


@needs_simulator
@pytest.mark.parametrize("kind", TILES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_each_tiling(dtype, kind):
    image, weight = TILES[kind]
    if (dtype, kind) == (torch.float32, "narrow"):
        image, weight = [2, 6, 9, 9], [130, 6, 3, 3]
    x, w = operands(dtype, image, weight)
    name = f"gemm_{str(dtype).removeprefix('torch.')}_{kind}"
    assert launched(x, w, w[:, 0, 0, 0], *window()) == {name}


@needs_simulator
@pytest.mark.parametrize("kind", TILES)
def test_tf32(kind, tf32):
    x, w = (each.float() for each in operands(torch.float16, *TILES[kind]))  # which TF32 holds exactly
    x, w = (each[:, :6] if kind == "narrow" else each for each in (x, w))
    assert launched(x, w, None, *window()) == {f"gemm_tf32_{kind}"}
    nearly = call("cuda_convolution", x * (1 + 2**-13), w, None, *window())
    assert torch.equal(nearly, call("cuda_convolution", x, w, None, *window()))


def test_a_long_sum_is_as_accurate_as_float32():
    x, w = (each.abs() for each in operands(torch.float32, [1, 512, 3, 3], [8, 512, 3, 3]))
    exact = torch.convolution(x.double(), w.double(), None, *window(padding=0))
    torch.testing.assert_close(
        call("cuda_convolution", x, w, None, *window(padding=0)).double(), exact, rtol=3e-6, atol=0
    )


@pytest.mark.parametrize("dtype", FLOATS)
def test_infinities_stay_infinite(dtype):
    x, w = operands(dtype, [1, 8, 9, 9], [8, 8, 3, 3])
    x[0, 3, 1, 1], x[0, 0, 7, 7] = math.inf, math.nan
    check_convolution(x, w, None, *window())


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("layout", [channels_last, torch.Tensor.contiguous])
def test_blocks_share_a_long_sum(dtype, layout):
    x, w = operands(dtype, [1, 256, 3, 3], [22, 128, 3, 3], layout)
    args = x, w, w[:, 0, 0, 0], *window(groups=2)
    check_convolution(*args)
    assert not control.active() or "finish_gemm" in launched(*args)


@needs_simulator
def test_without_tensor_cores():
    x, w = operands(torch.bfloat16, *TILES["small"])
    assert "gemm_plain_float32_narrow" in launched(x, w, None, *window(), capability=(7, 5))


@needs_simulator
@pytest.mark.parametrize("layout", [channels_last, torch.Tensor.contiguous])
def test_a_large_pointwise_one_is_cublass(layout):
    x, w = operands(torch.float64, [2, 4, 260, 260], [4, 4, 1, 1], layout)
    assert "depthwise_float64" in launched(x[..., :9, :9], w[:, :1], None, *window(1, 0, groups=4))
    with simulated_gpu():
        check_convolution(x, w, None, *window(1, 0))
        assert control.work("cublas").other_operations == 2 * x.numel() * 4
    x, w = operands(torch.float16, [2, 2, 730, 730], [2, 2, 1, 1], layout)
    assert launched(x, w, None, *window(1, 0)) == set()


@needs_simulator
@pytest.mark.parametrize(
    ("image", "weight", "options"),
    [
        ([1, 64, 16, 16], [64, 64, 3, 3], window()),
        ([1, 64, 32, 32], [128, 64, 1, 1], window(2, 0)),
        ([1, 64, 8, 8], [64, 64, 4, 4], window(2, 1, True)),
    ],
)
def test_no_zeros_are_multiplied(image, weight, options):
    x, w = operands(torch.float16, image, weight)
    with simulated_gpu():
        out = call("cuda_convolution", x, w, None, *options)
        assert control.work().tensor_operations == 2 * (x if options[3] else out)[0, 0].numel() * w.numel()


def test_temporaries_are_few():
    cases = [
        ([1, 3, 64, 64], [3, 3, 7, 7], window(4, 3)),
        ([1, 1, 64, 64], [8, 1, 8, 8], window(8, 0)),
        ([1, 13, 40, 40], [2, 13, 3, 3], window(2)),
        ([1, 256, 7, 7], [64, 256, 3, 3], window()),
        ([1, 64, 9, 9], [64, 16, 4, 4], window(2, 1, True)),
    ]
    code = f"""
    from cudasim import control
    control.active() and control.set_multiprocessors(132)
    size = lambda tensor: 2 * np.prod(tensor.shape)
    for image, weight, options in {cases}:
        x, w = (st.asarray(np.ones(shape, np.float16)).to("cuda") for shape in (image, weight))
        before = st.memory_stats("cuda")
        up_to_the_peak = st.empty(before.peak_bytes - before.allocated_bytes, "uint8", "cuda")
        before = st.memory_stats("cuda").allocated_bytes
        out = st.call_op("aten::convolution", x, w, None, *options)
        print((st.memory_stats("cuda").peak_bytes - before - size(out)) / (size(x) + size(w) + size(out)))
        del up_to_the_peak, out
    """
    shares = list(map(float, run_python(code).split()))
    assert len(shares) == len(cases) and 1 < max(shares) <= 1.5
