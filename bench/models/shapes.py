"""Each product, convolution and attention of the models, as a share of what the machine can compute or read."""

import ctypes
from collections import Counter, defaultdict
from pathlib import Path
from statistics import median

import numpy as np

from bench.harness.cache import compiled, shim_libraries
from bench.harness.report import Report, duration, gain, markdown, number
from bench.harness.timing import BURST_SECONDS, Options, progress, started, turns
from bench.models import catalog
from bench.models.catalog import LIBTORCH, STOCK
from bench.models.shim_timer import Shape, Trace, traced

HERE = Path(__file__).parent


def ceilings() -> tuple[float, float]:
    """The best rates of float32 operations and of bytes read from memory."""
    library = ctypes.CDLL(str(compiled(HERE / "ceilings.c", "-march=native", "-fopenmp", "-ffp-contract=fast")))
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
    timer, rows = str(compiled(HERE / "shim_timer.c", "-ldl")), []
    libraries = dict(zip([STOCK, LIBTORCH], shim_libraries().values(), strict=True))
    for model in progress(filter(options.wants, catalog.STOCK_MODELS), "shapes"):
        samples: dict[tuple[str, Shape], list[float]] = defaultdict(list)
        both = {name: catalog.runtimes_of(model)[name] for name in libraries}
        with started(both, catalog.samples(model)[0][0]) as workers:
            for peer in turns(workers, options.half_rounds):
                traces: list[Trace] = workers[peer].ask("apply", traced, timer, str(libraries[peer]), BURST_SECONDS)
                for shape, seconds in (entry for trace in traces for entry in trace):
                    samples[peer, shape].append(seconds)
        for index, (shape, count) in enumerate(Counter(shape for shape, _ in traces[0]).items()):
            ours, theirs = median(samples[STOCK, shape]), median(samples[LIBTORCH, shape])
            least, limit = max(
                (shape.operations() / operation_rate, "FMA"), (shape.fetched_bytes() / read_rate, "memory")
            )
            cells = [str(shape), str(count), duration(ours), f"{least / ours:.0%} of {limit}", gain(theirs / ours)]
            rows.append(["" if index else model, *cells])
    header = ["Model", "Operator and operands", "Calls", "Each", "Share of ceiling", "Gain on libtorch"]
    rates = f"The ceilings are {number(operation_rate / 1e9)} GFLOP/s and {number(read_rate / 1e9)} GB/s."
    report.add("shapes", f"{rates}\n\n{markdown(header, rows)}")
