"""python -m tools.operator_table [--write]: the table of docs/operators.md, from the built library."""

import re
import sys
from pathlib import Path

from slimtensor import include_dir
from slimtensor.ops import registry

PAGE = Path(__file__).parents[1] / "docs/operators.md"
HEADING = "| CPU | CUDA | Operators |\n"


def native() -> dict[str, set[str]]:
    """The devices of each operator. Those of ops.h pick by their tensors."""
    found: dict[str, set[str]] = {}
    for header in Path(include_dir(), "slimtensor").glob("ops*.h"):
        for prefix, name in re.findall(r"\baoti_torch_(cpu_|cuda_|aten_)?(\w+)\(", header.read_text()):
            device = prefix.rstrip("_") if prefix in ("cpu_", "cuda_") else "cuda" if "cuda" in header.name else "cpu"
            found.setdefault(name, set()).update(("cpu", "cuda") if header.name == "ops.h" else (device,))
    return found


def table() -> str:
    devices, numpy = native(), {name.removeprefix("aten::") for name in registry.built_in()}
    rows: dict[tuple[str, ...], list[str]] = {}
    for name in sorted(devices.keys() | numpy, key=lambda name: (name.strip("_"), name)):
        fallback = "NumPy" if name in numpy else "no"
        how = tuple("native" if device in devices.get(name, ()) else fallback for device in ("cpu", "cuda"))
        rows.setdefault(how, []).append(f"`{name}`")
    ordered = sorted(rows.items(), key=lambda row: [how.lower() for how in row[0]])
    return (
        HEADING + "|---|---|---|\n" + "".join(f"| {' | '.join(how)} | {', '.join(names)} |\n" for how, names in ordered)
    )


if __name__ == "__main__":
    if sys.argv[1:] == ["--write"]:
        PAGE.write_text(PAGE.read_text().partition(HEADING)[0] + table())
    else:
        print(table(), end="")
