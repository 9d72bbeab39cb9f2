"""Models loaded with a precision, beside onnxruntime's quantize_dynamic."""

from statistics import geometric_mean

from bench.harness import Options, progress, race
from bench.packages import EXPORTED_MODELS, cpu_info
from bench.peers import DYNAMIC, OURS, PRECISIONS
from bench.report import Report, gain, markdown

MODELS = [workload for workload in EXPORTED_MODELS if workload.onnx in ("minilm", "distilgpt2", "whisper_tiny_encoder")]
(RESNET,) = (workload for workload in EXPORTED_MODELS if workload.onnx == "resnet50")


def run(options: Options, report: Report) -> None:
    runtimes, rows, gains, ratios = [OURS, *PRECISIONS, DYNAMIC], [], [], []
    for workload in progress((w for w in MODELS if w in options.workloads), "int8"):
        seconds, _, errors = race(workload, runtimes, options.rounds)
        gains.append(seconds[DYNAMIC] / seconds["int8"])
        ratios.append(errors["int8"] / errors[DYNAMIC])
        cells = [f"{gain(seconds[OURS] / seconds[name])} ({errors[name]:.2g})" for name in runtimes[1:]]
        if workload.onnx == "whisper_tiny_encoder":
            report.at_least("Whisper's encoder at int8 beside quantize_dynamic", 1, gains[-1])
        rows.append([workload.onnx, *cells, gain(gains[-1])])
    report.add("int8", markdown(["Model", *runtimes[1:], "Gain of int8 on it"], rows))
    if len(gains) == len(MODELS):
        report.at_least("int8 beside quantize_dynamic, geometric mean", 1, geometric_mean(gains))
        report.at_most("int8's error over quantize_dynamic's, the most", 1, max(ratios), "×")
    if RESNET in options.workloads:
        seconds, _, errors = race(RESNET, [OURS, "int8"], options.rounds)
        row = [gain(seconds[OURS] / seconds["int8"]), f"{errors['int8']:.2g}"]
        report.add("convolutions", markdown(["Model", "Gain of int8 on float32", "Error"], [[RESNET.onnx, *row]]))
        least = 1.6 if "vnni" in cpu_info("flags") else 1.1
        report.at_least("ResNet-50 at int8 beside float32", least, seconds[OURS] / seconds["int8"])
        report.at_most("ResNet-50's error at int8", 0.06, errors["int8"], "")
