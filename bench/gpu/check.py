"""Runs the CUDA checks, tests and benchmarks in stages, and writes a report as each one ends.

The checks and the exports run side by side. The benchmarks then have the GPU to themselves, the most valuable first,
until the deadline. On the simulator it is a rehearsal: the report says so, and has no time of a GPU's.
"""

import argparse
import asyncio
import contextlib
import os
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TextIO

import torch

import slimtensor as st

ROOT = Path(__file__).parents[2]
CORES = len(os.sched_getaffinity(0))
SECONDS = 530
SHARE_OF_CHECKS = 0.65  # of the time, if benchmarks follow
PYTHON = [sys.executable, "-u", "-m"]
DOCTOR = [*PYTHON, "slimtensor", "doctor", "--check"]
Command = Sequence[str]


class Stage(NamedTuple):
    title: str
    commands: Sequence[Command]  # which run side by side
    alone: bool = False  # it times the GPU, or fills its memory
    is_markdown: bool = False
    needs_gpu: bool = False
    environment: Mapping[str, str] = {}


def pytest(*words: str) -> Command:
    return [*PYTHON, "pytest", "-q", "--tb=short", "-rfE", "-p", "no:cacheprovider", *words]


def tests(title: str, *names: str) -> Stage:
    return Stage(title, [pytest("-m", "not alone", f"tests/cuda/{name}") for name in names])


