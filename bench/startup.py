"""Time from the start of a process to minilm's first result, beside libtorch's runner on the same package.

The runtimes take turns, after a round that fills the page cache and is not counted. Times are medians. "Python, NumPy"
is what a process spends before it imports its runtime. The process's exit is not counted.
"""

import time
from statistics import median

from tqdm import trange

from bench import packages
from bench.harness import OTHERS, Worker, check_agreement, machine, row, save, turns
from bench.peers import OURS, PEERS


def main() -> None:
    options = packages.parser(__doc__, rounds=5).parse_args()
    package = packages.find("minilm", options.packages)
    samples: dict[str, list[dict[str, float]]] = {peer: [] for peer in PEERS}
    for index in trange(options.rounds + 1, desc="start-up", leave=False, disable=None):
        results = {}
        for peer in turns(index):
            start = time.perf_counter()
            with Worker(peer, package, options.threads) as worker:
                total = time.perf_counter() - start
            results[peer] = worker.results
            if index:
                before = total - sum(worker.phases.values())
                samples[peer].append({"Python, NumPy": before, **worker.phases, "total": total})
        check_agreement(package.stem, results)

    def typical(peer: str, phase: str) -> float:
        return median(sample[phase] for sample in samples[peer])

    print(f"From process start to minilm's first result on {machine(options)}")
    print(row("", [f"{peer}, ms" for peer in PEERS] + [f"speed-up on {peer}" for peer in OTHERS]))
    for phase in samples[OURS][0]:
        ratios = [f"{typical(peer, phase) / typical(OURS, phase):.1f}x" for peer in OTHERS]
        print(row(phase, [f"{typical(peer, phase) * 1e3:.0f}" for peer in PEERS] + ratios))
    save(options, samples)


if __name__ == "__main__":
    main()
