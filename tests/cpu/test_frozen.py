import os
import random
import struct
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from support.cases import assert_close, frozen
from support.operands import assert_rounded_from, assert_same_layout, values
from support.shims import blocked, call, descriptor_of

import slimtensor as st

mkldnn = torch.ops.mkldnn
DTYPES = [torch.float32, torch.bfloat16]
ACTIVATIONS = [
    (("none", [], ""), lambda x: x),
    (("relu", [None], ""), F.relu),
    (("leaky_relu", [0.1], ""), lambda x: F.leaky_relu(x, 0.1)),
    (("hardtanh", [-1.0, 2.0], ""), lambda x: F.hardtanh(x, -1, 2)),
    (("sigmoid", [], ""), F.sigmoid),
    (("hardsigmoid", [], ""), F.hardsigmoid),
    (("swish", [], ""), F.silu),
    (("hardswish", [], ""), F.hardswish),
    (("tanh", [], ""), F.tanh),
    (("gelu", [], "none"), F.gelu),
    (("gelu", [], "tanh"), lambda x: F.gelu(x, approximate="tanh")),
]
# Channels, out channels, groups, kernel, stride and the input's sizes: one for each way of computing.
CONVOLUTIONS = [
    (3, 20, 1, 3, 2, [9, 9]),
    (300, 64, 1, 1, 1, [5, 6]),
    (40, 64, 1, 3, 2, [7, 7]),
    (32, 80, 1, 3, 1, [9, 11]),
    (21, 21, 21, 3, 1, [7, 9]),
    (32, 32, 8, 3, 1, [6, 9]),
    (18, 18, 9, 3, 2, [5, 13]),
    (24, 24, 3, 1, 1, [3, 3]),
    (12, 18, 2, 3, 1, [6, 5]),
    (4, 16, 1, 3, 1, [4, 5, 6]),
]


def skip_unless_onednn_has(dtype):
    if dtype == torch.bfloat16 and not mkldnn._is_mkldnn_bf16_supported():
        pytest.skip("oneDNN has no bfloat16 on this processor")


def channels_last(x):
    return x.movedim(1, -1).contiguous().movedim(-1, 1)


@pytest.mark.parametrize(("names", "function"), ACTIVATIONS, ids=lambda p: p[0] if isinstance(p, tuple) else "")
def test_activations(names, function):
    x = torch.cat([torch.linspace(-12, 12, 4001), torch.tensor([-1e4, -100, 1e-6, 100, 1e4, torch.nan])])[:, None]
    for columns in 1, 16:
        out = call("cpu__linear_pointwise", x, torch.ones(columns, 1), None, *names)
        torch.testing.assert_close(
            out, function(x.double()).float().expand_as(out), rtol=1e-6, atol=4e-7, equal_nan=True
        )


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize(("rows", "depth", "columns"), [([1], 7, 5), ([2, 9], 600, 128), ([40], 33, 100), ([0], 4, 4)])
def test_linear(dtype, rows, depth, columns):
    skip_unless_onednn_has(dtype)
    rng = random.Random(0)
    x, weight, bias, other = (
        values(rng, s, dtype) for s in ([*rows, depth], [columns, depth], [columns], [*rows, columns])
    )
    exact = F.linear(x.double(), weight.double(), bias.double())
    for w in weight, blocked(mkldnn._reorder_linear_weight(weight, 8)):
        assert_rounded_from(call("cpu__linear_pointwise", x, w, bias, "relu", [], ""), exact.relu(), depth)
        assert_rounded_from(call("cpu__linear_pointwise_binary", x, other, w, bias, "add"), exact + other, depth)
        assert_rounded_from(call("cpu__linear_pointwise_binary", x, other, w, bias, "sub"), exact - other, depth)
    assert_rounded_from(call("cpu__mkl_linear", x, torch.empty(1), weight, bias, 8), exact, depth)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize(("channels", "out_channels", "groups", "kernel", "stride", "space"), CONVOLUTIONS)
