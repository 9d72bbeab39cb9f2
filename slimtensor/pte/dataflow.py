"""Which values the instructions of a method read and write."""

from collections.abc import Iterator

from slimtensor.errors import FormatError
from slimtensor.pte import schema
from slimtensor.pte.references import LISTS, calls_of, is_external, values_of

TO_DEVICE = schema.Operator("et_copy::_h2d_copy", "out")  # source, target, target
TO_HOST = schema.Operator("et_copy::_d2h_copy", "out")
ASSIGN = schema.Operator("aten::copy_")  # target, source, non_blocking, result


def transfer_of(plan: schema.ExecutionPlan, call: object) -> tuple[int, int] | None:
    """The source and the target, if the instruction copies between host and device."""
    if isinstance(call, schema.KernelCall) and plan.operators[call.op_index] in (TO_DEVICE, TO_HOST):
        source, target, _ = _arguments(plan, call, 3)
        return source, target
    return None


def assignment_of(plan: schema.ExecutionPlan, call: object) -> tuple[int, int, int] | None:
    """The source, the target and the result, if the instruction is copy_."""
    if isinstance(call, schema.KernelCall) and plan.operators[call.op_index] == ASSIGN:
        target, source, _, result = _arguments(plan, call, 4)
        return source, target, result
    return None


def _arguments(plan: schema.ExecutionPlan, call: schema.KernelCall, count: int) -> list[int]:
    if len(call.args) != count:
        raise FormatError(f"{plan.name!r} calls {plan.operators[call.op_index]} with {len(call.args)} arguments")
    return call.args


def mentions(plan: schema.ExecutionPlan, indices: list[int]) -> Iterator[int]:
    """The values, and the tensors in those that are lists."""
    for index in indices:
        yield index
        if isinstance(value := plan.values[index].val, LISTS):
            yield from (item for item in value.items if item >= 0)


def has_data(value: object) -> bool:
    return isinstance(value, schema.Tensor) and (value.data_buffer_idx > 0 or is_external(value))


def input_counts(plan: schema.ExecutionPlan) -> dict[int, int]:
    """How many arguments of each delegate call, by its id(), are inputs.

    A program does not say. The outputs are the last arguments, back to one that already has a value or is state.
    """
    assigned = (assignment_of(plan, call) for call in calls_of(plan))
    known = {*plan.inputs, *(found[1] for found in assigned if found)}
    known.update(index for index, value in enumerate(plan.values) if has_data(value.val))
    counts = {}
    for call in calls_of(plan):
        if isinstance(call, schema.DelegateCall):
            counts[id(call)] = max((i + 1 for i, index in enumerate(call.args) if index in known), default=0)
        known.update(mentions(plan, values_of(call)))
    return counts


def origins_of(plan: schema.ExecutionPlan) -> dict[int, int]:
    """For each copy between host and device, the value that it goes back to."""
    origins: dict[int, int] = {}
    for source, target in filter(None, (transfer_of(plan, call) for call in calls_of(plan))):
        origins[target] = origins.get(source, source)
    return origins


def only_call(plan: schema.ExecutionPlan, inputs: list[int], outputs: list[int]) -> schema.DelegateCall | None:
    """If one delegate takes the method's inputs and gives its outputs, and the rest is copies."""
    calls = [call for call in calls_of(plan) if not isinstance(call, schema.FreeCall) and not transfer_of(plan, call)]
    if len(calls) != 1 or not isinstance(call := calls[0], schema.DelegateCall):
        return None
    origins = origins_of(plan)
    same = [origins.get(i, i) for i in call.args] == [origins.get(i, i) for i in inputs + outputs]
    return call if same and input_counts(plan)[id(call)] == len(inputs) else None
