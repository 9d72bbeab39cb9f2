"""Descriptions of methods and files, as plain data. Making one runs nothing from the file."""

from typing import NamedTuple

from slimtensor._core import files
from slimtensor.errors import FormatError
from slimtensor.pte import dataflow, mapping, payload, schema
from slimtensor.pte.bundle import read_bpte
from slimtensor.pte.program import PTEFile, read_pte
from slimtensor.pte.ptd import DataEntry, read_ptd
from slimtensor.pte.references import calls_of, is_external
from slimtensor.pte.tensors import TensorInfo, device_name, layout_info, tensor_info

Scalar = bool | int | float | str | None
SCALARS = (schema.Null, schema.Bool, schema.Int, schema.Double, schema.String)


class ScalarInfo(NamedTuple):
    """An input or output that is not a tensor."""

    kind: str  # "Int", "String", "TensorList", ...
    value: Scalar  # as at export; None for a list


class BufferInfo(NamedTuple):
    memory_id: int
    nbytes: int
    device: str


class DelegateInfo(NamedTuple):
    backend: str
    device: str
    nbytes: int  # of its own data
    keys: tuple[str, ...]  # the named data of an AOTI delegate: libraries, then weights


class MethodMeta(NamedTuple):
    """What a method takes, gives and needs."""

    name: str
    inputs: tuple[TensorInfo | ScalarInfo, ...]
    outputs: tuple[TensorInfo | ScalarInfo, ...]
    planned_buffers: tuple[BufferInfo, ...]
    operators: tuple[str, ...]
    delegates: tuple[DelegateInfo, ...]
    keys: tuple[str, ...]  # all the named data that it needs
    unsupported: tuple[str, ...]  # the kernels, backends and instructions that keep slimtensor from running it


class NamedDataInfo(NamedTuple):
    key: str
    nbytes: int
    tensor: TensorInfo | None


class FileInfo(NamedTuple):
    """What an ExecuTorch file holds."""

    kind: str  # ".pte", ".ptd" or ".bpte"
    nbytes: int
    methods: tuple[MethodMeta, ...]
    constant_bytes: int
    named_data: tuple[NamedDataInfo, ...]
    external_keys: tuple[str, ...]  # needed by a method, and not in this file
    test_cases: dict[str, int]  # by method
    unknown_fields: tuple[str, ...]


def scalar_of(value: object) -> Scalar:
    return next(iter(vars(value).values()), None) if isinstance(value, SCALARS) else None


def tensor_inputs(plan: schema.ExecutionPlan) -> list[int]:
    return [index for index in plan.inputs if not isinstance(plan.values[index].val, SCALARS)]


def _value_info(plan: schema.ExecutionPlan, index: int) -> TensorInfo | ScalarInfo:
    value = plan.values[index].val
    if isinstance(value, schema.Tensor):
        return tensor_info(plan, index)
    return ScalarInfo(type(value).__name__, scalar_of(value))


def planned_buffers(plan: schema.ExecutionPlan) -> tuple[BufferInfo, ...]:
    placed = {e.buffer_idx: device_name(e.device_type, e.device_index) for e in plan.non_const_buffer_device or []}
    sizes = list(enumerate(plan.non_const_buffer_sizes))[1:]
    for index, size in sizes:
        if size < 0:
            raise FormatError(f"planned buffer {index} of {plan.name!r} has a size of {size}")
    return tuple(BufferInfo(index, size, placed.get(index, "cpu")) for index, size in sizes)


def external_key(tensor: schema.Tensor) -> str | None:
    extra = tensor.extra_tensor_info
    return extra.fully_qualified_name or "" if extra and is_external(tensor) else None


def _delegate_info(pte_file: PTEFile, plan: schema.ExecutionPlan, delegate: schema.BackendDelegate) -> DelegateInfo:
    found = payload.payload_of(pte_file, plan, delegate)
    keys = (*(variant.key for variant in found.variants), *found.weight_keys()) if found else ()
    return DelegateInfo(delegate.id, payload.target_of(delegate), len(payload.data_of(pte_file, delegate)), keys)


def _unsupported(plan: schema.ExecutionPlan, delegates: tuple[DelegateInfo, ...], call: object) -> str | None:
    match call:
        case schema.KernelCall():
            operator = plan.operators[call.op_index]
            return None if operator in (dataflow.TO_DEVICE, dataflow.TO_HOST, dataflow.ASSIGN) else str(operator)
        case schema.DelegateCall():
            return None if delegates[call.delegate_index].keys else delegates[call.delegate_index].backend
        case schema.MoveCall() | schema.JumpFalseCall():
            return "control flow"
    return None if isinstance(call, schema.FreeCall) else "an instruction from a newer schema"


def plan_meta(pte_file: PTEFile, plan: schema.ExecutionPlan) -> MethodMeta:
    delegates = tuple(_delegate_info(pte_file, plan, delegate) for delegate in plan.delegates)
    keys = [external_key(value.val) for value in plan.values if isinstance(value.val, schema.Tensor)]
    keys += [key for delegate in delegates for key in delegate.keys]
    return MethodMeta(
        plan.name,
        tuple(_value_info(plan, index) for index in plan.inputs),
        tuple(_value_info(plan, index) for index in plan.outputs),
        planned_buffers(plan),
        tuple(map(str, plan.operators)),
        delegates,
        tuple(key for key in dict.fromkeys(keys) if key is not None),
        tuple(dict.fromkeys(filter(None, (_unsupported(plan, delegates, call) for call in calls_of(plan))))),
    )


def method_meta(pte_file: PTEFile, name: str | None = None) -> MethodMeta:
    """By default of "forward", or of the only method."""
    pte_file.check()
    return plan_meta(pte_file, pte_file.method(name))


def _named_data_info(key: str, entry: DataEntry) -> NamedDataInfo:
    layout = entry.layout
    tensor = layout_info(layout.scalar_type, layout.sizes, layout.dim_order, f"named data {key!r}") if layout else None
    return NamedDataInfo(key, len(entry.data), tensor)


def describe(source: files.Source) -> FileInfo:
    """What a .pte, .ptd or .bpte holds."""
    with files.naming("read", files.label_of(source)):
        data = mapping.view_of(source)
        kind = mapping.require_kind(data, ".pte", ".ptd", ".bpte")
        cases: dict[str, int] = {}
        unknown: list[str] = []
        if kind == ".ptd":
            ptd = read_ptd(data)
            file, unknown = PTEFile(schema.Program(), named_data=ptd.named_data), ptd.unknown_fields
        elif kind == ".bpte":
            bundle = read_bpte(data)
            file, unknown = bundle.pte_file(), bundle.unknown_fields
            cases = {suite.method_name: len(suite.test_cases) for suite in bundle.method_test_suites}
        else:
            file = read_pte(data)
        methods = tuple(plan_meta(file, plan) for plan in file.program.execution_plan)
        return FileInfo(
            kind,
            len(data),
            methods,
            sum(len(buffer.storage) for buffer in file.program.constant_buffer),
            tuple(_named_data_info(key, entry) for key, entry in file.named_data.items()),
            tuple(dict.fromkeys(key for method in methods for key in method.keys if key not in file.named_data)),
            cases,
            (*unknown, *file.program.unknown_fields),
        )
