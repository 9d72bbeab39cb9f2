"""Reads and writes flatbuffers whose tables are described by dataclasses.

A table's fields are in slot order, and their annotations give their types: a scalar alias from below, bool, float,
str, bytes, an IntEnum (one byte), a table, a union of tables, or a list. With `| None`, an absent field stays absent.
Every scalar's default is zero. The flatbuffers library has no verifier for Python, so the reader checks each offset.
"""

import copy
import dataclasses
import struct
from collections.abc import Mapping
from enum import IntEnum
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, NamedTuple, TypeVar, Union, get_args, get_origin

import flatbuffers
import numpy as np
from flatbuffers import number_types as numbers
from flatbuffers import packer

from slimtensor.errors import FormatError, InputError, UnsupportedError
from slimtensor.pte.mapping import Data, unchanged

I8 = Annotated[int, numbers.Int8Flags]
U8 = Annotated[int, numbers.Uint8Flags]
I32 = Annotated[int, numbers.Int32Flags]
U32 = Annotated[int, numbers.Uint32Flags]
I64 = Annotated[int, numbers.Int64Flags]
U64 = Annotated[int, numbers.Uint64Flags]
Bulk = Annotated[Data, "bulk"]  # bytes that are read as a view of the file, and written aligned

_LEAST_ALIGNMENT = 16  # of Bulk
_LONG_VECTOR = 1 << 14
_SLACK = 1 << 20  # how much a writer may have saved by sharing tables and vectors


class Table:
    def __deepcopy__(self, memo: dict[int, Any]) -> "Table":
        """Views of a file are shared, as bytes are."""
        result = object.__new__(type(self))
        for name, value in vars(self).items():
            setattr(result, name, value if isinstance(value, memoryview) else copy.deepcopy(value, memo))
        return result


@dataclasses.dataclass
class Root(Table):
    # What the file held that the schema here lacks. Writing is refused until this is cleared.
    unknown_fields: list[str] = dataclasses.field(default_factory=list, kw_only=True)


@dataclasses.dataclass
class Unknown(Table):
    """Stands for a member of a union that a newer schema added."""


T = TypeVar("T", bound=Root)


class _Type(NamedTuple):
    kind: str  # names the method of the reader and of the writer
    detail: Any = None  # number flags, an element's _Type, a table's class or a union's classes
    enum: Mapping[int, IntEnum] = {}


class _Field(NamedTuple):
    name: str
    slot: int  # a union's tag is in the slot before
    type: _Type
    optional: bool


def _type_of(annotation: Any) -> _Type:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _Type("bulk") if arguments[1] == "bulk" else _Type("scalar", arguments[1])
    if origin is list:
        element = _type_of(arguments[0])
        return _Type("scalars" if element.kind == "scalar" else "tables", element)
    if origin in (Union, UnionType):
        return _Type("union", arguments)
    if annotation in (bool, float):
        return _Type("scalar", numbers.BoolFlags if annotation is bool else numbers.Float64Flags)
    if annotation in (str, bytes):
        return _Type("string" if annotation is str else "blob")
    if issubclass(annotation, IntEnum):
        return _Type("scalar", numbers.Int8Flags, {member.value: member for member in annotation})
    return _Type("table", annotation)


@cache
def fields_of(table: Any) -> list[_Field]:
    result: list[_Field] = []
    for field in dataclasses.fields(table):
        if not field.kw_only:
            optional = NoneType in get_args(field.type)
            kind = _type_of(get_args(field.type)[0] if optional else field.type)
            result.append(_Field(field.name, _count_slots(result) + (kind.kind == "union"), kind, optional))
    return result


def _count_slots(fields: list[_Field]) -> int:
    return fields[-1].slot + 1 if fields else 0


def _vector_format(count: int, element: _Type) -> str:
    return f"<{count}{element.detail.packer_type.format[-1]}"


class _Fault(Exception):
    """Collects the path to a field while it unwinds."""

    path = ""


