"""error_stats against exact arithmetic, and the verification of bundles."""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
import torch
from support.cases.pte import sample

import slimtensor as st
from slimtensor import pte
from slimtensor._core.comparing import compare

FLOATS = [np.float16, ml_dtypes.bfloat16, np.float32, np.float64]


@pytest.mark.parametrize("dtype", FLOATS)
def test_stats_match_exact_arithmetic(dtype):
    actual, expected = (np.random.default_rng(0).normal(size=(2, 5, 7)) * 10.0 ** np.arange(-3, 4)).astype(dtype)
    pairs = [(Fraction(float(a)), Fraction(float(e))) for a, e in zip(actual.flat, expected.flat, strict=True)]
    errors = [abs(a - e) for a, e in pairs]
    relative = [abs(a - e) / max(abs(a), abs(e), Fraction(1e-8)) for a, e in pairs]
    exact = [float(value) for values in (errors, relative) for value in (sum(values) / 35, max(values))]
    assert st.error_stats(actual.T, np.ascontiguousarray(expected.T)) == pytest.approx(exact, rel=1e-14)
    assert st.error_stats(actual, actual.copy()) == (0, 0, 0, 0)


@pytest.mark.parametrize("dtype", FLOATS)
def test_the_least_difference_is_reported(dtype):
    epsilon = float(ml_dtypes.finfo(dtype).eps)
    stats = st.error_stats(np.array([1, 1 + epsilon], dtype), np.ones(2, dtype))
    assert stats == (epsilon / 2, epsilon, epsilon / (1 + epsilon) / 2, epsilon / (1 + epsilon))


@pytest.mark.parametrize("at", [0, 70000, -1])
@pytest.mark.parametrize("sides", [[0], [1], [0, 1]])
def test_a_nan_never_hides(at, sides):
    pair = np.ones((2, 150000), np.float32)
    pair[sides, at] = np.nan
    assert all(map(math.isnan, st.error_stats(*pair)))
    assert compare(*pair, rtol=1e9, atol=1e9).mismatches == 1


def test_extreme_values():
    infinite, large = np.array([math.inf, -math.inf]), np.array([1.7e308, 1.7e308])
    assert st.error_stats(infinite, infinite) == st.error_stats(large[:0], large[:0]) == (0, 0, 0, 0)
    assert st.error_stats(infinite, large) == (math.inf,) * 4
    assert compare(infinite, large).mismatches == 2
    assert st.error_stats(large, -large) == (math.inf, math.inf, 2, 2)
    assert st.error_stats(large, large * 0) == (1.7e308, 1.7e308, 1, 1)
    assert st.error_stats(np.float16([65504]), np.float16([-65504])).max_abs == 131008
    assert compare(np.int64([2**62, -5]), np.int64([2**62 + 1, 5])).stats[:2] == (5.5, 10)


def test_stats_take_any_array_and_refuse_other_dtypes():
    assert st.error_stats(torch.tensor([1.5], dtype=torch.bfloat16), st.asarray([1.0])).max_abs == 0.5
    for dtype in np.int32, np.bool_, np.complex64, ml_dtypes.float8_e5m2:
        with pytest.raises(st.InputError, match=f"expected is {np.dtype(dtype).name}"):
            st.error_stats(np.ones(2), np.ones(2, dtype))
    with pytest.raises(st.InputError, match=r"shape \(2,\), but expected has \(1, 2\)"):
        st.error_stats(np.ones(2), np.ones((1, 2)))


def test_a_bundle_passes_with_its_state_carried_along():
    report = pte.verify_bundle(sample("aoti.bpte"))
    cases = [(case.method, case.case, len(case.outputs), case.passed) for case in report.cases]
    assert cases == [("accumulate", 0, 1, True), ("accumulate", 1, 1, True), ("pair", 0, 2, True), ("pair", 1, 2, True)]
    assert report.passed
    assert report.stats.max_abs < 1e-5


def verify_edited(edit, **options):
    """With the first expected output of pair's second case changed."""
    bundle = pte.BundledProgram.open(sample("aoti.bpte"))
    edit(bundle.method_test_suites[1].test_cases[1].expected_outputs[0].val)
    return pte.verify_bundle(pte.serialize_bpte_binary(bundle), method="pair", weights=sample("aoti.ptd"), **options)


def adding(amount):
    def edit(tensor):
        tensor.data = (np.frombuffer(tensor.data, np.float32) + np.float32([amount] + [0] * 7)).tobytes()

    return edit


def test_a_wrong_output_fails_with_its_error():
    report = verify_edited(adding(0.25))
    wrong, right = report.cases[1].outputs
    assert [report.passed, report.cases[0].passed, report.cases[1].passed, right.passed] == [False, True, False, True]
    assert wrong.problem == "1 of 8 elements are outside the tolerance"
    means = [wrong.stats.mean_abs, report.cases[1].stats.mean_abs, report.stats.mean_abs, report.stats.max_abs]
    assert means == pytest.approx([0.25 / 8, 0.25 / 10, 0.25 / 20, 0.25], abs=1e-5)
    tolerated = verify_edited(adding(0.25), atol=0.3)
    assert (tolerated.passed, tolerated.stats) == (True, report.stats)


def test_a_nan_or_another_shape_fails():
    for edit in adding(math.nan), lambda tensor: tensor.sizes.reverse():
        report = verify_edited(edit, atol=1e9)
        assert not report.passed
        assert math.isnan(report.stats.max_abs)
    assert report.cases[1].outputs[0].problem == "expected float32[4, 2], got float32[2, 4]"


def test_nothing_to_verify_is_not_a_pass():
    with pytest.raises(st.InputError, match="no test cases for 'dynamic'"):
        pte.verify_bundle(sample("aoti.bpte"), method="dynamic")
    with pytest.raises(st.InputError, match="rtol must be a finite number"):
        pte.verify_bundle(sample("aoti.bpte"), rtol=math.nan)
