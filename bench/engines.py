"""What export() writes, in float32, beside the engines that optimise a whole graph."""

import sys
from statistics import geometric_mean

from bench.harness import Options, progress, race
from bench.packages import EXPORTED_MODELS as MODELS
from bench.peers import LIBTORCH, ONNXRUNTIME, OPENVINO, OURS
from bench.report import Report, duration, gain, markdown


def run(options: Options, report: Report) -> None:
    runtimes, rows, gains = [OURS, LIBTORCH, ONNXRUNTIME, OPENVINO], [], []
    for workload in progress((w for w in MODELS if w in options.workloads), "engines"):
        seconds, _, errors = race(workload, runtimes, options.rounds)
        if not max(errors.values()) <= workload.tolerance:
            sys.exit(f"The results of {workload.name} differ: {errors}")
        gains.append(min(seconds[ONNXRUNTIME], seconds[OPENVINO]) / seconds[OURS])
        rows.append(
            [workload.onnx, duration(seconds[OURS]), *(gain(seconds[peer] / seconds[OURS]) for peer in runtimes[1:])]
        )
    report.add("engines", markdown(["Model", OURS, *(f"Gain on {peer}" for peer in runtimes[1:])], rows))
    if len(gains) == len(MODELS):
        report.at_least("float32 beside the faster engine, geometric mean", 1.15, geometric_mean(gains))
        report.at_least("float32 beside the faster engine, the least", 0.95, min(gains))
