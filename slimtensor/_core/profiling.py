"""The time that each operator takes, on all threads."""

import contextlib
from collections.abc import Iterator

from slimtensor._core.native import CData, check, ffi, lib, text_of

Totals = dict[str, tuple[int, int]]  # calls and nanoseconds, by operator


@ffi.def_extern()  # type: ignore[untyped-decorator]
def collect_time(totals: CData, shim: CData, calls: int, nanoseconds: int) -> None:
    ffi.from_handle(totals)[text_of(shim)] = calls, nanoseconds


@contextlib.contextmanager
def profile() -> Iterator[Totals]:
    """The totals are complete when the block ends. There can be one profile at a time."""
    totals: Totals = {}
    check(lib.slim_profile_start())
    try:
        yield totals
    finally:
        check(lib.slim_profile_stop(lib.collect_time, ffi.new_handle(totals)))
