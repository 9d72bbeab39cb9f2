"""Maps a Python call to the flat tensors that a compiled library takes."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from slimtensor._core.pytree import Tree, flat_tuple
from slimtensor._runner.interop import is_array
from slimtensor.errors import InputError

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

    def known(self) -> dict[str, Any]:
        """All but the trees, as JSON holds it."""
        constants = [[at, value] for at, value in self.constants.items()]
        return {
            "positions": self.positions,
            "most_before": self.most_before,
            "constants": constants,
            "parameters": self.parameters,
        }

    def with_known(self, fields: Mapping[str, Any], inputs: int) -> "CallSpec":
        """The reverse. Fields that do not fit raise ValueError, LookupError or TypeError."""
        positions, parameters = list(map(int, fields["positions"])), list(map(str, fields.get("parameters", ())))
        constants, most = {int(at): value for at, value in fields.get("constants", ())}, fields.get("most_before")
        in_range = all(0 <= at < self._leaves for at in (*positions, *constants))
        if len(positions) != inputs or not in_range or len(parameters) not in (0, len(self.args.children)):
            raise ValueError("it does not match the manifest")
        most = None if most is None else int(most)
        return CallSpec(self.args, self.kwargs, self.results, positions, most, constants, parameters)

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
        if self.parameters and (kwargs or len(args) > len(self.parameters)):
            args, kwargs = self._as_at_export(args, kwargs)
        if len(args) != len(self.args.children) or kwargs.keys() != set(self.kwargs.keys):
            listed = f" ({', '.join(self.parameters)})" if self.parameters else ""
            raise InputError(
                f"{name} takes {len(self.args.children)} positional arguments{listed} and the keywords "
                f"{list(self.kwargs.keys)}, as at export; got {len(args)} and {list(kwargs)}"
            )
        leaves = [*self.args.flatten(args, f"args of {name}"), *self.kwargs.flatten(kwargs, f"kwargs of {name}")]
        return leaves if self._all_tensors else self._without_constants(name, leaves)

    def _as_at_export(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        rest = self.parameters[len(args) :]
        if not all(name in kwargs for name in rest):
            return args, kwargs
        return (*args, *(kwargs[name] for name in rest)), {key: kwargs[key] for key in kwargs if key not in rest}

    def _without_constants(self, name: str, leaves: list[Any]) -> list[Any]:
        def likeness(start: int) -> tuple[int, bool]:
            chosen = [leaves[start + position] for position in self.positions]
            score = sum(3 if is_array(leaf) else isinstance(leaf, (list, tuple, np.generic)) for leaf in chosen)
            return score, self.most_before is None or start <= self.most_before

        start, *others = sorted(self._starts(), key=likeness, reverse=True)
        tensors = {start + position for position in self.positions}
        for index, leaf in enumerate(leaves):
            if index not in tensors and is_array(leaf):
                raise InputError(f"argument {index} of {name} was not a tensor at export, and its value is baked in")
            if index in self.constants and not _same(leaf, self.constants[index]):
                raise InputError(f"argument {index} of {name} is baked in as {self.constants[index]!r}, got {leaf!r}")
        if others and likeness(others[0]) == likeness(start):
            raise InputError(
                f"{name} does not record which of its arguments are tensors; pass those as arrays, and the rest not"
            )
        return [leaves[index] for index in sorted(tensors)]

    def nest(self, outputs: list[Any]) -> Any:
        return tuple(outputs) if self._flat_results else self.results.build(iter(outputs))


def _same(given: object, baked: object) -> bool:
    if isinstance(given, np.floating) and isinstance(baked, float):
        baked = float(type(given)(baked))
    given = given.item() if isinstance(given, np.generic) else given
    both_nan = all(isinstance(value, float) and math.isnan(value) for value in (given, baked))
    return both_nan or (isinstance(given, _BAKED_TYPES) and given == baked)
