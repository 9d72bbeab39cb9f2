"""Times a job on each runtime, and reports it."""

import sys
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from bench.harness.report import Report, duration, gain, markdown, megabytes, percent
from bench.harness.timing import Options, Runtime, median_times, started

MOST_ERROR = 0.5  # beyond which a runtime is not doing the same job


class Job(NamedTuple):
    block: str
    title: str
    runtimes: dict[str, Runtime]
    rivals: dict[str, str]  # for each peer, the one of ours that it is compared with
    least_gains: dict[str, float]  # the targets, by the name of ours
    measure: str  # of the error
    headlines: list[str]  # those of ours that the README shows


def gains_of(seconds: Mapping[str, float], rivals: Mapping[str, str]) -> dict[str, float]:
    """By peer, where both sides were timed."""
    return {peer: seconds[peer] / seconds[ours] for peer, ours in rivals.items() if {peer, ours} <= set(seconds)}


def race(job: Job, inputs: Any, error_of: Callable[[Any], float], options: Options, report: Report) -> dict[str, float]:
    """Gives the seconds."""
    with started(options.chosen(job.runtimes), inputs) as workers:
        seconds = median_times(workers, options.half_rounds)
        peaks = {name: worker.ask("memory")[0] for name, worker in workers.items()}
    errors = {name: error_of(worker.result) for name, worker in workers.items()}
    if not all(error <= MOST_ERROR for error in errors.values()):
        sys.exit(f"{job.title}: the results are too far from the expected ones: {errors}")

    gains = gains_of(seconds, job.rivals)
    larger = {job.rivals[peer] for peer in gains if peaks[job.rivals[peer]] > peaks[peer]}
    rows = []
    for name, time in seconds.items():
        memory = f"**{megabytes(peaks[name])}**" if name in larger else megabytes(peaks[name])
        rows.append([name, duration(time), gain(gains[name]) if name in gains else "", percent(errors[name]), memory])
    report.add(job.block, markdown(["Runtime", "Time", "slimtensor's gain", job.measure, "Memory"], rows))
    for ours in seconds:
        if peer := min((peer for peer in gains if job.rivals[peer] == ours), key=gains.__getitem__, default=None):
            if ours in job.least_gains:
                report.at_least(f"{job.title}, beside {peer}", job.least_gains[ours], gains[peer])
            if ours in job.headlines:
                report.headline(job.title, ours, peer, gains[peer])
    return seconds
