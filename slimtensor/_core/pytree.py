"""The nesting of a model's arguments and results, as PyTorch's export records it."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from slimtensor.errors import FormatError, InputError

MOST_DEPTH = 64
_DICTS = ("builtins.dict", "collections.OrderedDict", "collections.defaultdict")
_LISTS = ("builtins.list", "collections.deque")


class Record(dict[Any, Any]):
    """Stands for a class that only the exporting program had. Fields are items, attributes and positions."""

    def __missing__(self, position: object) -> Any:
        if not isinstance(position, int):
            raise KeyError(position)
        return list(self.values())[position]

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None


class Tree(NamedTuple):
    kind: type[Any] | None  # tuple, list, dict or Record; None for a leaf
    keys: tuple[Any, ...] = ()
    children: tuple[Tree, ...] = ()

    def count_leaves(self) -> int:
        return 1 if self.kind is None else sum(child.count_leaves() for child in self.children)

    def is_flat(self) -> bool:
        return self.kind is tuple and all(child.kind is None for child in self.children)

    def names(self, name: str | None) -> Iterator[str | None]:
        """Of the leaves, given this node's: keys and positions joined by dots. A position alone is no name."""
        if self.kind is None:
            yield name
        for at, child in enumerate(self.children):
            key = self.keys[at] if self.keys else at if name else None
            yield from child.names(None if key is None else f"{name}.{key}" if name else str(key))

    def to_json(self) -> Any:
        if self.kind is None:
            return None
        children = [child.to_json() for child in self.children]
        return {"kind": self.kind.__name__.lower(), "keys": self.keys, "children": children}

    def build(self, leaves: Iterator[Any]) -> Any:
        if self.kind is None:
            return next(leaves)
        values = [child.build(leaves) for child in self.children]
        return self.kind(zip(self.keys, values, strict=True) if issubclass(self.kind, dict) else values)

    def flatten(self, value: Any, path: str) -> Iterator[Any]:
        """The leaves of value, which is called path in errors."""
        if self.kind is None:
            yield value
        elif issubclass(self.kind, dict):
            for key, child in zip(self.keys, self.children, strict=True):
                yield from child.flatten(self._field(value, key, path), f"{path}[{key!r}]")
            if isinstance(value, Mapping) and len(value) != len(self.keys):
                raise InputError(f"{path}: expected the keys {list(self.keys)}, got {list(value)}")
        elif isinstance(value, (tuple, list)) and len(value) == len(self.children):
            for index, child in enumerate(self.children):
                yield from child.flatten(value[index], f"{path}[{index}]")
        else:
            got = len(value) if isinstance(value, (tuple, list)) else type(value).__name__
            raise InputError(f"{path}: expected a {self.kind.__name__} of {len(self.children)}, got {got}")

    def _field(self, value: Any, key: Any, path: str) -> Any:
        if isinstance(value, Mapping):
            if key in value:
                return value[key]
        elif self.kind is Record and hasattr(value, str(key)):
            return getattr(value, key)
        got = list(value) if isinstance(value, Mapping) else type(value).__name__
        raise InputError(f"{path}: expected the keys {list(self.keys)}, got {got}")


def flat_tuple(count: int) -> Tree:
    return Tree(tuple, children=(Tree(None),) * count)


def from_json(node: Any) -> Tree:
    """The reverse of Tree.to_json()."""
    if node is None:
        return Tree(None)
    kinds: dict[str, type[Any]] = {"tuple": tuple, "list": list, "dict": dict, "record": Record}
    tree = Tree(kinds[node["kind"]], tuple(node["keys"]), tuple(map(from_json, node["children"])))
    if len(set(tree.keys)) != (len(tree.children) if tree.kind in (dict, Record) else 0):
        raise ValueError("a node's keys do not match its children")
    return tree


def parse(text: str) -> Tree:
    try:
        return _tree(json.loads(text)[1], 0)
    except RecursionError:
        raise FormatError(f"its call spec is nested beyond the limit of {MOST_DEPTH} levels") from None
    except (ValueError, LookupError, TypeError) as error:
        raise FormatError(f"its call spec cannot be read: {error!r}") from None


def _tree(node: dict[str, Any], depth: int) -> Tree:
    if depth > MOST_DEPTH:
        raise RecursionError
    if node["type"] is None:
        return Tree(None)
    children = tuple(_tree(child, depth + 1) for child in node["children_spec"])
    if node["type"] in _LISTS:
        return Tree(list, children=children)
    keys = _keys(node["context"], len(children))
    if node["type"] in _DICTS:
        if keys is None:
            raise ValueError("a dict has no keys")
        return Tree(dict, keys, children)
    return Tree(tuple, children=children) if keys is None else Tree(Record, keys, children)


def _keys(context: Any, count: int) -> tuple[Any, ...] | None:
    """A mapping lists its keys; a dataclass lists its fields, and then those that were None."""
    try:
        keys = context["dict_context"] if isinstance(context, dict) else json.loads(context)
    except (ValueError, TypeError, KeyError):
        return None
    if isinstance(keys, list) and len(keys) == 2 and all(isinstance(part, list) for part in keys):
        keys = keys[0]
    usable = isinstance(keys, list) and len(keys) == count and not any(isinstance(key, (list, dict)) for key in keys)
    return tuple(keys) if usable else None
