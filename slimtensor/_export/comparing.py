"""Runs a new package beside eager mode, and finds the smallest sizes that it can take."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch._subclasses import FakeTensor
from torch.utils import _pytree as pytree

from slimtensor._core.comparing import compare as compare_arrays
from slimtensor._core.expressions import evaluate
from slimtensor._core.native import warn
from slimtensor._export.describing import Description
from slimtensor._export.draft import Draft
from slimtensor._runner.options import Options
from slimtensor.errors import DeviceError, RunError, UnsupportedError
from slimtensor.loading import make_models
from slimtensor.model import Model
from slimtensor.tensor import asarray

# Of the largest element. Compiled code rounds in other places than eager mode; a wrong result is far beyond these.
_TOLERANCES = {torch.float16: 3e-2, torch.bfloat16: 1e-1, torch.float32: 5e-3, torch.complex64: 5e-3}
_OTHER_TOLERANCE = {1: 0.25, 8: 1e-6, 16: 1e-6}  # by the size of an element
_COMPILED_FOR = 2  # torch compiles as if no dynamic size were smaller


class Example:
    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any], order: Any = None) -> None:
        """order is the nesting that export saw, whose keywords may be in another order."""
        keys = kwargs if order is None else pytree.tree_unflatten(range(order.num_leaves), order)[1]
        self._leaves, self._nesting = pytree.tree_flatten((args, {key: kwargs[key] for key in keys}))
        self.tensors = [leaf for leaf in self._leaves if isinstance(leaf, torch.Tensor)]

    def with_tensors(self, tensors: Sequence[Any]) -> Any:
        given = iter(tensors)
        return pytree.tree_unflatten(
            [next(given) if isinstance(leaf, torch.Tensor) else leaf for leaf in self._leaves], self._nesting
        )

    def copies(self) -> list[Any]:
        """With the same strides."""
        copies = []
        for tensor in (tensor.detach() for tensor in self.tensors):
            span = 1 + sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
            copies.append(
                tensor.as_strided([span if tensor.numel() else 0], [1])
                .clone()
                .as_strided(tensor.shape, tensor.stride())
            )
        return copies


class _Eager:
    def __init__(self, module: Any, example: Example, state: Sequence[str]) -> None:
        self._module = module.module(check_guards=False) if isinstance(module, torch.export.ExportedProgram) else module
        self._example = example
        self.state = [name for name in state if name in self._buffers()]

    def _buffers(self) -> dict[str, Any]:
        return dict(self._module.named_buffers(remove_duplicate=False))

    @contextlib.contextmanager
    def _restoring(self) -> Iterator[None]:
        """The caller's module is left as it was."""
        tables = [(part._buffers, dict(part._buffers)) for part in self._module.modules()]
        values = [(buffer, buffer.clone()) for buffer in self._module.buffers()]
        try:
            yield
        finally:
            for table, before in tables:
                table.update(before)
            for buffer, before in values:
                if not torch.equal(buffer, before):
                    buffer.copy_(before)

    def __call__(self, tensors: Sequence[Any]) -> dict[str, Any]:
        """Everything that a call gives or changes, by what to call it."""
        given = [tensor.clone() for tensor in tensors]
        args, kwargs = self._example.with_tensors(given)
        with torch.no_grad(), self._restoring():
            leaves = [leaf for leaf in pytree.tree_leaves(self._module(*args, **kwargs)) if leaf is not None]
            buffers = self._buffers()
            return _labelled(leaves, given, {name: buffers[name] for name in self.state})


def _labelled(outputs: Sequence[Any], inputs: Sequence[Any], state: Mapping[str, Any]) -> dict[str, Any]:
    values = {f"output {at}": value for at, value in enumerate(outputs)}
    values |= {f"input {at}, afterwards,": value for at, value in enumerate(inputs)}
    values |= {f"the buffer {name!r}": value for name, value in state.items()}
    return {label: torch.as_tensor(value).detach().cpu().clone() for label, value in values.items()}


def _compiled(model: Model, tensors: Sequence[Any], state: Sequence[str]) -> dict[str, Any]:
    model.reset()
    given = [tensor.clone() for tensor in tensors]
    outputs = [torch.from_dlpack(asarray(output)) for output in model.run(given)]
    weights = model.weights
    return _labelled(outputs, given, {name: torch.from_dlpack(asarray(weights[name])) for name in state})


def _difference(got: Any, expected: Any, values: bool) -> str | None:
    if got.shape != expected.shape:
        return f"has shape {list(got.shape)}, and in eager mode {list(expected.shape)}"
    if not values or not got.numel():
        return None
    if not (expected.is_floating_point() or expected.is_complex()):
        wrong = compare_arrays(got.numpy(), expected.numpy()).mismatches  # a tie or a rounding can move a few
        return f"differs from eager mode's in {wrong} of {got.numel()} elements" if wrong > got.numel() // 50 else None
    tolerance = _TOLERANCES.get(expected.dtype) or _OTHER_TOLERANCE.get(expected.element_size(), 3e-2)
    got, expected = (value.to(torch.complex128 if value.is_complex() else torch.float64) for value in (got, expected))
    largest = float(expected.abs().nan_to_num(0, 0, 0).max())
    found = compare_arrays(got.numpy(), expected.numpy(), 0, tolerance * max(largest, 1e-2), equal_nan=True)
    if not found.mismatches:
        return None
    return f"differs from eager mode's by {found.stats.max_abs:.3g}, where that reaches {largest:.3g}"


