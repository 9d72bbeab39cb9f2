"""Runs the caller's modules, and leaves them as they were."""

import contextlib
import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch.utils import _pytree as pytree

from slimtensor._export.asserts import TriedOnHost
from slimtensor._export.choices import OtherChoices
from slimtensor._export.collisions import writer_of
from slimtensor._export.example import Example
from slimtensor._export.randomness import Randomness, calls_in, draws

Call = tuple[str, Sequence[Any]]  # a program's name, and its tensors
_OWN = frozenset(vars(torch.nn.Module())) - {"_buffers", "training"}


def _attributes(modules: Iterable[Any]) -> Iterator[tuple[str, Any]]:
    return (pair for module in modules for pair in module.named_modules())


@contextlib.contextmanager
def restoring(modules: Iterable[Any]) -> Iterator[None]:
    """Puts back the buffers and the plain attributes of the modules and their parts."""
    parts = [part for _, part in _attributes(modules)]
    tables = [(vars(part), dict(vars(part))) for part in parts]
    held = [value for _, before in tables for key, value in before.items() if key not in _OWN]
    containers = [(value, copy.copy(value)) for value in held if type(value) in (list, dict, set)]
    tensors = {id(leaf): leaf for leaf in pytree.tree_leaves(held) if type(leaf) is torch.Tensor and not leaf.is_meta}
    values = [(tensor, tensor.detach().clone()) for tensor in tensors.values() if tensor.layout == torch.strided]
    try:
        yield
    finally:
        for container, before in [*tables, *containers]:
            container.clear()
            container.extend(before) if isinstance(container, list) else container.update(before)
        for tensor, before in values:
            if tensor.shape == before.shape and (tensor.element_size() == 1 or not torch.equal(tensor, before)):
                with torch.inference_mode(tensor.is_inference()):
                    tensor.detach().copy_(before)


def plain_attributes(module: Any) -> dict[str, str]:
    """What the module keeps outside its parameters and buffers, as text to compare."""
    return {
        f"{prefix}.{key}".lstrip("."): repr(value)
        for prefix, part in _attributes([module])
        for key, value in vars(part).items()
        if key not in _OWN and key != "_buffers"
    }


class Result(NamedTuple):
    values: Any
    random: bool = False


def labelled(outputs: Sequence[Any], inputs: Sequence[Any], state: Mapping[str, Any]) -> dict[str, Any]:
    """Everything that a call gives or changes, by what to call it."""
    values = {f"output {at}": value for at, value in enumerate(outputs)}
    values |= {f"input {at}, afterwards,": value for at, value in enumerate(inputs)}
    values |= {f"the buffer {name!r}": value for name, value in state.items()}
    return {label: torch.as_tensor(value) for label, value in values.items()}


class Eager(NamedTuple):
    """One program, as its caller wrote it."""

    module: Any
    example: Example
    state: Sequence[str] = ()
    random: bool = False  # its graph draws random numbers
    scatters: bool = False  # its graph writes to places that a tensor names

    @staticmethod
    def of(module: Any, example: Example, program: Any) -> "Eager":
        calls = calls_in(program)
        random = any(draws(node.target, node.args, node.kwargs) for node in calls)
        return Eager(module, example, random=random, scatters=any(writer_of(node.target) for node in calls))

    def __call__(self, tensors: Sequence[Any]) -> dict[str, Any]:
        args, kwargs = self.example.with_tensors(tensors)
        leaves = [leaf for leaf in pytree.tree_leaves(self.module(*args, **kwargs)) if leaf is not None]
        buffers = dict(self.module.named_buffers(remove_duplicate=False))
        return labelled(leaves, tensors, {name: buffers[name] for name in self.state if name in buffers})


def run_in_turn(
    programs: Mapping[str, Eager], calls: Sequence[Call], choices: OtherChoices | None = None
) -> list[dict[str, Result]]:
    """Each call sees the state that those before it left."""
    made_up = any(tensors is not programs[name].example.tensors for name, tensors in calls)
    numbers = any(programs[name].random for name, _ in calls)
    collisions = made_up and any(programs[name].scatters for name, _ in calls)
    randomness = Randomness(numbers, collisions) if numbers or collisions else None
    trial = TriedOnHost() if made_up and torch.cuda.is_initialized() else None
    found = []
    with torch.no_grad(), torch.random.fork_rng([]), restoring([each.module for each in programs.values()]):
        for name, tensors in calls:
            given = [(choices.nudged(tensor) if choices else tensor).clone() for tensor in tensors]
            with contextlib.ExitStack() as modes:
                for mode in filter(None, [trial, randomness, choices]):
                    modes.enter_context(mode)
                values = programs[name](given)
            found.append(
                {
                    label: Result(value.detach().cpu().clone(), randomness is not None and randomness.reaches(value))
                    for label, value in values.items()
                }
            )
    return found
