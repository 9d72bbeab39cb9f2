"""The package's modules depend on one another in one direction."""

import ast
import graphlib
from pathlib import Path

import slimtensor as st

PACKAGE = Path(__file__).parents[2] / "slimtensor"
MODULES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
}


def imported_by(path):
    """Also inside functions, and for type checking."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                yield f"{node.module}.{alias.name}" if f"{node.module}.{alias.name}" in MODULES else node.module


def with_parents(name):
    return {name.rsplit(".", count)[0] for count in range(name.count(".") + 1)}


def test_there_is_no_cycle():
    """Importing a module runs the packages that it is in, but for those that the importer is in too."""
    graph = {
        name: {each for module in imported_by(path) for each in {module} | with_parents(module) - with_parents(name)}
        for name, path in MODULES.items()
    }
    graph = {name: modules & MODULES.keys() - {name} for name, modules in graph.items()}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(MODULES) > 80


def test_no_format_builds_a_model():
    formats = [
        name
        for name in MODULES
        if name.startswith(("slimtensor._formats", "slimtensor.pte.parts", "slimtensor.pte.method"))
    ]
    assert not [name for name in formats if "slimtensor.model" in imported_by(MODULES[name])]


def test_the_top_of_the_package_holds_what_users_import():
    """Pickles name `loading` and `origin`."""
    public = {path.stem for path in PACKAGE.iterdir() if (path.suffix == ".py" or (path / "__init__.py").exists())}
    homes = {getattr(getattr(st, name), "__module__", f"slimtensor.{name}").split(".")[1] for name in st.__all__}
    assert {name for name in public if not name.startswith("_")} <= {*homes, "origin", "hf"}


def test_only_the_command_line_imports_hf():
    users = [name for name, path in MODULES.items() if any("slimtensor.hf" in each for each in imported_by(path))]
    assert [name for name in users if not name.startswith("slimtensor.hf")] == ["slimtensor._cli.export"]
