"""Sources as descriptors, which is how the native runner reads them."""

import os
import stat
from collections.abc import Iterable
from typing import BinaryIO, NamedTuple

from slimtensor.errors import FormatError, InputError

Source = str | os.PathLike[str] | bytes | bytearray | memoryview


class FileRange(NamedTuple):
    fd: int
    offset: int
    size: int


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


def open_source(source: Source) -> tuple[BinaryIO, str]:
    """The source as an open file, and what to call it in messages."""
    if isinstance(source, (bytes, bytearray, memoryview)):
        return memory_file([source]), "the model"
    if not isinstance(source, (str, os.PathLike)):
        raise InputError(f"expected a path or bytes, got {type(source).__name__}")
    path = os.fsdecode(source)
    mode = os.stat(path).st_mode
    if stat.S_ISDIR(mode):
        raise FormatError(f"{path} is a directory; give the path of a .pt2 file")
    if not stat.S_ISREG(mode):
        raise FormatError(f"{path} is a pipe or device; read it and pass the bytes")
    return open(path, "rb"), os.path.basename(path)
