"""Operators that are served from Python."""

import ctypes
import re
import signal
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import torch
from support.by_name import aten, split
from support.cases import assert_close, packaging, to_numpy
from support.helpers import rezip
from torch._subclasses import FakeTensorMode
from torch.utils import _pytree as pytree

import slimtensor as st
from slimtensor._core import operators
from slimtensor._ops.in_numpy import KERNELS

ROOT = Path(__file__).parents[2]


def mix(parts, bias, rows, scale, *, how):
    assert (bias, how) == (None, "sum")
    return np.float64(sum(parts) * scale + rows)  # of another dtype and layout than the model assumes


def bump(counter, step):
    counter += step


@pytest.fixture
def register():
    names = []

    def add(name, function, **options):
        names.append(name)
        st.register_op(name, function, **options)

    yield add
    for name in names:
        st.register_op(name, None)


@pytest.fixture
def custom(register):
    register("tests::mix", mix)
    register("torch.ops.tests.bump.default", bump)
    with st.load(packaging.custom.path) as model:
        yield model


def assert_custom_runs(model, rows):
    x, counter = np.random.default_rng(rows).integers(3, size=(rows, 4)).astype(np.float32), np.arange(3)
    expected = packaging.custom().eager(x, counter)
    assert_close(model(x, counter), expected)
    assert counter.tolist() == [2, 3, 4]


@pytest.mark.parametrize("rows", [5, 11])
def test_custom_operators(custom, rows):
    assert_custom_runs(custom, rows)


def test_an_operator_can_take_tensors(custom, register):
    register("tests::bump", lambda counter, step: bump(counter.numpy(), step), tensors=True)
    assert_custom_runs(custom, 6)


@pytest.mark.parametrize("tensors", [False, True])
def test_an_operator_may_keep_its_arguments(custom, register, tensors):
    kept = []

    def keeping(parts, *args, **kwargs):
        kept.append(parts)
        return mix(list(map(np.asarray, parts)), *args, **kwargs)

    register("tests::mix", keeping, tensors=tensors)
    for value in range(3):
        x = np.full((5, 4), value, np.float32)
        custom(x, np.arange(3))
        x[:] = -1
    for value, (sines, inputs) in enumerate(kept):
        assert_close([np.asarray(sines)[0, 0], np.asarray(inputs)[0, 0]], [np.sin(value), value])


def test_a_signal_that_comes_before_an_operator_reaches_the_caller(custom):
    """The call spends long in native code, converting its input, before it first enters Python."""
    x, before = np.ones((4_000_000, 4), np.float64), signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.002)
            custom(x, np.arange(3))
    finally:
        signal.signal(signal.SIGALRM, before)
    assert_custom_runs(custom, 5)


@pytest.mark.parametrize("unrecorded", [rb', cached_torch_dtype_\w+, "torch\.\w+"', rb"assert_size_stride\(buf.*\);"])
def test_a_result_has_the_dtype_that_kernels_read_even_if_it_is_not_recorded(register, tmp_path, unrecorded):
    register("tests::mix", lambda *args, **kwargs: np.asfortranarray(mix(*args, **kwargs)))
    register("tests::bump", bump)
    register("aten::gcd", lambda a, b: np.gcd(a, b).astype(np.int8))
    path = rezip(packaging.custom.path, tmp_path / "old.pt2", "wrapper.cpp", lambda text: re.sub(unrecorded, b"", text))
    with st.load(path) as model:
        assert_custom_runs(model, 6)


def test_every_missing_operator_is_named():
    with pytest.raises(st.UnsupportedError, match=r"lacks: tests::bump, tests::mix\. .*register_op"):
        st.load(packaging.custom.path)


@pytest.mark.parametrize("name", ["tests::mix", "aoti_torch_cpu_gcd"])
def test_an_exception_reaches_the_caller(custom, register, name):
    def broken(*args, **kwargs):
        raise ZeroDivisionError("mine")

    register(name, broken)
    with pytest.raises(ZeroDivisionError, match="mine"):
        assert_custom_runs(custom, 5)
    register(name, mix if name == "tests::mix" else None)
    assert_custom_runs(custom, 5)


