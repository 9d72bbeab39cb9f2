"""Measures slimtensor beside libtorch, onnxruntime, OpenVINO, llama.cpp and ExecuTorch; see docs/benchmarks.md."""

import argparse
import os
import sys
from importlib.metadata import version
from importlib.util import find_spec

from bench.packages import ROOT, WORKLOADS, cpu_info

SECTIONS = [
    "models",
    "engines",
    "decoding",
    "conversations",
    "pt2e",
    "startup",
    "shims",
    "operators",
    "shapes",
    "scaling",
    "pte_open",
    "wheel",
]


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    names = [workload.name for workload in WORKLOADS]
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=SECTIONS, help="the benchmarks to run")
    parser.add_argument("--models", nargs="+", choices=names, default=names, help="for the benchmarks of whole models")
    parser.add_argument("--threads", type=positive, default=len(os.sched_getaffinity(0)), metavar="N")
    parser.add_argument("--rounds", type=positive, default=6, metavar="N", help="turns that each runtime gets")
    return parser.parse_args()


def main() -> None:
    arguments = parse()
    peers = ["onnxruntime", "openvino", "nncf", "llama_cpp", "ctranslate2"]
    if missing := next((name for name in peers if find_spec(name) is None), None):
        sys.exit(f"{missing} is missing. `make bench` installs it, as does `pip install -r requirements-bench.txt`.")
    os.environ["OMP_NUM_THREADS"] = str(arguments.threads)  # OpenMP reads it as it loads, so before these imports
    from importlib import import_module

    from bench import chart
    from bench.harness import Options, progress
    from bench.report import Report, markdown
    from slimtensor.abi import ffi, lib

    options = Options(arguments.threads, arguments.rounds, [w for w in WORKLOADS if w.name in arguments.models])
    report = Report()
    machine = f"{cpu_info('model name')}, {ffi.string(lib.slim_cpu_isa()).decode()}, {options.threads} threads"
    model = f"CPU family {cpu_info('cpu family')}, model {cpu_info('model' + chr(9))}"
    versions = ", ".join(f"{name} {version(name)}" for name in ["torch", "onnxruntime", "openvino", "llama-cpp-python", "ctranslate2"])
    setting = f"{machine} ({model}); Python {sys.version.split()[0]}, {versions}."
    report.add("machine", setting)
    for section in progress(arguments.only, "all"):
        import_module(f"bench.{section}").run(options, report)
    if report.targets:
        report.add("targets", markdown(["Measure", "Must be", "Found", "Holds"], report.targets))
    if set(arguments.only) == set(SECTIONS) and options.workloads == WORKLOADS:
        report.write(ROOT / "docs" / "benchmarks.md")
        (ROOT / "docs" / "speed.svg").write_text(chart.draw(report.bars, machine), "utf-8")
        report.write(ROOT / "docs" / "quantizing.md")
        print("\nWrote docs/benchmarks.md, docs/quantizing.md and docs/speed.svg.")
    if report.missed:
        sys.exit(f"Missed: {'; '.join(report.missed)}")


if __name__ == "__main__":
    main()
