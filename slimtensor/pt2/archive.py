"""The zip file of a package. docs/limits.md states the limits."""

import contextlib
import io
import os
import struct
import zipfile
import zlib
from collections.abc import Iterator
from typing import BinaryIO

from slimtensor import identify
from slimtensor._native import lib, result_of
from slimtensor.errors import FormatError
from slimtensor.files import FileRange, memory_file

MOST_ENTRIES = 100_000
MOST_DIRECTORY_BYTES = 32 << 20
MOST_TEXT_BYTES = 128 << 20
MOST_EXPANSION = 100  # times the archive's size, for all its entries together
LEAST_EXPANDED_LIMIT = 256 << 20

_LOCAL_HEADER = struct.Struct("<4s22xHH")
_CHUNK = 1 << 20
_DAMAGED = (zipfile.BadZipFile, zlib.error, EOFError, struct.error, ValueError, RuntimeError, OverflowError, OSError)


class _Bounded(io.RawIOBase):
    """The file as zipfile sees it. zipfile reads the whole directory at once, whatever size the file claims for it."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        return self._file.seek(offset, whence)

    def read(self, size: int = -1) -> bytes:
        if size > MOST_DIRECTORY_BYTES:
            raise FormatError(f"its zip directory is above the limit of {MOST_DIRECTORY_BYTES >> 20} MiB")
        data = self._file.read(size)
        if data.startswith(b"PK\1\2") and data.count(b"PK\1\2") > MOST_ENTRIES:
            raise FormatError(f"it has more than the limit of {MOST_ENTRIES} entries")
        return data


class Archive:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._expanded = contextlib.ExitStack()
        try:
            self._zip = zipfile.ZipFile(_Bounded(file))
        except _DAMAGED:
            raise FormatError(identify.by_start(os.pread(file.fileno(), 256, 0))) from None
        self.names = dict.fromkeys(self._zip.namelist()).keys()
        self._size = os.fstat(file.fileno()).st_size
        limit = max(LEAST_EXPANDED_LIMIT, MOST_EXPANSION * self._size)
        if sum(entry.file_size for entry in self._zip.infolist()) > limit:
            raise FormatError(f"it would expand beyond the limit of {limit} bytes; zip it without compression")

    @contextlib.contextmanager
    def _reading(self, name: str) -> Iterator[zipfile.ZipInfo]:
        if name not in self.names:
            raise FormatError(f"its entry {name} is missing")
        entry = self._zip.getinfo(name)
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) or entry.flag_bits & 1:
            raise FormatError(f"its entry {name} is encrypted, or compressed by another method than deflate")
        try:
            yield entry
        except _DAMAGED as error:
            raise FormatError(f"its entry {name} is damaged ({error}); copy or download the file again") from None

    def _chunks(self, entry: zipfile.ZipInfo) -> Iterator[bytes]:
        with self._zip.open(entry) as stream:
            yield from iter(lambda: stream.read(_CHUNK), b"")

    def read(self, name: str, most_bytes: int | None = MOST_TEXT_BYTES) -> bytes:
        with self._reading(name) as entry:
            if most_bytes is not None and entry.file_size > most_bytes:
                raise FormatError(f"its entry {name} is above the limit of {most_bytes} bytes")
            return b"".join(self._chunks(entry))

    def range_of(self, name: str) -> FileRange:
        """Where an entry's bytes lie, once checked. A compressed one is expanded into memory until close()."""
        with self._reading(name) as entry:
            if entry.compress_type != zipfile.ZIP_STORED:
                expanded = self._expanded.enter_context(memory_file(self._chunks(entry)))
                return FileRange(expanded.fileno(), 0, os.fstat(expanded.fileno()).st_size)
            header = os.pread(self._file.fileno(), _LOCAL_HEADER.size, entry.header_offset)
            magic, name_size, extra_size = _LOCAL_HEADER.unpack(header)
            start = entry.header_offset + _LOCAL_HEADER.size + name_size + extra_size
            if magic != b"PK\3\4" or start + entry.file_size > self._size:
                raise zipfile.BadZipFile("bad header")
            stored = FileRange(self._file.fileno(), start, entry.file_size)
            if result_of("uint32_t", lib.slim_crc32, stored) != entry.CRC:
                raise zipfile.BadZipFile("Bad CRC-32")
            return stored

    def close(self) -> None:
        self._expanded.close()
        self._zip.close()
