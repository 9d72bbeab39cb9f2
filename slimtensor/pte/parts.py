"""A program's methods as Parts."""

import contextlib
from collections.abc import Sequence

from slimtensor._core import devices, files, pytree
from slimtensor._core.native import warn
from slimtensor._runner.call_spec import CallSpec
from slimtensor._runner.parts import Models, Parts
from slimtensor.errors import DeviceError, FormatError, InputError, UnsupportedError
from slimtensor.pte import dataflow, delegate, mapping, payload, schema
from slimtensor.pte.bundle import read_program
from slimtensor.pte.memory import state_key
from slimtensor.pte.metadata import SCALARS, plan_meta, scalar_of, tensor_inputs
from slimtensor.pte.method import Plan
from slimtensor.pte.named_data import NamedDataMap
from slimtensor.pte.program import PTEFile
from slimtensor.pte.ptd import PTDFile
from slimtensor.pte.tensors import tensor_info
from slimtensor.tensor import Tensor

_WEIGHT_SOURCES = (bytes, bytearray, memoryview, PTDFile, NamedDataMap)
_OFF_GRAPH = "__et_offgraph_kv_"


def _tree(text: str) -> pytree.Tree | None:
    """None for the short form that builds of ExecuTorch with its C++ pytree write, and for no text."""
    return pytree.parse(text) if text.startswith("[") else None


def call_spec_of(plan: schema.ExecutionPlan) -> tuple[CallSpec, list[int]]:
    """With the values that are results. A method's outputs start with the inputs that it changes, which are not."""
    meta = plan.container_meta_type or schema.ContainerMetadata("", "")
    arguments, results = _tree(meta.encoded_inp_str), _tree(meta.encoded_out_str)
    if arguments is None:
        arguments = pytree.Tree(tuple, children=(pytree.flat_tuple(len(plan.inputs)), pytree.Tree(dict)))
    results = results or pytree.flat_tuple(len(plan.outputs))
    changed = len(plan.outputs) - results.count_leaves()
    if len(arguments.children) != 2 or arguments.count_leaves() != len(plan.inputs) or changed < 0:
        raise FormatError(f"the call spec of {plan.name!r} disagrees with its inputs or outputs")
    values = [plan.values[index].val for index in plan.inputs]
    constants = {at: scalar_of(value) for at, value in enumerate(values) if isinstance(value, SCALARS)}
    tensors = [at for at in range(len(values)) if at not in constants]
    args, kwargs = arguments.children
    return CallSpec(args, kwargs, results, tensors, constants=constants), plan.outputs[changed:]


def _given_data(weights: object) -> NamedDataMap:
    sources = [] if weights is None else weights if isinstance(weights, (list, tuple)) else [weights]
    for source in sources:
        if not isinstance(source, _WEIGHT_SOURCES) and files.path_of(source) is None:
            kinds = ".ptd paths or bytes, PTDFiles or a NamedDataMap"
            raise InputError(f"the weights of a .pte are {kinds}, got {type(source).__name__}")
    return NamedDataMap(*sources)


