"""Quantized, scaled and grouped products on both devices, against float64 arithmetic."""

import itertools
import random

import pytest
import torch
from cudasim import control
from support import int4
from support.devices import both_devices, both_from_sm80, call_on, simulated_gpu
from support.gpu import call, needs_simulator
from support.gpu_meta import assert_cuda_layout
from support.operands import assert_rounded_from, assert_same, strided, values

import slimtensor as st

E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2


@both_from_sm80
@pytest.mark.parametrize(("inner_tiles", "group"), int4.LAYOUTS)
def test_int4_agrees_with_executorchs_kernel(on, inner_tiles, group):
    result = call_on(on, "_weight_int4pack_mm", *int4.recorded_operands(inner_tiles, group))
    assert_rounded_from(result, int4.recorded_result(inner_tiles, group), 1280)


@both_from_sm80
@pytest.mark.parametrize(
    ("rows", "columns", "depth", "inner_tiles", "group"),
    [(1, 8, 32, 2, 32), (8, 40, 1280, 8, 256), (9, 24, 192, 4, 64), (70, 16, 384, 8, 32), (0, 8, 64, 2, 32)],
)
def test_int4_of_any_shape(on, rows, columns, depth, inner_tiles, group):
    rng = random.Random(0)
    codes = values(rng, [columns, depth], torch.int64) % 16
    x, scales = strided(rng, [rows, depth], torch.bfloat16), strided(rng, [depth // group, columns, 2], torch.bfloat16)
    result = call_on(on, "_weight_int4pack_mm", x, int4.pack(codes, inner_tiles), group, scales)
    assert_rounded_from(result, x.double() @ int4.dequantize(codes, scales).T, 8 * depth)


@both_devices
def test_bad_int4_operands(on):
    x, words, group, scales = int4.recorded_operands(8, 32)
    for args, cause in [
        ((x.half(), words, group, scales), "bfloat16"),
        ((x, words.flatten(1), group, scales), "_convert_weight_to_int4pack"),
        ((x[:, :128], words, group, scales), "1280 columns"),
        ((x, words, 16, scales), "group size"),
        ((x, words, 64, scales), "scales and zeros"),
    ]:
        with pytest.raises(st.InputError, match=cause):
            call_on(on, "_weight_int4pack_mm", *args)


def grouped_exactly(a, b, ends):
    a, b, spans = a.double(), b.double(), list(itertools.pairwise([0, *ends]))
    if a.dim() == b.dim():
        return torch.stack([a[:, i:j] @ b[i:j] for i, j in spans])
    if a.dim() == 3:
        return grouped_exactly(b.mT, a.mT, ends).mT
    rest = a.new_zeros(len(a) - ends[-1], b.size(2))
    return torch.cat([*(a[i:j] @ matrix for (i, j), matrix in zip(spans, b, strict=True)), rest])


@both_devices
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
@pytest.mark.parametrize("ends", [[0, 72, 80], [5, 5, 77]])
def test_grouped_mm(on, dtype, ends):
    rng, offsets = random.Random(0), torch.tensor(ends, dtype=torch.int32)
    for left, right in ([80, 72], [3, 67, 72]), ([3, 20, 24], [80, 24]), ([66, 80], [10, 80]):
        for make in values, strided:
            a, b = make(rng, left, dtype), make(rng, right, dtype).mT
            result = call_on(on, "_grouped_mm", a, b, offsets, None, None)
            assert_rounded_from(result, grouped_exactly(a, b, ends), 80)
            if dtype == torch.bfloat16 and make is values:
                assert_cuda_layout(result, torch.ops.aten._grouped_mm.default, a, b, offsets)
    a, b = strided(rng, [2, 3, 8], dtype), strided(rng, [2, 8, 5], dtype)
    assert_rounded_from(call_on(on, "_grouped_mm", a, b, None, None, None), a.double() @ b.double(), 8)


@needs_simulator
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
@pytest.mark.parametrize("across", [False, True])
@pytest.mark.parametrize(
    ("kind", "ends"), [("large", [300, 640]), ("small", [130, 260]), ("flat", [*range(0, 70, 2), 140])]
)
def test_weights_of_groups_are_read_in_either_layout(dtype, across, kind, ends):
    rng = random.Random(0)
    a, b = values(rng, [ends[-1] + 3, 40], dtype), values(rng, [len(ends), 40, 120 if kind == "large" else 56], dtype)
    with simulated_gpu():
        result = call(
            "cuda__grouped_mm", a, b if across else b.mT.contiguous().mT, torch.tensor(ends).int(), None, None
        )
        assert control.kernels() == {f"gemm_{str(dtype).removeprefix('torch.')}{'_across' * across}_{kind}": 1}
    assert_rounded_from(result, grouped_exactly(a, b, ends), 40)


@both_devices
@pytest.mark.parametrize(("left", "right"), [([80, 32], [3, 48, 32]), ([3, 20, 32], [80, 32]), ([20, 80], [16, 80])])
def test_scaled_grouped_mm(on, left, right):
    rng, ends = random.Random(0), [16, 16, 64]
    a, b, offsets = values(rng, left, E4M3), values(rng, right, E4M3).mT, torch.tensor(ends).int()
    sizes = ([3, shape[-2]] if len(shape) == 3 or len(left) == len(right) else shape[:1] for shape in (left, right))
    of_a, of_b = (values(rng, shape, torch.float32) for shape in sizes)
    if a.dim() == b.dim():
        exact, of_a, of_b = grouped_exactly(a, b, ends) * of_a[..., None] * of_b[:, None], of_a.ravel(), of_b.ravel()
    else:
        exact = grouped_exactly(a.double() * of_a[..., None], b.double() * of_b[..., None, :], ends)
    result = call_on(on, "_scaled_grouped_mm", a, b, of_a, of_b, offsets, None, None, None, 0)
    assert result.dtype == torch.bfloat16
    assert_rounded_from(result, exact, 80)
    with pytest.raises(st.InputError, match="must have sizes"):
        call_on(on, "_scaled_grouped_mm", a, b, of_a[1:], of_b, offsets, None, None, None, 0)
    with pytest.raises(st.UnsupportedError, match="float8_e4m3fn"):
        call_on(on, "_scaled_grouped_mm", a.half(), b, of_a, of_b, offsets, None, None, None, 0)


@both_devices
def test_every_fp8_code_of_a_batch(on):
    codes, ones = torch.arange(256).byte().view(E4M3).reshape(2, 128, 1), torch.ones(2, 128)
    result = call_on(on, "_scaled_grouped_mm", ones[:, :1, None].to(E4M3), codes.mT, ones[:, :1], ones, *[None] * 4, 0)
    torch.testing.assert_close(result, codes.mT.bfloat16(), rtol=0, atol=0, equal_nan=True)


@needs_simulator
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
@pytest.mark.parametrize(
    ("rows", "columns", "depth", "kind"), [(1, 70, 1040, "flat"), (60, 70, 80, "small"), (250, 250, 80, "large")]
)
def test_an_int8_weight_is_not_widened_in_memory(dtype, rows, columns, depth, kind):
    rng = random.Random(0)
    x, weight = values(rng, [rows, depth], dtype), values(rng, [columns, depth], torch.int8)
    x[1:2, 5], scales = torch.inf, values(rng, [columns], dtype) / 100
    with simulated_gpu():
        result = call("cuda__weight_int8pack_mm", x, weight, scales)
        kernels = set(control.kernels()) - {"finish_gemm", "bfloat16_pieces"}
    assert kernels == {f"gemm_{'float16' if dtype == torch.float16 else 'bfloat16'}_int8_{kind}"}
    assert_rounded_from(result, x.double() @ weight.double().T * scales.double(), depth)


@needs_simulator
@pytest.mark.parametrize(("rows", "kind"), [(250, "large"), (60, "small"), (9, "flat")])
def test_fp8_without_tensor_cores_for_it(rows, kind):
    a, b, one = values(random.Random(0), [rows, 80], E4M3), values(random.Random(1), [250, 80], E4M3).T, torch.ones(())
    with simulated_gpu():
        result = call("cuda__scaled_mm", a, b, one, one, None, None, torch.float32, 0)
        assert f"gemm_float16_float8_e4m3fn_{kind}" in control.kernels()
    assert_rounded_from(result, a.double() @ b.double(), 80)


@needs_simulator
def test_scales_of_rows_are_cublaslts_on_hopper():
    with simulated_gpu(capability=(9, 0)):
        a, scales = values(random.Random(0), [16, 32], E4M3), values(random.Random(0), [16, 1], torch.float32)
        result = call("cuda__scaled_mm", a, a.flip(0).T, scales, scales.T + 1, None, None, torch.bfloat16, 0)
        assert (control.calls()["cublasLtMatmul"], control.launches()) == (1, 0)
    assert_rounded_from(result, a.double() @ a.double().flip(0).T * scales * (scales.T + 1), 32)


@both_devices
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_sums_of_nothing_are_zeros(on, dtype):
    x, ends = torch.ones(5, 0, dtype=dtype), torch.tensor([2, 5]).int()
    for name, *args in [
        ("_weight_int8pack_mm", x, torch.ones(8, 0, dtype=torch.int8), torch.ones(8, dtype=dtype)),
        ("_grouped_mm", x, x.new_ones(2, 0, 8), ends, None, None),
        ("_grouped_mm", x.new_ones(5, 8), x.new_ones(0, 8, 8), ends[:0], None, None),
    ]:
        assert torch.equal(call_on(on, name, *args), x.new_zeros(5, 8))


def test_bad_groups():
    a, b = torch.ones(4, 8), torch.ones(2, 8, 8)
    for ends, cause in ([3, 2], "must rise"), ([2, 5], "at most 4"), ([4], "in 1 groups"), (None, "offsets are needed"):
        with pytest.raises(st.InputError, match=cause):
            call_on("cpu", "_grouped_mm", a, b, ends and torch.tensor(ends).int(), None, None)


@both_devices
@pytest.mark.parametrize("dtype", [torch.int8, torch.uint8])
def test_int_mm_is_exact(on, dtype):
    rng = random.Random(0)
    for m, n, k in (17, 8, 16), (3, 5, 7), (2, 4, 0), (1, 4, 4000):
        for make in values, strided:
            a, b, out = make(rng, [m, k], dtype), make(rng, [k, n], torch.int8), make(rng, [m, n], torch.int32)
            if k > 1000:
                a.fill_(127), b.fill_(-127)[0].fill_(2)  # the sums are beyond float32's integers
            call_on(on, "_int_mm_out", out, a, b)
            assert torch.equal(out.long(), a.long() @ b.long())


def assert_product(actual, exact, on):
    """A GPU's FP8 sums keep about 14 bits. There the tolerances are those of torch's own tests."""
    if on == "cpu" or control.active():
        assert_rounded_from(actual, exact, 64)
    else:
        tolerance = 3e-3 if actual.dtype == torch.float32 else 7e-2
        torch.testing.assert_close(actual.double(), exact, rtol=tolerance, atol=tolerance)


def check_scaled_mm(on, first, second, dtype):
    rng = random.Random(0)
    a, b = values(rng, [5, 32], first), values(rng, [16, 32], second).T
    for shapes, biased in itertools.product([([], [1]), ([5, 1], [1, 16])], [False, True]):
        a_scale, b_scale = (values(rng, shape, torch.float32) for shape in shapes)
        bias = values(rng, [16], torch.bfloat16) if biased else None
        exact = a.double() @ b.double() * a_scale * b_scale + (bias.double() if biased else 0)
        assert_product(call_on(on, "_scaled_mm", a, b, a_scale, b_scale, bias, None, dtype, 0), exact, on)
        out = strided(rng, [5, 16], dtype)
        call_on(on, "_scaled_mm_out", out, a, b, a_scale, b_scale, bias, None, dtype, 1)
        assert_product(out, exact, on)


@both_devices
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
@pytest.mark.parametrize(("first", "second"), [(E4M3, E4M3), (E5M2, E4M3), (E5M2, E5M2)])
def test_scaled_mm(on, first, second, dtype):
    check_scaled_mm(on, first, second, dtype)


@needs_simulator
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
@pytest.mark.parametrize(("second", "products"), [(E4M3, 8), (E5M2, 0)])
def test_scaled_mm_with_tensor_cores_for_it(second, products, dtype):
    with simulated_gpu(capability=(8, 9)):
        check_scaled_mm("cuda", E5M2, second, dtype)
        assert control.calls()["cublasLtMatmul"] == products


@both_devices
def test_scaled_mm_into_8_bits_and_what_it_refuses(on):
    a, one = values(random.Random(0), [16, 16], E4M3), torch.ones(())
    result = call_on(on, "_scaled_mm", a, a.T, one / 2, one, None, None, None, 0)
    assert_same(result.float(), torch._scaled_mm(a, a.T, one / 2, one).float())
    for scales, out_scale, cause in (one, one, "scale_result"), (torch.ones(16, 2), None, "blocks"):
        with pytest.raises(st.UnsupportedError, match=cause):
            call_on(on, "_scaled_mm", a, a.T, scales, one, None, out_scale, None, 0)


@both_devices
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
def test_wider_results_sums_of_products_and_int8_weights(on, dtype):
    rng = random.Random(0)
    a, b, c, d = (strided(rng, shape, dtype) for shape in ([5, 9], [9, 6], [5, 6], [6, 6]))
    wide = strided(rng, [5, 6], torch.float32)
    call_on(on, "mm_dtype_out", wide, a, b, torch.float32)
    assert_rounded_from(wide, a.double() @ b.double(), 9)

    weight, scales = strided(rng, [7, 9], torch.int8), strided(rng, [7], dtype) / 100
    exact = a.double() @ weight.double().T * scales.double()
    assert_rounded_from(call_on(on, "_weight_int8pack_mm", a, weight, scales), exact, 9)

    a, b, c, d = (x.round() for x in (a, b, c, d))
    exact = a @ b + c @ d
    out = torch.empty_like(exact) if on == "cuda" else c  # there the arguments are copies, which cannot overlap
    call_on(on, "_mm_plus_mm_out", out, a, b, c, d)
    assert torch.equal(out, exact)


@both_devices
def test_products_with_a_vector_and_summed_over_a_batch(on):
    addend, a, b = (strided(random.Random(0), shape, torch.float32) for shape in ([4], [3, 4, 5], [3, 5, 4]))
    for name, args in ("addmv", (addend, a[0], a[1, 0])), ("addbmm", (addend, a, b)):
        for beta in 1, 0.5:
            assert_same(call_on(on, name, *args, beta, 2), getattr(torch, name)(*args, beta=beta, alpha=2), exact=False)


@needs_simulator
def test_without_tensor_cores_for_bfloat16():
    rng, ends = random.Random(0), torch.tensor([2, 5], dtype=torch.int32)
    a, b = values(rng, [5, 8], torch.bfloat16), values(rng, [2, 8, 8], torch.bfloat16)
    with simulated_gpu(capability=(7, 5)):
        assert_rounded_from(call("cuda__grouped_mm", a, b, ends, None, None), grouped_exactly(a, b, [2, 5]), 8)
        assert control.kernels()["gemm_plain_float32_narrow"] == 1
        with pytest.raises(st.UnsupportedError, match="sm_80"):
            call("cuda__weight_int4pack_mm", *int4.recorded_operands(8, 32))
