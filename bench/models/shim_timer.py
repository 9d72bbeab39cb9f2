"""Reads what shim_timer.c records, and counts the arithmetic in it."""

import ctypes
from math import prod
from typing import NamedTuple

import numpy as np

from bench.harness.worker import Run, burst

KINDS = ["product", "convolution", "attention", "causal attention"]
MOST_RECORDS, MOST_DIMS = 4096, 5
Sizes = tuple[int, ...]


class Shape(NamedTuple):
    """For attention, a is the queries and b the keys."""

    kind: str
    a: Sizes
    b: Sizes
    result: Sizes

    def operations(self) -> int:
        """Those of the direct method. A multiply-add is two."""
        if self.kind == "product":
            return 2 * prod(self.result) * self.a[-1]
        if self.kind == "convolution":
            return 2 * prod(self.result) * prod(self.b[1:])
        return (4 if self.kind == "attention" else 2) * prod(self.a) * self.b[-2]

    def fetched_bytes(self) -> int:
        """Of the float32 weight, or keys and values. The rest may be in a cache."""
        return (8 if "attention" in self.kind else 4) * prod(self.b)

    def __str__(self) -> str:
        a, b, result = ("×".join(map(str, sizes)) for sizes in self[1:])
        return f"{self.kind} {a}, {b}" + (f" → {result.split('×', 2)[2]}" if self.kind == "convolution" else "")


Trace = list[tuple[Shape, float]]  # the operators of one call, and their seconds


def traced(run: Run, timer_path: str, shims_path: str, seconds: float) -> list[Trace]:
    """For each call in a burst, its products, convolutions and attentions."""
    timer = ctypes.CDLL(timer_path)
    if timer.start_timing(ctypes.c_void_p(ctypes.CDLL(shims_path)._handle)):
        raise RuntimeError("cannot redirect the model's imports")
    count = ctypes.c_int64.in_dll(timer, "record_count")
    records = np.ctypeslib.as_array((ctypes.c_int64 * (2 + 3 * MOST_DIMS) * MOST_RECORDS).in_dll(timer, "records"))
    calls: list[list[list[int]]] = []

    def record() -> None:
        count.value = 0
        run()
        if not 0 < count.value <= MOST_RECORDS:
            raise RuntimeError(f"expected 1 to {MOST_RECORDS} operators in a call, found {count.value}")
        calls.append(records[: count.value].tolist())

    def shape(kind: int, _: int, *sizes: int) -> Shape:
        return Shape(KINDS[kind], *(tuple(filter(None, sizes[i * MOST_DIMS :][:MOST_DIMS])) for i in range(3)))

    counted = len(burst(record, seconds))
    return [[(shape(*entry), entry[1] / 1e9) for entry in call] for call in calls[-counted:]]
