"""Times calls in this process, and prints each row as it is found, since a deadline may end the run."""

import statistics
import time
from collections.abc import Callable, Mapping

ROUNDS = 7
SECONDS_PER_ROUND = 0.02


def measure(
    contenders: Mapping[str, Callable[[], object]], wait: Callable[[], object], least_calls: int = 3
) -> dict[str, float]:
    """Seconds for a call: the median of interleaved rounds. wait() returns when all calls so far have ended."""

    def seconds_per_call(action: Callable[[], object], calls: int) -> float:
        wait()
        start = time.perf_counter()
        for _ in range(calls):
            action()
        wait()
        return (time.perf_counter() - start) / calls

    warm = {name: min(seconds_per_call(run, least_calls) for _ in range(2)) for name, run in contenders.items()}
    calls = {name: max(least_calls, int(SECONDS_PER_ROUND / seconds)) for name, seconds in warm.items()}
    rounds = [{name: seconds_per_call(run, calls[name]) for name, run in contenders.items()} for _ in range(ROUNDS)]
    return {name: statistics.median(times[name] for times in rounds) for name in contenders}


def row(*cells: object) -> None:
    print("", *cells, "", sep=" | ", flush=True)


def heading(*cells: str) -> None:
    row(*cells)
    row(*["---"] * len(cells))
