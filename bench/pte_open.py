"""Time and peak memory of a whole process that opens a 100 MB .pte, beside ExecuTorch's deserializer.

The file is a real export: 100 linear layers of portable operators. Each process reads the whole program and prints
what it found. They take turns, after a round that fills the page and bytecode caches and is not counted. Figures are
medians.
"""

import argparse
import os
import subprocess
import sys
import time
from importlib.metadata import version
from statistics import median

from bench.packages import ROOT, cache, cpu_info, positive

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


def measure(code: str, path: str) -> tuple[float, float, str]:
    """Seconds from start to exit, peak MB, and what the process found."""
    env = {**os.environ, "PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(cache() / "bytecode")}
    command = [sys.executable, "-c", code + REPORT, path]
    start = time.perf_counter()
    done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
    seconds = time.perf_counter() - start
    if done.returncode:
        sys.exit(done.stderr)
    found, peak = done.stdout.splitlines()[-2:]
    return seconds, int(peak) * 1024 / 1e6, found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=positive, default=3, metavar="N", help="turns that each library gets")
    rounds = parser.parse_args().rounds
    path = str(cache() / f"linear-executorch-{version('executorch')}.pte")
    if not os.path.exists(path):
        print(f"Exporting {path}. This is done once.", file=sys.stderr)
        cache().mkdir(parents=True, exist_ok=True)
        subprocess.run([sys.executable, "-c", EXPORT, path], check=True)
    samples = [{name: measure(code, path) for name, code in OPEN.items()} for _ in range(rounds + 1)][1:]
    if len(findings := {found for sample in samples for _, _, found in sample.values()}) != 1:
        sys.exit(f"The libraries disagree on values, instructions and constant bytes: {findings}")
    seconds = {name: median(sample[name][0] for sample in samples) for name in OPEN}
    print(f"A process that opens a .pte of {os.path.getsize(path) / 1e6:.0f} MB, on {cpu_info('model name')}")
    for name in OPEN:
        print(f"{name:12}{seconds[name] * 1e3:8.0f} ms{median(sample[name][1] for sample in samples):8.0f} MB")
    print(f"slimtensor is {seconds['ExecuTorch'] / seconds['slimtensor']:.1f} times as fast")


if __name__ == "__main__":
    main()
