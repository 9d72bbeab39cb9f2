"""Reads the table of operators, shims/operators.txt, whose opening comment gives its form."""

import re
from pathlib import Path
from typing import NamedTuple

TABLE = Path(__file__).parents[1] / "shims/operators.txt"

_ROW = re.compile(r"(?:(\w+)::)?([\w.]+)\((.*)\) -> (.*?) \| (.*)")
_VALUE = re.compile(r"(\w+)(?:\(([^)]*)\))?(\??(?:\[\d*\])?\??)(?: (\w+)(?:=(.*))?)?")
_SAME_AS = {"SymInt": "int", "SymBool": "bool", "Layout": "enum", "MemoryFormat": "enum"}


class Value(NamedTuple):
    """A parameter or a result."""

    type: str  # as "int[]?", with no length and no alias
    name: str
    alias: str  # as "a!"
    default: str | None

    @property
    def written(self) -> bool:
        return "!" in self.alias


class Row(NamedTuple):
    name: str  # as "aten::sort.stable"
    schema: str
    parameters: list[Value]
    results: list[Value]
    words: set[str]
    options: dict[str, list[str]]
    family: str
    comment: list[str]

    @property
    def shim(self) -> str:
        """Without its prefix."""
        return self.options.get("shim", [self.name.partition("::")[2].replace(".", "_")])[0]

    @property
    def function(self) -> str:
        return self.options.get("function", [re.sub("_+", "_", self.shim.lower()).lstrip("_")])[0]

    @property
    def built_in(self) -> bool:
        return bool(self.words & {"cpu", "cuda"})

    @property
    def prefixes(self) -> list[str]:
        devices = ["cpu_"] * ("cpu" in self.words) + ["cuda_"] * bool(self.words & {"cuda", "host"}) or [
            "cpu_",
            "cuda_",
        ]
        choices = {"device": devices, "aten": ["aten_"], "plain": [""], "none": []}
        return [prefix for kind in self.options.get("as", ["device"]) for prefix in choices[kind]]

    @property
    def shim_order(self) -> list[int]:
        """The shim of an out form takes what it writes first."""
        outs = [at for at, value in enumerate(self.parameters) if value.written and self.shim.endswith("out")]
        return outs + [at for at in range(len(self.parameters)) if at not in outs]

    @property
    def returned(self) -> list[Value]:
        """The results that are not arguments which it wrote."""
        return [value for value in self.results if not value.written]


def _values(text: str) -> list[Value]:
    values = []
    for item in re.split(r", (?![^\[]*\])", text):
        if item not in ("*", ""):
            found = _VALUE.fullmatch(item)
            if not found:
                raise ValueError(f"cannot read {item!r}")
            kind = _SAME_AS.get(found[1], found[1]) + re.sub(r"\d", "", found[3])
            values.append(Value(kind, found[4] or "", found[2] or "", found[5]))
    return values


def read() -> list[Row]:
    rows, family = [], ""
    comment: list[str] = []
    for line in TABLE.read_text().splitlines():
        if line.startswith("#"):
            comment.append(line[1:])
            continue
        if line.startswith("["):
            family = line.strip("[]")
        elif found := _ROW.fullmatch(line):
            space, name, parameters, results, rest = found.groups()
            full = f"{space or 'aten'}::{name}"
            words = {word for word in rest.split() if "=" not in word}
            options = {key: value.split(",") for key, value in re.findall(r"(\w+)=(\S+)", rest)}
            returns = _values(results[1:-1] if results.startswith("(") else results)
            schema = f"{full}({parameters}) -> {results}"
            values = _values(parameters)
            rows.append(Row(full, schema, values, returns, words, options, family, comment))
        elif line:
            raise ValueError(f"this is no row of the table of operators: {line}")
        comment = []
    return rows
