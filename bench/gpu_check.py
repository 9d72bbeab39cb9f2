"""Runs the CUDA checks, tests and benchmarks in stages, the most valuable first, and writes a report as they go.

On the simulator it is a rehearsal: the report says so, and has no time of a GPU's.
"""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, TextIO

import torch

import slimtensor as st

ROOT = Path(__file__).parent.parent
STAGE_SECONDS = 470
PYTHON = [sys.executable, "-u", "-m"]
DOCTOR = [*PYTHON, "slimtensor", "doctor", "--check"]


class Stage(NamedTuple):
    title: str
    command: Sequence[str]
    is_markdown: bool = False
    needs_gpu: bool = False


def tests(title: str, *patterns: str) -> Stage:
    files = [str(path.relative_to(ROOT)) for pattern in patterns for path in sorted(ROOT.glob(f"tests/cuda/{pattern}"))]
    return Stage(title, [*PYTHON, "pytest", "-q", "--tb=short", "-rfEs", "-p", "no:cacheprovider", *files])


def stages() -> dict[str, Stage]:
    def model(title: str, name: str) -> Stage:
        return Stage(title, [*PYTHON, "bench.gpu_models", name], is_markdown=True)

    def sanitizer(tool: str) -> Stage:
        command = ["compute-sanitizer", f"--tool={tool}", "--report-api-errors=no", "--error-exitcode=1", *DOCTOR]
        return Stage(f"compute-sanitizer's {tool}", command, needs_gpu=True)

    exports = [str(len(os.sched_getaffinity(0))), "cuda", "cuda_graphs"]
    exports += ["cuda_ops"] * (torch.__version__ >= "2.14")  # an older torch cannot compile one of those
    named = {
        "doctor": Stage("Every operator, copy and fast path against the CPU", DOCTOR),
        "interop": tests("Tests with torch and CuPy", "test_interop.py"),
        "exports": Stage("The tests' packages, exported on all cores", [*PYTHON, "support.cases.prepare", *exports]),
        "models": tests("Tests of models, memory and streams", "test_models.py", "test_runtime.py"),
        "graphs": tests("Tests of graphs", "test_graphs.py", "test_capture.py"),
        "bert": model("BERT-base, float16", "bert"),
        "llama": model("A Llama step, float16", "llama"),
        "resnet50": model("ResNet-50, float32", "resnet50"),
    }
    taken = {part for stage in named.values() for part in stage.command}
    rest = tests("Tests of operators and copies", "test_*.py")
    return {
        **named,
        "operators": rest._replace(command=[p for p in rest.command if not p.endswith(".py") or p not in taken]),
        "memcheck": sanitizer("memcheck"),
        "racecheck": sanitizer("racecheck"),
        "kernels": Stage("Copies and operators beside torch and CuPy", [*PYTHON, "bench.gpu"], True, needs_gpu=True),
        "cpu": model("The CPU, from 1 thread to all cores", "cpu"),
    }


def environment() -> dict[str, str]:
    """Exports find the tests' helpers, and compile on all cores."""
    folders = [str(ROOT), str(ROOT / "tests"), *filter(None, [os.environ.get("PYTHONPATH")])]
    threads = {"TORCHINDUCTOR_COMPILE_THREADS": str(len(os.sched_getaffinity(0)))} if torch.cuda.is_available() else {}
    return {**threads, **os.environ, "PYTHONPATH": os.pathsep.join(folders)}


def write(report: TextIO, text: str) -> None:
    for file in report, sys.stdout:
        print(text, end="", file=file, flush=True)


def execute(command: Sequence[str], report: TextIO, seconds: float) -> str | None:
    """Passes its output on as it comes. Returns what went wrong, if anything."""
    output, stopped = subprocess.PIPE, threading.Event()
    with subprocess.Popen(
        command, cwd=ROOT, env=environment(), stdout=output, stderr=subprocess.STDOUT, start_new_session=True
    ) as process:

        def stop() -> None:
            stopped.set()
            os.killpg(process.pid, signal.SIGKILL)  # with the compilers that it started

        timer = threading.Timer(seconds, stop)
        timer.start()
        try:
            while process.stdout and (chunk := os.read(process.stdout.fileno(), 1 << 16)):
                write(report, chunk.decode(errors="replace"))
        except BaseException:
            stop()
            raise
        finally:
            timer.cancel()
    if stopped.is_set():
        return f"Stopped after {seconds:g} s. What it exported is kept, so running this stage again gets further"
    return f"Failed with status {process.returncode}" if process.returncode else None


def run(name: str, stage: Stage, report: TextIO, seconds: float = STAGE_SECONDS) -> bool:
    write(report, f"\n## {stage.title} (`{name}`)\n\n")
    if stage.needs_gpu and not torch.cuda.is_available():
        write(report, "Skipped: it needs a real GPU.\n")
        return True
    if shutil.which(stage.command[0]) is None:
        write(report, f"**Not run: {stage.command[0]} is not on the PATH.**\n")
        return False
    fence, start = "" if stage.is_markdown else "```\n", time.monotonic()
    write(report, fence)
    problem = execute(stage.command, report, seconds)
    write(
        report, f"\n{fence}\n" + (f"**{problem}.**\n" if problem else f"Passed in {time.monotonic() - start:.0f} s.\n")
    )
    return problem is None


def main() -> None:
    known = stages()
    parser = argparse.ArgumentParser(prog="python -m bench.gpu_check", description=__doc__)
    parser.add_argument("report", type=Path, help="a Markdown file; named stages are added to it")
    parser.add_argument("stages", nargs="*", metavar="STAGE", help=f"by default all: {', '.join(known)}")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.stages if name not in known]:
        parser.error(f"there is no stage {unknown[0]}; there are {', '.join(known)}")
    if not st.cuda.is_available():
        sys.exit(
            "gpu-check needs a GPU. To rehearse it: make cudasim && LD_LIBRARY_PATH=$PWD/build/cudasim make gpu-check"
        )
    where = torch.cuda.get_device_name() if torch.cuda.is_available() else "the simulator: a rehearsal, with no GPU"
    if not torch.cuda.is_available() and "cudasim" not in os.environ.get("LD_LIBRARY_PATH", ""):
        sys.exit(f"there is a GPU, but torch {torch.__version__} cannot use it")
    arguments.report.parent.mkdir(parents=True, exist_ok=True)
    with arguments.report.open("a" if arguments.stages else "w", encoding="utf-8") as report:
        write(report, f"\n# slimtensor {st.__version__} on {where}\n\n")
        write(report, f"sm_{st.cuda.compute_capability()}, torch {torch.__version__}\n")
        failed = [name for name in arguments.stages or known if not run(name, known[name], report)]
        write(report, f"\nFailed: {', '.join(failed)}.\n" if failed else "\nNo stage failed.\n")
    print(f"The report is in {arguments.report}")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
