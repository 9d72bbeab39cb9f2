"""The time, error and memory of a call. A model's runtimes are all timed together and once, for every table."""

import sys
from statistics import geometric_mean
from typing import NamedTuple

from bench.harness.cache import cpu_info
from bench.harness.report import Report, duration, gain, markdown, megabytes, percent
from bench.harness.timing import Options, median_times, progress, relative_error, started
from bench.models import catalog
from bench.models.catalog import FLOAT32, LIBTORCH, ONNXRUNTIME, OPENVINO, OVERHEAD_MODEL, STOCK, STOCK_MODELS

TITLES = catalog.TITLES | {OVERHEAD_MODEL: "Two tiny layers: the overhead"}
MOST_FLOAT32_ERROR = 1e-4


class Figures(NamedTuple):
    seconds: float
    error: float
    peak_bytes: int
    private_bytes: int


class Contest(NamedTuple):
    """One table. Of its peers, the fastest on each model counts."""

    ours: str
    peers: list[str]
    models: list[str]
    least_mean: float | None  # the targets: the geometric mean of the gains, and the least gain
    least: float | None


def contests() -> dict[str, Contest]:
    ten = list(catalog.TITLES)
    bfloat16_targets = (1.1, 0.85) if catalog.HAS_BFLOAT16 else (None, None)
    pt2e_target = 1 if "vnni" in cpu_info("flags") else None  # without it, libtorch gains by letting its sums saturate
    return {
        "float32": Contest(FLOAT32, [ONNXRUNTIME, OPENVINO], ten, 1.15, 1),
        "bfloat16": Contest(catalog.BFLOAT16, [catalog.OPENVINO_DEFAULT], ten, *bfloat16_targets),
        "int8": Contest(catalog.INT8, [catalog.NNCF], ten, 1.2, 0.9),
        "stock": Contest(STOCK, [LIBTORCH], STOCK_MODELS, 1.5, 1.15),
        "overhead": Contest(STOCK, [LIBTORCH], [OVERHEAD_MODEL], None, None),
        "pt2e": Contest(catalog.PT2E, [catalog.LIBTORCH_PT2E], [catalog.PT2E_MODEL], None, pt2e_target),
    }


def measure(model: str, options: Options) -> dict[str, Figures]:
    calls, expected = catalog.samples(model)
    found = {}
    with started(options.chosen(catalog.runtimes_of(model)), calls[0]) as workers:
        for name, seconds in median_times(workers, options.rounds).items():
            error = relative_error([workers[name].ask("call", inputs)[0] for inputs in calls], expected)
            if name.endswith("float32") and not error <= MOST_FLOAT32_ERROR:
                sys.exit(f"{name} differs from eager PyTorch by {error:.2g} on {model}")
            found[name] = Figures(seconds, error, *workers[name].ask("memory"))
    return found


def report_contest(block: str, contest: Contest, found: dict[str, dict[str, Figures]], report: Report) -> None:
    """With the models and the runtimes that were measured."""
    models = [model for model in contest.models if model in found]
    names = [name for name in [contest.ours, *contest.peers] if models and name in found[models[0]]]
    if not names:
        return
    peers, rows, gains = names[1:] if contest.ours in names else [], [], {}
    for model in models:
        figures = found[model]
        errors = {name: "" if name.endswith("float32") else f" ({percent(figures[name].error)})" for name in names}
        rows.append([TITLES[model], *(duration(figures[name].seconds) + errors[name] for name in names)])
        if peers:
            gains[model] = min(figures[peer].seconds for peer in peers) / figures[contest.ours].seconds
            rows[-1].append(gain(gains[model]))
    if len(gains) > 1:
        rows.append(["Geometric mean", *[""] * len(names), gain(geometric_mean(gains.values()))])
    report.add(block, markdown(["Model", *names, *["Gain"] * bool(peers)], rows))

    if models == contest.models and peers == contest.peers:
        peer = ("the faster of " if peers[1:] else "") + " and ".join(peers)
        mean, label = geometric_mean(gains.values()), f"{contest.ours} beside {peer}"
        if contest.least_mean:
            report.at_least(f"{label}, geometric mean", contest.least_mean, mean)
        if contest.least:
            report.at_least(f"{label}, the least", contest.least, min(gains.values()))
        if len(models) > 1:
            kind = "stock packages" if contest.ours == STOCK else "models from `export()`"
            report.headline(f"One call, geometric mean of {len(models)} {kind}", contest.ours, peer, mean)


def report_memory(found: dict[str, dict[str, Figures]], report: Report) -> None:
    names = [STOCK, LIBTORCH, FLOAT32, ONNXRUNTIME, OPENVINO, catalog.INT8, catalog.NNCF]
    if not all(name in found.get(model, {}) for model in STOCK_MODELS for name in names):
        return

    def cell(figures: Figures) -> str:
        return f"{megabytes(figures.peak_bytes)} ({figures.private_bytes / 1e6:.0f})"

    rows = [[name, *(cell(found[model][name]) for model in STOCK_MODELS)] for name in names]
    report.add("memory", markdown(["Runtime", *(TITLES[model].split(",")[0] for model in STOCK_MODELS)], rows))
    share = max(found[model][STOCK].peak_bytes / found[model][LIBTORCH].peak_bytes for model in STOCK_MODELS)
    report.at_most("Peak memory of stock packages beside libtorch, the most", 0.75, share, "×")
    for panel, field in ("time", "seconds"), ("memory", "peak_bytes"):
        report.bars[panel] = {
            TITLES[model].split(",")[0]: {name: getattr(found[model][name], field) for name in (STOCK, LIBTORCH)}
            for model in STOCK_MODELS
        }


def run(options: Options, report: Report) -> None:
    found = {model: measure(model, options) for model in progress(filter(options.wants, TITLES), "models")}
    for block, contest in contests().items():
        report_contest(block, contest, found, report)
    report_memory(found, report)
