"""Starts the runtimes' processes, compares their results and reports."""

import argparse
import json
import os
import pickle
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from bench.packages import ROOT, cpu_info
from bench.peers import OURS, PEERS, Array

OTHERS = [peer for peer in PEERS if peer != OURS]
TOLERANCE = 1e-4  # of the largest expected value


class Worker:
    """A process in which one runtime has loaded a package and called it once."""

    def __init__(self, peer: str, package: Path, threads: int) -> None:
        self._label = f"{peer} on {package.name}"
        command = [sys.executable, "-m", "bench.worker", peer, str(package)]
        # NumPy's BLAS does no work here, and its idle threads would spin at start-up.
        env = {**os.environ, "OMP_NUM_THREADS": str(threads), "OPENBLAS_NUM_THREADS": "1"}
        self._process = subprocess.Popen(command, cwd=ROOT, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.results, self.phases = self._reply()

    def _reply(self) -> Any:
        assert self._process.stdout
        try:
            return pickle.load(self._process.stdout)
        except EOFError:
            sys.exit(f"{self._label} stopped with status {self._process.wait()}")

    def burst(self, seconds: float) -> list[float]:
        """The time of each call in a burst."""
        assert self._process.stdin
        self._process.stdin.write(f"{seconds}\n".encode())
        self._process.stdin.flush()
        return list(self._reply())

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *exception: object) -> None:
        self._process.communicate()


def check_agreement(name: str, results: Mapping[str, list[Array]]) -> None:
    for peer in OTHERS:
        for ours, theirs in zip(results[OURS], results[peer], strict=True):
            bound = TOLERANCE * max(1.0, float(np.abs(theirs).max()))
            np.testing.assert_allclose(ours, theirs, 0, bound, False, f"{name} differs from {peer}'s", strict=True)


def turns(index: int) -> list[str]:
    """The runtimes' order in a round: each goes first equally often."""
    peers = list(PEERS)
    return peers[index % len(peers) :] + peers[: index % len(peers)]


def machine(options: argparse.Namespace) -> str:
    return f"{cpu_info('model name')}, {options.threads} threads"


def row(label: str, cells: list[str]) -> str:
    return f"{label:22}" + "".join(f"{cell:>22}" for cell in cells)


def save(options: argparse.Namespace, measurements: object) -> None:
    if options.json:
        options.json.write_text(json.dumps({"machine": machine(options), "seconds": measurements}))
