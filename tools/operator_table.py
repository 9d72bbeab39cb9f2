"""python -m tools.operator_table [--write]: the lists of docs/operators.md, from the built library."""

import sys
import textwrap
from pathlib import Path

from slimtensor._core import operators

PAGE = Path(__file__).parents[1] / "docs/operators.md"
TITLES: dict[tuple[str, ...], str] = {
    ("native", "native"): "Kernels for the CPU and for CUDA",
    ("native", "host"): "A CPU kernel, used for CUDA through copies",
    ("native", "no"): "Only the CPU",
    ("no", "native"): "Only CUDA",
    ("python", "python"): "NumPy, used for CUDA through copies",
    ("no", "no"): "Shims with no kernel, which you can supply",
}
HEADING = f"### {TITLES['native', 'native']}"


def table() -> str:
    """A list of names for each way of being served on the two devices."""
    groups: dict[tuple[str, ...], set[str]] = {}
    for row in operators.rows():
        groups.setdefault(tuple(how or "no" for how in row.served.values()), set()).add(row.name.removeprefix("aten::"))
    text = ""
    for how, title in TITLES.items():
        names = sorted(groups.pop(how), key=lambda name: (name.strip("_"), name))
        text += f"### {title}\n\n{textwrap.fill(', '.join(f'`{name}`' for name in names), 120)}\n\n"
    assert not groups, f"no title for {list(groups)}"
    return text.removesuffix("\n")


if __name__ == "__main__":
    if sys.argv[1:] == ["--write"]:
        PAGE.write_text(PAGE.read_text().partition(HEADING)[0] + table())
    else:
        print(table(), end="")
