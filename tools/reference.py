"""python -m tools.reference [--write]: docs/reference.md, from the docstrings."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import griffe
import griffe2md

ROOT = Path(__file__).parents[1]
MODULES = "slimtensor", "slimtensor.hf", "slimtensor.cuda", "slimtensor.abi", "slimtensor.pte"
STYLE: Any = {"heading_level": 3, "summary": False, "inherited_members": False, "show_if_no_docstring": False}


def public() -> Iterator[tuple[str, Any]]:
    """Each name that a module lists in `__all__`, with that module."""
    modules: Any = griffe.load("slimtensor", search_paths=[ROOT], docstring_parser="google").modules_collection
    for module in MODULES:
        members = (modules[module][name] for name in modules[module].exports)
        yield from ((module, member) for member in members if not member.is_module)


def section(member: Any) -> str:
    members = list(member.members.values()) if member.is_class else []
    attributes = [each for each in [member, *members] if each.is_attribute]
    for each in attributes:
        each.value = None  # the expression that sets it tells a reader nothing
    text: str = griffe2md.render_object_docs(member, {**STYLE, "line_length": 120}, format_md=True)
    if member.is_class and "NamedTuple" in map(str, member.bases):
        fields = ", ".join(f"`{each.name}`" for each in attributes if "property" not in each.labels)
        text = re.sub("Bases: .*", f"A named tuple of {fields}.", text, count=1)
    return text


def page() -> str:
    text, last = "# Python API reference\n\n", ""
    text += "`python -m tools.reference --write` makes this page from the docstrings.\n"
    for module, member in public():
        text += f"\n## {module}\n" * (module != last) + "\n" + section(member)
        last = module
    return re.sub(r"\[([^][]*)\]\(#[^)]*\)", r"\1", text)  # its links to types lead nowhere


if __name__ == "__main__":
    if sys.argv[1:] == ["--write"]:
        (ROOT / "docs/reference.md").write_text(page())
    else:
        print(page(), end="")
