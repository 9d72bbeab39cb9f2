"""What the benchmarks found, as Markdown."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tqdm import tqdm

Rows = Iterable[Sequence[str]]


def number(value: float) -> str:
    """Three significant digits, or all those before the point."""
    return f"{value:.0f}" if value >= 99.95 else f"{value:#.3g}"


def duration(seconds: float) -> str:
    scale, unit = next((pair for pair in [(1, "s"), (1e3, "ms"), (1e6, "µs")] if seconds * pair[0] >= 1), (1e9, "ns"))
    return f"{number(seconds * scale)} {unit}"


def megabytes(count: float) -> str:
    return f"{number(count / 1e6)} MB"


def percent(share: float) -> str:
    return f"{share:.{1 if share >= 0.01 else 2}%}" if share >= 5e-5 else "0%"


def gain(ratio: float) -> str:
    """How many times better slimtensor is. A loss is bold."""
    return f"{number(ratio)}×" if ratio >= 1 else f"**{ratio:.2f}×**"


def markdown(header: Sequence[str], rows: Rows) -> str:
    lines = [header, *rows]
    widths = [max(len(line[i]) for line in lines) for i in range(len(header))]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)


@dataclass
class Report:
    blocks: dict[str, str] = field(default_factory=dict)  # by their names in the pages
    targets: list[list[str]] = field(default_factory=list)
    missed: list[str] = field(default_factory=list)
    headlines: list[list[str]] = field(default_factory=list)  # the README's rows
    bars: dict[str, dict[str, dict[str, float]]] = field(default_factory=dict)  # by measure, model and runtime

    def add(self, name: str, text: str) -> None:
        self.blocks[name] = text
        tqdm.write(f"\n{name.capitalize()}\n{text}")

    def target(self, measure: str, bound: str, found: str, holds: bool) -> None:
        self.targets.append([measure, bound, found, "yes" if holds else "**no**"])
        self.missed += [] if holds else [measure]

    def at_least(self, measure: str, bound: float, ratio: float) -> None:
        self.target(measure, f"at least {bound:g}×", f"{number(ratio)}×", ratio >= bound)

    def at_most(self, measure: str, bound: float, value: float, unit: str = "") -> None:
        self.target(measure, f"at most {bound:g}{unit}", f"{number(value)}{unit}", value <= bound)

    def headline(self, measure: str, ours: str, peer: str, ratio: float) -> None:
        """A runtime's name ends with its precision."""
        self.headlines.append([measure, ours.split()[-1], peer, gain(ratio)])

    def write(self, page: Path) -> None:
        """Replaces what lies between `<!-- NAME -->` and the next `<!-- end -->`, for each block that was measured."""

        def filled(match: re.Match[str]) -> str:
            return f"{match[1]}{self.blocks[match[2]]}\n{match[3]}" if match[2] in self.blocks else match[0]

        block = re.compile(r"(<!-- (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
        page.write_text(block.sub(filled, page.read_text("utf-8")), "utf-8")
