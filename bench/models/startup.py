"""The time from the start of a process to its first result."""

import sys
from collections.abc import Mapping
from functools import partial
from importlib.metadata import version
from statistics import median
from typing import Any

from bench.harness.cache import cached
from bench.harness.report import Report, duration, gain, markdown, megabytes
from bench.harness.timing import Options, Runtime, Worker, relative_error, turns
from bench.models import catalog, runtimes
from bench.models.catalog import LIBTORCH, STOCK


def measure(
    candidates: Mapping[str, Runtime], inputs: Any, rounds: int, tolerance: float
) -> dict[str, dict[str, float]]:
    """Each one's medians by phase, and its peak memory. One more round goes first, to fill the caches."""
    samples: dict[str, list[dict[str, float]]] = {name: [] for name in candidates}
    results = []
    for name in turns(candidates, rounds + 1):
        with Worker(candidates[name], inputs) as worker:
            samples[name].append(worker.phases | {"Peak memory": worker.ask("memory")[0]})
            results.append(worker.result[0])
        if not relative_error(results[-1], results[0]) <= tolerance:
            sys.exit(f"{name} gives another result than the first runtime")
    return {name: {key: median(each[key] for each in runs[1:]) for key in runs[0]} for name, runs in samples.items()}


def run(options: Options, report: Report) -> None:
    every = catalog.runtimes_of("minilm")
    names = [STOCK, LIBTORCH, catalog.ONNXRUNTIME, catalog.OPENVINO, catalog.INT8]
    chosen = options.chosen({name: every[name] for name in names})
    found = measure(chosen, catalog.samples("minilm")[0][0], options.half_rounds, tolerance=0.1)
    phases = ["Python and NumPy", "Import", "Load", "First call", "Total"]
    rows = [[name, *(duration(figures[phase]) for phase in phases), ""] for name, figures in found.items()]
    if STOCK in found:
        for row, name in zip(rows, found, strict=True):
            row[-1] = "" if name.startswith("slimtensor") else gain(found[name]["Total"] / found[STOCK]["Total"])
    report.add("startup", markdown(["Runtime", *phases, "Gain"], rows))
    if STOCK in found and LIBTORCH in found:
        totals = {name: found[name]["Total"] for name in (STOCK, LIBTORCH)}
        report.at_least("Process start to MiniLM's first result, beside libtorch", 10, totals[LIBTORCH] / totals[STOCK])
        report.headline("Process start to MiniLM's first result", STOCK, LIBTORCH, totals[LIBTORCH] / totals[STOCK])
        report.bars["startup"] = {"MiniLM": totals}


def run_pte(options: Options, report: Report) -> None:
    file = partial(cached, f"linear-executorch-{version('executorch')}.pte", f"{catalog.EXPORTING}:pte")
    both = {
        "slimtensor": Runtime("slimtensor.pte", runtimes.slimtensor_pte, file),
        f"ExecuTorch {version('executorch')}": Runtime(
            "executorch.exir._serialize._program", runtimes.executorch_pte, file
        ),
    }
    ours, theirs = measure(both, None, min(options.rounds, 3), tolerance=0).values()
    rows = [
        [label, show(ours[key]), show(theirs[key]), gain(theirs[key] / ours[key])]
        for label, key, show in [("Time", "Total", duration), ("Peak memory", "Peak memory", megabytes)]
    ]
    report.add("pte", markdown(["Measure", *both, "Gain"], rows))