def test_convolution(dtype, channels, out_channels, groups, kernel, stride, space):
    skip_unless_onednn_has(dtype)
    rng, rank = random.Random(1), len(space)
    x, bias = channels_last(values(rng, [2, channels, *space], dtype)), values(rng, [out_channels], dtype)
    weight = values(rng, [out_channels, channels // groups] + [kernel] * rank, dtype)
    geometry = ([kernel // 2] * rank, [stride] * rank, [1] * rank, groups)
    convolve = F.conv2d if rank == 2 else F.conv3d
    exact = channels_last(convolve(x.double(), weight.double(), bias.double(), stride, kernel // 2, 1, groups))
    other, terms = channels_last(values(rng, exact.shape, dtype)), 2 * weight[0].numel()
    name = "cpu_mkldnn__convolution_pointwise"
    for w in weight, blocked(mkldnn._reorder_convolution_weight(weight, *geometry, x.shape)):
        for names, function in ACTIVATIONS[:4]:
            out = call(name, x, w, bias, *geometry, *names)
            assert_rounded_from(out, function(exact), terms)
            assert_same_layout(out, other)
        out = call(f"{name}_binary", x, other, w, bias, *geometry, "sub", None, None, [], None)
        assert_rounded_from(out, exact - other, terms)
        for target in other.clone(), other.contiguous():
            out = call(f"{name}_binary_", target, x, w, bias, *geometry, "add", 1.0, "relu", [], "")
            assert_rounded_from(target, (exact + other).relu(), terms)
            assert torch.equal(out, target)


def test_a_convolution_that_starts_again_adds_in_place_once():
    """The last image's zeros make it give up Winograd's larger patches."""
    rng = random.Random(0)
    x, other = (channels_last(values(rng, [3, 32, 24, 24], torch.float32)) for _ in range(2))
    weight, geometry = values(rng, [32, 32, 3, 3], torch.float32), ([1, 1], [1, 1], [1, 1], 1)
    x[-1, :, 21:] = 0
    exact = F.conv2d(x.double(), weight.double(), padding=1) + other
    call("cpu_mkldnn__convolution_pointwise_binary_", other, x, weight, None, *geometry, "add", 1.0, None, [], None)
    assert_rounded_from(other, exact, 288)


@pytest.mark.parametrize(("channels", "out_channels", "groups", "kernel"), [(6, 6, 1, 3), (8, 36, 2, 4), (5, 5, 5, 1)])
def test_transposed_convolution(channels, out_channels, groups, kernel):
    rng = random.Random(2)
    shapes = [2, channels, 5, 6], [channels, out_channels // groups, kernel, kernel], [out_channels]
    x, weight, bias = (values(rng, shape, torch.float32) for shape in shapes)
    geometry = ([0, 0], [1, 0], [2, 2], [1, 1], groups)
    exact = F.conv_transpose2d(x.double(), weight.double(), bias.double(), 2, 0, [1, 0], groups).relu()
    for w in weight, blocked(mkldnn._reorder_convolution_transpose_weight(weight, *geometry, x.shape)):
        out = call("cpu_mkldnn__convolution_transpose_pointwise", channels_last(x), w, bias, *geometry, "relu", [], "")
        assert_rounded_from(out, exact, weight.numel())


@pytest.mark.parametrize("isa", ["SSE41", "AVX2"])
def test_the_layouts_of_other_instruction_sets(isa):
    command = [sys.executable, "-m", "pytest", "-q", __file__, "-k", "test_linear or test_convolution or transposed"]
    ours = "avx2" if isa == "AVX2" else "portable"
    subprocess.run(command, env={**os.environ, "ONEDNN_MAX_CPU_ISA": isa, "SLIMTENSOR_CPU_ISA": ours}, check=True)


def test_the_descriptor_of_newer_releases_starts_with_its_rank():
    weight = values(random.Random(3), [20, 7], torch.float32)
    packed = mkldnn._reorder_linear_weight(weight, 8)
    descriptor = descriptor_of(packed)
    struct.pack_into("<ii", descriptor, 0, 2, 0x7FFF)
    assert torch.equal(call("clone", blocked(packed, descriptor)), weight)


def test_a_blocked_weight_can_be_copied_but_not_read_in_place():
    weight = values(random.Random(3), [20, 7], torch.float32)
    handle = blocked(mkldnn._reorder_linear_weight(weight, 8))
    assert torch.equal(call("clone", handle), weight)
    with pytest.raises(st.InputError, match="mkldnn layout"):
        call("cpu_mm_out", torch.empty(20, 1), handle, torch.ones(7, 1))
    with pytest.raises(st.InputError, match="read-only"):
        call("copy_", handle, weight, 0)


@pytest.mark.parametrize(
    ("offset", "value", "message"),
    [
        (4, 13, "unknown version"),
        (8, 19, "for a weight of sizes"),
        (104, 5, "data type 5"),
        (112, 3, "padded size 3"),
        (208, 1, "an offset"),
        (312, 3, "format kind 3"),
        (320, 0, "overlap"),
        (416, 13, "13 blocks"),
        (416, 12, "a block of 0"),
    ],
)
def test_a_descriptor_that_is_not_understood_is_refused(offset, value, message):
    packed = mkldnn._reorder_linear_weight(torch.ones(200, 7), 8)
    descriptor = descriptor_of(packed)
    with pytest.raises(st.UnsupportedError, match="only 100 bytes"):
        blocked(packed, descriptor[:100])
    struct.pack_into("<i", descriptor, offset, value)
    with pytest.raises(st.UnsupportedError, match=message):
        blocked(packed, descriptor)


@pytest.mark.parametrize(("case", "tolerance"), [(frozen.float32, 1e-5), (frozen.bfloat16, 2e-2)], ids=["fp32", "bf16"])
def test_a_frozen_package(case, tolerance):
    example = case()
    with torch.no_grad():
        expected = example.module(*example.args)
    with st.load(case.path, instances=2) as model:  # which needs every weight to be shown unwritten
        for _ in range(2):
            torch.testing.assert_close(model(*example.args), expected, rtol=tolerance, atol=tolerance)


def test_frozen_weights_can_be_read_and_replaced():
    args = frozen.float32().arrays()
    with st.load(frozen.float32.path) as model:
        expected = model(*args)
        weights = dict(model.weights)
        model.update_weights({name: 0 * weight for name, weight in weights.items()})
        assert not model(*args)[1].any()
        model.update_weights(weights)
        assert_close(model(*args), expected, 0)
