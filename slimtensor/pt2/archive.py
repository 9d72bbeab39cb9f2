"""The zip file of a package."""

import contextlib
import os
import struct
import zipfile
import zlib
from collections.abc import Iterator
from typing import BinaryIO

from slimtensor.errors import FormatError
from slimtensor.files import FileRange, memory_file

_LOCAL_HEADER = struct.Struct("<4s22xHH")
_CHUNK = 1 << 20


class Archive:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._expanded = contextlib.ExitStack()
        with self._reading("it"):
            self._zip = zipfile.ZipFile(file)
        self.names = self._zip.namelist()

    @staticmethod
    @contextlib.contextmanager
    def _reading(what: str) -> Iterator[None]:
        try:
            yield
        except (zipfile.BadZipFile, zlib.error, EOFError, struct.error, ValueError, RuntimeError) as error:
            raise FormatError(f"{what} cannot be read as part of a zip archive: {error}") from None

    def read(self, name: str, most_bytes: int | None = None) -> bytes:
        if name not in self.names:
            raise FormatError(f"its entry {name} is missing")
        if most_bytes is not None and self._zip.getinfo(name).file_size > most_bytes:
            raise FormatError(f"its entry {name} is larger than {most_bytes} bytes")
        with self._reading(name):
            return self._zip.read(name)

    def range_of(self, name: str) -> FileRange:
        """Where an entry's bytes lie. A compressed one is expanded into memory, until the archive is closed."""
        entry = self._zip.getinfo(name)
        with self._reading(name):
            if entry.compress_type != zipfile.ZIP_STORED:
                with self._zip.open(entry) as stream:
                    expanded = self._expanded.enter_context(memory_file(iter(lambda: stream.read(_CHUNK), b"")))
                return FileRange(expanded.fileno(), 0, entry.file_size)
            header = os.pread(self._file.fileno(), _LOCAL_HEADER.size, entry.header_offset)
            magic, name_size, extra_size = _LOCAL_HEADER.unpack(header)
            if magic != b"PK\3\4":
                raise zipfile.BadZipFile("its header is damaged")
        start = entry.header_offset + _LOCAL_HEADER.size + name_size + extra_size
        return FileRange(self._file.fileno(), start, entry.file_size)

    def close(self) -> None:
        self._expanded.close()
        self._zip.close()
