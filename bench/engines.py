"""What export() writes, at each precision, beside the engines that optimise a whole graph."""

import sys
from statistics import geometric_mean

from bench.harness import Options, Race, progress, race
from bench.packages import EXPORTED_MODELS as MODELS
from bench.packages import cpu_info
from bench.peers import NNCF, ONNXRUNTIME, OPENVINO, OPENVINO_DEFAULT, OURS
from bench.report import Report, duration, gain, markdown

# For each of ours: its peers, of which the fastest counts, and the least gain in the geometric mean and for any model.
CONTESTS = {
    OURS: ([ONNXRUNTIME, OPENVINO], 1.15, 1.0),
    "bfloat16": ([OPENVINO_DEFAULT], 1.1, 0.85),
    "int8": ([NNCF], 1.2, 0.9),
}


def gain_of(found: Race, ours: str) -> float:
    return min(found.seconds[peer] for peer in CONTESTS[ours][0]) / found.seconds[ours]


def exact_row(found: Race) -> list[str]:
    seconds = found.seconds
    return [duration(seconds[OURS]), *(gain(seconds[peer] / seconds[OURS]) for peer in CONTESTS[OURS][0])]


def rounded_row(found: Race, ours: str) -> list[str]:
    timed = (f"{duration(found.seconds[name])} ({found.errors[name]:.2g})" for name in (ours, *CONTESTS[ours][0]))
    return [*timed, gain(gain_of(found, ours))]


def run(options: Options, report: Report) -> None:
    runtimes, races = [name for ours, (peers, *_) in CONTESTS.items() for name in (ours, *peers)], {}
    for workload in progress((w for w in MODELS if w in options.workloads), "engines"):
        races[workload.onnx] = found = race(workload, runtimes, options.rounds)
        if not max(found.errors[peer] for peer in CONTESTS[OURS][0]) <= workload.tolerance:
            sys.exit(f"The results of {workload.name} differ: {found.errors}")
    if not races:
        return
    gains = {ours: [gain_of(found, ours) for found in races.values()] for ours in CONTESTS}
    means = {ours: gain(geometric_mean(each)) for ours, each in gains.items()}

    header = ["Model", OURS, *(f"Gain on {peer}" for peer in CONTESTS[OURS][0])]
    table = markdown(header, ([name, *exact_row(found)] for name, found in races.items()))
    machine = report.blocks["machine"]
    report.add("engines", f"{machine}\n\n{table}\n\nThe geometric mean of the gains on the faster is {means[OURS]}.")
    rows = [[name, *rounded_row(found, "bfloat16"), *rounded_row(found, "int8")] for name, found in races.items()]
    rows.append(["geometric mean", "", "", means["bfloat16"], "", "", means["int8"]])
    table = markdown(["Model", "bfloat16", OPENVINO_DEFAULT, "Gain", "int8", NNCF, "Gain"], rows)
    report.add("precisions", f"{machine}\n\n{table}")

    for ours, (peers, mean, least) in CONTESTS.items():
        # Without the dot product, OpenVINO's default is float32.
        if len(races) == len(MODELS) and (ours != "bfloat16" or "avx512_bf16" in cpu_info("flags")):
            measure = f"{'float32' if ours == OURS else ours} beside {' and '.join(peers)}"
            report.at_least(f"{measure}, geometric mean", mean, geometric_mean(gains[ours]))
            report.at_least(f"{measure}, the least", least, min(gains[ours]))