class _Trial:
    def __init__(self, description: Description, model: Model, eager: _Eager, example: Example) -> None:
        self._description, self._model, self._eager, self._example = description, model, eager, example
        self._rules = description.manifest().inputs
        self.sizes = description.example_sizes([tensor.shape for tensor in example.tensors])

    def _inputs(self, sizes: Mapping[str, int]) -> Iterator[list[Any]]:
        """The example cut down to these sizes; then with its integers zeroed, as they may index what was cut."""
        shapes = ([evaluate(dim.size or 0, sizes) for dim in rule.dims] for rule in self._rules)
        cut = [
            tensor.detach()[tuple(map(slice, shape))]
            for tensor, shape in zip(self._example.tensors, shapes, strict=True)
        ]
        yield cut
        yield [
            t if t.is_floating_point() or t.is_complex() or t.dtype == torch.bool else torch.zeros_like(t) for t in cut
        ]

    def run(self, changes: Mapping[str, int]) -> tuple[bool, str | None]:
        """Whether eager mode takes these sizes, and if so how the package differs. The package may raise RunError."""
        sizes = {**self.sizes, **changes}
        for tensors in self._inputs(sizes) if self._description.allows(sizes) else ():
            try:
                expected = self._eager(tensors)
            except Exception:  # it is the caller's code, and refuses in its own way
                if not changes:
                    raise
                continue
            got = _compiled(self._model, tensors, self._eager.state)
            if got.keys() != expected.keys():
                return True, "it has another number of outputs than eager mode"
            for label in got:
                if _difference(got[label], expected[label], True):
                    is_random = _difference(self._eager(tensors)[label], expected[label], True) is not None
                    if problem := _difference(got[label], expected[label], not is_random):
                        return True, f"{label} {problem}"
            return True, None
        return False, None


def _smallest(trial: _Trial, name: str, least: int, chosen: bool) -> int:
    """chosen says whether the caller asked for the least, which must then work."""
    for size in range(least, min(max(least, _COMPILED_FOR) + 1, trial.sizes[name])):
        try:
            takes, problem = trial.run({name: size})
        except RunError as error:
            if size == 0:
                continue
            takes, problem = True, f"it fails: {error}"
        if problem and (size >= _COMPILED_FOR or (chosen and size > 0)):
            advice = (
                f'. torch compiles as if no dynamic size were 0 or 1; give Dim("{name}", min=2)'
                if size < _COMPILED_FOR
                else ""
            )
            raise RunError(f"the compiled model is wrong with {name} = {size}: {problem}{advice}")
        if problem and chosen:
            warn(f"the compiled model would be wrong with {name} = 0, so it refuses that: {problem}")
        if takes and not problem:
            return size
    return max(least, min(_COMPILED_FOR, trial.sizes[name]))


def compare(description: Description, path: str, module: Any, example: Example) -> None:
    """Raises RunError if the two differ. Leaves the true bounds in the description."""
    declared = dict(description.bounds)
    description.bounds |= {
        name: (1, most)
        for name, (least, most) in declared.items()
        if name in description.unnamed and least == _COMPILED_FOR
    }
    try:
        if any(isinstance(tensor, FakeTensor) for tensor in example.tensors):
            raise UnsupportedError("its example has no values")
        with Draft(path, description.fields()) as package:
            (model,) = make_models(package, ["model"], Options(), _weights(module, package)).values()
    except (UnsupportedError, DeviceError) as error:
        warn(f"the package was not compared with eager mode, since it cannot run here: {error}")
        description.bounds = {name: (max(least, 1), most) for name, (least, most) in declared.items()}
        description.notes.append("it was not compared with eager mode; if it needs a size of 2, 1 goes out of bounds")
        return
    with model:
        trial = _Trial(description, model, _Eager(module, example, description.state), example)
        if problem := trial.run({})[1]:
            raise RunError(f"the compiled model is wrong on the example: {problem}")
        for name, (least, most) in list(description.bounds.items()):
            description.bounds[name] = _smallest(trial, name, least, name not in description.unnamed), most
        together = {name: max(least, 1) for name, (least, _) in description.bounds.items()}
        if len(together) > 1 and (problem := trial.run(together)[1]):
            raise RunError(f"the compiled model is wrong with the sizes {together}: {problem}")


def _weights(module: Any, package: Draft) -> dict[str, Any] | None:
    """The module's own, for a package that holds none."""
    separate = package.parts("model").separate
    lacking = separate.lacking if separate else ()
    if isinstance(module, torch.export.ExportedProgram):
        own = {**module.state_dict, **module.constants}
    else:
        own = dict([*module.named_parameters(remove_duplicate=False), *module.named_buffers(remove_duplicate=False)])
    if absent := [name for name in lacking if name not in own]:
        raise UnsupportedError(f"it lacks {absent[:8]}")
    return {name: own[name] for name in lacking} or None
