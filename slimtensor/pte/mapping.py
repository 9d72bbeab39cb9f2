"""Files as read-only views, and the way back from a view to its place in the file."""

import contextlib
import mmap
import os
import weakref
from collections.abc import Iterator

import numpy as np

from slimtensor._core import files, identify
from slimtensor.errors import FormatError, InputError

Data = bytes | bytearray | memoryview
_PIECE = 1 << 20
_LEAST_TO_MAP = 8 << 20  # a smaller file is read: that costs next to nothing, and it may then be written over


_WRITTEN_OVER = "the file was written over while it was open, so its data is gone; save() can replace an open file"


class _Mapping(mmap.mmap):
    fd: int
    written: tuple[int, int]  # its file's size and time, when it was mapped


def as_bytes(data: Data) -> memoryview:
    try:
        view = memoryview(data)
        return unchanged((view.cast("B") if view.nbytes else memoryview(b"")).toreadonly())
    except TypeError:
        raise InputError(f"expected a path or contiguous bytes, got {type(data).__name__}") from None


def view_of(source: files.Source) -> memoryview:
    """All of a path or of bytes. A large file is not copied, and stays mapped as long as any part of the view lives."""
    given = files.settled(source)
    if files.path_of(given) is None:
        return as_bytes(bytes(given) if hasattr(given, "write_to") else given)
    with files.open_source(given) as file:
        if os.fstat(file.fileno()).st_size < _LEAST_TO_MAP:
            return memoryview(file.read())
        mapping = _Mapping(file.fileno(), 0, access=mmap.ACCESS_READ)
        mapping.fd, mapping.written = os.dup(file.fileno()), _stamp(file.fileno())
    weakref.finalize(mapping, os.close, mapping.fd)
    return memoryview(mapping)


def _stamp(fd: int) -> tuple[int, int]:
    status = os.fstat(fd)
    return status.st_size, status.st_mtime_ns


def has_changed(data: memoryview) -> bool:
    return isinstance(data.obj, _Mapping) and _stamp(data.obj.fd) != data.obj.written


def unchanged(data: memoryview) -> memoryview:
    """For one that is about to be read: a part of a file that is gone would end the process."""
    if has_changed(data):
        raise FormatError(_WRITTEN_OVER)
    return data


def require_kind(data: memoryview, *kinds: str) -> str:
    kind = files.EXECUTORCH_KINDS.get(bytes(data[4:8]))
    if kind is None or kind not in kinds:
        found = f"it is a {kind} file" if kind else f"its identifier at byte 4 is {bytes(data[4:8])!r}"
        found = found if len(data) >= 8 else f"it ends at byte {len(data)}"
        found = identify.in_place_of_weights(bytes(data[:256])) or found if len(data) >= 8 else found
        raise FormatError(f"it is not a {' or '.join(kinds)} file: {found}")
    return kind


def address_of(data: Data | mmap.mmap) -> int:
    return int(np.frombuffer(data, np.uint8).ctypes.data)


def _place_of(data: memoryview) -> files.FileRange | None:
    if isinstance(data.obj, _Mapping) and data.nbytes:
        return files.FileRange(data.obj.fd, address_of(data) - address_of(data.obj), data.nbytes)
    return None


@contextlib.contextmanager
def file_range(data: memoryview) -> Iterator[files.FileRange]:
    """The data as the native runner takes it. What no file holds is copied to one in memory."""
    if place := _place_of(data):
        yield place
    else:
        with files.memory_file([data]) as file:
            yield files.FileRange(file.fileno(), 0, data.nbytes)


def pieces(data: memoryview) -> Iterator[bytes]:
    """The data in short runs. A file's part is read through its descriptor, which leaves no pages resident."""
    place = _place_of(data)
    for start in range(0, data.nbytes, _PIECE):
        size = min(_PIECE, data.nbytes - start)
        piece = os.pread(place.fd, size, place.offset + start) if place else bytes(data[start : start + size])
        if len(piece) != size or has_changed(data):
            raise FormatError(_WRITTEN_OVER)
        yield piece


def same_bytes(first: memoryview, second: memoryview) -> bool:
    if first is second or first.nbytes != second.nbytes:
        return first is second
    here, there = _place_of(first), _place_of(second)
    if here and there and here.offset == there.offset and os.path.sameopenfile(here.fd, there.fd):
        return True
    return all(a == b for a, b in zip(pieces(first), pieces(second), strict=True))


def drop_pages(data: memoryview) -> None:
    """Let go of the pages of a file that the process has read. Reading them again brings them back."""
    if isinstance(data.obj, _Mapping) and (place := _place_of(data)):
        before = place.offset % mmap.PAGESIZE
        data.obj.madvise(mmap.MADV_DONTNEED, place.offset - before, place.size + before)