@pytest.mark.parametrize(
    ("name", "result", "message"),
    [
        ("tests::mix", np.zeros((6, 4)), r"result 0: it gave float64\[6, 4\] where .* sizes \[7, 4\]"),
        ("tests::mix", np.zeros((7, 4), complex), "result 0: it gave complex128.* expects float32"),
        ("tests::mix", None, "gave 0 results where the model expects 1"),
        ("aten::gcd", np.zeros(2, int), r"result 0: it gave int64\[2\] where .* sizes \[3\]"),
        ("aten.gcd", (1, 2), "gave 2 results where the model expects 1"),
    ],
)
def test_a_wrong_result_is_an_error(custom, register, name, result, message):
    register(name, lambda *args, **kwargs: result)
    with pytest.raises(st.RunError, match=message):
        assert_custom_runs(custom, 7)


def test_a_model_cannot_call_itself(custom, register):
    register("tests::bump", lambda counter, step: custom.close())
    with pytest.raises(st.RunError, match="from inside one of its own calls"):
        assert_custom_runs(custom, 5)


@pytest.mark.parametrize(("name", "function"), [("plain", abs), (3, abs), ("a::b", 3)])
def test_wrong_registrations(name, function):
    with pytest.raises(st.InputError):
        st.register_op(name, function)


def test_built_in_operators_in_a_package():
    example = packaging.spectral()
    x, labels = example.arrays()
    with st.load(packaging.spectral.path) as model:
        assert_close(model(x, labels), example.eager(x, labels), 1e-3)
        with pytest.raises(st.RunError, match=r"of the batch is (singular|not positive definite)"):
            model(np.full_like(x, 1e6), labels)


REDUCE = "sum", "mean", "prod", "max", "min"


def built_in_calls():
    torch.manual_seed(0)
    x, b, counts = torch.randn(3, 4, 6).transpose(0, 1), torch.randn(2, 4, 3), torch.randint(3, (4, 5))
    z, a = torch.complex(x, x.flip(0)), torch.randn(2, 4, 4)
    indefinite = (lambda m: m + m.mT)(torch.randn(9, 6, 6)).double()
    spd, holes = a @ a.mT + torch.eye(4), x.masked_fill(x > 1, torch.nan)
    return [
        ("linalg_cholesky_ex", spd), ("linalg_lu_factor_ex", b), ("linalg_lu", b), ("linalg_lu", b.mT), ("geqrf", b),
        ("lu_unpack", *torch.linalg.lu_factor(b)), ("linalg_householder_product", *torch.geqrf(b)), ("geqrf", z),
        ("ormqr", *torch.geqrf(b), a), ("ormqr", *torch.geqrf(z), z.mT, False, True), ("linalg_matrix_exp", a * 3),
        ("linalg_ldl_factor_ex", indefinite), ("linalg_ldl_solve", *torch.linalg.ldl_factor(indefinite), indefinite[0]),
        ("linalg_matrix_sqrth", spd), ("linalg_polar", b), ("hash_tensor", x), ("hash_tensor", counts, [1]),
        ("histogram.bin_ct", x, 5), ("histogram.bins_tensor", x, torch.tensor([-1.0, 0, 2])),
        ("_histogramdd_bin_edges", b, [2, 3, 1]), ("_histogramdd_from_bin_cts", b, [2, 3, 1]),
        ("_histogramdd_from_bin_tensors", x[..., :2], [torch.tensor([-2, 1, -1, 0.5, 2]), torch.tensor([-1.0, 0, 3])]),
        ("_histogramdd_from_bin_cts", b, [2, 3, 1], {"weight": b[..., 0].abs(), "density": True}),
        *(("segment_reduce", b, how, {"lengths": torch.tensor([[1, 0, 3], [2, 2, 0]]), "axis": 1}) for how in REDUCE),
        ("segment_reduce", b[0], "mean", {"offsets": torch.tensor([0, 3, 3]), "initial": 2}),
        ("_trilinear", *(t.bfloat16() for t in (b[0], x[:, :, :4], a[0])), [1, 3], [0], [1, 2], [2, 3]),
        ("histc", x.bfloat16(), 7), ("histc", x.bfloat16(), 100, -1, 1), ("median.dim", holes.bfloat16(), 2),
        ("_linalg_eigh", spd, "U", False), ("_linalg_svd", b, False, False), ("linalg_qr", b), ("linalg_qr", b, "r"),
        ("linalg_pinv.atol_rtol_tensor", b), ("triangular_solve", b, spd, False, True, True),
        ("cholesky_solve", b, spd.tril()), ("cholesky_inverse", spd.triu(), True),
        ("_unique", counts, True, True), ("_unique2", counts, True, True, True), ("_unique2", counts),
        ("unique_dim", counts[:, :2], 0, True, True, True), ("unique_consecutive", counts, True, True),
        ("unique_consecutive", counts[:1], True, True, 1), ("median", x), ("nanmedian", holes), ("median", holes),
        ("median.dim", x, 1, True), ("median.dim", holes, 2), ("nanmedian.dim", holes, 2),
        ("median.dim", x[0, 0, 0], 0),
        ("mode", counts, 1), ("histc", x, 7), ("histc", x, 4, -1, 1), ("bincount", counts[0], x[0, 0, :5], 6),
        ("_cdist_forward", a, b.mT, 3.0, None), ("_pdist_forward", a[0]), ("gcd", counts, counts + 2),
        ("_trilinear", b[0], x[:, :, :4], a[0], [1, 3], [0], [1, 2], [2, 3]),
    ]  # fmt: skip


