"""The names of a folder's files, and the JSON of those that only Python reads. Later releases must open these."""

from typing import Any

from slimtensor._core.pytree import Record, Tree
from slimtensor._runner.call_spec import CallSpec

LIBRARY = "model.so"
RUNTIME = "libslimtensor.so"
BLOB = "weights.blob"
COMPACT = "weights.compact"
TENSORS = "weights.bin"
CALL = "call.json"
OPERATORS = "operators.json"  # only in folders of versions 1 and 2

_KINDS: dict[str, type[Any]] = {"tuple": tuple, "list": list, "dict": dict, "record": Record}


def prefix_of(position: int) -> str:
    """What the names of a model's files start with, in a folder of several."""
    return f"{position}."


def _tree_to_json(tree: Tree) -> Any:
    if tree.kind is None:
        return None
    kind = next(name for name, kind in _KINDS.items() if kind is tree.kind)
    return {"kind": kind, "keys": tree.keys, "children": list(map(_tree_to_json, tree.children))}


def _tree_from_json(node: Any) -> Tree:
    if node is None:
        return Tree(None)
    tree = Tree(_KINDS[node["kind"]], tuple(node["keys"]), tuple(map(_tree_from_json, node["children"])))
    if len(set(tree.keys)) != (len(tree.children) if tree.kind in (dict, Record) else 0):
        raise ValueError("a node's keys do not match its children")
    return tree


def call_to_json(spec: CallSpec) -> dict[str, Any]:
    trees = {part: _tree_to_json(getattr(spec, part)) for part in ("args", "kwargs", "results")}
    return {**trees, **spec.known()}


def call_from_json(fields: dict[str, Any], inputs: int, outputs: int) -> CallSpec:
    args, kwargs, results = (_tree_from_json(fields[part]) for part in ("args", "kwargs", "results"))
    if results.count_leaves() != outputs:
        raise ValueError("it does not match the manifest")
    return CallSpec(args, kwargs, results, ()).with_known(fields, inputs)