def stages() -> dict[str, Stage]:
    def timed(title: str, *words: str) -> Stage:
        return Stage(title, [[*PYTHON, *words]], alone=True, is_markdown=True)

    def sanitizer(tool: str) -> Stage:
        command = ["compute-sanitizer", f"--tool={tool}", "--report-api-errors=no", "--error-exitcode=1", *DOCTOR]
        uncached = {"SLIMTENSOR_CUDA_CACHE": "0"}
        return Stage(f"compute-sanitizer's {tool}", [command], needs_gpu=True, environment=uncached)

    def exports(*modules: str) -> Command:
        return [*PYTHON, "support.cases.prepare", str(max(CORES // 2, 1)), *modules]

    once = [] if torch.cuda.is_available() else ["--benchmark-disable"]
    files = sorted(path.name for path in ROOT.glob("tests/cuda/test_*.py"))
    operators = [name for name in files if name.startswith("test_ops_")]
    return {
        "exports": Stage(
            "The packages that are timed", [exports("bench.gpu.zoo"), [*PYTHON, "bench.gpu.generator", "export"]]
        ),
        "doctor": Stage("Every operator, copy and fast path against the CPU", [DOCTOR]),
        "packages": Stage("The tests' packages", [exports("support.cases.cuda", "support.cases.cuda_graphs")]),
        "memcheck": sanitizer("memcheck"),
        "racecheck": sanitizer("racecheck"),
        "operators": tests("Tests of operators", *operators),
        "runtime": tests("Tests of models, graphs, streams and other libraries", *sorted({*files} - {*operators})),
        "memory": Stage("Tests that fill the GPU", [pytest("-m", "alone", "tests/cuda")], alone=True),
        "bert": timed("BERT-base, float16", "bench.gpu.models", "bert"),
        "generator": timed("A prompt and a step of hf.Generator, float16", "bench.gpu.generator", "time"),
        "resnet50": timed("ResNet-50, float32", "bench.gpu.models", "resnet50"),
        "kernels": timed("Copies and operators beside torch and CuPy", "bench.gpu.operators")._replace(needs_gpu=True),
        "micro": Stage("Microbenchmarks", [pytest("bench/micro", "-k", "cuda", *once)], alone=True),
        "cpu": timed("The CPU, from 1 thread to all cores", "bench.gpu.models", "cpu"),
    }


class Check:
    def __init__(self, report: TextIO) -> None:
        self._report, self._slots = report, asyncio.Semaphore(CORES)
        self.failed: list[str] = []

    def write(self, text: str) -> None:
        for file in self._report, sys.stdout:
            print(text, end="", file=file, flush=True)

    async def _execute(self, command: Command, variables: Mapping[str, str], deadline: float) -> tuple[str, str]:
        """What it printed, and what went wrong, if anything."""
        if shutil.which(command[0]) is None:
            return "", f"Not run: {command[0]} is not on the PATH"
        folders = [str(ROOT), str(ROOT / "tests"), *filter(None, [os.environ.get("PYTHONPATH")])]
        environment = {**os.environ, **variables, "PYTHONPATH": os.pathsep.join(folders)}
        async with self._slots:
            if time.monotonic() >= deadline:
                return "", "Not run: the time was up"
            with tempfile.TemporaryFile("w+", errors="replace") as log:
                process = await asyncio.create_subprocess_exec(
                    *command, cwd=ROOT, env=environment, stdout=log, stderr=log, start_new_session=True
                )
                try:
                    status = await asyncio.wait_for(process.wait(), deadline - time.monotonic())
                    problem = f"Failed with status {status}" if status else ""
                except asyncio.TimeoutError:
                    problem = "Stopped at the deadline. What it exported is kept, so running it again gets further"
                finally:
                    with contextlib.suppress(ProcessLookupError):
                        os.killpg(process.pid, signal.SIGKILL)  # with the compilers that it started
                    await process.wait()
                log.seek(0)
                return log.read(), problem

    async def _run(self, name: str, stage: Stage, deadline: float) -> None:
        heading, start = f"\n## {stage.title} (`{name}`)\n\n", time.monotonic()
        if stage.needs_gpu and not torch.cuda.is_available():
            self.write(f"{heading}Skipped: it needs a real GPU.\n")
            return
        outcomes = await asyncio.gather(*(self._execute(each, stage.environment, deadline) for each in stage.commands))
        self.write(heading)
        for command, (output, problem) in zip(stage.commands, outcomes, strict=True):
            self.write(f"`{command[-1]}`\n" * (len(outcomes) > 1))
            self.write(output if stage.is_markdown else f"```\n{output.rstrip()}\n```\n")
            self.write(f"\n**{problem}.**\n\n" if problem else "\n")
        failed = any(problem for _, problem in outcomes)
        self.failed += [name] * failed
        self.write(f"{'Ended' if failed else 'Passed'} after {time.monotonic() - start:.0f} s.\n")

    async def run(self, chosen: Mapping[str, Stage], seconds: float) -> None:
        task, start = asyncio.current_task(), time.monotonic()
        assert task is not None
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
        later = {name: stage for name, stage in chosen.items() if stage.alone}
        deadline = start + seconds * (SHARE_OF_CHECKS if later else 1)
        await asyncio.gather(*(self._run(name, each, deadline) for name, each in chosen.items() if not each.alone))
        for name, stage in later.items():
            await self._run(name, stage, start + seconds)


def main() -> None:
    known = stages()
    parser = argparse.ArgumentParser(prog="python -m bench.gpu.check", description=__doc__)
    parser.add_argument("report", type=Path, help="a Markdown file; named stages are added to it")
    parser.add_argument("stages", nargs="*", metavar="STAGE", help=f"by default all: {', '.join(known)}")
    parser.add_argument("--seconds", type=float, help=f"the deadline; by default {SECONDS} on 16 cores, more on fewer")
    arguments = parser.parse_intermixed_args()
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
        check = Check(report)
        check.write(f"\n# slimtensor {st.__version__} on {where}\n\n")
        check.write(f"sm_{st.cuda.compute_capability()}, torch {torch.__version__}, {CORES} cores\n")
        chosen = {name: known[name] for name in arguments.stages or known}
        asyncio.run(check.run(chosen, arguments.seconds or SECONDS * max(16 / CORES, 1)))
        check.write(f"\nFailed: {', '.join(check.failed)}.\n" if check.failed else "\nNo stage failed.\n")
    print(f"The report is in {arguments.report}")
    sys.exit(bool(check.failed))


if __name__ == "__main__":
    main()
