""".pte files: PTEFile, and the moving of its data into and out of segments."""

import copy
import os
import struct
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from slimtensor._core import files
from slimtensor.errors import FormatError, InputError
from slimtensor.pte import flatbuffer, mapping, schema
from slimtensor.pte.ptd import DataEntry, by_key, check_entries
from slimtensor.pte.references import check_references
from slimtensor.pte.schema import BackendDelegateInlineData, Buffer, DataLocation, Program, SubsegmentOffsets
from slimtensor.pte.segments import SegmentReader, SegmentWriter, Serialized, aligned, check_alignment, read_header

_HEADER = struct.Struct("<4sI3Q")
_MAGIC = b"eh00"


@dataclass
class PTEFile(flatbuffer.Table, files.InMemory):
    """Constants and delegate data are in the program. Data that was read is a view of its source, never a copy."""

    program: Program
    mutable_data: list[Buffer] = field(default_factory=list)  # initial values, by a tensor's data_buffer_idx
    named_data: dict[str, DataEntry] = field(default_factory=dict)
    more_mutable_data: list[list[Buffer]] = field(default_factory=list)  # for mutable_data_segments_idx 1, 2, ...
    inline_constants: bool = False  # they are written inside the flatbuffer, as in files from before 2025

    @staticmethod
    def open(path: str | os.PathLike[str]) -> "PTEFile":
        """Read a .pte."""
        return deserialize_pte_binary(path)

    def save(self, path: str | os.PathLike[str], *, extract_delegate_segments: bool = True, **alignments: Any) -> None:
        """Takes the options of serialize_pte_binary(). The path may be the one that was opened."""
        serialize_pte_binary(self, extract_delegate_segments=extract_delegate_segments, **alignments).save(path)

    def method(self, name: str | None = None) -> schema.ExecutionPlan:
        """By default "forward", or the only method."""
        plans = {plan.name: plan for plan in self.program.execution_plan}
        if name is None and len(plans) == 1:
            name = next(iter(plans))
        plan = plans.get("forward" if name is None else name)
        if plan is None:
            problem = "name a method" if name is None else f"there is no method {name!r}"
            raise InputError(f"{problem}; the program has {', '.join(map(repr, plans)) or 'none'}")
        return plan

    def check(self) -> None:
        """Raise FormatError if an index in the program refers to nothing."""
        check_references(self.program, [self.mutable_data or [], *self.more_mutable_data])


def _split(segments: SegmentReader, where: SubsegmentOffsets, name: str) -> list[Buffer]:
    """Files do not record the buffers' sizes, so each includes the padding after it."""
    data = segments.take(where.segment_index, name)
    bounds = list(zip(where.offsets, [*where.offsets[1:], len(data)], strict=False))
    for index, (start, end) in enumerate(bounds):
        if not start <= end <= len(data):
            raise FormatError(f"{name}.offsets[{index}]: {start} to {end} is not within {len(data)} bytes")
    return [Buffer(data[start:end]) for start, end in bounds]


def read_pte(data: memoryview) -> PTEFile:
    mapping.require_kind(data, ".pte")
    (end, base, size), longer = read_header(data, 2, 3) if data[8:12] == _MAGIC else ([len(data), 0, 0], False)
    segments = SegmentReader(data, end, base, size)
    program = flatbuffer.read(Program, segments.flatbuffer)
    segments.split(program.segments)
    result = PTEFile(program, inline_constants=bool(program.constant_buffer))
    for plan in program.execution_plan:
        for index, delegate in enumerate(plan.delegates):
            if delegate.processed.location == DataLocation.SEGMENT:
                payload = segments.take(delegate.processed.index, f"delegate {index} of {plan.name!r}")
                delegate.processed = _add_inline(program, BackendDelegateInlineData(payload))
    if program.constant_segment and program.constant_segment.offsets:
        if program.constant_buffer:
            raise FormatError("Program.constant_buffer: there are constants both here and in a segment")
        program.constant_buffer = _split(segments, program.constant_segment, "Program.constant_segment")
        program.constant_segment = SubsegmentOffsets(0, [])
    if program.mutable_data_segments:
        result.mutable_data, *result.more_mutable_data = (
            _split(segments, where, f"Program.mutable_data_segments[{index}]")
            for index, where in enumerate(program.mutable_data_segments)
        )
        program.mutable_data_segments = None
    if program.named_data or base:
        result.named_data = by_key(
            (item.key, DataEntry(segments.take(item.segment_index, f"named data {item.key!r}")))
            for item in program.named_data or []
        )
        program.named_data = []
    program.segments = []
    segments.note_unknown(program, longer)
    result.check()
    return result


