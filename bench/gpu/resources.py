"""python -m bench.gpu.resources BUILD PAGE: rewrite the table that ends PAGE from ptxas's reports in BUILD."""

import re
import sys
from pathlib import Path
from typing import NamedTuple

HEADER = "| File | Kernel |"


class Usage(NamedTuple):
    file: str
    kernel: str
    architecture: int
    registers: int
    spilled: int  # bytes stored and loaded, by the kernel and the functions that it calls
    shared: int  # static bytes


def total(pattern: str, text: str) -> int:
    return sum(map(int, re.findall(pattern, text)))


def parse(file: str, report: str) -> list[Usage]:
    _, *parts = re.split(r"Compiling entry function '(\w+)' for 'sm_(\d+)'", report)
    patterns = r"Used (\d+) registers", r"(\d+) bytes spill", r"(\d+) bytes smem"
    return [
        Usage(file, kernel, int(architecture), *(total(pattern, text) for pattern in patterns))
        for kernel, architecture, text in zip(parts[::3], parts[1::3], parts[2::3], strict=True)
    ]


def read(build: Path) -> list[Usage]:
    return [usage for path in build.glob("kernels/*.report") for usage in parse(path.stem, path.read_text())]


def table(usages: list[Usage]) -> str:
    architectures = sorted({usage.architecture for usage in usages})
    lines = [f"{HEADER} {' | '.join(f'sm_{number}' for number in architectures)} | Spills | Shared |"]
    lines.append("|---" * (len(architectures) + 4) + "|")
    for file, kernel in sorted({usage[:2] for usage in usages}):
        own = {usage.architecture: usage for usage in usages if usage[:2] == (file, kernel)}
        registers = [own[number].registers if number in own else "" for number in architectures]
        most = max(usage.spilled for usage in own.values()), max(usage.shared for usage in own.values())
        lines.append(f"| {' | '.join(map(str, [file, f'`{kernel}`', *registers, *most]))} |")
    return "\n".join(lines) + "\n"


def main(build: str, page: str) -> None:
    usages = read(Path(build))
    if not usages:
        sys.exit(f"{build} has no report of ptxas: build first")
    Path(page).write_text(Path(page).read_text().partition(HEADER)[0] + table(usages))


if __name__ == "__main__":
    main(*sys.argv[1:])
