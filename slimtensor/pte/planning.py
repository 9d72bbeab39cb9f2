"""Packs blocks into one buffer, so that those alive at the same time do not overlap."""

from collections.abc import Sequence
from typing import NamedTuple

from slimtensor.pte.segments import aligned

_ALIGNMENT = 16  # what Inductor's GPU kernels assume


class Block(NamedTuple):
    size: int
    first: int  # the instructions during which it is alive, both included
    last: int


def assign_offsets(blocks: Sequence[Block], start: int = 0) -> tuple[list[int], int]:
    """Each block's offset, from start on, and the buffer's size. The largest go first, each into the lowest gap."""
    offsets, end = [0] * len(blocks), start
    taken: list[tuple[int, int, Block]] = []
    for index in sorted(range(len(blocks)), key=lambda index: -blocks[index].size):
        block, offset = blocks[index], aligned(start, _ALIGNMENT)
        size = aligned(block.size, _ALIGNMENT)
        for low, high, _ in sorted(t for t in taken if t[2].first <= block.last and block.first <= t[2].last):
            if offset + size <= low:
                break
            offset = max(offset, high)
        taken.append((offset, offset + size, block))
        offsets[index], end = offset, max(end, offset + size)
    return offsets, end
