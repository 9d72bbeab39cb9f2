"""What .pte and .ptd files share: a flatbuffer, a header inside it at byte 8, and aligned segments after it."""

import math
import os
import struct
from collections.abc import Sequence
from typing import BinaryIO

from slimtensor._core import files
from slimtensor._core.staging import replacing
from slimtensor.errors import FormatError, InputError
from slimtensor.pte import mapping
from slimtensor.pte.flatbuffer import Root
from slimtensor.pte.mapping import Data
from slimtensor.pte.schema import DataSegment


def aligned(size: int, alignment: int) -> int:
    return size + -size % alignment


def check_alignment(name: str, value: object) -> None:
    if not isinstance(value, int) or not 0 < value < 1 << 62 or value & (value - 1):
        raise InputError(f"{name} must be a power of 2, got {value!r}")


class Serialized(files.InMemory):
    """A file's contents as references to its parts. Nothing is copied until bytes(), write_to() or save()."""

    def __init__(self, *parts: "Data | Serialized") -> None:
        self._parts: list[memoryview | int] = []  # an integer is that many zeros
        self._size = 0
        for part in parts:
            self.append(part)

    def append(self, part: "Data | Serialized", alignment: int = 1) -> int:
        """Returns the offset that the part gets."""
        offset = aligned(self._size, alignment)
        if offset > self._size:
            self._parts.append(offset - self._size)
        content = part if isinstance(part, Serialized) else mapping.as_bytes(part)
        self._parts += content._parts if isinstance(content, Serialized) else [content]
        self._size = offset + len(content)
        return offset

    def __len__(self) -> int:
        return self._size

    def __bytes__(self) -> bytes:
        return b"".join(bytes(part) if isinstance(part, int) else mapping.unchanged(part) for part in self._parts)

    def write_to(self, file: BinaryIO) -> None:
        """Write its bytes to an open file."""
        self._write(file, sparse=False)

    def _write(self, file: BinaryIO, sparse: bool) -> None:
        for part in self._parts:
            if isinstance(part, memoryview):
                file.writelines(mapping.pieces(part))
            elif sparse:
                file.seek(part, os.SEEK_CUR)
            else:
                file.write(bytes(part))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Replaces the file in one step: a reader sees the old or the new, and a failure leaves the old."""
        if os.path.exists(path) and not os.path.isfile(path):
            raise InputError(f"{os.fsdecode(path)} is not a regular file; use write_to() for a pipe or device")
        try:
            with replacing(os.fsdecode(path)) as file:
                self._write(file, sparse=True)
                file.truncate(self._size)
        except OSError as error:
            error.filename = error.filename and os.fsdecode(path)
            raise


class SegmentWriter:
    def __init__(self, alignment: int) -> None:
        check_alignment("segment_alignment", alignment)
        self.table: list[DataSegment] = []
        self.data = Serialized()
        self._alignment = self._base_alignment = alignment
        self._indices: dict[tuple[int, int], tuple[int, object]] = {}

    def add(self, data: Data | Serialized, alignment: int = 1) -> int:
        """Returns the segment's index. One object gets one segment, however often it is added."""
        if not isinstance(alignment, int) or alignment < 1:
            raise InputError(f"an alignment must be a positive integer, got {alignment!r}")
        key = id(data), math.lcm(self._alignment, alignment)
        if key not in self._indices:
            self._indices[key] = len(self.table), data
            self._base_alignment = math.lcm(self._base_alignment, alignment)
            offset = self.data.append(data, key[1])
            self.table.append(DataSegment(offset, len(self.data) - offset))
        return self._indices[key][0]

    def base_after(self, size: int) -> int:
        return aligned(size, self._base_alignment)

    def file(self, flatbuffer: bytearray, header: bytes) -> Serialized:
        """The header's length must be a multiple of the flatbuffer's alignment."""
        root = struct.pack("<I", struct.unpack_from("<I", flatbuffer)[0] + len(header))
        result = Serialized(root, flatbuffer[4:8], header, memoryview(flatbuffer)[8:])
        result.append(self.data, self._base_alignment)
        return result


def read_header(data: memoryview, least: int, most: int) -> tuple[list[int], bool]:
    """The header's `most` numbers, of which those after `least` may be absent and are then 0; and if it has more."""
    length = int.from_bytes(data[12:16], "little")
    if length < 8 + 8 * least or 8 + length > len(data):
        raise FormatError(f"the header at byte 8 has a length of {length}, in a file of {len(data)} bytes")
    count = min(most, length // 8 - 1)
    return [*struct.unpack_from(f"<{count}Q", data, 16), *[0] * (most - count)], length > 8 + 8 * most


class SegmentReader:
    def __init__(self, data: memoryview, end: int, base: int, size: int) -> None:
        """The header says that the flatbuffer ends at `end`, and that `size` bytes of segments start at `base`."""
        if 0 < base < end:
            raise FormatError(f"the header at byte 8 puts the segments at byte {base}, inside the flatbuffer")
        if (last := max(end, base + size)) > len(data):
            raise FormatError(f"it ends at byte {len(data)}, but the header at byte 8 says that it runs to {last}")
        self.flatbuffer = data[:end]
        self._data, self._base = data[base:] if base else data[:0], base
        self._views: list[memoryview] = []
        self._used: set[int] = set()

    def split(self, table: Sequence[DataSegment]) -> None:
        for index, segment in enumerate(table):
            if segment.offset + segment.size > len(self._data):
                where = f"{segment.size} bytes at byte {self._base + segment.offset}"
                raise FormatError(f"segment {index}, of {where}, is outside the file's segment data")
            self._views.append(self._data[segment.offset : segment.offset + segment.size])
        if sum(map(len, self._views)) > len(self._data):
            raise FormatError(f"the segments from byte {self._base} on overlap")

    def take(self, index: int, user: str) -> memoryview:
        if index >= len(self._views):
            raise FormatError(f"{user} is in segment {index}, but there are {len(self._views)} segments")
        self._used.add(index)
        return self._views[index]

    def note_unknown(self, root: Root, longer_header: bool) -> None:
        unused = (index for index, view in enumerate(self._views) if view and index not in self._used)
        root.unknown_fields += [f"segment {index}, to which nothing known refers" for index in unused]
        root.unknown_fields += ["a longer header"] * longer_header
