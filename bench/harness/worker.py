"""The process of one runtime. It answers pickled requests, each the name of a method of Session and its arguments.

Its imports are few, as are those of the modules that define loaders, since its start is timed.
"""

import importlib
import os
import pickle
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]
Run = Callable[[], Any]  # what is timed
Bind = Callable[[Any], Run]  # prepares a call on some inputs
Loader = Callable[[Any, str], Bind]  # takes the runtime's module and the model's path


def threads() -> int:
    return int(os.environ["OMP_NUM_THREADS"])


def burst(run: Run, seconds: float) -> list[float]:
    """The timing loop: the time of each call. The first refills the caches, so it counts only if it is the only one."""
    times: list[float] = []
    end = time.perf_counter() + seconds
    while (start := time.perf_counter()) < end or not times:
        run()
        times.append(time.perf_counter() - start)
    return times[1:] or times


class Session:
    _bind: Bind
    _run: Run

    def open(self, module: str, load: Loader, path: str, inputs: Any) -> tuple[Any, dict[str, float]]:
        """The first result, and the seconds of each phase before it."""
        start = time.perf_counter()
        runtime = importlib.import_module(module)
        imported = time.perf_counter()
        self._bind = load(runtime, path)
        self._run = self._bind(inputs)
        loaded = time.perf_counter()
        result = self._run()
        phases = {"Import": imported - start, "Load": loaded - imported, "First call": time.perf_counter() - loaded}
        return result, phases

    def call(self, inputs: Any) -> Any:
        """The result for these inputs, which are the ones that are timed from now on."""
        self._run = self._bind(inputs)
        return self._run()

    def apply(self, function: Callable[..., Any], *arguments: object) -> Any:
        return function(self._run, *arguments)

    def memory(self) -> tuple[int, int]:
        """Bytes at the peak, and those that no other process could share now. Both include all of each memfd."""
        with open("/proc/self/status") as file:
            status = {line.split(":")[0]: int(line.split()[1]) * 1024 for line in file if line.endswith("kB\n")}
        with os.scandir("/proc/self/fd") as entries:
            files = [entry.stat() for entry in entries if os.readlink(entry).startswith("/memfd:")]
        memfd = sum({file.st_ino: file.st_blocks * 512 for file in files}.values())
        return status["VmHWM"] + memfd, status["RssAnon"] + memfd


class Replies(pickle.Pickler):
    """Sends a torch tensor as an array, so that the reader needs no torch."""

    def reducer_override(self, value: Any) -> Any:
        return value.numpy().__reduce__() if type(value).__name__ == "Tensor" else NotImplemented


def serve() -> None:
    replies, session = os.fdopen(os.dup(1), "wb"), Session()
    os.dup2(2, 1)  # whatever a runtime prints stays out of the replies
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        method, *arguments = pickle.load(sys.stdin.buffer)
        Replies(replies).dump(getattr(session, method)(*arguments))
        replies.flush()
