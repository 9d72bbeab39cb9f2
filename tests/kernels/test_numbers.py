"""Every operator that takes a number gives what libtorch gives, and refuses what libtorch refuses."""

import itertools
import warnings

import pytest
import torch
from support.by_name import aten, ours, split
from support.gpu import needs_cuda

import slimtensor as st
from slimtensor._core import operators

DTYPES = [torch.bool, torch.uint8, torch.int16, torch.int64, torch.float16, torch.bfloat16, torch.float32,
          torch.float64, torch.complex64]  # fmt: skip
NUMBERS = [True, 0, 3, -2, 300, 32768, 100000, 2**53 + 1, 0.5, -2.5, 1e10, 1e300, 1 + 2j]
INDEX = torch.tensor([1, 0])


def square(x):
    return x.reshape(-1)[:1].expand(2, 2).contiguous()


# From a tensor and a number, the operator's arguments.
CALLS = {
    **dict.fromkeys(
        ("add.Scalar", "sub.Scalar", "mul.Scalar", "div.Scalar", "eq.Scalar", "ne.Scalar"), lambda x, n: (x, n)
    ),
    **dict.fromkeys(("add.Tensor", "sub.Tensor", "subtract.Tensor"), lambda x, n: (x, x, {"alpha": n})),
    "pow.Tensor_Scalar": lambda x, n: (x, n),
    "pow.Scalar": lambda x, n: (n, x),
    "fill_.Scalar": lambda x, n: (x.clone(), n),
    "full": lambda x, n: ([2], n, {"dtype": x.dtype}),
    "scalar_tensor": lambda x, n: (n, {"dtype": x.dtype}),
    "constant_pad_nd": lambda x, n: (x.reshape(-1), [1, 2], n),
    "scatter.value": lambda x, n: (square(x), 0, INDEX[None], n),
    "scatter.value_out": lambda x, n: (square(x), 0, INDEX[None], n, {"out": square(x)}),
    "index_add": lambda x, n: (square(x), 0, INDEX, square(x), {"alpha": n}),
    "_unsafe_masked_index": lambda x, n: (square(x)[0], INDEX > 0, [INDEX], n),
    "searchsorted.Scalar": lambda x, n: (x.reshape(-1), n),
    "addmm": lambda x, n: (square(x), square(x), square(x), {"beta": n}),
    "addmv": lambda x, n: (square(x)[0], square(x), square(x)[0], {"alpha": n}),
    "baddbmm": lambda x, n: (square(x), square(x)[None], square(x)[None], {"alpha": n}),
    "addbmm": lambda x, n: (square(x), square(x)[None], square(x)[None], {"beta": n}),
}
# These share their handling of numbers with one above, or compute in floats alone and have tests of their own.
ELSEWHERE = ("addmm.out", "baddbmm.out", "_addmm_activation", "mkldnn::", "onednn::", "prims::normal", "histc",
             "segment_reduce")  # fmt: skip


def tensors(dtype):
    values = torch.tensor([1, 2, 100, 16384] if dtype.itemsize > 1 else [1, 2, 100])
    return values.to(dtype), values[1].to(dtype)


def libtorch(call):
    _, args, kwargs = split(call)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return aten(call[0])(*args, **kwargs)
    except RuntimeError as error:
        return error


def differences(name, device, dtypes):
    for dtype, number in itertools.product(dtypes, NUMBERS):
        for x in tensors(dtype):
            call = (name, *CALLS[name](x, number))
            expected = libtorch(call)
            try:
                got = ours(call, device)
            except st.SlimTensorError as error:
                got = error
            if "not implemented for" in str(expected) and not isinstance(got, Exception):  # but it is for a wider dtype
                wide = x.to(torch.complex128 if got.is_complex() else torch.int64)
                expected = libtorch((name, *CALLS[name](wide, number))).to(got.dtype)
            if "must not be a floating point" in str(expected) and not isinstance(got, Exception) and number % 1 == 0:
                expected = libtorch((name, *CALLS[name](x, min(int(number), 2**62))))  # a shim passes any as a double
            if isinstance(expected, Exception):
                if not isinstance(got, Exception):
                    yield f"{x!r}, {number}: {got}, where libtorch says {expected}"
                continue
            if (
                expected.is_complex() and not expected.cdouble().abs().lt(1e30).all()
            ):  # what overflow leaves in each part varies
                continue
            try:
                wide = expected.is_complex() and expected.itemsize > 4  # libtorch's powers are then that far off
                loose = {"rtol": 1e-5, "atol": 1e-5} if wide else {}
                torch.testing.assert_close(got, expected, equal_nan=True, **loose)
            except (AssertionError, TypeError):
                yield f"{x!r}, {number}: {got}, expected {expected}".replace("\n", "")


@pytest.mark.parametrize("name", CALLS)
def test_an_operator_with_a_number(name):
    assert not (found := list(differences(name, "cpu", DTYPES))), "\n".join(found)


@needs_cuda
@pytest.mark.parametrize("name", ["add.Scalar", "mul.Scalar", "add.Tensor", "fill_.Scalar", "scatter.value"])
def test_an_operator_with_a_number_on_cuda(name):
    assert "\n".join(differences(name, "cuda", [torch.uint8, torch.int64, torch.float16, torch.complex64])) == ""


def test_no_operator_with_a_number_is_left_out():
    names = {
        row.name.removeprefix("aten::")
        for row in operators.rows()
        if row.served["cpu"] and "Scalar" in row.schema.replace("ScalarType", "").partition("(")[2]
    }
    assert {name for name in names - CALLS.keys() if not name.startswith(ELSEWHERE)} == set()
