"""How far results are from what was expected."""

import math
import sys
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from slimtensor._core import dtypes
from slimtensor._core.dtypes import Array
from slimtensor.errors import InputError
from slimtensor.tensor import asarray

_LEAST_SCALE = 1e-8
_BLOCK = 1 << 16


class Tolerance(NamedTuple):
    """The last two are shares of the largest expected value."""

    rtol: float = 0  # with atol, the default: a few roundings in 16 bits, and sums in another order in wider types
    atol: float = 0
    operator: float = 0  # for one operator on two devices
    compiled: float = 0  # for a whole model, which rounds in other places than eager mode; a wrong one is far beyond


TOLERANCES = {
    "float8": Tolerance(compiled=0.25),
    "float16": Tolerance(5e-3, 2e-3, 4e-3, 3e-2),
    "bfloat16": Tolerance(2e-2, 2e-2, 3e-2, 1e-1),
    "float32": Tolerance(1e-4, 1e-5, 1e-4, 5e-3),
    "float64": Tolerance(1e-7, 1e-8, 1e-11, 1e-6),
}


class ErrorStats(NamedTuple):
    """Absolute errors |a - e| and relative ones |a - e| / max(|a|, |e|, 1e-8). Any NaN makes all four NaN."""

    mean_abs: float = 0.0
    max_abs: float = 0.0
    mean_rel: float = 0.0
    max_rel: float = 0.0


class Comparison(NamedTuple):
    stats: ErrorStats
    elements: int
    mismatches: int  # elements outside the tolerance
    worst: float = 0.0  # the largest error, as a multiple of what the tolerance allows there
    squared_error: float = 0.0
    squared_norm: float = 0.0  # of the finite expected values

    @property
    def relative_error(self) -> float:
        """In the 2-norm."""
        return math.sqrt(self.squared_error / max(self.squared_norm, sys.float_info.min))


def combine(parts: Iterable[Comparison]) -> Comparison:
    """The comparison of all the parts' elements together."""
    parts = [part for part in parts if part.elements]
    if not parts:
        return Comparison(ErrorStats(), 0, 0)
    stats, counts = np.array([part.stats for part in parts]), np.array([part.elements for part in parts])
    means, maxima = (stats * (counts / counts.sum())[:, None]).sum(axis=0).tolist(), stats.max(axis=0).tolist()
    elements, mismatches, worst, errors, norms = list(zip(*parts, strict=True))[1:]
    overall = ErrorStats(means[0], maxima[1], means[2], maxima[3])
    return Comparison(overall, sum(elements), sum(mismatches), max(worst), sum(errors), sum(norms))


def _compare_block(actual: Array, expected: Array, rtol: float, atol: float, equal_nan: bool) -> Comparison:
    a, e = (x.astype(np.complex128 if x.dtype.kind == "c" else np.float64) for x in (actual, expected))
    if equal_nan:
        both = np.isnan(a) & np.isnan(e)
        a[both] = e[both] = 0
    if actual.dtype.kind in "iu":  # subtracted as integers, since float64 cannot tell large neighbours apart
        high, low = np.maximum(actual, expected), np.minimum(actual, expected)
        error = (high.astype(np.uint64) - low.astype(np.uint64)).astype(np.float64)
    else:
        error = np.where(a == e, 0.0, np.abs(a - e))  # equal infinities differ by 0
    scale = np.maximum(np.maximum(np.abs(a), np.abs(e)), _LEAST_SCALE)
    overflowed = np.where(np.isinf(scale), np.inf, np.abs(a / scale - e / scale))
    relative = np.where(np.isinf(error), overflowed, error / scale)
    allowed = atol + rtol * np.abs(a)
    close = (error == 0) | (np.isfinite(error) & (error <= allowed))
    worst = np.nan_to_num(np.where(error == 0, 0, error / allowed), nan=np.inf, posinf=np.inf).max()
    mean = error.mean() if np.isfinite(error.sum()) else (error / a.size).sum()
    stats = ErrorStats(float(mean), float(error.max()), float(relative.mean()), float(relative.max()))
    squares = float(np.square(error).sum()), float(np.square(np.abs(e[np.isfinite(e)])).sum())
    return Comparison(stats, a.size, a.size - int(np.count_nonzero(close)), float(worst), *squares)


def compare(
    actual: Array, expected: Array, rtol: float | None = None, atol: float | None = None, equal_nan: bool = False
) -> Comparison:
    """For arrays of one shape. An element matches if |a - e| <= atol + rtol * |a|; with equal_nan, two NaNs do too.

    The defaults are those of TOLERANCES, and 0 for other dtypes.
    """
    defaults = TOLERANCES.get(expected.dtype.name, Tolerance())
    rtol, atol = defaults.rtol if rtol is None else rtol, defaults.atol if atol is None else atol
    a, e = actual.reshape(-1), expected.reshape(-1)
    with np.errstate(all="ignore"):
        blocks = (slice(start, start + _BLOCK) for start in range(0, a.size, _BLOCK))
        return combine(_compare_block(a[block], e[block], rtol, atol, equal_nan) for block in blocks)


def _floats(value: Any, role: str) -> Array:
    tensor = asarray(value)
    if (name := dtypes.name_of(tensor.dtype)) not in TOLERANCES:
        raise InputError(f"error_stats takes floats of 16 bits or more, but {role} is {name}")
    return tensor.numpy()


def error_stats(actual: Any, expected: Any) -> ErrorStats:
    """Mean and maximum error over two arrays of one shape, of any library and device, computed in float64."""
    a, e = _floats(actual, "actual"), _floats(expected, "expected")
    if a.shape != e.shape:
        raise InputError(f"actual has shape {a.shape}, but expected has {e.shape}")
    return compare(a, e).stats
