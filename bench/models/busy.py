"""Calls on an idle machine, and beside processes that keep every core busy."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from statistics import mean

from bench.harness.report import Report, markdown
from bench.harness.timing import Options, Worker, bursts, started
from bench.models import catalog

# A spin count makes slimtensor use libgomp, and 300000 is that library's own default.
WAYS = {
    "slimtensor": {},
    "libgomp": {"GOMP_SPINCOUNT": "300000"},
    "libgomp, never spinning": {"GOMP_SPINCOUNT": "0"},
    "One thread": {"OMP_NUM_THREADS": "1"},
}


@contextmanager
def every_core_busy() -> Iterator[None]:
    with ExitStack() as stack:
        for core in os.sched_getaffinity(0):
            hog = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
            stack.callback(hog.kill)
            os.sched_setaffinity(hog.pid, {core})
        yield


def mean_times(workers: dict[str, Worker], rounds: int) -> list[float]:
    """A median would hide the calls that stall."""
    return [mean(map(mean, each)) for each in bursts(workers, 2 * rounds).values()]


def run(options: Options, report: Report) -> None:
    """The times are relative, as another table has the first one."""
    ours = catalog.runtimes_of("minilm")[catalog.STOCK]
    ways = {way: ours._replace(variables=variables) for way, variables in WAYS.items()}
    with started(ways, catalog.samples("minilm")[0][0]) as workers:
        times = {"Idle": mean_times(workers, options.rounds)}
        with every_core_busy():
            times["Busy"] = mean_times(workers, options.rounds)
    rows = [[machine, *(f"{time / times['Idle'][0]:.2f}" for time in each)] for machine, each in times.items()]
    caption = f"MiniLM, in multiples of the first cell's time, on {report.blocks['processor']}:"
    report.add("busy", f"{caption}\n\n{markdown(['Machine', *WAYS], rows)}")
