"""slimtensor verify."""

import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from slimtensor._cli import arrays
from slimtensor._cli.output import Report, note, progress, show
from slimtensor._cli.running import arrays_for, errors_text, has_float_weights, load_model, relative_errors, set_threads
from slimtensor._cli.samples import make_inputs
from slimtensor._core import files
from slimtensor._core.dtypes import Array
from slimtensor.errors import InputError
from slimtensor.pte import describe
from slimtensor.pte.verify import BundleReport, CaseReport, OutputReport, overall, report_output, verify_bundle
from slimtensor.signature import OutputSpec

_EXPECTED = ("output", "expected")


def _compare(actual: Array, expected: Array, arguments: Namespace) -> OutputReport:
    if arrays.is_extended(actual) and expected.dtype == np.float32:  # as `run` writes it
        expected = expected.astype(actual.dtype)
    return report_output(actual, expected, arguments.rtol, arguments.atol)


def _results(
    arguments: Namespace, given: list[arrays.Arrays], **replaced: object
) -> tuple[list[Any], Sequence[OutputSpec]]:
    with load_model(arguments, **replaced) as model:
        inputs = (
            arrays_for(model.inputs, given) if given or arguments.expected else make_inputs(model._runner.manifest, {})
        )
        results = list(model.run([array.copy("K") for array in inputs] if arguments.precision else inputs))
        present = [spec for spec in model.outputs if spec.dtype is not None]
        return results, present if len(present) == len(results) else model.outputs


def _score_changes(name: str | None, actual: Array, expected: Array) -> Report:
    """What a change means if the last dimension holds scores, of which the model's user takes the softmax. An output's
    name tells that; with none, it does unless it is of size 4, as boxes are."""
    are_scores = actual.shape[-1:] != (4,) if name is None else "logit" in name or ("score" in name and actual.ndim > 1)
    comparable = actual.shape == expected.shape and actual.size and actual.dtype.kind not in "biuc"
    if not are_scores or not comparable or actual.shape[-1:] in ((), (1,)):
        return {}
    ours, theirs = (array.astype(np.float64).reshape(-1, array.shape[-1]) for array in (actual, expected))
    with np.errstate(all="ignore"):
        q, p = (rows - np.logaddexp.reduce(rows, axis=1, keepdims=True) for rows in (ours, theirs))
        divergence = np.where(np.exp(p) > 0, np.exp(p) * (p - q), 0).sum(axis=1).mean()
    return {"top1_agreement": float((ours.argmax(1) == theirs.argmax(1)).mean()), "kl_divergence": float(divergence)}


def _verify_arrays(arguments: Namespace, more: Report) -> BundleReport:
    """Adds to `more` what a precision costs."""
    given = list(map(arrays.read, arguments.inputs))
    if arguments.expected:
        wanted = [arrays.read(arguments.expected)]
    else:
        wanted = [file.where([name for name in file if name.startswith(_EXPECTED)]) for file in given]
        given = [file.where([name for name in file if not name.startswith(_EXPECTED)]) for file in given]
    compares = arguments.precision and has_float_weights(arguments)
    if not any(wanted) and not compares:
        raise InputError("there is nothing to compare with: give --expected, or arrays named output_0, output_1, ...")
    results, specs = _results(arguments, given)
    expected = arrays_for(specs, wanted, "output")
    if compares:
        exported, _ = _results(arguments, given, precision=None)
        more |= {"precision": arguments.precision, "relative_errors": relative_errors(results, exported)}
        changes = zip(specs, more["relative_errors"], map(np.asarray, results), map(np.asarray, exported), strict=False)
        more["changes"] = [
            {"name": spec.name or f"output {at}", "relative_error": error, **_score_changes(spec.name, *pair)}
            for at, (spec, error, *pair) in enumerate(changes)
        ]
        if not expected and arguments.rtol is None and arguments.atol is None:  # only NaN and infinity must agree
            arguments.rtol, arguments.atol = 0, sys.float_info.max
        expected = expected or list(map(np.asarray, exported))
    if len(results) != len(expected):
        raise InputError(f"the model has {len(results)} outputs, but {len(expected)} are expected")
    outputs = tuple(_compare(np.asarray(a), e, arguments) for a, e in zip(results, expected, strict=True))
    passed, stats = all(output.passed for output in outputs), overall(outputs)
    return BundleReport(passed, stats, (CaseReport(arguments.name or "model", 0, passed, stats, outputs),))


def _verify_cases(arguments: Namespace, cases: dict[str, int]) -> BundleReport:
    set_threads(arguments)
    options = {name: getattr(arguments, name) for name in ("weights", "device", "rtol", "atol")}
    with progress("verifying", cases.get(arguments.name) or sum(cases.values()), unit="case") as advance:
        return verify_bundle(arguments.file, method=arguments.name, on_case=lambda _: advance(1), **options)


def _lines(report: Report) -> Iterator[str]:
    for case in report["cases"]:
        errors = ", ".join(f"{name} {value:.3g}" for name, value in case.stats._asdict().items())
        yield f"{'ok    ' if case.passed else 'FAILED'} {case.method} case {case.case}: {errors}"
        yield from (
            f"         output {at}: {output.problem}" for at, output in enumerate(case.outputs) if output.problem
        )
    if "precision" in report:
        yield f"{report['precision']} beside the model as exported: {errors_text(report['relative_errors'])}"
        for change in report["changes"]:
            scores = "; as scores, top-1 agreement {top1_agreement:.1%} and KL divergence {kl_divergence:.3g}"
            yield ("  {name}: relative error {relative_error:.3g}" + scores * ("kl_divergence" in change)).format(
                **change
            )
    yield f"{sum(case.passed for case in report['cases'])} of {len(report['cases'])} cases passed"


def main(arguments: Namespace) -> int:
    bundled = not arguments.inputs and not arguments.expected and files.is_executorch(arguments.file)
    cases = describe(arguments.file).test_cases if bundled else {}
    if cases and arguments.precision:
        raise InputError("--precision is for CPU packages, not for the cases of a .bpte")
    more: Report = {}
    report = _verify_cases(arguments, cases) if cases else _verify_arrays(arguments, more)
    show(report._asdict() | more, arguments.json, _lines)
    if not report.passed:
        note(f"error: the results of {arguments.file} are not as expected")
    return 0 if report.passed else 1
