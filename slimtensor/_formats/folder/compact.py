"""The weights that a folder stores at a precision."""

import mmap
from collections.abc import Container, Iterable, Sequence
from typing import BinaryIO, NamedTuple

from slimtensor._core.native import lib, result_of
from slimtensor._runner.parts import Parts, SeparateWeight
from slimtensor._runner.runner import Runner
from slimtensor.tensor import Tensor

_ALIGNMENT = 64


class Gap(NamedTuple):
    """Pages that a copy of a file leaves out."""

    offset: int
    size: int


def _gaps(spans: Iterable[tuple[int, int]]) -> list[Gap]:
    """The whole pages within runs of adjacent spans, each a start and an end."""
    runs: list[list[int]] = []
    for start, end in sorted(spans):
        if runs and runs[-1][1] == start:
            runs[-1][1] = end
        else:
            runs.append([start, end])
    inside = ((start + -start % mmap.PAGESIZE, end - end % mmap.PAGESIZE) for start, end in runs)
    return [Gap(start, end - start) for start, end in inside if start < end]


def _held(runner: Runner, name: str, transposed: bool) -> Tensor:
    """Empty if the precision does not reach it."""
    handle = result_of("AtenTensorHandle", lib.slim_model_compact_weight, runner.model, name.encode(), transposed)
    return Tensor.from_handle(handle)


def needless_memories(models: Iterable[tuple[Parts, Runner, Sequence[SeparateWeight]]]) -> list[int]:
    """The addresses of the separate weights that each model which has them reads only as rounded copies."""
    needless, needed = [], set()
    for parts, runner, weights in models:
        products = parts.library.multiplied()
        rounded = {name for name, transposed, alone in products if alone and _held(runner, name, transposed).size}
        for name, _, values, memory, _ in weights:
            whole = values if memory is None else memory
            if name in rounded and (whole.data_ptr, whole.size) == (values.data_ptr, values.size):
                needless.append(whole.data_ptr)
            else:
                needed.add(whole.data_ptr)
    return [address for address in dict.fromkeys(needless) if address not in needed]


def write_compact(
    file: BinaryIO, parts: Parts, runner: Runner, unstored: Container[str]
) -> tuple[list[str], list[Gap]]:
    """The manifest's lines for what it wrote, and the parts of the model's own file that are then not needed.

    unstored has the names of the separate weights that the folder leaves out.
    """
    lines, spans = [], []
    for name, transposed, alone in parts.library.multiplied():
        offset, stored = runner.stored_weight(name)
        if (held := _held(runner, name, transposed)).size:
            file.write(bytes(-file.tell() % _ALIGNMENT))
            left_out = alone and offset >= 0 and not parts.separate
            use, company = (
                "transposed" if transposed else "plain",
                "alone" if left_out or name in unstored else "beside",
            )
            lines.append(f"rounded {file.tell()} {use} {company} {name}")
            file.write(held.numpy().data)
            spans += [(offset, offset + stored.size)] * left_out
    return lines, _gaps(spans)
