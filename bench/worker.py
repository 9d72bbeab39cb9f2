"""The process of one runtime: `python -m bench.worker PEER PACKAGE`.

It writes its first results, then times a burst of calls for each duration that it reads. Messages are pickled.
"""

import importlib
import os
import pickle
import sys
import time
from pathlib import Path

import numpy as np

from bench.peers import PEERS, Run, inputs_of


def burst(run: Run, seconds: float) -> list[float]:
    run()  # wakes the threads and refills the caches after the other runtimes' turns
    times: list[float] = []
    end = time.perf_counter() + seconds
    while (start := time.perf_counter()) < end or len(times) < 2:
        run()
        times.append(time.perf_counter() - start)
    return times


def main(name: str, package: Path) -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a runtime prints stays out of the replies

    def reply(message: object) -> None:
        pickle.dump(message, replies)
        replies.flush()

    peer, inputs = PEERS[name], inputs_of(package)
    start = time.perf_counter()
    module = importlib.import_module(peer.module)
    imported = time.perf_counter()
    run = peer.load(module, package, inputs)
    loaded = time.perf_counter()
    results = [np.asarray(result) for result in run()]
    phases = {"import": imported - start, "load": loaded - imported, "first call": time.perf_counter() - loaded}
    reply((results, phases))
    for line in sys.stdin:
        reply(burst(run, float(line)))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
