"""A method: its steps, and the calling of them. It stands where a Model has its Runner."""

import contextlib
import copy
import queue
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

from slimtensor._core.native import check, ffi, lib, result_of
from slimtensor._runner.call_spec import CallSpec
from slimtensor._runner.manifest import InputRule, Manifest
from slimtensor._runner.parts import Parts
from slimtensor._runner.runner import Runner
from slimtensor.errors import FormatError, RunError, UnsupportedError
from slimtensor.pte import dataflow, delegate, gate, mapping, payload, schema
from slimtensor.pte.input_rules import LibraryChecks
from slimtensor.pte.memory import Frame, Slot, initial_value, slot_of, state_key
from slimtensor.pte.metadata import SCALARS, scalar_of, tensor_inputs
from slimtensor.pte.named_data import NamedDataMap
from slimtensor.pte.program import PTEFile
from slimtensor.pte.references import calls_of
from slimtensor.tensor import Tensor, asarray

# By id, the methods and the tensors of state that a call left when it failed between two steps.
_DAMAGED: weakref.WeakValueDictionary[int, object] = weakref.WeakValueDictionary()


class Step(NamedTuple):
    kind: str  # "delegate", "transfer" or "assign"
    reads: list[int]
    writes: list[int]
    library: int = -1  # of a delegate: its place among the libraries


class Plan:
    """What a method does, with none of it loaded."""

    def __init__(
        self,
        pte_file: PTEFile,
        plan: schema.ExecutionPlan,
        call_spec: CallSpec,
        outputs: list[int],
        setting: delegate.Setting,
        shared: dict[object, Tensor],
    ) -> None:
        """outputs are the values to return. The plan has only instructions that can be run."""
        self.file, self.plan, self.outputs, self.setting, self.shared = pte_file, plan, outputs, setting, shared
        self.inputs = tensor_inputs(plan)
        self.scalars = {i: scalar_of(plan.values[i].val) for i in outputs if isinstance(plan.values[i].val, SCALARS)}
        self.slots = {i: slot_of(plan, i, setting) for i in self.inputs + outputs if i not in self.scalars}
        self.steps: list[Step] = []
        self.libraries: list[tuple[Parts, str]] = []
        self.data: list[memoryview] = []  # from which a reset reads
        self._read_steps()
        self.kept = self._kept()
        for index in outputs:  # a result must outlive the call, so it gets memory of its own
            if index in self.slots and index not in self.kept:
                self.slots[index] = self.slots[index]._replace(place=None)
        self.fresh = {index for step in self.steps if step.kind != "assign" for index in step.writes}
        used = [device for _, device in self.libraries] + [slot.info.device for slot in self.slots.values()]
        self.device = next((device for device in used if device != "cpu"), "cpu")
        manifest = Manifest.empty(setting.label, self.device.partition(":")[0])
        rules = delegate.output_rules(plan, outputs)
        self.manifest = manifest._replace(inputs=self._input_rules(), outputs=len(outputs), output_rules=rules).named(
            call_spec
        )
        self.is_direct = not self.kept and dataflow.only_call(plan, self.inputs, outputs) is not None
        if self.is_direct:  # its runner then makes the copies, checks the inputs, and names them
            inputs = self.libraries[0][0].manifest.inputs
            inputs[:] = [own._replace(name=rule.name) for own, rule in zip(inputs, self.manifest.inputs, strict=True)]

    def around(self, runners: Sequence[Runner], instances: int) -> "Method":
        rules = zip(self._input_rules(), self.manifest.inputs, strict=True)  # with the bounds that the load was given
        self.manifest.inputs[:] = [rule._replace(name=before.name) for rule, before in rules]
        with self.setting.naming():
            method = Method(self, runners, instances)
        # The method outlives the load, and must not keep its file open, or the weights of other methods.
        self.libraries, self.shared, self.setting = [], {}, self.setting._replace(data=NamedDataMap())
        del self.file
        return method

    def _read_steps(self) -> None:
        plan, setting, counts = self.plan, self.setting, dataflow.input_counts(self.plan)
        for call in calls_of(plan):
            if transfer := dataflow.transfer_of(plan, call):
                step = Step("transfer", [transfer[0]], [transfer[1]])
            elif assignment := dataflow.assignment_of(plan, call):
                step = Step("assign", [assignment[0], assignment[1]], [assignment[2]])
            elif isinstance(call, schema.DelegateCall):
                step = Step(
                    "delegate", call.args[: counts[id(call)]], call.args[counts[id(call)] :], len(self.libraries)
                )
            else:
                continue  # FreeCall: a call's tensors go when it ends
            self.slots.update({index: slot_of(plan, index, setting) for index in step.reads + step.writes})
            if isinstance(call, schema.DelegateCall):
                item = plan.delegates[call.delegate_index]
                found, inputs = payload.payload_of(self.file, plan, item), [self.slots[i].info for i in step.reads]
                assert found is not None
                device = setting.resolve(payload.target_of(item))
                library = delegate.library_of(found, device, setting.data)
                self.libraries.append(
                    (delegate.parts_of(found, library, device, inputs, len(step.writes), setting), device)
                )
                self.data += [setting.data.file_data(entry.key) for entry in found.weights if delegate.is_large(entry)]
            self.steps.append(step)

    def _kept(self) -> dict[int, Slot]:
        """The values that are read before the call gives them one: constants and state."""
        known, kept = {*self.inputs, *self.scalars}, {}
        for step in [*self.steps, Step("return", self.outputs, [])]:
            kept.update({index: self.slots[index] for index in step.reads if index not in known})
            known.update(step.reads + step.writes)
        return kept

    def _input_rules(self) -> list[InputRule]:
        """A delegate that takes an input knows more about its sizes than the program does."""
        origins, changed = (
            dataflow.origins_of(self.plan),
            {step.reads[1] for step in self.steps if step.kind == "assign"},
        )
        known: dict[int, InputRule] = {}
        for step in self.steps:
            if step.kind == "delegate":
                sources = (origins.get(index, index) for index in step.reads)
                known.update(zip(sources, self.libraries[step.library][0].manifest.inputs, strict=True))
        rules = []
        for position, index in enumerate(self.inputs):
            fixed = [dim.size for dim in known[index].dims] if index in known else None
            rule = LibraryChecks().rule(position, self.slots[index].info, fixed)
            if index in known and len(known[index].dims) == len(rule.dims):
                rule.dims[:] = [
                    dim._replace(lowest=its.lowest) for dim, its in zip(rule.dims, known[index].dims, strict=True)
                ]
            rules.append(rule._replace(use="written") if index in changed else rule)
        return rules


