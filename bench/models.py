"""Time per call of whole models, beside libtorch's runner on the same package.

Each runtime has a process of its own, so none shares an OpenMP pool, an allocator or a setting with another. They take
turns at bursts of calls, with a pause between turns in which the last one's spinning threads fall asleep. A time is
the median of all calls; a speed-up is the ratio of two, and in brackets of the fastest calls, which noise moves less.
The first results must agree.
"""

import time
from contextlib import ExitStack
from pathlib import Path
from statistics import geometric_mean, median

from tqdm import trange

from bench import packages
from bench.harness import OTHERS, Worker, check_agreement, machine, row, save, turns
from bench.peers import OURS, PEERS

BURST_SECONDS = 0.25
PAUSE_SECONDS = 0.05
Times = dict[str, list[float]]


def measure(package: Path, threads: int, rounds: int) -> Times:
    times: Times = {peer: [] for peer in PEERS}
    with ExitStack() as stack:
        workers = {peer: stack.enter_context(Worker(peer, package, threads)) for peer in PEERS}
        check_agreement(package.stem, {peer: worker.results for peer, worker in workers.items()})
        for index in trange(rounds, desc=package.stem, leave=False, disable=None):
            for peer in turns(index):
                time.sleep(PAUSE_SECONDS)
                times[peer] += workers[peer].burst(BURST_SECONDS)
    return times


def speedup(times: Times, peer: str) -> float:
    return median(times[peer]) / median(times[OURS])


def main() -> None:
    parser = packages.parser(__doc__, rounds=8)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: {' '.join(packages.MODELS)}")
    options = parser.parse_args()
    if options.packages is None and (unknown := set(options.names) - set(packages.MODELS)):
        parser.error(f"unknown model {', '.join(sorted(unknown))}; the models are {', '.join(packages.MODELS)}")
    found = {name: packages.find(name, options.packages) for name in options.names or packages.MODELS}

    print(f"Time per call on {machine(options)}")
    print(row("", [f"{peer}, ms" for peer in PEERS] + [f"speed-up on {peer}" for peer in OTHERS]))
    measured = {}
    for name, package in found.items():
        times = measured[name] = measure(package, options.threads, options.rounds)
        ratios = [f"{speedup(times, peer):.2f}x ({min(times[peer]) / min(times[OURS]):.2f}x)" for peer in OTHERS]
        print(row(name, [f"{median(times[peer]) * 1e3:.4g}" for peer in PEERS] + ratios), flush=True)
    if set(packages.REAL_MODELS) <= set(measured):
        means = [geometric_mean(speedup(measured[name], peer) for name in packages.REAL_MODELS) for peer in OTHERS]
        print(row("real models, geomean", [""] * len(PEERS) + [f"{mean:.2f}x" for mean in means]))
    save(options, measured)


if __name__ == "__main__":
    main()
