"""slimtensor bench."""

import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from slimtensor import cuda
from slimtensor._cli import arrays
from slimtensor._cli.layers import layer_lines, layers, write_trace
from slimtensor._cli.output import Report, progress, show, table, tensor_text
from slimtensor._cli.running import arrays_for, errors_text, has_float_weights, load_model, relative_errors
from slimtensor._cli.samples import make_inputs
from slimtensor._core.profiling import profile, timed_calls
from slimtensor.errors import InputError
from slimtensor.model import Model
from slimtensor.runtime import get_num_threads
from slimtensor.tensor import asarray

REST = "generated kernels and the rest"
_LEAST_RUNS = 3
_TURNS = 3


def _times(call: Callable[[], None], label: str, seconds: float, runs: int | None) -> list[float]:
    """Of each call, in milliseconds."""
    times: list[float] = []
    with progress(label, 1, bar_format="{l_bar}{bar}| {remaining} left") as advance:
        done, begun = 0.0, time.perf_counter()
        while done < 1:
            start = time.perf_counter()
            call()
            end = time.perf_counter()
            times.append(1e3 * (end - start))
            now = min(len(times) / (runs or _LEAST_RUNS), 1 if runs or not seconds else (end - begun) / seconds, 1)
            advance(now - done)
            done = now
    return times


def _caller(model: Model, given: list[Any]) -> Callable[[], None]:
    """On a GPU the inputs are uploaded beforehand, and each call is waited for."""
    on_gpu = model.device != "cpu"
    if on_gpu and len(given) == len(model.inputs):
        places = [model.device if spec.device == "cuda" else "cpu" for spec in model.inputs]
        given = [asarray(array).to(place) for array, place in zip(given, places, strict=True)]

    def call() -> None:
        model.run(given)
        if on_gpu:
            cuda.synchronize(model.device)

    return call


def _operators(call: Callable[[], None], seconds: float, runs: int | None) -> list[Report]:
    with profile() as totals:
        times = _times(call, "profiling", seconds, runs)
    spent = [(name, calls, nanoseconds / 1e6) for name, (calls, nanoseconds) in totals.items()]
    spent.append((REST, 0, max(sum(times) - sum(ms for *_, ms in spent), 0)))
    return [
        {"name": name, "calls": calls / len(times) or None, "ms": ms / len(times), "share": ms / sum(times)}
        for name, calls, ms in sorted(spent, key=lambda row: -row[2])
    ]


def _beside_exported(model: Model, given: list[Any], arguments: Namespace) -> Report:
    """The two take turns, so that a busy machine slows both."""
    with load_model(arguments, precision=None) as exported:
        model.reset()
        errors = relative_errors(*(each.run([array.copy("K") for array in given]) for each in (model, exported)))
        calls, runs = [_caller(each, given) for each in (model, exported)], arguments.runs
        times: list[list[float]] = [[], []]
        for _ in range(_TURNS):
            for call, found in zip(calls, times, strict=True):
                found += _times(call, "comparing", arguments.seconds / 2 / _TURNS, runs and -(-runs // _TURNS))
    ours, theirs = (float(np.median(found)) for found in times)
    return {"exported_median_ms": theirs, "gain": theirs / ours, "relative_errors": errors}


def _lines(report: Report) -> Iterator[str]:
    inputs = ", ".join(map(tensor_text, report["inputs"]))
    yield f"{report['file']}({inputs}) on {report['device']}, {report['threads']} threads"
    yield f"load {report['load_ms']:.1f} ms, first call {report['first_ms']:.3f} ms"
    spread = ", ".join(f"{name} {report[f'{name}_ms']:.4f} ms" for name in ("median", "min", "p90"))
    yield f"{report['runs']} calls: {spread}"
    if "gain" in report:
        gain = f"{report['gain']:.2f} times as fast as exported ({report['exported_median_ms']:.4f} ms)"
        yield f"{report['precision']}: {gain}, {errors_text(report['relative_errors'])}"
    yield ""
    rows = [
        (f"{row['share']:6.1%}", f"{row['ms']:10.4f}", f"{row['calls']:5g}" if row["calls"] else "", row["name"])
        for row in report["operators"]
    ]
    yield from table([(" share", "ms per run", "calls", "operator"), *rows])
    if report["layers"]:
        yield from ("", *layer_lines(report["layers"]))


def main(arguments: Namespace) -> int:
    if arguments.inputs and arguments.size:
        raise InputError("--size is for made-up inputs, but files were given")
    files = list(map(arrays.read, arguments.inputs))
    start = time.perf_counter()
    with load_model(arguments) as model:
        load_ms = 1e3 * (time.perf_counter() - start)
        given = arrays_for(model.inputs, files) if files else make_inputs(model._runner.manifest, dict(arguments.size))
        call, seconds, runs = _caller(model, given), arguments.seconds, arguments.runs
        warm_up = _times(call, "warming up", seconds / 10, runs and _LEAST_RUNS)
        times = _times(call, "timing", seconds, runs)
        report = {
            "file": arguments.file,
            "device": model.device,
            "threads": get_num_threads(),
            "inputs": [{"dtype": array.dtype.name, "shape": array.shape} for array in given],
            "load_ms": load_ms,
            "first_ms": warm_up[0],
            "runs": len(times),
            "min_ms": min(times),
            "median_ms": float(np.median(times)),
            "p90_ms": float(np.percentile(times, 90)),
            "operators": _operators(call, seconds / 2, runs),
            "precision": arguments.precision,
        }
        calls = timed_calls()
        report["layers"] = layers(calls)
        if arguments.trace:
            write_trace(arguments.trace, calls)
        if arguments.precision and has_float_weights(arguments):
            report |= _beside_exported(model, given, arguments)
    show(report, arguments.json, _lines)
    return 0
