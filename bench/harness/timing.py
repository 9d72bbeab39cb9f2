"""Starts a process for each runtime, and lets them take turns."""

import pickle
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple, TypeVar

import numpy as np
from tqdm import tqdm

from bench.harness.cache import ROOT, python_environment
from bench.harness.worker import Loader, Run, burst

BURST_SECONDS = 0.1  # short, since a shared machine's speed changes within seconds
PAUSE_SECONDS = 0.05
T = TypeVar("T")


class Runtime(NamedTuple):
    """One way to run one model."""

    module: str
    load: Loader
    file: Callable[[], Path | str]  # which makes it, if it is missing
    variables: Mapping[str, str] = {}  # of the environment


class Options(NamedTuple):
    rounds: int
    models: list[str]  # all, if empty
    runtimes: list[str]  # parts of their names; all, if empty

    @property
    def half_rounds(self) -> int:
        """For turns that take a second or more."""
        return (self.rounds + 1) // 2

    def wants(self, model: str) -> bool:
        return not self.models or model in self.models

    def chosen(self, runtimes: Mapping[str, T]) -> dict[str, T]:
        parts = [part.lower() for part in self.runtimes] or [""]
        return {name: each for name, each in runtimes.items() if any(part in name.lower() for part in parts)}


class Worker:
    """A process in which a runtime has loaded a model and called it once."""

    def __init__(self, runtime: Runtime, inputs: Any) -> None:
        path, variables = str(runtime.file()), python_environment() | dict(runtime.variables)
        self._label = f"{runtime.module} on {path}"
        command = [sys.executable, "-c", "from bench.harness.worker import serve; serve()"]
        start = time.perf_counter()
        self._process = subprocess.Popen(
            command, cwd=ROOT, env=variables, stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        self.result, phases = self.ask("open", runtime.module, runtime.load, path, inputs)
        total = time.perf_counter() - start
        self.phases: dict[str, float] = {"Python and NumPy": total - sum(phases.values()), **phases, "Total": total}

    def ask(self, *request: object) -> Any:
        """The result of a method of worker.Session."""
        assert self._process.stdin and self._process.stdout
        try:
            pickle.dump(request, self._process.stdin)
            self._process.stdin.flush()
            return pickle.load(self._process.stdout)
        except (EOFError, BrokenPipeError):
            sys.exit(f"{self._label} stopped with status {self._process.wait()}")

    def burst(self, seconds: float) -> list[float]:
        return list(self.ask("apply", burst, seconds))

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *exception: object) -> None:
        self._process.communicate()


@contextmanager
def started(runtimes: Mapping[str, Runtime], inputs: Any) -> Iterator[dict[str, Worker]]:
    with ExitStack() as stack:
        yield {name: stack.enter_context(Worker(runtime, inputs)) for name, runtime in runtimes.items()}


def progress(items: Iterable[T], label: str) -> Iterator[T]:
    yield from tqdm(list(items), desc=label, leave=False, disable=None)


def turns(players: Iterable[T], rounds: int) -> Iterator[T]:
    """The first to go changes. Before a turn is a pause, in which the last one's spinning threads fall asleep."""
    order = list(players)
    for player in progress((order[(i + j) % len(order)] for i in range(rounds) for j in range(len(order))), "turns"):
        time.sleep(PAUSE_SECONDS)
        yield player


def bursts(workers: Mapping[str, Worker], rounds: int) -> dict[str, list[list[float]]]:
    found: dict[str, list[list[float]]] = {name: [] for name in workers}
    for name in turns(workers, rounds):
        found[name].append(workers[name].burst(BURST_SECONDS))
    return found


def median_times(workers: Mapping[str, Worker], rounds: int) -> dict[str, float]:
    """Each round counts the same, though a fast one has more calls."""
    return {name: median(map(median, each)) for name, each in bursts(workers, rounds).items()}


def least_times(runs: Mapping[str, Run], rounds: int) -> dict[str, float]:
    """For single operators, which are called in this process."""
    least = dict.fromkeys(runs, float("inf"))
    for name in turns(runs, rounds):
        least[name] = min(least[name], *burst(runs[name], BURST_SECONDS / 5))
    return least


def relative_error(result: Any, expected: Any) -> float:
    """In the 2-norm."""
    return float(np.linalg.norm(np.subtract(result, expected)) / np.linalg.norm(expected))
