"""How the microbenchmarks are timed, and their summary."""

import collections
import itertools
import time

import pytest
import torch
from cudasim import control

import slimtensor as st

OURS = "Tensor", "cffi", "ctypes"
ROUNDS, ROUND_SECONDS = 15, 0.002


def pytest_configure(config):
    if control.active() and not config.getoption("benchmark_disable"):
        raise pytest.UsageError("the simulator's times mean nothing; give --benchmark-disable to run each once")
    if config.getoption("benchmark_columns") is None:
        config.option.benchmark_columns = ["median", "min", "iqr"]
    if torch.cuda.is_available():
        torch.cuda.init()


class GpuClock:
    """Seconds on the GPU's own clock, once it has run what is queued."""

    def __init__(self):
        self._origin = st.cuda.Event().record()

    def __call__(self):
        return self._origin.elapsed_time(st.cuda.Event().record()) / 1e3


@pytest.fixture
def timed(benchmark):
    """Times an action in rounds of many calls, on a GPU between two events. Returns its result."""

    def run(action, group, interface, on_gpu=False):
        benchmark.group, benchmark.extra_info["interface"] = group, interface
        if benchmark.disabled:
            return benchmark(action)
        result = action()
        clock = GpuClock() if on_gpu else time.perf_counter
        start = clock()
        for _ in range(3):
            action()
        calls = max(int(3 * ROUND_SECONDS / (clock() - start)), 3)
        benchmark._timer = clock  # its public options can choose a clock only for a whole run
        benchmark.pedantic(action, rounds=ROUNDS, iterations=calls, warmup_rounds=1)
        return result

    return run


def pytest_terminal_summary(terminalreporter, config):
    """Each group's medians on one line, with the gain of `Tensor` on the fastest peer, the worst first."""
    groups = collections.defaultdict(dict)
    for each in config._benchmarksession.benchmarks:
        if each and "interface" in each.extra_info:
            groups[each.group][each.extra_info["interface"]] = each.stats.median
    names = list(dict.fromkeys(itertools.chain(OURS, *groups.values())))
    gains = {
        group: min(seconds for name, seconds in times.items() if name not in OURS) / times["Tensor"]
        for group, times in groups.items()
        if "Tensor" in times and times.keys() - set(OURS)
    }
    if gains:
        terminalreporter.write_line(f"| µs | {' | '.join(names)} | Gain |\n{'|---' * (len(names) + 2)}|")
    for group in sorted(gains, key=gains.get):
        cells = (f"{groups[group][name] * 1e6:.2f}" if name in groups[group] else "" for name in names)
        terminalreporter.write_line(f"| {group} | {' | '.join(cells)} | {gains[group]:.2f}× |")
