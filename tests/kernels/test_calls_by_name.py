"""call_op(), and the operators that are made of views, copies and products."""

import numpy as np
import pytest
import torch
from support.by_name import assert_as_torch, each
from support.gpu import needs_cuda

import slimtensor as st
from slimtensor import call_op, define_op
from slimtensor._core import operators


def composite_calls():
    torch.manual_seed(0)
    x, m, v = torch.randn(4, 2, 3).permute(1, 2, 0), torch.randn(4, 5), torch.randn(4)
    z, w, one = torch.complex(x, x.flip(0)), torch.complex(m, m.flip(1)), torch.tensor(2.5)
    rows = torch.tensor([2, 0, 2])
    return [
        ("view", m, [2, -1]), ("_unsafe_view", w, [20]), ("alias", z), ("as_strided", m, [2, 2], [1, 3], 2),
        ("expand", x[:, :1], [2, -1, 3, 4]), ("unsqueeze", z, -1), ("squeeze", x[:1, :, :1]), ("squeeze", one),
        ("squeeze.dims", x[:1, :, :1], [-1, 1]), ("flatten.using_ints", x), ("flatten.using_ints", x, 0, 1),
        ("flatten.using_ints", one), ("t", m), ("t", v), ("transpose.int", z, 0, -1), ("select.int", z, 1, -2),
        ("diagonal", x, 1, 2, 1), ("diagonal", m, -2), ("diagonal", m, 9), ("unfold", w, 1, 2, 2),
        ("split_with_sizes", z, [1, 0, 3], -1), ("real", z), ("real", x), ("imag", z), ("is_pinned", x),
        ("clone", z), ("contiguous", x), ("_to_copy", z, {"dtype": torch.complex128}), ("copy", z, v),
        ("to.dtype_layout", x, {"dtype": torch.int32}), ("prims::convert_element_type", x, torch.complex64),
        ("complex", x, v), ("slice_scatter", z, z[..., :2], 2, 0, 4, 2), ("select_scatter", w, w[0], 0, -1),
        ("constant_pad_nd", w, [1, -2, -1, 3], 2 - 1j), ("constant_pad_nd", rows, [1, 1], 2**60 + 1),
        ("pad", m, [2, 1], "constant", 1.5), ("pad", x, [3, 1, 0, 2], "reflect"), ("pad", x, [5, -1], "replicate"),
        ("pad", x, [4, 1], "circular"), ("index_select", z, 1, rows), ("index_select", one, 0, rows[1:2]),
        ("embedding", m, rows.expand(2, 3)), ("gather", w, 1, rows.expand(2, 3)), ("flip", z, [0, -1]),
        ("mm", m.T, m), ("mm", w.T, w), ("bmm", z, z.mT), ("addmm", w[0], w.T, w, {"beta": 2, "alpha": 0.5}),
        ("baddbmm", one, x, x.mT), ("dot", w[0], w[1]), ("matmul", x, v), ("matmul", v, x.mT), ("matmul", z, w),
        ("matmul", x[:, None], x.mT), ("matmul", v, v), ("matmul", x[:0], m), ("mm", m[:, :0], m[:0]),
        ("repeat", z, [2, 1, 3, 1]), ("prims::rev", z, [0, 2]), ("lift_fresh_copy", w), ("unbind.int", z, 1),
        ("split.Tensor", z, 3, -1), ("diagonal_scatter", w, w[:, 0], 1), ("_unsafe_index.Tensor", z, [None, rows]),
        ("scatter.src", w, 1, rows[:2].expand(2, 2), w), ("scatter.value", w, 1, rows.expand(2, 3), 1j),
        ("scatter_add", m, 1, rows.expand(2, 3), m), ("where.self", v > 0, z, x[0]), ("resize", w, [3, 2]),
        ("as_strided_copy", w, [2, 2], [1, 3], 2), ("as_strided_scatter", w, w[:2, :2], [2, 2], [1, 3], 2),
        ("_unsafe_masked_index", w, torch.tensor([[True], [False], [True]]), [rows * 2 - 1], 7),
        ("sort.stable", x, {"stable": True, "descending": True}), ("cat", [m, m]), ("index.Tensor", x, [None, rows]),
    ]  # fmt: skip


