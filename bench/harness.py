"""Starts the runtimes' processes, compares their results and lets them take turns."""

import pickle
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from statistics import median
from typing import Any, NamedTuple, TypeVar

import numpy as np
from tqdm import tqdm

from bench.packages import OPTIMIZED, ROOT, Workload, exported, python_environment
from bench.peers import OURS, RUNTIMES, Array

BURST_SECONDS = 0.25
PAUSE_SECONDS = 0.05
T = TypeVar("T")


class Options(NamedTuple):
    threads: int
    rounds: int
    workloads: list[Workload]


def inputs_of(workload: Workload) -> list[Array]:
    with np.load(exported(f"{workload.package}.pt2").with_suffix(".npz")) as arrays:
        inputs = [arrays[f"model.0.in{i}"] for i in range(sum(key.startswith("model.0.in") for key in arrays))]
    return [np.resize(array, workload.tokens) for array in inputs] if workload.tokens else inputs


class Worker:
    """A process in which one runtime has loaded a model and called it once."""

    def __init__(self, peer: str, workload: Workload, inputs: list[Array] | None = None) -> None:
        self._label = f"{peer} on {workload.name}"
        path = exported(
            RUNTIMES[peer].file.format(stock=workload.package.removesuffix(OPTIMIZED), **workload._asdict())
        )
        inputs, env = inputs or inputs_of(workload), python_environment()
        command = [sys.executable, "-m", "bench.worker"]
        start = time.perf_counter()
        self._process = subprocess.Popen(command, cwd=ROOT, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.results, phases = self.ask(peer, str(path), inputs, workload.public)
        total = time.perf_counter() - start
        self.phases: dict[str, float] = {"Python and NumPy": total - sum(phases.values()), **phases, "total": total}

    def ask(self, *request: object) -> Any:
        """The result of a method of bench.worker.Session."""
        assert self._process.stdin and self._process.stdout
        try:
            pickle.dump(request, self._process.stdin)
            self._process.stdin.flush()
            return pickle.load(self._process.stdout)
        except (EOFError, BrokenPipeError):
            sys.exit(f"{self._label} stopped with status {self._process.wait()}")

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *exception: object) -> None:
        self._process.communicate()


def check_agreement(workload: Workload, workers: Mapping[str, Worker]) -> None:
    for peer, worker in workers.items():
        for ours, theirs in zip(workers[OURS].results, worker.results, strict=True):
            bound = workload.tolerance * max(1.0, float(np.abs(theirs).max()))
            message = f"{workload.name} differs from {peer}'s"
            np.testing.assert_allclose(ours, theirs, 0, bound, False, message, strict=True)


def progress(items: Iterable[T], label: str) -> Iterator[T]:
    yield from tqdm(list(items), desc=label, leave=False, disable=None)


def turns(players: Iterable[T], rounds: int, label: str) -> Iterator[T]:
    """Each goes first equally often. Before a turn is a pause, in which the last one's spinning threads fall asleep."""
    order = list(players)
    for player in progress((order[(i + j) % len(order)] for i in range(rounds) for j in range(len(order))), label):
        time.sleep(PAUSE_SECONDS)
        yield player


class Race(NamedTuple):
    """By runtime."""

    seconds: dict[str, float]  # the median
    peak_bytes: dict[str, int]
    errors: dict[str, float]  # of the first output beside the first runtime's, relative and in the 2-norm


def race(workload: Workload, runtimes: Iterable[str], rounds: int, inputs: list[Array] | None = None) -> Race:
    with ExitStack() as stack:
        workers = {name: stack.enter_context(Worker(name, workload, inputs)) for name in runtimes}
        times = time_calls(workers, rounds, workload.name)
        peaks = {name: worker.ask("memory")[0] for name, worker in workers.items()}
    reference = next(iter(workers.values())).results[0]
    errors = {name: relative_error(worker.results[0], reference) for name, worker in workers.items()}
    return Race({name: median(found) for name, found in times.items()}, peaks, errors)


def relative_error(result: Array, reference: Array) -> float:
    return float(np.linalg.norm(result - reference) / np.linalg.norm(reference))


def time_calls(workers: Mapping[T, Worker], rounds: int, label: str) -> dict[T, list[float]]:
    times: dict[T, list[float]] = {key: [] for key in workers}
    for key in turns(workers, rounds, label):
        times[key] += workers[key].ask("burst", BURST_SECONDS)
    return times