class Method:
    def __init__(self, plan: Plan, runners: Sequence[Runner], instances: int) -> None:
        self.manifest, self.device, self._name = plan.manifest, plan.device, plan.manifest.name
        self._plan, self._instances = plan, instances
        rules = result_of("SlimInputRules*", lib.slim_input_rules_create, self.manifest.text().encode())
        self._rules = ffi.gc(rules, lib.slim_input_rules_delete)
        state = {index: slot for index, slot in plan.kept.items() if slot.place}
        if state and instances > 1:
            problem = (
                f"it keeps state in {next(iter(state.values())).where}. Clone it once for each state that you want"
            )
            raise UnsupportedError(f"it cannot have {instances} instances: {problem}")
        first = Frame(plan.plan, plan.setting)
        self._initial: dict[int, Tensor | None] = {}
        for index, slot in plan.kept.items():
            value = plan.plan.values[index].val
            initial = initial_value(plan.file, value, slot, plan.setting)
            first.keep(index, slot, initial)
            if index in state:
                self._initial[index] = None if initial is None else initial.clone()
                if key := state_key(value):
                    first.kept[index] = plan.shared.setdefault((key, slot.info.device), first.kept[index])
        self._stateful = [any(is_state for _, is_state in runner.weights) for runner in runners]
        self._open(runners, first)

    def _open(self, runners: Sequence[Runner], first: Frame) -> None:
        self.runners, self._kept = runners, first.kept
        self._direct = runners[0] if self._plan.is_direct else None
        self._idle: queue.SimpleQueue[Frame | None] = queue.SimpleQueue()  # None once it is closed
        self._unclosed = [self._instances]
        self._idle.put(first)
        for _ in range(1, self._instances):
            frame = Frame(self._plan.plan, self._plan.setting)
            frame.kept.update(first.kept)
            self._idle.put(frame)

    # ---- Running

    def run_arrays(self, inputs: Sequence[Any]) -> list[Any] | None:
        if self._direct is not None:
            return self._direct.run_arrays(inputs)
        if inputs or self._plan.inputs:
            return None
        return [result.numpy() if isinstance(result, Tensor) else result for result in self._results(inputs)]

    def run(self, inputs: Sequence[Tensor]) -> list[Tensor | None]:
        results = self._results(inputs)
        if any(isinstance(result, str) for result in results):
            raise UnsupportedError(f"{self._name} returns a string, which only a method without inputs may do")
        return results

    def _results(self, inputs: Sequence[Tensor]) -> list[Any]:
        results = self._direct.run(inputs) if self._direct else self._interpret(inputs)
        # Results go where the file puts them, but a caller whose arrays are on a GPU gets its own kind back.
        gpu = self.device if self.device != "cpu" and inputs and inputs[0].device != "cpu" else None
        slots = self._plan.slots
        return [
            result.to(device=gpu or slots[index].info.device) if index in slots and result is not None else result
            for index, result in zip(self._plan.outputs, results, strict=True)
        ]

    def _interpret(self, inputs: Sequence[Tensor]) -> list[Any]:
        frame = self._idle.get()
        try:
            if frame is None:
                raise RunError(f"{self._name} is closed")
            with gate.calling():
                self._require_whole()
                values = dict(zip(self._plan.inputs, self._checked(inputs), strict=True)) | frame.kept
                changed = False
                try:
                    for step in self._plan.steps:
                        results = self._execute(step, [values[index] for index in step.reads], frame)
                        values.update(zip(step.writes, results, strict=True))
                        changed = changed or self._changes_state(step)
                except BaseException:
                    _DAMAGED.update((id(each), each) for each in self._state_holders() if changed)
                    raise
                return [self._result(index, values) for index in self._plan.outputs]
        finally:
            self._idle.put(frame)

    def _checked(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        """Before any step has changed state. Each input is checked where it is, as the steps make the copies."""
        checked = ffi.new("AtenTensorHandle[]", len(inputs))
        check(lib.slim_input_rules_check(self._rules, [tensor.handle for tensor in inputs], len(inputs), checked))
        return list(map(Tensor.from_handle, checked))

    def _execute(self, step: Step, reads: list[Tensor], frame: Frame) -> list[Tensor]:
        if step.kind != "delegate":
            slot = self._plan.slots[step.writes[0]]
            if step.kind == "transfer" and not _fits(reads[0].shape, slot):
                raise FormatError(f"{self._name} copies a tensor of shape {reads[0].shape} to {slot.info}")
            return [(reads[1] if step.kind == "assign" else frame.tensor(slot, reads[0].shape)).copy_(reads[0])]
        results = [result for result in self.runners[step.library].run(reads) if result is not None]
        if len(results) != len(step.writes):
            raise RunError(f"a delegate of {self._name} left an output without a value")
        return results

    def _result(self, index: int, values: dict[int, Tensor]) -> Any:
        if index in self._plan.scalars:
            value = self._plan.scalars[index]
            return value if value is None or isinstance(value, str) else asarray(value)
        return values[index] if index in self._plan.fresh and index not in self._plan.kept else values[index].clone()

    # ---- The state that is outside its delegates

    def alone(self) -> contextlib.AbstractContextManager[None]:
        return gate.alone()

    def _require_open(self) -> None:
        if not self._unclosed:
            raise RunError(f"{self._name} is closed")

    def _changes_state(self, step: Step) -> bool:
        if step.kind == "delegate":
            return self._stateful[step.library]
        return step.kind == "assign" and step.reads[1] in self._initial

    def _state_holders(self) -> list[object]:
        return [self, *(self._kept[index] for index in self._initial)]

    def _require_whole(self) -> None:
        if _DAMAGED and any(id(each) in _DAMAGED for each in self._state_holders()):
            raise RunError(f"{self._name}: a call failed midway, and has changed its state in part; reset it")

    def cloned(self, runners: Sequence[Runner], copies: dict[int, Tensor]) -> "Method":
        self._require_open()
        self._require_whole()
        first = Frame(self._plan.plan, self._plan.setting)
        first.kept.update(self._kept)
        for index in self._initial:
            if id(self._kept[index]) not in copies:
                first.keep(index, self._plan.kept[index], self._kept[index])
            first.kept[index] = copies.setdefault(id(self._kept[index]), first.kept[index])
        clone = copy.copy(self)
        clone._initial = dict(self._initial)
        clone._open(runners, first)
        return clone

    def own_state(self) -> dict[int, Tensor]:
        self._require_open()
        return {index: self._kept[index] for index in self._initial}

    def reset_own_state(self) -> None:
        self._require_open()
        if any(map(mapping.has_changed, self._plan.data)):
            raise RunError(f"{self._name}: the file that holds its first state has changed; load it again")
        for index, initial in self._initial.items():
            self._kept[index].copy_(False if initial is None else initial)
        for each in self._state_holders():
            _DAMAGED.pop(id(each), None)

    def close(self) -> None:
        try:
            frames = [self._idle.get() for _ in range(self._unclosed.pop())]
        except IndexError:
            return
        self._idle.put(None)
        for runner in self.runners:
            runner.close()
        for frame in filter(None, frames):
            frame.free()
        self._initial.clear()


def _fits(shape: tuple[int, ...], slot: Slot) -> bool:
    bounds = shape if slot.info.dynamism == "unbounded" else slot.info.shape
    return len(shape) == len(slot.info.shape) and all(size <= bound for size, bound in zip(shape, bounds, strict=True))
