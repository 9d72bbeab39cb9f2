"""Maps a Python call to the flat tensors that a compiled library takes."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from slimtensor._core.pytree import Tree, flat_tuple, from_json
from slimtensor._runner.interop import is_array
from slimtensor.errors import InputError

_LEFT_OUT = object()
_TREES = "args", "kwargs", "results"
_BAKED_TYPES = (type(None), bool, int, float, str)


class CallSpec:
    def __init__(
        self,
        args: Tree,
        kwargs: Tree,
        results: Tree,
        positions: Sequence[int],
        most_before: int | None = None,
        constants: Mapping[int, Any] | None = None,
        parameters: Sequence[str] = (),
    ) -> None:
        """positions says which leaves of the arguments are tensors. The others were baked in at export.

        A stock package tells positions only from the first tensor on, and most_before is then how many leaves can
        come before that. constants has the baked values that are known, and parameters the names of args.
        """
        self.args, self.kwargs, self.results, self.positions = args, kwargs, results, list(positions)
        self.most_before, self.constants, self.parameters = most_before, dict(constants or {}), list(parameters)
        self._leaves = args.count_leaves() + kwargs.count_leaves()
        self._all_tensors = self._leaves == len(positions)
        self._plain = len(positions) if self._all_tensors and args.is_flat() and not kwargs.children else -1
        self._flat_results = results.is_flat()

    @classmethod
    def flat(cls, inputs: int, outputs: int) -> "CallSpec":
        return cls(flat_tuple(inputs), Tree(dict), flat_tuple(outputs), range(inputs))

    def to_json(self) -> dict[str, Any]:
        trees = {part: getattr(self, part).to_json() for part in _TREES}
        known = {key: getattr(self, key) for key in ("positions", "most_before", "parameters")}
        return {**trees, **known, "constants": list(self.constants.items())}

    @classmethod
    def from_json(cls, fields: Mapping[str, Any], inputs: int, outputs: int) -> "CallSpec":
        """The reverse. Fields that do not fit raise ValueError, LookupError or TypeError."""
        args, kwargs, results = (from_json(fields[part]) for part in _TREES)
        positions, parameters = list(map(int, fields["positions"])), list(map(str, fields.get("parameters", ())))
        constants, most = {int(at): value for at, value in fields.get("constants", ())}, fields.get("most_before")
        leaves = args.count_leaves() + kwargs.count_leaves()
        in_range = all(0 <= at < leaves for at in (*positions, *constants))
        counted = (len(positions), results.count_leaves()) == (inputs, outputs)
        if not in_range or not counted or len(parameters) not in (0, len(args.children)):
            raise ValueError("it does not match the manifest")
        return cls(args, kwargs, results, positions, None if most is None else int(most), constants, parameters)

    def _starts(self) -> range:
        """Where the leaves that positions counts from may begin."""
        exact = self.constants or self.parameters or not self.positions
        return range(1 if exact else self._leaves - max(self.positions))

    def input_names(self) -> list[str | None]:
        starts = self._starts()
        tops: Sequence[str | None] = self.parameters or [None for _ in self.args.children]
        names = [name for top, tree in zip(tops, self.args.children, strict=True) for name in tree.names(top)]
        names += self.kwargs.names(None)
        chosen = [names[starts[0] + at] if len(starts) == 1 else None for at in self.positions]
        return [name if chosen.count(name) == 1 else None for name in chosen]

    def tensors(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Sequence[Any]:
        if len(args) == self._plain and not kwargs:
            return args
        if self._all_tensors:
            return self._leaves_of(name, args, kwargs, set(self.positions))
        attempts, refusal = [], None
        for start in self._starts():
            tensors = {start + position for position in self.positions}
            try:
                leaves = self._leaves_of(name, args, kwargs, tensors)
            except InputError as error:
                refusal = refusal or error
                continue
            chosen = [leaves[index] for index in sorted(tensors)]
            score = sum(3 if is_array(leaf) else isinstance(leaf, (list, tuple, np.generic)) for leaf in chosen)
            attempts.append(((score, self.most_before is None or start <= self.most_before), chosen, leaves, tensors))
        if not attempts:
            raise refusal or InputError(f"{name} takes no such arguments")
        (likeness, chosen, leaves, tensors), *others = sorted(attempts, key=lambda each: each[0], reverse=True)
        for index in (index for index, leaf in enumerate(leaves) if index not in tensors and is_array(leaf)):
            raise InputError(f"argument {index} of {name} was not a tensor at export, and its value is baked in")
        if any(each[0] == likeness and list(map(id, each[1])) != list(map(id, chosen)) for each in others):
            raise InputError(
                f"{name} does not record which of its arguments are tensors; pass those as arrays, and the rest not"
            )
        for index, leaf in enumerate(leaves):
            if index not in tensors and leaf is not _LEFT_OUT:
                self._check_baked(name, index, leaf)
        return chosen

    def _leaves_of(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any], tensors: set[int]) -> list[Any]:
        """An argument that has none of the leaves in `tensors` may be left out."""
        trees = [*self.args.children, *self.kwargs.children]
        ends = list(itertools.accumulate(tree.count_leaves() for tree in trees))
        baked = [tensors.isdisjoint(range(start, end)) for start, end in zip([0, *ends], ends, strict=False)]
        count, keys = (
            len(self.args.children),
            [*(self.parameters or [""] * len(self.args.children)), *self.kwargs.keys],
        )
        named = {keys.index(key): value for key, value in kwargs.items() if key in keys}
        places = [at for at in range(count) if at not in named]
        if not all(baked[at] for at in places[len(args) :]):
            places = [at for at in places if not baked[at]]
        given = dict(zip(places, args, strict=False)) | named
        missing = [repr(keys[at] or at) for at in range(len(trees)) if at not in given and not baked[at]]
        if missing or len(given) != len(args) + len(kwargs):
            takes = [*(key or "_" for key in keys[:count]), *["*"] * bool(keys[count:]), *map(str, keys[count:])]
            got = f"{len(args)} by position" + "".join(f", {key}=" for key in kwargs)
            lacks = f"; argument {' and '.join(missing)} is missing" if missing else ""
            raise InputError(f"{name} takes ({', '.join(takes)}), as at export, and got {got}{lacks}")
        paths = [*(f"args of {name}[{at}]" for at in range(count)), *(f"kwargs of {name}[{k!r}]" for k in keys[count:])]
        return [
            leaf
            for at, (tree, path) in enumerate(zip(trees, paths, strict=True))
            for leaf in (tree.flatten(given[at], path) if at in given else [_LEFT_OUT] * tree.count_leaves())
        ]

    def _check_baked(self, name: str, index: int, value: object) -> None:
        if index in self.constants:
            if not _same(value, self.constants[index]):
                raise InputError(f"argument {index} of {name} is baked in as {self.constants[index]!r}, got {value!r}")
        elif value is not None:
            raise InputError(
                f"argument {index} of {name} is baked in, with a value that the package does not record, so {value!r} "
                "cannot be checked. Leave it out or pass None; or use slimtensor.export(), which records it"
            )

    def nest(self, outputs: list[Any]) -> Any:
        return tuple(outputs) if self._flat_results else self.results.build(iter(outputs))


def _same(given: object, baked: object) -> bool:
    if isinstance(given, np.floating) and isinstance(baked, float):
        baked = float(type(given)(baked))
    given = given.item() if isinstance(given, np.generic) else given
    both_nan = all(isinstance(value, float) and math.isnan(value) for value in (given, baked))
    return both_nan or (isinstance(given, _BAKED_TYPES) and given == baked)