class _Reader:
    """Sound parts of a file do not overlap, so it decodes no more bytes than there are: time and memory are linear."""

    def __init__(self, data: memoryview) -> None:
        self.data = data
        self.budget = len(data) + _SLACK
        self.unknown: dict[str, None] = {}
        self.vtables: dict[tuple[type[Any], int], tuple[int, list[int]]] = {}
        self.shared: dict[tuple[str, int], Any] = {}
        self.long_vectors: list[tuple[list[Any], str, int]] = []  # filled once all else is known to be sound

    def require(self, at: int, size: int, what: str) -> None:
        if at < 0 or at + size > len(self.data):
            raise _Fault(f"{what} of {size} bytes at byte {at} is outside the flatbuffer's {len(self.data)} bytes")

    def spend(self, at: int, size: int) -> None:
        self.budget -= size
        if self.budget < 0:
            raise _Fault(f"the data at byte {at} overlaps other data")

    def follow(self, at: int) -> int:
        self.require(at, 4, "an offset")
        target: int = at + packer.uoffset.unpack_from(self.data, at)[0]
        if target == at or target % 4:
            raise _Fault(f"the offset at byte {at} is zero or misaligned")
        self.require(target, 4, "a header")
        return target

    def vector(self, at: int, width: int) -> tuple[int, int]:
        """The start and length of the vector whose header is at `at`."""
        (count,) = packer.uoffset.unpack_from(self.data, at)
        self.require(at + 4, count * width, "a vector")
        self.spend(at, 4 + count * width)
        return at + 4, count

    def vtable(self, table: Any, at: int) -> tuple[int, list[int]]:
        """The table's size, and the offset of each known slot."""
        self.require(at, 4, "a vtable")
        length, size = struct.unpack_from("<HH", self.data, at)
        if length < 4 or length % 2 or size < 4:
            raise _Fault(f"the vtable at byte {at} is damaged")
        self.require(at, length, "a vtable")
        self.spend(at, length)
        offsets = list(struct.unpack_from(f"<{length // 2 - 2}H", self.data, at + 4))
        if any(offset and not 4 <= offset < size for offset in offsets):
            raise _Fault(f"the vtable at byte {at} puts a field outside its table")
        known = _count_slots(fields_of(table))
        if newer := next((slot + 1 for slot in range(known, len(offsets)) if offsets[slot]), 0):
            self.unknown[f"field {newer - 1} of {table.__name__}"] = None
        return size, (offsets + [0] * known)[:known]

    def table(self, at: int, kind: _Type) -> Any:
        at, table = self.follow(at), kind.detail
        key = table, at - packer.soffset.unpack_from(self.data, at)[0]
        if key not in self.vtables:
            self.vtables[key] = self.vtable(*key)
        size, offsets = self.vtables[key]
        self.require(at, size, "a table")
        self.spend(at, 4)
        values = []
        for field in fields_of(table):
            offset = offsets[field.slot]
            try:
                if not offset:
                    values.append(None if field.optional else self.absent(at, field.type))
                elif field.type.kind == "union":
                    tag = self.data[at + offsets[field.slot - 1]] if offsets[field.slot - 1] else 0
                    values.append(self.union(at + offset, tag, table, field))
                else:
                    values.append(getattr(self, field.type.kind)(at + offset, field.type))
            except _Fault as fault:
                fault.path = f".{field.name}{fault.path}"
                raise
        return table(*values)

    def absent(self, at: int, kind: _Type) -> Any:
        if kind.kind in ("table", "union"):
            raise _Fault(f"it is missing from the table at byte {at}")
        if kind.kind == "scalar":
            return kind.enum.get(0, kind.detail.py_type())
        return [] if kind.kind in ("scalars", "tables") else "" if kind.kind == "string" else b""

    def union(self, at: int, tag: int, table: type[Any], field: _Field) -> Any:
        if not tag:
            raise _Fault(f"the union at byte {at} has no type")
        if tag > len(field.type.detail):
            self.unknown[f"type {tag} of {table.__name__}.{field.name}"] = None
            return Unknown()
        return self.table(at, _Type("table", field.type.detail[tag - 1]))

    def scalar(self, at: int, kind: _Type) -> Any:
        self.require(at, kind.detail.bytewidth, "a number")
        (value,) = kind.detail.packer_type.unpack_from(self.data, at)
        return kind.enum.get(value, value)  # an enum's newer member stays a number

    def scalars(self, at: int, kind: _Type) -> list[Any]:
        start, count = self.vector(self.follow(at), kind.detail.detail.bytewidth)
        layout = _vector_format(count, kind.detail)
        if count < _LONG_VECTOR:
            return list(struct.unpack_from(layout, self.data, start))
        self.long_vectors.append(([], layout, start))
        return self.long_vectors[-1][0]

    def tables(self, at: int, kind: _Type) -> list[Any]:
        start, count = self.vector(self.follow(at), 4)
        result: list[Any] = []
        try:
            for index in range(count):
                result.append(self.table(start + 4 * index, kind.detail))
        except _Fault as fault:
            fault.path = f"[{len(result)}]{fault.path}"
            raise
        return result

    def bulk(self, at: int, kind: _Type) -> Any:
        key = kind.kind, self.follow(at)
        if key not in self.shared:
            start, count = self.vector(key[1], 1)
            view = self.data[start : start + count]
            try:
                self.shared[key] = view if key[0] == "bulk" else bytes(view) if key[0] == "blob" else str(view, "utf-8")
            except UnicodeDecodeError:
                raise _Fault(f"the string at byte {start} is not UTF-8") from None
        return self.shared[key]

    string = blob = bulk