@pytest.mark.parametrize("call", built_in_calls(), ids=lambda call: call[0])
def test_a_built_in_operator_is_libtorchs(call):
    name, args, kwargs = split(call)
    operator = aten(name)
    expected = pytree.tree_leaves(operator(*args, **kwargs))
    arrays, keywords = pytree.tree_map_only(torch.Tensor, lambda tensor: st.asarray(tensor).numpy(), (args, kwargs))
    results = pytree.tree_leaves(st.call_op(f"aten::{name}", *arrays, **keywords))
    assert [f"torch.{result.dtype}" for result in results] == [str(tensor.dtype) for tensor in expected]
    assert_close(results, to_numpy(expected), 3e-2 if results[0].dtype == ml_dtypes.bfloat16 else 1e-3)
    if name.startswith(("linalg", "_linalg", "cholesky", "median")):
        with FakeTensorMode() as mode:  # which is what Inductor goes by
            assumed = pytree.tree_leaves(operator(*pytree.tree_map_only(torch.Tensor, mode.from_tensor, args)))
        for result, fake in zip(results, assumed, strict=False):
            steps = zip(result.shape, st.asarray(result).stride, fake.stride(), strict=False)
            assert all(size < 2 or ours == theirs for size, ours, theirs in steps)


def test_decompositions_that_are_not_unique_give_back_the_matrix():
    a = np.random.default_rng(0).standard_normal((2, 4, 4))
    values, vectors = st.call_op("aten::linalg_eig", a)
    np.testing.assert_allclose(a @ vectors, vectors * values[:, None], atol=1e-9)
    u, s, vh = st.call_op("aten::_linalg_svd", a)
    np.testing.assert_allclose(u * s[:, None] @ vh, a, atol=1e-9)
    x = st.call_op("aten::linalg_solve_triangular", a, a, upper=False, left=False)
    np.testing.assert_allclose(x @ np.tril(a), a, atol=1e-7)


def test_every_shim_of_this_torchs_operators_is_defined():
    """Compiled code that calls one with no kernel loads only because the symbol is there."""
    headers = Path(torch.__file__).parent.glob("include/torch/csrc/inductor/aoti_torch/generated/c_shim_c[pu]*.h")
    names = {name for header in headers for name in re.findall(r"aoti_torch_\w+(?=\()", header.read_text())}
    names = {name for name in names if not name.endswith("_backward")}
    assert len(names) > 200
    assert [name for name in names if not hasattr(ctypes.CDLL(st.library_path()), name)] == []


def test_the_rows_marked_numpy_are_those_with_a_function():
    assert {row.shim for row in operators.rows() if row.served["cpu"] == "python"} == set(KERNELS)


def test_the_table_of_operators_is_current():
    table = subprocess.check_output([sys.executable, "-m", "tools.operator_table"], cwd=ROOT, text=True)
    assert table in (ROOT / "docs/operators.md").read_text(), "run python -m tools.operator_table --write"
