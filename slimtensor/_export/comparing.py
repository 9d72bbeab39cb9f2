"""Runs a new package beside eager mode, and finds the smallest sizes that it can take."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from slimtensor._core.expressions import evaluate
from slimtensor._export.chance import OtherChoices
from slimtensor._export.describing import Description
from slimtensor._export.eager import Call, Eager, Result, labelled, run_in_turn
from slimtensor._export.judging import difference
from slimtensor.errors import RunError
from slimtensor.model import Model
from slimtensor.tensor import asarray

_COMPILED_FOR = 2  # torch compiles as if no dynamic size were smaller
_OTHER_CHOICES = 3
_WAY_OUT = "check=False writes it unchecked"


class Outcome(NamedTuple):
    taken: bool  # by eager mode
    problem: str | None = None
    empty: bool = False  # eager mode gave an output with no elements


class Comparison:
    def __init__(self, models: Mapping[str, Model], programs: Mapping[str, Eager]) -> None:
        self._models, self._programs = models, programs

    def _compiled(self, calls: Sequence[Call]) -> Iterator[dict[str, Any]]:
        for model in self._models.values():
            model.reset()
        for name, tensors in calls:
            given, model, eager = [tensor.clone() for tensor in tensors], self._models[name], self._programs[name]
            outputs = [torch.from_dlpack(asarray(output)) for output in model.run(given)]
            weights, buffers = model.weights, dict(eager.module.named_buffers(remove_duplicate=False))
            state = {key: torch.from_dlpack(asarray(weights[key])) for key in eager.state if key in buffers}
            yield {label: value.cpu() for label, value in labelled(outputs, given, state).items()}

    def _other_choices(self, calls: Sequence[Call]) -> list[list[dict[str, Result]]]:
        try:
            return [run_in_turn(self._programs, calls, OtherChoices(seed)) for seed in range(_OTHER_CHOICES)]
        except Exception:  # the caller's code refuses them, so they excuse nothing
            return []

    def run(self, calls: Sequence[Call], required: bool = False) -> Outcome:
        """With required, an error of eager mode's is raised."""
        try:
            expected = run_in_turn(self._programs, calls)
        except Exception:  # it is the caller's code, and refuses in its own way
            if required:
                raise
            return Outcome(False)
        empty = any(not each.values.numel() for label, each in expected[0].items() if label.startswith("output"))
        others = None
        try:
            for at, (got, wanted) in enumerate(zip(self._compiled(calls), expected, strict=True)):
                where = f" in call {at + 1}, of {calls[at][0]}" * (len(calls) > 1)
                if got.keys() != wanted.keys():
                    return Outcome(True, f"it has another number of outputs than eager mode{where}")
                for label, (values, random) in wanted.items():
                    if random and got[label].dim() != values.dim():  # its sizes may be random too
                        return Outcome(True, f"{label} has another rank than eager mode's{where}")
                    if random or not difference(got[label], values):
                        continue
                    others = self._other_choices(calls) if others is None else others
                    rivals = [each[at][label].values for each in others]
                    if all(rival.shape == values.shape for rival in rivals) and (
                        problem := difference(got[label], values, rivals)
                    ):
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

    def _completed(self, fixed: Mapping[str, int]) -> dict[str, int] | None:
        """Sizes for the other symbols that the guards allow: the example's, the smallest, or those with one changed."""
        least = {name: max(bounds[0], 1) for name, bounds in self._description.bounds.items()}
        lowest = {name: bounds[0] for name, bounds in self._description.bounds.items()}
        for start in ({**sizes, **fixed} for sizes in (self._sizes, least, lowest)):
            changes = (
                {name: n} for name in start.keys() - fixed for n in range(self._sizes[name], lowest[name] - 1, -1)
            )
            for change in itertools.chain([{}], changes):
                if self._description.allows(sizes := start | change):
                    return sizes
        return None

    def _run(self, sizes: Mapping[str, int]) -> Outcome:
        """On the example, cut down; or with its integers zeroed, as they may index what was cut."""
        for whole in filter(None, (self._example.varied(), self._example.tensors)):
            shapes = ([evaluate(dim.size or 0, sizes) for dim in rule.dims] for rule in self._rules)
            cut = [tensor[tuple(map(slice, shape))] for tensor, shape in zip(whole, shapes, strict=True)]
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

    def settle(self) -> None:
        bounds = self._description.bounds
        for name, (least, most) in list(bounds.items()):
            bounds[name] = self._smallest(name, least), most
        together = {name: max(least, 1) for name, (least, _) in bounds.items()}
        if len(together) > 1 and self._description.allows(together) and (problem := self._run(together).problem):
            raise RunError(f"the compiled model is wrong with the sizes {together}: {problem}. {_WAY_OUT}")
