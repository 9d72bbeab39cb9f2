"""Model: what load() returns."""

import contextlib
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from slimtensor._core import neighbours
from slimtensor._core.dtypes import Array
from slimtensor._core.native import memory_errors
from slimtensor._runner.call_spec import CallSpec
from slimtensor._runner.interop import Arguments, result_maker
from slimtensor._runner.manifest import describe
from slimtensor._runner.optional import OptionalInputs
from slimtensor._runner.options import Options
from slimtensor._runner.parts import Models
from slimtensor._runner.runner import Runnable, clone_runners, reset_runners, tensors_for, update_runners
from slimtensor._runner.starting import start
from slimtensor._runner.weights import WeightSource, WeightView, tensors_of
from slimtensor.errors import InputError, UnsupportedError
from slimtensor.signature import InputSpec, OutputSpec
from slimtensor.tensor import Tensor

__all__ = ["Model", "WeightSource", "clone_all"]
Key = TypeVar("Key")


class Model:
    """A loaded model. Any thread may call it, and the GIL is released while it runs."""

    def __init__(self, runner: Runnable, call_spec: CallSpec) -> None:
        self._runner = runner
        self._call_spec = call_spec
        self._name = runner.manifest.name
        self._inputs = tuple(rule.spec() for rule in runner.manifest.inputs)
        self._optional = OptionalInputs.of(self._inputs, runner.manifest.metadata)
        self._pickle: Callable[[str], tuple[Any, ...]] | None = None  # which load() sets
        self._updates: list[bool] = []  # shared with its clones; not empty once their weights are not the files'

    @property
    def inputs(self) -> tuple[InputSpec, ...]:
        """The tensors that run() takes."""
        return self._inputs

    @property
    def outputs(self) -> tuple[OutputSpec, ...]:
        """The leaves of what a call returns. One that is None has an entry here, but none in the result of run()."""
        manifest = self._runner.manifest
        return (
            tuple(rule.spec() for rule in manifest.output_rules) or (OutputSpec(None, None, None),) * manifest.outputs
        )

    @property
    def metadata(self) -> Mapping[str, str]:
        """What the exporter stored with the model."""
        return types.MappingProxyType(self._runner.manifest.metadata)

    @property
    def device(self) -> str:
        """Where it runs, as "cpu" or "cuda:0"."""
        return self._runner.device

    @property
    def weights(self) -> Mapping[str, Array]:
        """By their names in the exported module. Each look-up copies the present values."""
        holders = {name: runner for runner in reversed(self._runner.runners) for name in runner.weight_names()}
        return WeightView(list(holders), lambda name: holders[name].read_weight(name))

    def update_weights(self, mapping: WeightSource) -> None:
        """Copy in new values for some weights, from a mapping or from .safetensors files.

        Names, shapes and dtypes are checked first. Every model that shares a weight sees the change. It waits for
        their running calls, and changes all or none.
        """
        with memory_errors():
            tensors = tensors_for(self._runner.runners, mapping, self._name)
        with self._runner.alone():
            update_runners(self._runner.runners, tensors)
        self._updates[:] = [True]

    def clone(self) -> "Model":
        """Another model on the same weights, with its own copy of the present state. It may outlive this one."""
        return clone_all({None: self})[None]

    def reset(self) -> None:
        """Put the state back as it was at load, also for the models that share it."""
        with self._runner.alone():
            self._runner.reset_own_state()
            reset_runners(self._runner.runners)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Run with arguments and results nested as in the exported module."""
        if self._optional:
            kwargs = self._optional.completed(args, kwargs)
        return self._call_spec.nest(self._outputs(self._call_spec.tensors(self._name, args, kwargs)))

    def run(self, inputs: Sequence[Any] | Mapping[str, Any]) -> list[Any]:
        """Run on tensors in a flat list, or by name. Arguments and results that are not tensors have no entry."""
        if not isinstance(inputs, (list, tuple)):
            inputs = self._in_order(inputs)
        return [output for output in self._outputs(inputs) if output is not None]

    def _in_order(self, inputs: object) -> list[Any]:
        if not isinstance(inputs, Mapping):
            raise InputError(
                f"run() takes a list of arrays, got {type(inputs).__name__}; a mapping by name will do too"
            )
        given: Mapping[Any, Any] = self._optional.completed((), inputs) if self._optional else inputs
        names = [spec.name for spec in self._inputs]
        if None in names:
            raise InputError(f"input {names.index(None)} of {self._name} has no name in its file; give run() a list")
        if set(given) != set(names):
            raise InputError(f"{self._name} takes the inputs {names}, got {list(inputs)}")
        return [given[name] for name in names]

    def _outputs(self, inputs: Sequence[Any]) -> list[Any]:
        arrays = self._runner.run_arrays(inputs)
        if arrays is not None:
            return arrays
        with neighbours.deciding(inputs):
            arguments = Arguments(self._name, self._inputs, inputs)
            outputs = self._runner.run(arguments.tensors)
            arguments.write_back()
            make = result_maker(inputs)
            return [None if output is None else make(output) for output in outputs]

    def close(self) -> None:
        """Wait for running calls, then free the model. Its results stay valid."""
        self._runner.close()

    def __enter__(self) -> "Model":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        """As a reference to its files, which unpickling loads again, and with the state that has changed."""
        if self._pickle is None:
            raise UnsupportedError(f"{self._name} cannot be pickled, since load() did not make it")
        if self._updates:
            raise UnsupportedError(
                f"{self._name} pickles as a reference to its files, but its weights have been updated"
            )
        reference, state = self._pickle(self._name), self._changed_state()
        return (*reference, state) if state else reference

    def _state(self) -> dict[str | int, Tensor]:
        runners = self._runner.runners
        held = {w.name: runner.read_weight(w.name) for runner in runners for w, is_state in runner.weights if is_state}
        return {**held, **self._runner.own_state()}  # type: ignore[dict-item]

    def _changed_state(self) -> dict[str | int, Tensor]:
        runners = self._runner.runners
        if not self._runner.own_state() and not any(is_state for each in runners for _, is_state in each.weights):
            return {}
        with self.clone() as twin:
            now = {key: values.to("cpu").clone() for key, values in twin._state().items()}
            twin.reset()
            first = twin._state()
            return {key: now[key] for key in now if now[key].numpy().tobytes() != first[key].numpy().tobytes()}

    def __setstate__(self, state: Mapping[str | int, Tensor]) -> None:
        update_runners(self._runner.runners, {key: state[key] for key in state if isinstance(key, str)})
        for key, tensor in self._runner.own_state().items():
            if key in state:
                tensor.copy_(state[key])

    def __copy__(self) -> "Model":
        return self.clone()

    def __deepcopy__(self, memo: object) -> "Model":
        return self.clone()

    def __repr__(self) -> str:
        inputs = (f"{spec.name}: {spec}" if spec.name else str(spec) for spec in self._inputs)
        return f"<Model {self._name}({', '.join(inputs)}) on {self.device}>"


def make_models(
    source: Models, names: Sequence[str], options: Options, weights: object = None, own_state: bool = True
) -> dict[str, Model]:
    """The one way from a source to models. weights are arrays by name. own_state lets one leave its partners."""
    every, given = {name: source.parts(name) for name in names}, {}
    label = every[names[0]].manifest.name if len(every) == 1 else source.label
    if weights is not None and source.kind == ".pt2":  # other sources tell enough of their weights only once loaded
        known = [weight for parts in every.values() for weight in parts.weights]
        given = tensors_of(weights, known, [parts.manifest for parts in every.values()], label, mapped=True)
    started = start(every, options, given, own_state)
    with contextlib.ExitStack() as undo:
        for runnable in started.values():
            undo.callback(runnable.close)
        runners = [runner for name in names if not every[name].separate for runner in started[name].runners]
        if weights is not None and source.kind != ".pt2":
            update_runners(runners, tensors_for(runners, weights, label), keep=True)
        if not own_state and len(source.names) > 1:
            state = [weight.name for runner in runners for weight, is_state in runner.weights if is_state]
            if partners := tuple(source.partners_of(names[0], state)):
                describe({names[0]: every[names[0]].manifest._replace(partners=partners).text()}, Options(), False)
        undo.pop_all()
    return {name: Model(started[name], every[name].call_spec) for name in names}


def clone_all(models: Mapping[Key, Model]) -> dict[Key, Model]:
    """Clones of several models, as load_all() gives them. State that the models share, their clones share."""
    if not isinstance(models, Mapping) or not all(isinstance(model, Model) for model in models.values()):
        raise InputError(f"clone_all() takes a mapping of Models, as from load_all(); got {type(models).__name__}")
    clones = {}
    copies: dict[int, Tensor] = {}
    with contextlib.ExitStack() as stack:
        for model in models.values():
            stack.enter_context(model._runner.alone())
        runners = iter(clone_runners([runner for model in models.values() for runner in model._runner.runners]))
        for key, model in models.items():
            runner = model._runner.cloned([next(runners) for _ in model._runner.runners], copies)
            clones[key] = Model(runner, model._call_spec)
            clones[key]._pickle, clones[key]._updates = model._pickle, model._updates
    return clones
