"""The weights that a folder stores at a precision."""

import mmap
from collections.abc import Iterable
from typing import BinaryIO, NamedTuple

from slimtensor._core.native import lib, result_of
from slimtensor._runner.parts import Parts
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


def write_compact(file: BinaryIO, parts: Parts, runner: Runner) -> tuple[list[str], list[Gap]]:
    """The manifest's lines for what it wrote, and the parts of the model's own file that are then not needed."""
    lines, spans = [], []
    for name, transposed, alone in parts.library.multiplied():
        offset, stored = runner.stored_weight(name)
        held = Tensor.from_handle(
            result_of("AtenTensorHandle", lib.slim_model_compact_weight, runner.model, name.encode(), transposed)
        )
        if held.size:
            file.write(bytes(-file.tell() % _ALIGNMENT))
            left_out = alone and offset >= 0
            use, company = "transposed" if transposed else "plain", "alone" if left_out else "beside"
            lines.append(f"rounded {file.tell()} {use} {company} {name}")
            file.write(held.numpy().data)
            spans += [(offset, offset + stored.size)] * left_out
    return lines, _gaps(spans)
