"""Convolutions whose weight is held in bfloat16 or int8."""

import random

import pytest
import torch
from support.operands import assert_same_layout, relative_error, strided, values
from support.shims import call, constant

import slimtensor as st

ERRORS = {"bfloat16": 0.004, "int8": 0.022}  # in the 2-norm, for normal values
reference = torch.ops.aten.convolution


def channels_last(tensor):
    return tensor.movedim(1, -1).contiguous().movedim(-1, 1)


def convolve(x, weight, precision, padding=1):
    return call("cpu_convolution", x, constant(weight, precision), None, [1], [padding], [1], False, [0], 1)


def random_case(rng, space):
    def pick(*choices):
        return [rng.choice(choices) for _ in range(space)]

    inputs, outputs = rng.choice([(3, 20), (16, 16), (18, 70), (24, 9), (17, 40), (64, 96)])
    kernel, stride, padding, dilation = pick(1, 1, 2, 3, 3), pick(1, 1, 2, 3), pick(0, 0, 1, 3), pick(1, 1, 2)
    most = [3000, 60, 9][space - 1]
    sizes = [rng.randrange(most) + (k - 1) * d + 1 for k, d in zip(kernel, dilation, strict=True)]
    x, weight = (
        rng.choice([channels_last, torch.Tensor.contiguous, torch.Tensor.detach])(strided(rng, shape, torch.float32))
        for shape in ([rng.choice([1, 2]), inputs, *sizes], [outputs, inputs, *kernel])
    )
    bias = strided(rng, [outputs], torch.float32) if rng.random() < 0.5 else None
    return x, weight, bias, stride, padding, dilation, False, [0] * space, 1


@pytest.mark.parametrize("precision", ERRORS)
@pytest.mark.parametrize("space", [1, 2, 3])
def test_random_convolutions(precision, space):
    errors = []
    for seed in range(40):
        x, weight, *rest = random_case(random.Random(seed), space)
        x = x.abs() if seed % 2 else x  # as after ReLU, where a code of zero stands for zero
        out, exact = call("cpu_convolution", x, constant(weight, precision), *rest), reference(x, weight, *rest)
        assert_same_layout(out, exact)
        assert (out - exact).abs().max() <= 8 * ERRORS[precision] * weight[0].numel() ** 0.5
        errors.append(relative_error(out, exact))
    assert ERRORS[precision] / 10 < sorted(errors)[30] <= max(errors) < ERRORS[precision]


@pytest.mark.parametrize("precision", ERRORS)
def test_a_residual_and_an_activation(precision):
    rng = random.Random(0)
    x, other = (channels_last(values(rng, [2, channels, 30, 30], torch.float32)) for channels in (32, 24))
    weight, bias = values(rng, [24, 32, 3, 3], torch.float32) / 17, values(rng, [24], torch.float32)
    plain = torch.conv2d(x, weight, bias, padding=1)
    for shim, name, exact in ("binary", "sub", plain - other), ("binary_", "add", plain + other):
        operands = (other, x) if shim == "binary_" else (x, other)
        window = [1, 1], [1, 1], [1, 1], 1
        fusion = name, None, "relu", [], None
        out = call(
            f"cpu_mkldnn__convolution_pointwise_{shim}", *operands, constant(weight, precision), bias, *window, *fusion
        )
        assert 0 < relative_error(out, exact.relu()) < ERRORS[precision]


@pytest.mark.parametrize("precision", ERRORS)
@pytest.mark.parametrize("scale", [1e-25, 1, 1e30])
@pytest.mark.parametrize("low", [-1, 0, 1])
def test_the_largest_values_do_not_saturate(precision, scale, low):
    x, weight = torch.ones(1, 64, 5, 5), torch.ones(16, 64, 3, 3)
    x[:, :, 2], weight[::2] = low, -1
    assert relative_error(convolve(x * scale, weight / scale, precision), torch.conv2d(x, weight, padding=1)) < 0.01


@pytest.mark.parametrize("precision", ERRORS)
@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf, 1e20])
def test_an_image_has_the_same_results_alone_and_with_other_threads(precision, value):
    rng, threads = random.Random(0), st.get_num_threads()
    x, weight = values(rng, [3, 32, 40, 40], torch.float32), values(rng, [80, 32, 3, 3], torch.float32)
    x[0, 5, 20, 20] = value
    together = convolve(x, weight, precision)
    assert not (together[0, :, 19:22, 19:22].abs() < 1e10).all(0).any()
    try:
        st.set_num_threads(threads + 1)
        assert torch.equal(together[1:2], convolve(x[1:2], weight, precision))
    finally:
        st.set_num_threads(threads)


def test_int8_rounds_a_large_stem_and_not_a_small_one():
    rng = random.Random(0)
    x, weight = values(rng, [1, 3, 20, 20], torch.float32), values(rng, [32, 3, 7, 7], torch.float32)
    assert 0.005 < relative_error(convolve(x, weight, "int8"), convolve(x, weight, None)) < ERRORS["int8"]
    small = weight[..., :3, :3]
    assert torch.equal(convolve(x, small, "int8"), convolve(x, small, None))