class Program(Models):
    """Its methods share each storage that has the same key."""

    kind = ".pte"

    def __init__(self, source: files.Source | PTEFile, weights: object = None, device: object = None) -> None:
        super().__init__()
        self.label = "the program" if isinstance(source, PTEFile) else files.label_of(source)
        with files.naming("read", self.label):
            if isinstance(source, PTEFile):
                source.check()
            self.file = source if isinstance(source, PTEFile) else read_program(mapping.view_of(source))
        self.names = [plan.name for plan in self.file.program.execution_plan]
        self.beside = files.path_of(source) if weights is None else None
        self.data = NamedDataMap(_given_data(weights), self.file).for_loading()
        self.device = None if device is None else str(device)
        self.gpu = next((name for name in (self.device, self.data.device) if name and devices.parse(name)[0]), None)
        self._files = self.enter_context(contextlib.ExitStack())
        self._state: dict[object, Tensor] = {}  # that the methods keep outside their delegates, and share

    def choose(self, name: str | None) -> str:
        return self.file.method(name).name

    def setting(self, plan: schema.ExecutionPlan) -> delegate.Setting:
        return delegate.Setting(f"{self.label}:{plan.name}", self.data, self.gpu, self._files)

    def payloads(self, plan: schema.ExecutionPlan) -> list[payload.Payload]:
        return list(filter(None, (payload.payload_of(self.file, plan, item) for item in plan.delegates)))

    def refusal(self, plan: schema.ExecutionPlan) -> str | None:
        """Why the method is not of a kind that runs."""
        if needs := plan_meta(self.file, plan).unsupported:
            return f"slimtensor runs AOTI delegates and their copies, but this needs {', '.join(needs)}"
        names = (entry.name for found in self.payloads(plan) for entry in found.weights)
        if any(name.startswith(_OFF_GRAPH) for name in names) or any(
            d.spec("offgraph_kv_manifest") for d in plan.delegates
        ):
            return (
                "it has an off-graph key-value cache, which no file holds: ExecuTorch's own runtime allocates it and "
                "grows it between calls. Export the model with its cache in buffers"
            )
        return None

    def runnable(self) -> list[str]:
        refusals = {plan.name: self.refusal(plan) for plan in self.file.program.execution_plan}
        names = [name for name, refusal in refusals.items() if refusal is None]
        for name in (name for name in refusals if names and name not in names):
            warn(f"{self.label}:{name} is left out: {refusals[name]}")
        return names or self.names

    def prepare(self, plan: schema.ExecutionPlan) -> None:
        """Checks that the method can be run, and finds its data."""
        setting, meta = self.setting(plan), plan_meta(self.file, plan)
        if refusal := self.refusal(plan):
            raise UnsupportedError(refusal)
        kinds = {item.device.partition(":")[0] for item in meta.delegates}
        if self.device and kinds and self.device.partition(":")[0] not in kinds:
            raise DeviceError(
                f"{setting.label} was compiled for {' and '.join(kinds)}, and cannot run on {self.device}"
            )
        if self.beside:
            self.data.search_beside(self.beside, meta.keys)
        self.data.require(meta.keys, f", which {setting.label} needs; give its .ptd file as weights=")

    def parts(self, name: str) -> Parts:
        plan = self.file.method(name)
        setting = self.setting(plan)
        with setting.naming():
            self.prepare(plan)
            call_spec, outputs = call_spec_of(plan)
            steps = Plan(self.file, plan, call_spec, outputs, setting, self._state)
        return Parts(steps.manifest, call_spec, steps)

    def library_parts(self, name: str) -> Parts:
        """Of several libraries it takes the one for the GPU at hand."""
        plan = self.file.method(name)
        setting = self.setting(plan)
        self.prepare(plan)
        call_spec, outputs = call_spec_of(plan)
        inputs = tensor_inputs(plan)
        if (call := dataflow.only_call(plan, inputs, outputs)) is None:
            raise UnsupportedError(f"{setting.label} is more than one delegate call, so it runs only from its own file")
        found = payload.payload_of(self.file, plan, plan.delegates[call.delegate_index])
        assert found is not None
        device = self.gpu or payload.target_of(plan.delegates[call.delegate_index])
        library = delegate.library_of(found, device if len(found.variants) > 1 else "cpu", self.data)
        infos = [tensor_info(plan, index) for index in call.args[: len(inputs)]]
        parts = delegate.parts_of(found, library, device, infos, len(outputs), setting)
        manifest = parts.manifest._replace(output_rules=delegate.output_rules(plan, outputs)).named(call_spec)
        return parts._replace(manifest=manifest, call_spec=call_spec)

    def partners_of(self, name: str, state: Sequence[str]) -> list[str]:
        """A program does not say which buffers are written, so any that two methods have counts."""
        own = self.file.method(name)
        keys = {entry.key for found in self.payloads(own) for entry in found.weights if entry.name in state}
        kept = set(filter(None, (state_key(value.val) for value in own.values)))
        by_name = [text.encode() + b"\0" for text in state if not text.startswith("_tensor_constant")]

        def shares(found: payload.Payload) -> bool:
            if found.blob_key is None:
                return any(entry.key in keys for entry in found.weights)
            library = bytes(self.data.file_data(found.variants[0].key)) if found.variants[0].key in self.data else b""
            return any(b"\0" + text in library for text in by_name)

        others = (plan for plan in self.file.program.execution_plan if plan is not own and not self.refusal(plan))
        return [
            plan.name
            for plan in others
            if (state and any(map(shares, self.payloads(plan))))
            or any(state_key(value.val) in kept for value in plan.values)
        ]
