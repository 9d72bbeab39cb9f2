"""Runs a new package beside eager mode, and finds the smallest sizes that it can take."""

import contextlib
import itertools
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from slimtensor._core.expressions import evaluate
from slimtensor._export.choices import OtherChoices
from slimtensor._export.describing import Description
from slimtensor._export.differences import difference
from slimtensor._export.eager import Call, Eager, Result, labelled, run_in_turn
from slimtensor.errors import RunError
from slimtensor.model import Model
from slimtensor.tensor import asarray

_COMPILED_FOR = 2  # torch compiles as if no dynamic size were smaller
_ROUNDINGS = 8, 8, 64, 64, 512, 512  # by which two right results may differ before a step that magnifies it
_SMALL = 1 << 16  # elements, up to which an example grows by more than twice
_LARGE = 64  # as far as that then goes
_WAY_OUT = "check=False writes it unchecked"


class Outcome(NamedTuple):
    taken: bool  # by eager mode
    problem: str | None = None
    empty: bool = False  # eager mode gave an output with no elements


def _is_excused(got: Any, expected: Any, others: Iterable[tuple[bool, Any]]) -> bool:
    """Where other right choices give another shape, a result of that shape is held to their values."""
    rounded: list[Any] = []
    tied: list[Any] = []
    for ties, other in others:
        if other.shape == got.shape:
            (tied if ties else rounded).append(other)
            if not difference(got, expected if expected.shape == got.shape else other, rounded, tied):
                return True
    return False


