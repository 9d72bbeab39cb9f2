"""Sources as descriptors, which is how the native runner reads them."""

import contextlib
import io
import os
import stat
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO, NamedTuple

from slimtensor.errors import FormatError, InputError, UnsupportedError

Source = str | os.PathLike[str] | bytes | bytearray | memoryview | BinaryIO
PACKAGE = "model.pt2"  # in a folder that hf.export() wrote
MANIFEST = "manifest.txt"  # by which an unpacked folder is known
EXECUTORCH_KINDS = {b"ET12": ".pte", b"FT01": ".ptd", b"BP08": ".bpte"}  # by the identifier at byte 4


class InMemory:
    """The base of the objects that stand for one of ExecuTorch's files."""


class FileRange(NamedTuple):
    fd: int
    offset: int
    size: int

    @staticmethod
    def of(file: BinaryIO) -> "FileRange":
        return FileRange(file.fileno(), 0, os.fstat(file.fileno()).st_size)

    def read(self) -> bytes:
        fd, offset, size = self
        return b"".join(os.pread(fd, min(1 << 30, size - at), offset + at) for at in range(0, size, 1 << 30))


def memory_file(chunks: Iterable[bytes | bytearray | memoryview]) -> BinaryIO:
    """A file that exists only in memory, and only until it is closed."""
    file = os.fdopen(os.memfd_create("slimtensor-data"), "w+b")
    try:
        file.writelines(chunks)
        file.seek(0)
    except BaseException:
        file.close()
        raise
    return file


def path_of(source: object) -> str | None:
    return os.fsdecode(source) if isinstance(source, (str, os.PathLike)) else None


def label_of(source: object, otherwise: str = "the data") -> str:
    """What to call a source in messages."""
    path = path_of(source)
    return otherwise if path is None else os.path.basename(path.rstrip("/")) or path


@contextlib.contextmanager
def naming(verb: str, label: str) -> Iterator[None]:
    """Puts the file's name before the message of an error that is about the file."""
    try:
        yield
    except (FormatError, UnsupportedError) as error:
        raise type(error)(f"cannot {verb} {label}: {error}") from None


def settled(source: Any) -> Any:
    """An open file as its path if that gives the same bytes, and else as the rest of its bytes."""
    if not isinstance(source, io.IOBase):
        return source
    try:
        if isinstance(source, io.TextIOBase):
            raise ValueError('it is open as text; open it with "rb"')
        path = path_of(getattr(source, "name", None))
        plain = isinstance(source, (io.BufferedReader, io.FileIO)) and path is not None and os.path.isfile(path)
        if plain and source.tell() == 0 and os.path.samestat(os.stat(str(path)), os.fstat(source.fileno())):
            return path
        return source.read()
    except ValueError as error:
        raise InputError(f"cannot read the file: {error}") from None


def is_executorch(source: object) -> bool:
    """Whether the source is one of ExecuTorch's files, or an object that stands for one."""
    if isinstance(source, (bytes, bytearray, memoryview)):
        return bytes(source[:8])[4:8] in EXECUTORCH_KINDS
    if (path := path_of(source)) is not None and os.path.isfile(path):
        with open(path, "rb") as file:
            return file.read(8)[4:] in EXECUTORCH_KINDS
    return isinstance(source, InMemory)


def open_source(source: Source) -> BinaryIO:
    if isinstance(source, (bytes, bytearray, memoryview)):
        return memory_file([source])
    if (path := path_of(source)) is None:
        raise InputError(f"expected a path, bytes or an open file, got {type(source).__name__}")
    mode = os.stat(path).st_mode
    if not stat.S_ISREG(mode):
        raise FormatError(
            f"{path} is a {'directory' if stat.S_ISDIR(mode) else 'pipe or device; read it and pass the bytes'}"
        )
    return open(path, "rb")
