"""Packages that torchao quantized statically, beside libtorch."""

from bench.harness import Options, Worker, progress, race, relative_error
from bench.packages import REAL_MODELS, cpu_info
from bench.peers import LIBTORCH, OURS
from bench.report import Report, duration, gain, markdown


def run(options: Options, report: Report) -> None:
    rows = []
    for plain in progress((w for w in REAL_MODELS[:2] if w in options.workloads), "pt2e"):
        workload = plain._replace(package=f"{plain.package}_pt2e")
        seconds = race(workload, [OURS, LIBTORCH], options.rounds).seconds
        with Worker(OURS, plain) as exact, Worker(OURS, workload) as ours, Worker(LIBTORCH, workload) as theirs:
            errors = [relative_error(worker.results[0], exact.results[0]) for worker in (ours, theirs)]
        cells = [f"{duration(time)} ({error:.2g})" for time, error in zip(seconds.values(), errors, strict=True)]
        rows.append([plain.name, *cells, gain(seconds[LIBTORCH] / seconds[OURS])])
        if "vnni" in cpu_info("flags"):  # without it, libtorch gains by letting its sums saturate
            report.at_least(f"PT2E {plain.name} beside libtorch", 1, seconds[LIBTORCH] / seconds[OURS])
    report.add("pt2e", markdown(["Model", OURS, LIBTORCH, "Gain"], rows))