def read(root: type[T], data: memoryview) -> T:
    reader = _Reader(data)
    try:
        result: T = reader.table(0, _Type("table", root))
    except _Fault as fault:
        raise FormatError(f"{root.__name__}{fault.path}: {fault}") from None
    for values, layout, start in reader.long_vectors:
        values.extend(struct.unpack_from(layout, data, start))
    result.unknown_fields = list(reader.unknown)
    return result


class _Writer:
    def __init__(self, alignments: Mapping[type[Any], int]) -> None:
        self.builder = flatbuffers.Builder()
        self.alignments = alignments
        self.written: dict[tuple[int, int], int] = {}  # Bulk data, by identity and alignment

    def table(self, value: Any, kind: _Type) -> int:
        table, builder = kind.detail, self.builder
        if type(value) is not kind.detail:
            raise _Fault(f"expected {table.__name__}, got {value!r:.80}")
        fields = [f for f in fields_of(table) if not f.optional or getattr(value, f.name) is not None]
        offsets = {}
        try:
            for field in fields:
                if field.type.kind == "bulk":
                    offsets[field.slot] = self.bulk(getattr(value, field.name), self.alignments.get(table, 1))
                elif field.type.kind != "scalar":
                    offsets[field.slot] = getattr(self, field.type.kind)(getattr(value, field.name), field.type)
            builder.StartObject(_count_slots(fields_of(table)))
            for field in fields:
                member = getattr(value, field.name)
                if field.type.kind != "scalar":
                    builder.PrependUOffsetTRelativeSlot(field.slot, offsets[field.slot], 0)
                elif any(field.type.detail.packer_type.pack(member)):  # by its bits, so that -0.0 is kept
                    builder.PrependSlot(field.type.detail, field.slot, member, None)
                if field.type.kind == "union":
                    builder.PrependUint8Slot(field.slot - 1, field.type.detail.index(type(member)) + 1, 0)
        except (_Fault, TypeError, struct.error, UnicodeError) as error:
            fault = error if isinstance(error, _Fault) else _Fault(error)
            fault.path = f".{field.name}{fault.path}"
            raise fault from None
        return int(builder.EndObject())

    def union(self, value: Any, kind: _Type) -> int:
        if type(value) not in kind.detail:
            raise _Fault(f"expected one of {', '.join(table.__name__ for table in kind.detail)}, got {value!r:.80}")
        return self.table(value, _Type("table", type(value)))

    def scalars(self, values: list[Any], kind: _Type) -> int:
        flags = kind.detail.detail
        packed = struct.pack(_vector_format(len(values), kind.detail), *values)
        return int(self.builder.CreateNumpyVector(np.frombuffer(packed, numbers.to_numpy_type(flags))))

    def tables(self, values: list[Any], kind: _Type) -> int:
        offsets: list[int] = []
        try:
            for value in values:
                offsets.append(self.table(value, kind.detail))
        except _Fault as fault:
            fault.path = f"[{len(offsets)}]{fault.path}"
            raise
        self.builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            self.builder.PrependUOffsetTRelative(offset)
        return int(self.builder.EndVector())

    def string(self, value: str, kind: _Type) -> int:
        return int(self.builder.CreateString(value))

    def blob(self, value: Data, kind: _Type) -> int:
        return int(self.builder.CreateByteVector(unchanged(memoryview(value)).tobytes()))

    def bulk(self, value: Data, alignment: int) -> int:
        key = id(value), max(alignment, _LEAST_ALIGNMENT)
        if key not in self.written:
            self.builder.Prep(key[1], memoryview(value).nbytes)
            self.written[key] = self.blob(value, _Type("blob"))
        return self.written[key]


def require_known(root: Root) -> None:
    if root.unknown_fields:
        raise UnsupportedError(
            f"the file has parts from a newer schema, which writing would lose: {', '.join(root.unknown_fields[:8])}. "
            "Clear unknown_fields to write it without them"
        )


def write(root: Root, identifier: bytes, alignments: Mapping[type[Any], int] | None = None) -> tuple[bytearray, int]:
    """The flatbuffer, and the alignment that it needs. alignments raises that of a table's Bulk field."""
    require_known(root)
    writer = _Writer(alignments or {})
    try:
        writer.builder.Finish(writer.table(root, _Type("table", type(root))), identifier)
    except _Fault as fault:
        raise InputError(f"cannot write {type(root).__name__}{fault.path}: {fault}") from None
    except flatbuffers.builder.BuilderSizeError:
        raise InputError("a flatbuffer holds at most 2 GiB; move data to segments or to a .ptd file") from None
    return writer.builder.Output(), writer.builder.minalign