@each(composite_calls())
def test_an_operator_is_torchs(call):
    assert_as_torch(call)


@needs_cuda
@each(composite_calls())
def test_an_operator_on_cuda_is_torchs(call):
    if call[0] != "as_strided":  # an upload has a storage of its own
        assert_as_torch(call, "cuda", layout=False)


@each([
    ("full", [2], 3), ("full", [2], True), ("full", [], 1j), ("full", [2], 2**60 + 1), ("scalar_tensor", 2),
    ("full", [2], 1.5, {"dtype": torch.complex128}), ("avg_pool2d", torch.ones(1, 4, 4), 2),
])  # fmt: skip
def test_numbers_keep_their_kind_and_defaults_are_filled(call):
    assert_as_torch(call)


def test_every_row_can_be_called_by_name():
    for row in operators.rows():
        if row.served["cpu"]:
            with pytest.raises(st.InputError, match=r"no parameter 'no_such_keyword'|is missing"):
                call_op(row.name, no_such_keyword=1)


def test_operators_in_numpy_and_registered_ones_are_called_like_the_rest():
    x = np.float32([[3, 1, 2], [7, 9, 8]])
    assert call_op("aten::median", x[0]) == 2
    assert [part.tolist() for part in call_op("aten::median.dim", x, dim=1)] == [[2, 8], [2, 2]]
    define_op("tests::scaled(Tensor x, *, float by=2.0) -> Tensor")
    st.register_op("tests::scaled", lambda x, by: x * by)
    try:
        assert call_op("tests::scaled", x, by=3).tolist() == (x * 3).tolist()
        assert operators.served("tests::scaled", "cpu") == "python"
    finally:
        st.register_op("tests::scaled", None)
    assert operators.served("tests::scaled", "cpu") is None


def test_a_row_with_no_kernel_is_not_served():
    assert operators.served("aten::_cudnn_rnn", "cuda:0") is None
    assert operators.served("mkldnn::_linear_pointwise", "cpu") == "native"
    assert operators.served("mkldnn::_linear_pointwise", "cuda:0") is None


def test_results_are_of_the_kind_of_the_first_array():
    x = np.arange(6.0).reshape(2, 3)
    assert type(call_op("aten.t.default", x)) is np.ndarray
    assert type(call_op("torch.ops.aten.t", st.asarray(x))) is st.Tensor
    assert call_op("aten::_to_copy", x, dtype=np.int8).dtype == np.int8


def test_a_write_reaches_an_array_that_had_to_be_copied():
    x = np.zeros(4)
    call_op("aten::copy_", x[::-1], np.arange(4.0))
    assert x.tolist() == [3, 2, 1, 0]


@pytest.mark.parametrize(
    ("args", "kwargs", "message"),
    [
        ((), {}, "the argument 'self' is missing"),
        ((np.ones(2), 0, True, 1), {}, "at most 3 arguments by position"),
        ((np.ones(2), 0), {"dim": 0}, "'dim' is given twice"),
        ((np.ones(2),), {"axis": 0}, "no parameter 'axis'"),
        ((np.ones(2), 0.5), {}, "expected int for 'dim', got a float"),
        ((None,), {}, "expected Tensor for 'self', got None"),
        ((np.ones(2), 2**64), {}, "does not fit in 64 bits"),
    ],
)
def test_wrong_arguments_are_named(args, kwargs, message):
    with pytest.raises(st.InputError, match=message):
        call_op("aten::sort", *args, **kwargs)


def test_a_missing_operator_is_named_with_its_overloads():
    with pytest.raises(st.UnsupportedError, match=r"operator aten::transpose; it has aten::transpose\.int"):
        call_op("aten::transpose", np.ones((2, 2)), 0, 1)


@pytest.mark.parametrize(
    ("schema", "error"),
    [
        ("plain(Tensor x) -> Tensor", st.InputError),
        ("a::b(Tensor x", st.FormatError),
        ("a::b(int x=oops) -> ()", st.FormatError),
        ('a::b(str x="open) -> ()', st.FormatError),
        ("a::b(Dict(str, int) x) -> ()", st.UnsupportedError),
        ("aten::sort(Tensor x) -> Tensor", st.UnsupportedError),
    ],
)
def test_wrong_schemas(schema, error):
    with pytest.raises(error):
        define_op(schema)
