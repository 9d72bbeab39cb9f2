"""The operators of torchao's packages, against float64 arithmetic."""

import random

import pytest
import torch
import torch.nn.functional as F
from support.operands import assert_same_layout, strided, values
from support.shims import blocked, call, constant

import slimtensor as st

onednn = torch.ops.onednn
ACTIVATIONS = [
    (("none", [None], ""), lambda x: x),
    (("relu", [], ""), F.relu),
    (("hardtanh", [0.0, 0.5], ""), lambda x: F.hardtanh(x, 0, 0.5)),
    (("hardswish", [], ""), F.hardswish),
    (("swish", [], ""), F.silu),
    (("gelu", [], "tanh"), lambda x: F.gelu(x, approximate="tanh")),
]
RESULTS = [torch.uint8, torch.int8, torch.float32, torch.bfloat16]


def integers(rng, shape, dtype):
    info, generator = torch.iinfo(dtype), torch.Generator().manual_seed(rng.getrandbits(32))
    return torch.randint(info.min, info.max + 1, shape, generator=generator, dtype=dtype)


def scaling(rng, dtype):
    if dtype.is_floating_point:
        return 1.0, 0
    return rng.uniform(0.01, 0.03), rng.randint(torch.iinfo(dtype).min, torch.iinfo(dtype).max)


class Layer:
    """Random operands over their whole range, and what they stand for."""

    def __init__(self, rng, x_shape, w_shape):
        self.rng, self.dtype = rng, rng.choice(RESULTS)
        self.x, self.w = integers(rng, x_shape, rng.choice(RESULTS[:2])), integers(rng, w_shape, torch.int8)
        self.x_scale, self.x_zero = scaling(rng, self.x.dtype)
        self.scales = values(rng, [rng.choice([1, w_shape[0]])], torch.float32).abs() / 100 / self.w[0].numel() ** 0.5
        self.bias = values(rng, w_shape[:1], torch.float32) if rng.random() < 0.7 else None
        self.result = scaling(rng, self.dtype)
        self.names, self.activate = rng.choice(ACTIVATIONS)

    def arguments(self, weight):
        zeros = torch.zeros(len(self.scales), dtype=torch.int64)
        return self.x, torch.tensor(self.x_scale), torch.tensor(self.x_zero).int(), weight, self.scales, zeros

    def floats(self):
        w = self.w.double() * self.scales.reshape(-1, *[1] * (self.w.dim() - 1))
        return (self.x.double() - self.x_zero) * self.x_scale, w, None if self.bias is None else self.bias.double()

    def other(self, shape, dtype):
        other = (values if dtype.is_floating_point else integers)(self.rng, list(shape), dtype)
        scale, zero = scaling(self.rng, dtype)
        return other, (scale, zero), (other.double() - zero) * scale

    def check(self, out, sums):
        assert out.dtype == self.dtype
        exact = self.activate(sums)
        if self.dtype.is_floating_point:
            torch.testing.assert_close(out.double(), exact, rtol=torch.finfo(self.dtype).eps + 1e-5, atol=2e-5)
        else:
            info = torch.iinfo(self.dtype)
            exact = (exact / self.result[0] + self.result[1]).clamp(info.min, info.max)
            torch.testing.assert_close(out.double(), exact, rtol=0, atol=0.502)


def test_linear_layers():
    for seed in range(120):
        rng = random.Random(seed)
        rows, depth, columns = rng.choice([[1], [7], [2, 50]]), rng.choice([1, 7, 64, 1101]), rng.choice([1, 19, 130])
        layer = Layer(rng, [*rows, depth], [columns, depth])
        weight = rng.choice([blocked(onednn.qlinear_prepack(layer.w, [8, depth])), layer.w.T.contiguous()])
        sums, first = F.linear(*layer.floats()), layer.arguments(weight)
        if seed % 3 == 0:
            out = call("cpu__qlinear_pointwise_tensor", *first, layer.bias, *layer.result, layer.dtype, *layer.names)
            layer.check(out, sums)
            continue
        kind = ["add", "sum"][seed % 3 - 1]
        other, other_scaling, added = layer.other(sums.shape, layer.dtype if kind == "sum" else torch.float32)
        before = other.clone()
        out = call(
            "cpu__qlinear_pointwise_binary_tensor",
            *(*first, other, layer.bias, *layer.result, layer.dtype, *other_scaling, kind, 1.0, *layer.names),
        )
        layer.check(out, sums + added)
        assert torch.equal(other, out if kind == "sum" else before)


