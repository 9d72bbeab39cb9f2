"""The files of the loaded kernel libraries."""

import os

from slimtensor._core.native import CData, callback, check, ffi, lib


@callback
def collect_file(files: CData, path: CData, name: CData) -> None:
    ffi.from_handle(files).append((os.fsdecode(ffi.string(path)), os.fsdecode(ffi.string(name)) if name else None))


def library_files() -> list[tuple[str, str | None]]:
    """Each path, and for a dependency the name by which it is asked for."""
    files: list[tuple[str, str | None]] = []
    check(lib.slim_library_files(lib.collect_file, ffi.new_handle(files)))
    return files
