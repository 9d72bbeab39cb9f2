"""How slimtensor's time and memory grow at ten times the batch or the sequence, beside the arithmetic."""

from contextlib import ExitStack

import slimtensor as st
from bench.harness import Options, Worker, progress, time_calls
from bench.packages import Workload, compiled
from bench.peers import OURS
from bench.report import Report, markdown, number

CASES = [
    ("minilm", (2, 16), (20, 16)),
    ("minilm", (2, 16), (2, 160)),
    ("minilm", (6, 48), (60, 48)),
    ("minilm", (6, 48), (6, 480)),
    ("distilgpt2", (1, 8), (1, 80)),
]
ROUNDS = 5
SLACK = 1.1  # for noise, and for the allocator's rounding


def run(options: Options, report: Report) -> None:
    timer, rows, worst = str(compiled("shim_timer", "-ldl")), [], 0.0
    for name, usual, large in progress(CASES, "scaling"):
        with ExitStack() as stack:
            workloads = {tokens: Workload(name, name, name, tokens) for tokens in (usual, large)}
            workers = {tokens: stack.enter_context(Worker(OURS, workload)) for tokens, workload in workloads.items()}
            times, found = time_calls(workers, ROUNDS, name), {}
            for tokens, worker in workers.items():
                memory = worker.ask("working_memory"), worker.ask("memory")[0]
                (trace,) = worker.ask("trace", timer, str(st.library_path()), 0)
                found[tokens] = sum(shape.operations() for shape, _ in trace), min(times[tokens]), *memory
        arithmetic, *costs = (after / before for before, after in zip(found[usual], found[large], strict=True))
        worst = max(worst, max(costs) / arithmetic)
        tokens_cell = " → ".join("×".join(map(str, tokens)) for tokens in workers)
        rows.append([name, tokens_cell, *(f"{number(growth)}×" for growth in [arithmetic, *costs])])
    report.add("scaling", markdown(["Model", "Tokens", "Arithmetic", "Time", "Working memory", "Peak memory"], rows))
    measure = "Growth of time and memory over that of the arithmetic, the most"
    report.target(measure, f"at most {SLACK}×", f"{worst:.2f}×", worst <= SLACK)
