""".ptd files: blobs by key."""

import os
import struct
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from slimtensor._core import files
from slimtensor.errors import FormatError, InputError, UnsupportedError
from slimtensor.pte import flatbuffer, mapping
from slimtensor.pte.flatbuffer import I32, U8, U32, Root, Table
from slimtensor.pte.mapping import Data
from slimtensor.pte.schema import DataSegment, ScalarType
from slimtensor.pte.segments import SegmentReader, SegmentWriter, Serialized, read_header

_HEADER = struct.Struct("<4sI4Q8x")
_VERSION = 0


@dataclass
class TensorLayout(Table):
    """The dtype, sizes and order of dimensions of a stored tensor."""

    scalar_type: ScalarType
    sizes: list[I32]
    dim_order: list[U8]


@dataclass
class NamedData(Table):
    key: str
    segment_index: U32
    tensor_layout: TensorLayout | None = None


@dataclass
class FlatTensor(Root):
    version: U32
    segments: list[DataSegment]
    named_data: list[NamedData]


@dataclass
class DataEntry(Table):
    """Entries whose `data` is one object share a segment."""

    data: Data
    layout: TensorLayout | None = None  # only a .ptd can hold one
    alignment: int = 1  # asked of a writer; files do not record it


def check_entries(entries: Mapping[str, DataEntry]) -> Iterable[tuple[str, DataEntry]]:
    for key, entry in entries.items():
        if not isinstance(entry, DataEntry):
            raise InputError(f"named data {key!r}: expected a DataEntry, got {type(entry).__name__}")
    return entries.items()


def by_key(entries: Iterable[tuple[str, DataEntry]]) -> dict[str, DataEntry]:
    result: dict[str, DataEntry] = {}
    for key, entry in entries:
        if result.setdefault(key, entry) is not entry:
            raise FormatError(f"named data {key!r} is listed twice")
    return result


@dataclass
class PTDFile(Root):
    """A .ptd: tensors and other data, by name."""

    named_data: dict[str, DataEntry] = field(default_factory=dict)

    @staticmethod
    def open(path: str | os.PathLike[str]) -> "PTDFile":
        """Read a .ptd."""
        return deserialize_ptd_binary(path)

    def save(self, path: str | os.PathLike[str], *, segment_alignment: int = 128) -> None:
        """Write it as a .ptd."""
        serialize_ptd_binary(self, segment_alignment=segment_alignment).save(path)


def read_ptd(data: memoryview) -> PTDFile:
    mapping.require_kind(data, ".ptd")
    if bytes(data[8:12]) != b"FH01":
        raise FormatError("the header at byte 8 is missing")
    (start, length, base, size), longer = read_header(data, 4, 4)
    segments = SegmentReader(data, start + length, base, size)
    root = flatbuffer.read(FlatTensor, segments.flatbuffer)
    if root.version > _VERSION:
        raise UnsupportedError(f"it has version {root.version}, and only {_VERSION} is known")
    segments.split(root.segments)
    entries = by_key(
        (item.key, DataEntry(segments.take(item.segment_index, f"named data {item.key!r}"), item.tensor_layout))
        for item in root.named_data
    )
    segments.note_unknown(root, longer)
    return PTDFile(entries, unknown_fields=root.unknown_fields)


def deserialize_ptd_binary(data: files.Source) -> PTDFile:
    """Read bytes or map a path. The entries are views of it."""
    with files.naming("read", files.label_of(data)):
        return read_ptd(mapping.view_of(data))


def serialize_ptd_binary(ptd_file: PTDFile, *, segment_alignment: int = 128) -> Serialized:
    """The bytes of a .ptd."""
    segments = SegmentWriter(segment_alignment)
    items = [
        NamedData(key, segments.add(entry.data, entry.alignment), entry.layout)
        for key, entry in check_entries(ptd_file.named_data)
    ]
    root = FlatTensor(_VERSION, segments.table, items, unknown_fields=ptd_file.unknown_fields)
    body, _ = flatbuffer.write(root, b"FT01")
    base = segments.base_after(_HEADER.size + len(body))
    return segments.file(body, _HEADER.pack(b"FH01", 40, _HEADER.size, len(body), base, len(segments.data)))
