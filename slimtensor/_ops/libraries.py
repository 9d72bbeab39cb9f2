"""The files of the loaded kernel libraries."""

import os

from slimtensor._core.native import CData, check, ffi, lib


def library_files() -> list[tuple[str, str | None]]:
    """Each path, and for a dependency the name by which it is asked for."""
    files = []

    def visit(_: CData, path: CData, name: CData) -> None:
        files.append((os.fsdecode(ffi.string(path)), os.fsdecode(ffi.string(name)) if name else None))

    check(lib.slim_library_files(ffi.callback("void(void*, const char*, const char*)", visit), ffi.NULL))
    return files