def _resized(tensor: Any, shape: Sequence[Any]) -> Any:
    """Cut down, or repeated. Floats are a little smaller each time, so that repeating them makes no ties."""
    for dim, (size, own) in enumerate(zip(shape, tensor.shape, strict=True)):
        varies = tensor.is_floating_point() and tensor.element_size() > 1 and tensor.stride(dim)
        more = [tensor * 0.97**at if varies else tensor for at in range(1, -(-size // max(own, 1)))]
        tensor = (torch.cat([tensor, *more], dim) if more else tensor).narrow(dim, 0, size)
    return tensor


class Comparison:
    def __init__(self, models: Mapping[str, Model], programs: Mapping[str, Eager]) -> None:
        self._models, self._programs = models, programs
        self._weights = self._checksums()

    def _checksums(self) -> dict[tuple[str, str], int]:
        """Of each weight, with the state as it was at first."""
        for model in self._models.values():
            model.reset()
        views = {name: model.weights for name, model in self._models.items()}
        return {(name, key): zlib.crc32(view[key].tobytes()) for name, view in views.items() for key in view}

    def check_weights(self) -> None:
        if changed := [key[1] for key, checksum in self._checksums().items() if checksum != self._weights[key]]:
            raise RunError(f"the compiled model writes over its weights {changed[:8]}. {_WAY_OUT}")

    def _compiled(self, calls: Sequence[Call]) -> Iterator[dict[str, Any]]:
        for model in self._models.values():
            model.reset()
        for name, tensors in calls:
            given, model, eager = [tensor.clone() for tensor in tensors], self._models[name], self._programs[name]
            outputs = [torch.from_dlpack(asarray(output)) for output in model.run(given)]
            weights, buffers = model.weights, dict(eager.module.named_buffers(remove_duplicate=False))
            state = {key: torch.from_dlpack(asarray(weights[key])) for key in eager.state if key in buffers}
            yield {label: value.cpu() for label, value in labelled(outputs, given, state).items()}

    def _other_choices(self, calls: Sequence[Call]) -> Iterator[tuple[bool, list[dict[str, Result]]]]:
        """Each with whether it broke ties. The least changes come first."""
        kinds = [True, False]
        for (seed, roundings), sign in itertools.product(enumerate(_ROUNDINGS), (1, -1)):
            for choices in [OtherChoices(seed, sign * roundings, ties) for ties in kinds]:
                with contextlib.suppress(Exception):  # the caller's code refuses them, so they excuse nothing
                    yield choices.ties, run_in_turn(self._programs, calls, choices)
                kinds = [False] if choices.ties and not choices.met_ties else kinds

    def run(self, calls: Sequence[Call], required: bool = False) -> Outcome:
        """With required, an error of eager mode's is raised."""
        try:
            expected = run_in_turn(self._programs, calls)
        except Exception:  # it is the caller's code, and refuses in its own way
            if required:
                raise
            return Outcome(False)
        empty = any(not each.values.numel() for label, each in expected[0].items() if label.startswith("output"))
        others = self._other_choices(calls)
        try:
            for at, (got, wanted) in enumerate(zip(self._compiled(calls), expected, strict=True)):
                where = f" in call {at + 1}, of {calls[at][0]}" * (len(calls) > 1)
                if got.keys() != wanted.keys():
                    return Outcome(True, f"it has another number of outputs than eager mode{where}")
                for label, (values, random) in wanted.items():
                    if random and got[label].dim() != values.dim():  # its sizes may be random too
                        return Outcome(True, f"{label} has another rank than eager mode's{where}")
                    if random or not (problem := difference(got[label], values)):
                        continue
                    others, again = itertools.tee(others)
                    if not _is_excused(got[label], values, ((ties, each[at][label].values) for ties, each in again)):
                        return Outcome(True, f"{label} {problem}{where}", empty)
        except RunError as error:
            return Outcome(True, f"it fails: {error}", empty)
        return Outcome(True, None, empty)

    def check_examples(self) -> None:
        """Each program in turn, and where there is state twice, so that a call reads what another wrote."""
        examples = [(name, each.example.tensors) for name, each in self._programs.items()]
        varied = [(name, each.example.varied()) for name, each in self._programs.items()]
        rounds = [examples, *[examples * 2] * any(each.state for each in self._programs.values())]
        if any(tensors for _, tensors in varied):
            rounds.append([(name, tensors or self._programs[name].example.tensors) for name, tensors in varied])
        for calls in rounds:
            if problem := self.run(calls, calls is examples).problem:
                raise RunError(f"the compiled model is wrong on the example: {problem}. {_WAY_OUT}")


class Sizes:
    """Leaves the true bounds of one program in its description."""

    def __init__(self, comparison: Comparison, name: str, description: Description, eager: Eager) -> None:
        self._comparison, self._name, self._description, self._example = comparison, name, description, eager.example
        self._rules = description.manifest().inputs
        self._sizes = description.example_sizes([tensor.shape for tensor in eager.example.tensors])

    def _larger(self, name: str, up_to: int) -> range:
        return range(self._sizes[name] + 1, min(up_to, self._description.bounds[name][1] or up_to) + 1)

    def _completed(self, fixed: Mapping[str, int]) -> dict[str, int] | None:
        """Sizes for the other symbols that the guards allow: the example's, the smallest, or those with one changed."""
        least = {name: max(bounds[0], 1) for name, bounds in self._description.bounds.items()}
        lowest = {name: bounds[0] for name, bounds in self._description.bounds.items()}
        for start in ({**sizes, **fixed} for sizes in (self._sizes, least, lowest)):
            changes = (
                {name: n}
                for name in sorted(start.keys() - fixed)
                for n in (*range(self._sizes[name], lowest[name] - 1, -1), *self._larger(name, 4 * max(fixed.values())))
            )
            for change in itertools.chain([{}], changes):
                if self._description.allows(sizes := start | change):
                    return sizes
        return None

    def _run(self, sizes: Mapping[str, int]) -> Outcome:
        """On the example, resized; or with its integers zeroed, as they may index what was cut."""
        for whole in filter(None, (self._example.varied(), self._example.tensors)):
            shapes = ([evaluate(dim.size or 0, sizes) for dim in rule.dims] for rule in self._rules)
            cut = [_resized(tensor, shape) for tensor, shape in zip(whole, shapes, strict=True)]
            zeroed = [t if t.is_floating_point() or t.is_complex() or t.dtype == torch.bool else t * 0 for t in cut]
            for tensors in cut, zeroed:
                if (outcome := self._comparison.run([(self._name, tensors)])).taken:
                    return outcome
        return Outcome(False)

    def _smallest(self, name: str, least: int) -> int:
        """A least that the caller asked for must work, if eager mode takes it. A Dim's is 0 unless it is given."""
        chosen = name not in self._description.unnamed
        for size in range(least, min(max(least, _COMPILED_FOR) + 1, self._sizes[name])):
            sizes = self._completed({name: size})
            taken, problem, empty = Outcome(False) if sizes is None else self._run(sizes)
            if taken and not problem:
                return size
            if problem and (size >= _COMPILED_FOR or (chosen and not (size == 0 and empty))):
                advice = f'torch compiles as if no dynamic size were 0 or 1; give Dim("{name}", min={size + 1})'
                advice = advice if size < _COMPILED_FOR else _WAY_OUT
                raise RunError(f"the compiled model is wrong with {name} = {size}: {problem}. {advice}")
        return max(least, min(_COMPILED_FOR, self._sizes[name]))

    def _check_larger(self, name: str) -> None:
        """At just over twice the example's size, and far more if that is cheap; or the nearest allowed below."""
        size, elements = self._sizes[name], sum(tensor.numel() for tensor in self._example.tensors)
        for target in dict.fromkeys([2 * size + 1, max(2 * size + 1, min(_LARGE, size * _SMALL // max(elements, 1)))]):
            candidates = (self._completed({name: n}) for n in reversed(self._larger(name, target)[-_LARGE:]))
            if (sizes := next(filter(None, candidates), None)) and (problem := self._run(sizes).problem):
                raise RunError(f"the compiled model is wrong with the sizes {sizes}: {problem}. {_WAY_OUT}")

    def settle(self) -> None:
        bounds = self._description.bounds
        for name, (least, most) in list(bounds.items()):
            self._check_larger(name)
            bounds[name] = self._smallest(name, least), most
        together = {name: max(least, 1) for name, (least, _) in bounds.items()}
        if len(together) > 1 and self._description.allows(together) and (problem := self._run(together).problem):
            raise RunError(f"the compiled model is wrong with the sizes {together}: {problem}. {_WAY_OUT}")
