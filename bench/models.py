"""Time per call and memory of whole models."""

from contextlib import ExitStack
from statistics import geometric_mean, median

from bench.harness import Options, Worker, check_agreement, progress, time_calls
from bench.packages import BFLOAT16, EXPORTED_MODELS, LARGE_BATCH, MLP, REAL_MODELS, exported
from bench.peers import LIBTORCH, OTHERS, OURS, PEERS
from bench.report import Report, duration, gain, markdown, megabytes


def run(options: Options, report: Report) -> None:
    typical, peaks, time_rows, memory_rows = {}, {}, [], []
    for workload in progress((w for w in options.workloads if w not in EXPORTED_MODELS), "models"):
        with ExitStack() as stack:
            workers = {peer: stack.enter_context(Worker(peer, workload)) for peer in PEERS}
            check_agreement(workload, workers)
            times = time_calls(workers, options.rounds, workload.name)
            memory = {peer: worker.ask("memory") for peer, worker in workers.items()}
        seconds = typical[workload] = {peer: median(times[peer]) for peer in PEERS}
        gains = [f"{gain(seconds[p] / seconds[OURS])} ({min(times[p]) / min(times[OURS]):.2f})" for p in OTHERS]
        time_rows.append([workload.name, *map(duration, seconds.values()), *gains])
        peak = peaks[workload] = {peer: memory[peer][0] for peer in PEERS}
        if workload.package != MLP.package:
            size = exported(f"{workload.package}.pt2").stat().st_size
            cells = [f"{megabytes(most)} ({private / 1e6:.0f})" for most, private in memory.values()]
            memory_rows.append([workload.name, megabytes(size), *cells, *(gain(peak[p] / peak[OURS]) for p in OTHERS)])

    def speedups(peer: str) -> list[float]:
        return [typical[workload][peer] / typical[workload][OURS] for workload in REAL_MODELS]

    if set(REAL_MODELS) <= set(typical):
        means = [gain(geometric_mean(speedups(peer))) for peer in OTHERS]
        time_rows.insert(len(REAL_MODELS), ["geometric mean of those five", *[""] * len(PEERS), *means])
        report.at_least("Speed on the five models, geometric mean", 1.5, geometric_mean(speedups(LIBTORCH)))
        report.at_least("Speed on the five models, the least", 1.15, min(speedups(LIBTORCH)))
        share = max(peaks[workload][OURS] / peaks[workload][LIBTORCH] for workload in REAL_MODELS)
        report.target("Peak memory on the five models, the most", "at most 0.75×", f"{share:.2f}×", share <= 0.75)
        report.bars["time"] = {workload.name: typical[workload] for workload in REAL_MODELS}
        report.bars["memory"] = {workload.name: peaks[workload] for workload in REAL_MODELS}
    for workload, bound in [(LARGE_BATCH, 1.1), (BFLOAT16, 1.1), (MLP, 3)]:
        if workload in typical:
            report.at_least(f"Speed on {workload.name}", bound, typical[workload][LIBTORCH] / typical[workload][OURS])
    versus = [f"Gain on {peer}" for peer in OTHERS]
    report.add("time", markdown(["Model", *PEERS, *versus], time_rows))
    report.add("memory", markdown(["Model", "Package", *PEERS, *versus], memory_rows))
