"""Measures slimtensor beside other runtimes; see docs/benchmarks.md. A run of everything rewrites the pages."""

import argparse
import os
import pkgutil
import sys
from importlib.metadata import PackageNotFoundError, version

from bench.harness.cache import ROOT, cpu_info
from bench.harness.report import Report, markdown, megabytes
from bench.harness.timing import Options, progress
from bench.models import chart
from bench.models.calls import TITLES

# Those that run a library in this process come last, so that its threads and memory are not there for the others.
SECTIONS = {
    "embedding": "jobs.embedding:run",
    "translation": "jobs.generation:run_translation",
    "speech": "jobs.generation:run_speech",
    "chat": "jobs.generation:run_chat",
    "decoding": "jobs.decoding:run",
    "models": "models.calls:run",
    "startup": "models.startup:run",
    "pte": "models.startup:run_pte",
    "busy": "models.busy:run",
    "shapes": "models.shapes:run",
    "shims": "micro.shims:run",
    "operators": "micro.operators:run",
}
PAGES = [
    "README.md",
    *(f"docs/{name}.md" for name in ["benchmarks", "quantizing", "deploying", "internals/operator-speed"]),
]
PEERS = ["torch", "transformers", "onnxruntime", "openvino", "nncf", "ctranslate2", "llama-cpp-python"]
MOST_WHEEL_BYTES = 10_000_000


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=[], help="the sections to run")
    parser.add_argument("--models", nargs="+", choices=TITLES, default=[], help="for the sections models and shapes")
    parser.add_argument(
        "--runtimes",
        nargs="+",
        default=[],
        metavar="PART",
        help="those whose names have such a part, as int8 or openvino",
    )
    parser.add_argument("--threads", type=positive, default=len(os.sched_getaffinity(0)), metavar="N")
    parser.add_argument("--rounds", type=positive, default=10, metavar="N", help="turns of a runtime; jobs get half")
    return parser.parse_args()


def describe_machine(threads: int, report: Report) -> None:
    try:
        versions = ", ".join(f"{name} {version(name)}" for name in PEERS)
    except PackageNotFoundError as error:
        sys.exit(f"{error}. `make bench` installs it, as does `pip install -r requirements-bench.txt`.")
    flags = cpu_info("flags").split()
    names = {"avx2": "AVX2", "avx512f": "AVX-512", "avx512_vnni": "VNNI", "avx512_bf16": "BF16", "amx_tile": "AMX"}
    abilities = ", ".join(name for flag, name in names.items() if flag in flags)
    processor = f"{cpu_info('model name')} (family {cpu_info('cpu family')}, model {cpu_info('model')}; {abilities})"
    report.blocks["processor"] = f"{processor}, {threads} threads"
    report.add("machine", f"{report.blocks['processor']}.\nPython {sys.version.split()[0]}, {versions}.")


def write_pages(report: Report) -> None:
    table = markdown(["Measure", "slimtensor", "Peer", "Gain"], report.headlines)
    report.blocks["headlines"] = f"On {report.blocks['processor']}:\n\n{table}"
    for page in PAGES:
        report.write(ROOT / page)
    (ROOT / "docs" / "speed.svg").write_text(chart.draw(report.bars, report.blocks["processor"]), "utf-8")
    print(f"\nWrote {', '.join(PAGES)} and docs/speed.svg.")


def main() -> None:
    arguments, report = parse(), Report()
    whole = not (arguments.only or arguments.models or arguments.runtimes)
    os.environ["OMP_NUM_THREADS"] = str(arguments.threads)  # OpenMP reads it as it loads, so before a section's import
    describe_machine(arguments.threads, report)
    if whole:
        sizes = [wheel.stat().st_size for wheel in ROOT.glob("dist/slimtensor-*.whl")]
        size = max(sizes) if sizes else sys.exit("dist/ has no wheel to measure. `make wheel` builds one.")
        report.target(
            "Size of the wheel", f"at most {megabytes(MOST_WHEEL_BYTES)}", megabytes(size), size <= MOST_WHEEL_BYTES
        )
    options = Options(arguments.rounds, arguments.models, arguments.runtimes)
    for section in progress(arguments.only or (["models"] if arguments.models else SECTIONS), "sections"):
        pkgutil.resolve_name(f"bench.{SECTIONS[section]}")(options, report)
    if report.targets:
        report.add("targets", markdown(["Measure", "Must be", "Found", "Holds"], report.targets))
    if whole:
        write_pages(report)
    if report.missed:
        sys.exit(f"Missed: {'; '.join(report.missed)}")


if __name__ == "__main__":
    main()
