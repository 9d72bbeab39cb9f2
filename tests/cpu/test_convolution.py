import random

import pytest
import torch
from support.operands import FLOATS, assert_rounded_from, assert_same_layout, strided, values
from support.shims import call, constant

import slimtensor as st

reference = torch.ops.aten.convolution


def channels_last(tensor):
    return tensor.movedim(1, -1).contiguous().movedim(-1, 1)


def check(x, weight, bias, *options, packed):
    exact = reference(x.double(), weight.double(), None if bias is None else bias.double(), *options)
    operand = constant(weight) if packed else weight
    for _ in range(1 + packed):
        out = call("cpu_convolution", x, operand, bias, *options)
        assert_rounded_from(out, exact, weight.numel() // out.shape[1])
    return out


def random_case(rng, dtype, space, transposed):
    def pick(*choices):
        return [rng.choice(choices) for _ in range(space)]

    groups, inputs, outputs = rng.choice(
        [(1, 1, 1), (1, 3, 20), (1, 18, 70), (1, 32, 64), (2, 4, 5), (3, 1, 2), (5, 1, 1), (37, 1, 1)]
    )
    kernel, stride, padding, dilation = pick(1, 2, 3, 4), pick(1, 1, 2, 3), pick(0, 1, 2), pick(1, 1, 2)
    extra = [rng.randrange(s) if transposed else 0 for s in stride]
    sizes = [
        rng.randrange(16 // space) + (2 * p + 1 if transposed else max(1, (k - 1) * d + 1 - 2 * p))
        for k, p, d in zip(kernel, padding, dilation, strict=True)
    ]
    weight_channels = [groups * inputs, outputs] if transposed else [groups * outputs, inputs]
    x, weight = (
        rng.choice([channels_last, torch.Tensor.contiguous, torch.Tensor.detach])(strided(rng, shape, dtype))
        for shape in ([rng.choice([1, 2]), groups * inputs, *sizes], weight_channels + kernel)
    )
    bias = strided(rng, [groups * outputs], dtype) if rng.random() < 0.5 else None
    return x, weight, bias, stride, padding, dilation, transposed, extra, groups


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("space", [1, 2, 3])
@pytest.mark.parametrize("transposed", [False, True])
def test_random_convolutions(dtype, space, transposed):
    for seed in range(40 if dtype == torch.float32 else 12):
        rng = random.Random(seed)
        arguments = random_case(rng, dtype, space, transposed)
        out = check(*arguments, packed=rng.random() < 0.5)
        assert out.dtype == dtype
        if dtype.itemsize > 2:  # libtorch's layouts for 16-bit floats depend on the processor
            assert_same_layout(out, reference(*arguments))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize(
    ("channels", "outputs", "kernel", "size", "groups"),
    [(3, 64, 7, 45, 1), (200, 130, 3, 14, 1), (600, 80, 1, 9, 1), (96, 96, 3, 30, 96)],
)
def test_convolutions_of_many_blocks(dtype, channels, outputs, kernel, size, groups):
    rng = random.Random(0)
    x = channels_last(values(rng, [1, channels, size, size], dtype))
    weight = values(rng, [outputs, channels // groups, kernel, kernel], dtype)
    for packed in False, True:
        out = check(
            x, weight, values(rng, [outputs], dtype), [1], [kernel // 2], [1], False, [0], groups, packed=packed
        )
        assert out.stride(1) == 1


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_wide_3x3_convolutions(dtype):
    for seed in range(25):
        rng = random.Random(seed)
        channels, outputs = (rng.choice([32, 48, 80, 144]) for _ in range(2))
        x = strided(rng, [rng.choice([1, 3]), channels, rng.randint(6, 20), rng.randint(6, 20)], dtype)
        weight = strided(rng, [outputs, channels, 3, 3], dtype)
        bias = values(rng, [outputs], dtype) if seed % 2 else None
        check(x, weight, bias, [1], [rng.randrange(3), rng.randrange(3)], [1], False, [0], 1, packed=seed % 3 == 0)


@pytest.mark.parametrize("size", [7, 14, 30])
def test_the_rounding_of_3x3_convolutions(size):
    rng = random.Random(0)
    x, weight = values(rng, [1, 128, size, size], torch.float32).relu(), values(rng, [64, 128, 3, 3], torch.float32)
    options = [1, 1], [1, 1], [1, 1], False, [0, 0], 1
    exact = reference(x.double(), weight.double(), None, *options)
    out = call("cpu_convolution", x, weight, None, *options)
    assert (out - exact).norm() < 1e-6 * exact.norm()


@pytest.mark.parametrize("outside", [0, 1e-4, 1e-20])
def test_large_inputs_do_not_disturb_the_outputs_beside_them(outside):
    """A partial convolution, for one, tests whether the sums over its mask are 0."""
    for seed in range(6):
        rng = random.Random(seed)
        x, weight = values(rng, [1, 32, 24, 24], torch.float32), values(rng, [80, 32, 3, 3], torch.float32)
        mask = torch.full([24, 24], float(outside))
        mask[rng.randrange(12) : rng.randint(12, 24), rng.randrange(12) : rng.randint(12, 24)] = 1
        options = [1, 1], [1, 1], [1, 1], False, [0, 0], 1
        exact = reference((x * mask).double(), weight.double(), None, *options)
        out = call("cpu_convolution", x * mask, weight, None, *options)
        assert ((out - exact).norm(dim=1) <= 1e-5 * exact.norm(dim=1)).all()


@pytest.mark.parametrize(("source", "target"), [(0, 0), (37, 21), (79, 79)])
def test_a_mask_in_a_channel_of_its_own_is_counted_exactly(source, target):
    rng = random.Random(0)
    x, weight = values(rng, [1, 80, 24, 24], torch.float32), values(rng, [80, 80, 3, 3], torch.float32)
    x[:, source], weight[target] = 0, 0
    x[:, source, 5:14, 5:14], weight[target, source] = 1, 1
    options = [1, 1], [1, 1], [1, 1], False, [0, 0], 1
    exact = reference(x.double(), weight.double(), None, *options)
    for operand in [weight] + 2 * [constant(weight)]:
        assert torch.equal(call("cpu_convolution", x, operand, None, *options)[:, target].double(), exact[:, target])


@pytest.mark.parametrize(
    ("kernel", "stride", "dilation"),
    [([3, 6], [1, 2], [1, 1]), ([3, 3], [2, 1], [2, 1]), ([3, 3], [2, 1], [1, 1]), ([3, 3], [1, 1], [2, 1])],
)
def test_windows_that_resemble_3x3_in_memory(kernel, stride, dilation):
    rng = random.Random(0)
    x, weight = values(rng, [2, 32, 23, 25], torch.float32), values(rng, [48, 32, *kernel], torch.float32)
    for packed in False, True:
        check(x, weight, None, stride, [1, 1], dilation, False, [0, 0], 1, packed=packed)


@pytest.mark.parametrize("value", [-3.4e38, torch.inf])
def test_huge_inputs_give_what_the_direct_sum_does(value):
    rng = random.Random(0)
    x, weight = values(rng, [1, 32, 16, 16], torch.float32), values(rng, [32, 32, 3, 3], torch.float32).abs() / 300
    x[0, 3, 4:9, 4:9] = value
    options = [1], [1], [1], False, [0], 1
    exact = reference(x.double(), weight.double(), None, *options).float()
    torch.testing.assert_close(call("cpu_convolution", x, weight, None, *options), exact)


def test_one_constant_serves_plain_and_transposed_convolutions():
    rng = random.Random(0)
    x, weight = values(rng, [1, 8, 9], torch.float32), values(rng, [8, 8, 3], torch.float32)
    shared = constant(weight)
    for transposed, groups in (False, 1), (True, 1), (True, 2):
        options = [1], [0], [1], transposed, [0], groups
        exact = reference(x.double(), weight.double(), None, *options)
        assert_rounded_from(call("cpu_convolution", x, shared, None, *options), exact, 24)


def test_an_empty_batch():
    out = call("cpu_convolution", torch.ones(0, 3, 8), torch.ones(4, 3, 3), None, [1], [0], [1], False, [0], 1)
    assert out.shape == (0, 4, 6)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": torch.ones(4, 8)}, "rank 3, 4 or 5"),
        ({"x": torch.ones(1, 5, 8)}, "needs an input with 4 channels"),
        ({"x": torch.ones(1, 4, 2)}, "too small"),
        ({"x": torch.ones(1, 4, 8).double()}, "differ in dtype"),
        ({"bias": torch.ones(5)}, r"bias must be float32\[4\]"),
        ({"stride": [0]}, "stride must be from 1"),
        ({"padding": [-1]}, "padding must be from 0"),
        ({"dilation": [1, 1]}, "dilation must have"),
        ({"groups": 0}, "into 0 groups"),
        ({"transposed": True, "extra": [1]}, "must be below the stride"),
    ],
)
def test_bad_arguments(change, message):
    good = {
        "x": torch.ones(1, 4, 8),
        "weight": torch.ones(4, 4, 3),
        "bias": None,
        "stride": [1],
        "padding": [0],
        "dilation": [1],
        "transposed": False,
        "extra": [0],
        "groups": 1,
    }
    with pytest.raises(st.InputError, match=message):
        call("cpu_convolution", *(good | change).values())


def convolve_3x3(x, weight):
    return call("cpu_convolution", x, weight, None, [1, 1], [1, 1], [1, 1], False, [0, 0], 1)


@pytest.mark.parametrize("masked", [slice(None), slice(5, 6)], ids=["all", "one"])
def test_an_input_that_a_mask_excludes_reaches_no_output(masked):
    x, weight = torch.randn(1, 64, 32, 32), torch.randn(64, 64, 3, 3) / 24
    weight[masked, :, 2] = 0
    x[..., 21:, :] = 1e9
    expected = torch.conv2d(x.double(), weight.double(), padding=1).float()
    torch.testing.assert_close(convolve_3x3(x, weight)[:, masked, :21], expected[:, masked, :21], rtol=0, atol=1e-4)


@pytest.mark.parametrize("value", [1e9, float("nan")])
def test_no_result_depends_on_another_image(value):
    x, weight = torch.randn(3, 32, 24, 24), torch.randn(32, 32, 3, 3)
    before = convolve_3x3(x, weight)
    x[1, :, 7, 7] = value
    assert torch.equal(convolve_3x3(x, weight)[::2], before[::2])
    torch.testing.assert_close(convolve_3x3(x, weight)[1, :, 12:], before[1, :, 12:], rtol=0, atol=1e-3)


def test_the_callers_subnormals_survive_a_convolution():
    convolve_3x3(torch.randn(1, 32, 8, 8), torch.randn(32, 32, 3, 3) * 1e-39)
    assert float(torch.tensor(1e-39) * 2) > 0