@pytest.mark.parametrize(
    ("channels", "outputs", "groups", "kernel", "sizes"),
    [
        (3, 20, 1, 7, [20, 17]),
        (300, 70, 1, 1, [5, 6]),
        (65, 33, 1, 3, [9, 7]),
        (160, 80, 1, 3, [13, 10]),
        (32, 48, 1, 3, [20, 21]),
        (21, 21, 21, 3, [7, 9]),
        (32, 32, 8, 3, [6, 9]),
        (32, 38, 2, 3, [6, 5]),
        (10, 12, 1, 3, [11]),
    ],
)
def test_convolutions(channels, outputs, groups, kernel, sizes):
    for seed in range(12):
        rng, space = random.Random(seed), len(sizes)
        layer = Layer(rng, [2, channels, *sizes], [outputs, channels // groups, *[kernel] * space])
        if seed % 2:
            layer.x = layer.x.movedim(1, -1).contiguous().movedim(-1, 1)
        options = *([rng.choice(choices)] * space for choices in ([1, 2], [0, kernel // 2], [1, 1, 2])), groups
        packed = onednn.qconv_prepack(layer.w, layer.scales, 0.1, 3, *options, None)
        first = layer.arguments(rng.choice([blocked(packed), blocked(packed), layer.w]))
        sums, last = [F.conv1d, F.conv2d][space - 1](*layer.floats(), *options), (*layer.result, layer.dtype)
        if seed % 3 or space == 1:
            out = call("cpu__qconv_pointwise_tensor", *first, layer.bias, *options, *last, *layer.names)
            layer.check(out, sums)
            assert out.stride(1) == 1
            continue
        other, other_scaling, added = layer.other(sums.shape, layer.dtype)
        if seed % 2:
            other = other.contiguous(memory_format=torch.channels_last)
        call(
            "cpu__qconv2d_pointwise_binary_tensor",
            *(*first, other, layer.bias, *options, *last, *other_scaling, "sum", 1.0, *layer.names),
        )
        layer.check(other, sums + added)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8], ids=str)
def test_sums_of_the_largest_bytes_are_exact(dtype):
    info = torch.iinfo(dtype)
    a = torch.tensor([[info.min], [info.max]], dtype=dtype).repeat(4, 4099)
    b = torch.tensor([-128, 127], dtype=torch.int8).repeat(4099, 20)
    for operand in b, constant(b):
        out = torch.empty(8, 40, dtype=torch.int32)
        call("cpu__int_mm_out", out, a, operand)
        assert torch.equal(out.long(), a.long() @ b.long())


@pytest.mark.parametrize("channels", [1824, 1856])
def test_3x3_sums_of_the_largest_bytes_are_exact(channels):
    """Winograd's sums are four times too large, and overflow between these two."""
    x, w = torch.full([1, channels, 10, 10], 255).byte(), torch.full([32, channels, 3, 3], -128).char()
    first = x, torch.tensor(1.0), torch.tensor(0), w, torch.ones(1), torch.zeros(1).long()
    last = [1, 1], [1, 1], [1, 1], 1, 1.0, 0, torch.float32, "none", [], ""
    assert torch.equal(
        call("cpu__qconv_pointwise_tensor", *first, None, *last), F.conv2d(x.double(), w.double(), padding=1).float()
    )


def test_integer_products_with_any_strides():
    for seed in range(40):
        rng = random.Random(seed)
        m, n, k = (rng.choice([1, 5, 33, 130]) for _ in range(3))
        a, b = strided(rng, [m, k], rng.choice(RESULTS[:2])), strided(rng, [k, n], torch.int8)
        out = strided(rng, [m, n], torch.int32)
        call("cpu__int_mm_out", out, a, constant(b) if seed % 2 else b)
        assert torch.equal(out, a.int() @ b.int())


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize(("rows", "columns", "group"), [(1, 16, 32), (9, 112, 64), (130, 128, 128)])
def test_int4_weights(dtype, rows, columns, group):
    rng = random.Random(0)
    codes = integers(rng, [columns, 256], torch.uint8).int() % 16
    x, pairs = values(rng, [rows, 256], dtype), values(rng, [256 // group, columns, 2], dtype)
    scales, offsets = pairs.double().repeat_interleave(group, 0).unbind(-1)
    exact = x.double() @ ((codes.T - 8) * scales + offsets)
    packed = torch.ops.aten._convert_weight_to_int4pack_for_cpu(codes, 1)
    weight = constant(packed)
    for operands in (packed, pairs), (weight, constant(-pairs)), (weight, constant(pairs)):
        out = call("cpu__weight_int4pack_mm_cpu_tensor", x, operands[0], torch.tensor(group), operands[1])
    assert_same_layout(out, exact.to(dtype))
    assert (out - exact).norm() < 0.01 * exact.norm()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": torch.ones(2, 8)}, "must be uint8 or int8"),
        ({"x": torch.ones(2, 9).byte()}, "cannot apply"),
        ({"zero": torch.tensor(256)}, "zero point 256"),
        ({"scale": torch.ones(2)}, "one element"),
        ({"scales": torch.ones(3)}, "each of 4 channels"),
        ({"zeros": torch.ones(4).long()}, "symmetrically"),
        ({"result_scale": 2.0}, "cannot have the scale 2"),
    ],
)
def test_bad_arguments(change, message):
    good = {
        "x": torch.ones(2, 8).byte(), "scale": torch.tensor(1.0), "zero": torch.tensor(0), "w": torch.ones(8, 4).char(),
        "scales": torch.ones(4), "zeros": torch.zeros(4).long(), "bias": None, "result_scale": 1.0,
    }  # fmt: skip
    with pytest.raises(st.SlimTensorError, match=message):
        call("cpu__qlinear_pointwise_tensor", *(good | change).values(), 0, torch.float32, "none", [], "")
