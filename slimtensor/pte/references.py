"""The indices by which the parts of a program refer to each other."""

from collections.abc import Iterable, Iterator, Sequence

from slimtensor.errors import FormatError
from slimtensor.pte import schema

LISTS = (schema.TensorList, schema.OptionalTensorList)


def calls_of(plan: schema.ExecutionPlan) -> Iterator[object]:
    return (instruction.instr_args for chain in plan.chains for instruction in chain.instructions)


def values_of(call: object) -> list[int]:
    """The values that an instruction names."""
    match call:
        case schema.KernelCall() | schema.DelegateCall():
            return call.args
        case schema.MoveCall():
            return [call.move_from, call.move_to]
        case schema.JumpFalseCall():
            return [call.cond_value_index]
        case schema.FreeCall():
            return [call.value_index]
    return []


def is_external(tensor: schema.Tensor) -> bool:
    extra = tensor.extra_tensor_info
    return extra is not None and extra.location == schema.TensorDataLocation.EXTERNAL


def _within(where: str, indices: Iterable[int], count: int, what: str) -> None:
    for index in indices:
        if not 0 <= index < count:
            raise FormatError(f"{where}: there is no {what} {index}; there are {count}")


def _check_tensor(
    where: str, tensor: schema.Tensor, buffers: int, constants: int, mutable: Sequence[Sequence[schema.Buffer]]
) -> None:
    if tensor.allocation_info:
        _within(where, [tensor.allocation_info.memory_id], buffers, "planned buffer")
    if not tensor.data_buffer_idx or is_external(tensor):
        return
    if tensor.allocation_info:
        group = tensor.extra_tensor_info.mutable_data_segments_idx if tensor.extra_tensor_info else 0
        _within(where, [group], len(mutable), "mutable data segment")
        _within(where, [tensor.data_buffer_idx], len(mutable[group]), "initial value")
    else:
        _within(where, [tensor.data_buffer_idx], constants, "constant")


def _check_chain(where: str, chain: schema.Chain, plan: schema.ExecutionPlan) -> None:
    for index, instruction in enumerate(chain.instructions):
        call, here = instruction.instr_args, f"{where}.instructions[{index}]"
        _within(here, values_of(call), len(plan.values), "value")
        if isinstance(call, schema.KernelCall):
            _within(here, [call.op_index], len(plan.operators), "operator")
        elif isinstance(call, schema.DelegateCall):
            _within(here, [call.delegate_index], len(plan.delegates), "delegate")
            memory = (scratch.allocation.memory_id for scratch in call.scratch or [] if scratch.allocation)
            _within(here, memory, len(plan.non_const_buffer_sizes), "planned buffer")
        elif isinstance(call, schema.JumpFalseCall):
            _within(here, [call.destination_instruction], len(chain.instructions) + 1, "place")


def check_references(program: schema.Program, mutable: Sequence[Sequence[schema.Buffer]]) -> None:
    for number, plan in enumerate(program.execution_plan):
        where, count = f"Program.execution_plan[{number}]", len(plan.values)
        buffers = len(plan.non_const_buffer_sizes)
        _within(f"{where}.inputs", plan.inputs, count, "value")
        _within(f"{where}.outputs", plan.outputs, count, "value")
        placed = (entry.buffer_idx for entry in plan.non_const_buffer_device or [])
        _within(f"{where}.non_const_buffer_device", placed, buffers, "planned buffer")
        for index, value in enumerate(plan.values):
            if isinstance(value.val, schema.Tensor):
                _check_tensor(f"{where}.values[{index}]", value.val, buffers, len(program.constant_buffer), mutable)
            elif isinstance(value.val, LISTS):
                _within(f"{where}.values[{index}]", (item for item in value.val.items if item != -1), count, "value")
        for index, chain in enumerate(plan.chains):
            _check_chain(f"{where}.chains[{index}]", chain, plan)
        for index, delegate in enumerate(plan.delegates):
            here = f"{where}.delegates[{index}]"
            if delegate.processed.location != schema.DataLocation.INLINE:
                raise FormatError(f"{here}: its data has the location {int(delegate.processed.location)}")
            _within(here, [delegate.processed.index], len(program.backend_delegate_data), "delegate data")
