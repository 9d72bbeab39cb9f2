"""Time from the start of a process to minilm's first result."""

from statistics import median

from bench.harness import Options, Worker, check_agreement, turns
from bench.packages import REAL_MODELS
from bench.peers import LIBTORCH, OTHERS, OURS, PEERS
from bench.report import Report, duration, gain, markdown


def run(options: Options, report: Report) -> None:
    workload = REAL_MODELS[0]
    workers: dict[str, list[Worker]] = {peer: [] for peer in PEERS}
    for peer in turns(PEERS, options.rounds + 1, "start-up"):
        with Worker(peer, workload) as worker:
            workers[peer].append(worker)
    first = {peer: workers[peer].pop(0) for peer in PEERS}  # they filled the page and bytecode caches
    check_agreement(workload, first)
    phases = {
        phase: {peer: median(worker.phases[phase] for worker in workers[peer]) for peer in PEERS}
        for phase in first[OURS].phases
    }
    rows = [
        [phase, *map(duration, seconds.values()), *(gain(seconds[peer] / seconds[OURS]) for peer in OTHERS)]
        for phase, seconds in phases.items()
    ]
    report.add("startup", markdown(["Phase", *PEERS, *(f"Gain on {peer}" for peer in OTHERS)], rows))
    report.at_least("Process start to minilm's first result", 10, phases["total"][LIBTORCH] / phases["total"][OURS])
    report.bars["startup"] = {workload.name: phases["total"]}
