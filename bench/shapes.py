"""Each product, convolution and attention of the models, as a share of what the machine can compute or read."""

import ctypes
from collections import Counter, defaultdict
from contextlib import ExitStack
from statistics import median

import numpy as np

from bench.harness import BURST_SECONDS, Options, Worker, progress, turns
from bench.packages import LARGE_BATCH, REAL_MODELS, compiled
from bench.peers import LIBTORCH, OURS
from bench.report import Report, duration, gain, markdown, number
from bench.shim_timer import Shape, Trace
from bench.shims import shim_libraries

ROUNDS = 3


def ceilings() -> tuple[float, float]:
    """The best rates of float32 operations and of bytes read from memory."""
    library = ctypes.CDLL(str(compiled("ceilings", "-march=native", "-fopenmp", "-ffp-contract=fast")))
    library.operation_rate.restype = library.read_rate.restype = ctypes.c_double
    library.read_rate.argtypes = [ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64]
    data = np.ones(250_000_016, np.float32)  # far more than any cache
    aligned = data[-data.ctypes.data % 64 // 4 :][:250_000_000]
    parts = np.split(aligned, 8)  # short trials are less likely to be interrupted
    reads = (
        library.read_rate(part.ctypes.data, part.nbytes, streams) for streams in [1, 2, 4, 8] * 3 for part in parts
    )
    return max(library.operation_rate() for _ in range(200)), max(reads)


def run(options: Options, report: Report) -> None:
    operation_rate, read_rate = ceilings()
    timer, libraries, rows = str(compiled("shim_timer", "-ldl")), shim_libraries(), []
    for workload in progress((w for w in options.workloads if w in [*REAL_MODELS, LARGE_BATCH]), "shapes"):
        samples: dict[tuple[str, Shape], list[float]] = defaultdict(list)
        with ExitStack() as stack:
            workers = {peer: stack.enter_context(Worker(peer, workload)) for peer in libraries}
            for peer in turns(workers, ROUNDS, workload.name):
                traces: list[Trace] = workers[peer].ask("trace", timer, str(libraries[peer]), BURST_SECONDS)
                for shape, seconds in (entry for trace in traces for entry in trace):
                    samples[peer, shape].append(seconds)
        for index, (shape, count) in enumerate(Counter(shape for shape, _ in traces[0]).items()):
            ours, theirs = median(samples[OURS, shape]), median(samples[LIBTORCH, shape])
            least, limit = max(
                (shape.operations() / operation_rate, "FMA"), (shape.fetched_bytes() / read_rate, "memory")
            )
            cells = [str(shape), str(count), duration(ours), f"{least / ours:.0%} of {limit}", gain(theirs / ours)]
            rows.append(["" if index else workload.name, *cells])
    header = ["Model", "Operator and operands", "Calls", "Each", "Share of ceiling", f"Gain on {LIBTORCH}"]
    rates = f"The ceilings are {number(operation_rate / 1e9)} GFLOP/s and {number(read_rate / 1e9)} GB/s."
    report.add("shapes", f"{rates}\n\n{markdown(header, rows)}")
