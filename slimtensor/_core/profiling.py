"""The time that each operator takes, on all threads."""

import contextlib
import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from slimtensor._core.native import CData, callback, check, ffi, lib, text_of

Totals = dict[str, tuple[int, int]]  # calls and nanoseconds, by operator


@callback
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


class Operand(NamedTuple):
    is_result: bool
    shape: tuple[int, ...]
    weight: str  # its name, if it is one


class TimedCall(NamedTuple):
    name: str
    operands: tuple[Operand, ...]
    thread: int
    start: int  # in nanoseconds
    nanoseconds: int


@callback
def collect_call(calls: CData, call: CData) -> None:
    found = re.findall(r"^(\w+) (\[.*?\]) (.*)", text_of(call.tensors), re.MULTILINE)
    operands = tuple(Operand(role == "result", tuple(json.loads(sizes)), weight) for role, sizes, weight in found)
    ffi.from_handle(calls).append(TimedCall(text_of(call.name), operands, call.thread, call.start, call.nanoseconds))


def timed_calls() -> list[TimedCall]:
    """The first 20,000 of the last profile."""
    calls: list[TimedCall] = []
    check(lib.slim_profile_calls(lib.collect_call, ffi.new_handle(calls)))
    return calls
