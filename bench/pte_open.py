"""Time and peak memory of a whole process that opens a 100 MB .pte, beside ExecuTorch's deserializer."""

import subprocess
import sys
import time
from importlib.metadata import version
from statistics import median

from bench.harness import Options, turns
from bench.packages import ROOT, cache, python_environment, run_quietly
from bench.report import Report, duration, gain, markdown, megabytes

ROUNDS = 3
EXPORT = """
import os, sys, torch
from executorch.exir import to_edge
layers = torch.nn.Sequential(*(torch.nn.Linear(500, 500) for _ in range(100))).eval()
with open(sys.argv[1] + ".partial", "wb") as file:
    to_edge(torch.export.export(layers, (torch.ones(1, 500),))).to_executorch().write_to_file(file)
os.replace(file.name, sys.argv[1])
"""
OPEN = {
    "slimtensor": """
import sys, slimtensor
program = slimtensor.pte.PTEFile.open(sys.argv[1]).program
""",
    "ExecuTorch": """
import pathlib, sys
from executorch.exir._serialize._program import deserialize_pte_binary
program = deserialize_pte_binary(pathlib.Path(sys.argv[1]).read_bytes()).program
""",
}
# The peak is the process's own: the one that wait4() gives includes its parent's memory from before the exec.
REPORT = """
(plan,) = program.execution_plan
print(len(plan.values), len(plan.chains[0].instructions), sum(len(b.storage) for b in program.constant_buffer))
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


def measure(code: str, path: str) -> tuple[float, int, str]:
    """Seconds from start to exit, peak bytes, and what the process found."""
    command, env = [sys.executable, "-c", code + REPORT, path], python_environment()
    start = time.perf_counter()
    done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
    seconds = time.perf_counter() - start
    if done.returncode:
        sys.exit(done.stderr)
    found, peak = done.stdout.splitlines()[-2:]
    return seconds, int(peak) * 1024, found


def run(options: Options, report: Report) -> None:
    path = cache() / f"linear-executorch-{version('executorch')}.pte"
    if not path.exists():
        run_quietly(f"Exporting {path}", sys.executable, "-c", EXPORT, path)
    samples: dict[str, list[tuple[float, int, str]]] = {name: [] for name in OPEN}
    for name in turns(OPEN, ROUNDS + 1, "opening a .pte"):
        samples[name].append(measure(OPEN[name], str(path)))
    if len(findings := {found for runs in samples.values() for _, _, found in runs}) != 1:
        sys.exit(f"The libraries disagree on values, instructions and constant bytes: {findings}")
    rows = []
    for index, (label, show) in enumerate([("Time", duration), ("Peak memory", megabytes)]):
        # The first round fills the page and bytecode caches.
        ours, theirs = (median(float(sample[index]) for sample in runs[1:]) for runs in samples.values())
        rows.append([label, show(ours), show(theirs), gain(theirs / ours)])
    report.add("pte", markdown(["Measure", "slimtensor", f"ExecuTorch {version('executorch')}", "Gain"], rows))
