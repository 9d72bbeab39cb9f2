"""Runs the test cases of a .bpte."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from slimtensor._core import comparing, files
from slimtensor._core.comparing import Comparison, ErrorStats
from slimtensor._core.dtypes import Array
from slimtensor._runner.options import Options
from slimtensor.errors import FormatError, InputError
from slimtensor.model import Model, make_models
from slimtensor.pte import bundle, mapping
from slimtensor.pte.metadata import SCALARS, scalar_of, tensor_inputs
from slimtensor.pte.parts import Program
from slimtensor.pte.tensors import host_tensor, layout_info


class OutputReport(NamedTuple):
    passed: bool
    stats: ErrorStats  # NaN if the dtype or shape differs
    elements: int
    mismatches: int
    problem: str | None  # why it failed


class CaseReport(NamedTuple):
    method: str
    case: int
    passed: bool
    stats: ErrorStats  # over all elements of all outputs
    outputs: tuple[OutputReport, ...]


class BundleReport(NamedTuple):
    """The outcome of each test case of a bundle."""

    passed: bool
    stats: ErrorStats  # over all elements of all cases
    cases: tuple[CaseReport, ...]


def _array(value: bundle.Value, where: str) -> Array:
    tensor = value.val
    if isinstance(tensor, SCALARS):
        return np.array(scalar_of(tensor))
    if not isinstance(tensor, bundle.Tensor):
        raise FormatError(f"{where} is of a kind from a newer schema")
    info = layout_info(tensor.scalar_type, tensor.sizes, tensor.dim_order, where)
    return host_tensor(info, mapping.as_bytes(tensor.data), where).numpy().copy(order="K")


def report_output(actual: Any, expected: Array, rtol: float | None, atol: float | None) -> OutputReport:
    actual = np.asarray(actual)
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        problem = f"expected {expected.dtype}{list(expected.shape)}, got {actual.dtype}{list(actual.shape)}"
        count = max(expected.size, 1)
        return OutputReport(False, ErrorStats(*[math.nan] * 4), count, count, problem)
    if expected.dtype.kind == "c":
        actual, expected = (np.stack([array.real, array.imag]) for array in (actual, expected))
    found = comparing.compare(actual, expected, rtol, atol)
    outside = f"{found.mismatches} of {found.elements} elements are outside the tolerance"
    passed = not found.mismatches
    return OutputReport(passed, found.stats, found.elements, found.mismatches, None if passed else outside)


def overall(outputs: Iterable[OutputReport]) -> ErrorStats:
    return comparing.combine(Comparison(o.stats, o.elements, o.mismatches) for o in outputs).stats


def _run_suite(
    model: Model, changed: list[int], suite: bundle.BundledMethodTestSuite, rtol: float | None, atol: float | None
) -> Iterator[CaseReport]:
    """A case may expect the inputs that the method changes, at these positions, before its results."""
    for index, case in enumerate(suite.test_cases):
        where = f"case {index} of {suite.method_name!r}"
        tensors = (value for value in case.inputs if not isinstance(value.val, SCALARS))
        inputs = [_array(value, f"an input of {where}") for value in tensors]
        results = model.run(inputs)
        results = [inputs[at] for at in changed] * (len(case.expected_outputs) > len(results)) + results
        if len(results) != len(case.expected_outputs):
            raise FormatError(f"{where} expects {len(case.expected_outputs)} outputs, but there are {len(results)}")
        outputs = tuple(
            report_output(actual, _array(expected, f"an output of {where}"), rtol, atol)
            for actual, expected in zip(results, case.expected_outputs, strict=True)
        )
        passed = all(output.passed for output in outputs)
        yield CaseReport(suite.method_name, index, passed, overall(outputs), outputs)


def verify_bundle(
    source: files.Source,
    *,
    method: str | None = None,
    weights: object = None,
    device: object = None,
    rtol: float | None = None,
    atol: float | None = None,
    on_case: Callable[[CaseReport], object] = lambda case: None,
) -> BundleReport:
    """Run the cases of a .bpte in order, all or one method's. This runs native code from the file.

    An element passes if |actual - expected| <= atol + rtol * |actual|. The defaults suit each output's dtype.
    on_case is given each case's report as it ends.
    """
    for name, value in ("rtol", rtol), ("atol", atol):
        if value is not None and not (isinstance(value, (int, float, np.floating)) and 0 <= value < math.inf):
            raise InputError(f"{name} must be a finite number of at least 0, got {value!r}")
    suites = bundle.deserialize_bpte_binary(source).method_test_suites
    suites = [suite for suite in suites if suite.test_cases and method in (None, suite.method_name)]
    loader = Program(source, weights, device)
    if not suites:
        raise InputError(f"{loader.label} has no test cases{'' if method is None else f' for {method!r}'}")
    cases: list[CaseReport] = []
    for suite in suites:
        plan = loader.file.method(suite.method_name)
        tensors = tensor_inputs(plan)
        changed = [tensors.index(index) for index in plan.outputs if index in tensors]
        with loader.setting(plan).files:
            model = make_models(loader, [plan.name], Options(loader.device))[plan.name]
        with model:
            for case in _run_suite(model, changed, suite, rtol, atol):
                on_case(case)
                cases.append(case)
    stats = overall(output for case in cases for output in case.outputs)
    return BundleReport(all(case.passed for case in cases), stats, tuple(cases))
