"""The entries of a package, in a zip file or unzipped. docs/limits.md states the limits."""

import contextlib
import io
import os
import struct
import zipfile
import zlib
from collections.abc import Collection

from slimtensor._core import identify
from slimtensor._core.files import FileRange, memory_file
from slimtensor._core.native import lib, result_of
from slimtensor.errors import FormatError

MOST_ENTRIES = 100_000
MOST_DIRECTORY_BYTES = 32 << 20
MOST_TEXT_BYTES = 128 << 20
MOST_EXPANSION = 100  # times the archive's size, for all its entries together
LEAST_EXPANDED_LIMIT = 256 << 20

_CHUNK = 1 << 20
_LOCAL_HEADER = struct.Struct("<4s22xHH")
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    struct.error,
    ValueError,
    EOFError,
    OSError,
    NotImplementedError,
    OverflowError,
)


class Entries(contextlib.ExitStack):
    names: Collection[str]
    whole: FileRange | None = None  # the one file that has them all

    def size_of(self, name: str) -> int:
        raise NotImplementedError

    def crc_of(self, name: str) -> int | None:
        return None

    def _open(self, name: str, files: contextlib.ExitStack) -> FileRange:
        raise NotImplementedError

    def range_of(self, name: str, files: contextlib.ExitStack | None = None) -> FileRange:
        """Where an entry's bytes lie, once checked, until files or else this is closed."""
        if name not in self.names:
            raise FormatError(f"its entry {name} is missing")
        return self._open(name, self if files is None else files)

    def read(self, name: str, most_bytes: int | None = MOST_TEXT_BYTES) -> bytes:
        if most_bytes is not None and name in self.names and self.size_of(name) > most_bytes:
            raise FormatError(f"its entry {name} is above the limit of {most_bytes} bytes")
        with contextlib.ExitStack() as files:
            return self.range_of(name, files).read()


class _Window(io.RawIOBase):
    """A part of a file. zipfile reads a directory of any stated size in one piece, and all else in small ones."""

    def __init__(self, whole: FileRange) -> None:
        self._whole, self._at = whole, 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        if (at := offset + (0, self._at, self._whole.size)[whence]) < 0:
            raise OSError("it points before its start")
        self._at = at
        return at

    def read(self, size: int = -1, /) -> bytes:
        if size > MOST_DIRECTORY_BYTES:
            raise FormatError(f"its zip directory is above the limit of {MOST_DIRECTORY_BYTES >> 20} MiB")
        fd, offset, end = self._whole
        data = FileRange(fd, offset + self._at, end - self._at if size < 0 else min(size, end - self._at)).read()
        self._at += len(data)
        return data


class Archive(Entries):
    def __init__(self, whole: FileRange) -> None:
        super().__init__()
        self.whole, (self._fd, self._start, self._size) = whole, whole
        try:
            self._zip = zipfile.ZipFile(_Window(whole))
        except _DAMAGE:
            raise FormatError(identify.by_start(_Window(whole).read(256))) from None
        if len(self._zip.infolist()) > MOST_ENTRIES:
            raise FormatError(f"it has more than the limit of {MOST_ENTRIES} entries")
        self._entries = {entry.filename.replace("\\", "/"): entry for entry in self._zip.infolist()}
        self.names = self._entries.keys()
        limit = max(LEAST_EXPANDED_LIMIT, MOST_EXPANSION * self._size)
        if sum(entry.file_size for entry in self._entries.values()) > limit:
            raise FormatError(f"it would expand beyond the limit of {limit} bytes; zip it without compression")

    def size_of(self, name: str) -> int:
        return self._entries[name].file_size

    def crc_of(self, name: str) -> int:
        return self._entries[name].CRC

    def _open(self, name: str, files: contextlib.ExitStack) -> FileRange:
        entry = self._entries[name]
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) or entry.flag_bits & 1:
            raise FormatError(f"its entry {name} is encrypted, or compressed by another method than deflate")
        try:
            data = self._stored(entry) if entry.compress_type == zipfile.ZIP_STORED else self._expanded(entry, files)
            if data.size != entry.file_size or result_of("uint32_t", lib.slim_crc32, data) != entry.CRC:
                raise ValueError("wrong size or CRC-32")
        except _DAMAGE as error:
            raise FormatError(f"its entry {name} is damaged ({error}); copy or download the file again") from None
        return data

    def _stored(self, entry: zipfile.ZipInfo) -> FileRange:
        header = os.pread(self._fd, _LOCAL_HEADER.size, self._start + entry.header_offset)
        magic, name_size, extra_size = _LOCAL_HEADER.unpack(header)
        start = entry.header_offset + _LOCAL_HEADER.size + name_size + extra_size
        if magic != b"PK\3\4" or start + entry.compress_size > self._size:
            raise ValueError("its header is missing, or it ends outside the file")
        return FileRange(self._fd, self._start + start, entry.compress_size)

    def _expanded(self, entry: zipfile.ZipInfo, files: contextlib.ExitStack) -> FileRange:
        with self._zip.open(entry) as stream:
            return FileRange.of(files.enter_context(memory_file(iter(lambda: stream.read(_CHUNK), b""))))


class Unzipped(Entries):
    def __init__(self, path: str) -> None:
        import glob

        super().__init__()
        self._path = path
        roots = [*glob.glob("data/aotinductor", root_dir=path), *glob.glob("*/data/aotinductor", root_dir=path)]
        if len(roots) != 1:
            kinds = "a .pt2 or .pte file, of one unzipped .pt2, or of a folder from `slimtensor unpack`"
            raise FormatError(f"it is a directory; give the path of {kinds}")
        found = os.walk(os.path.join(path, roots[0].removesuffix("data/aotinductor")))
        paths = (os.path.join(folder, name) for folder, _, names in found for name in names)
        self.names = dict.fromkeys(sorted(os.path.relpath(each, path) for each in paths if os.path.isfile(each)))

    def size_of(self, name: str) -> int:
        return os.path.getsize(os.path.join(self._path, name))

    def _open(self, name: str, files: contextlib.ExitStack) -> FileRange:
        return FileRange.of(files.enter_context(open(os.path.join(self._path, name), "rb")))