def deserialize_pte_binary(data: files.Source) -> PTEFile:
    """Read bytes or map a path. Nothing in the file is run."""
    with files.naming("read", files.label_of(data)):
        return read_pte(mapping.view_of(data))


def _add_inline(program: Program, item: BackendDelegateInlineData) -> schema.BackendDelegateDataReference:
    program.backend_delegate_data.append(item)
    return schema.BackendDelegateDataReference(DataLocation.INLINE, len(program.backend_delegate_data) - 1)


def _join(segments: SegmentWriter, buffers: Sequence[Buffer], alignment: int) -> SubsegmentOffsets:
    data = Serialized()
    offsets = [data.append(buffer.storage, alignment) for buffer in buffers]
    return SubsegmentOffsets(segments.add(data, alignment), offsets)


def _extract_delegates(program: Program, segments: SegmentWriter, alignment: int) -> None:
    """Data that is empty, or that no delegate uses, stays inline."""
    inline, program.backend_delegate_data = program.backend_delegate_data, []
    program.execution_plan = [replace(p, delegates=list(map(copy.copy, p.delegates))) for p in program.execution_plan]
    delegates = [delegate for plan in program.execution_plan for delegate in plan.delegates]
    used = {delegate.processed.index for delegate in delegates}
    references = [
        schema.BackendDelegateDataReference(DataLocation.SEGMENT, segments.add(item.data, alignment))
        if index in used and len(item.data)
        else _add_inline(program, item)
        for index, item in enumerate(inline)
    ]
    for delegate in delegates:
        delegate.processed = references[delegate.processed.index]


def serialize_pte_binary(
    pte_file: PTEFile,
    *,
    extract_delegate_segments: bool = False,
    segment_alignment: int = 128,
    constant_tensor_alignment: int | None = None,
    delegate_alignment: int | None = None,
) -> Serialized:
    """The file's contents; pte_file is not changed. Alignments are powers of 2, and the last two default to 16."""
    if not isinstance(pte_file, PTEFile):
        raise InputError(f"expected a PTEFile, got {type(pte_file).__name__}")
    tensors = 16 if constant_tensor_alignment is None else constant_tensor_alignment
    delegates = 16 if delegate_alignment is None else delegate_alignment
    check_alignment("constant_tensor_alignment", tensors)
    check_alignment("delegate_alignment", delegates)
    program, segments = copy.copy(pte_file.program), SegmentWriter(segment_alignment)
    flatbuffer.require_known(program)
    pte_file.check()
    if program.constant_buffer and not pte_file.inline_constants:
        program.constant_segment, program.constant_buffer = _join(segments, program.constant_buffer, tensors), []
    if pte_file.mutable_data or pte_file.more_mutable_data:
        groups = [pte_file.mutable_data, *pte_file.more_mutable_data]
        program.mutable_data_segments = [_join(segments, buffers, 1) for buffers in groups]
    if extract_delegate_segments:
        _extract_delegates(program, segments, delegate_alignment or 1)
    for key, entry in check_entries(pte_file.named_data or {}):
        if entry.layout:
            raise InputError(f"named data {key!r} has a tensor layout, which only a .ptd can hold")
    if pte_file.named_data:
        program.named_data = [
            schema.NamedData(key, segments.add(entry.data, entry.alignment))
            for key, entry in pte_file.named_data.items()
        ]
    program.segments = segments.table
    body, alignment = flatbuffer.write(program, b"ET12", {Buffer: tensors, BackendDelegateInlineData: delegates})
    if not len(segments.data):
        return Serialized(body)
    room = aligned(_HEADER.size, alignment)
    end = room + len(body)
    header = _HEADER.pack(_MAGIC, _HEADER.size, end, segments.base_after(end), len(segments.data))
    return segments.file(body, header.ljust(room, b"\0"))
