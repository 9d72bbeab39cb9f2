"""Histograms. Parameters have ATen's names, as they can come by keyword. Bins are found in the input's own dtype."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from slimtensor._core.dtypes import Array
from slimtensor.errors import RunError


def _limits(x: Array, given: Sequence[float] | None) -> tuple[float, float]:
    low, high = given if given is not None else (float(x.min()), float(x.max())) if x.size else (0, 1)
    if not -np.inf < low <= high < np.inf:
        raise RunError(f"a histogram cannot range from {low} to {high}")
    return (low, high) if low < high else (low - 0.5, high + 0.5)


def bin_edges(x: Array, bins: Sequence[int], range: Sequence[float] | None = None, **_: object) -> list[Array]:
    return [
        np.linspace(*_limits(x[..., d], range and range[2 * d : 2 * d + 2]), count + 1).astype(x.dtype)
        for d, count in enumerate(bins)
    ]


def _bins_of(values: Array, edges: Array) -> Array:
    """A plain bisection, which agrees with libtorch's even where the edges are out of order. NumPy's does not."""
    low, high = np.zeros(len(values), np.int64), np.full(len(values), len(edges))
    while (searching := low < high).any():
        middle = (low + high) // 2
        below = values < edges.take(middle, mode="clip")
        low, high = np.where(searching & ~below, middle + 1, low), np.where(searching & below, middle, high)
    return np.asarray(np.minimum(low, len(edges) - 1) - 1)


def from_edges(x: Array, bins: Sequence[Array], weight: Array | None = None, density: bool = False) -> Array:
    points, weights = x.reshape(-1, len(bins)), None if weight is None else weight.reshape(-1)
    inside = np.all((points >= [edges[0] for edges in bins]) & (points <= [edges[-1] for edges in bins]), axis=1)
    counts = np.zeros([len(edges) - 1 for edges in bins])
    np.add.at(counts, tuple(map(_bins_of, points[inside].T, bins)), 1 if weights is None else weights[inside])
    with np.errstate(invalid="ignore", divide="ignore"):
        if density:
            counts = counts / counts.sum() / math.prod(np.ix_(*map(np.diff, bins)))
    return counts.astype(x.dtype)


def from_counts(
    x: Array,
    bins: Sequence[int],
    range: Sequence[float] | None = None,
    weight: Array | None = None,
    density: bool = False,
) -> Array:
    return from_edges(x, bin_edges(x, bins, range), weight, density)


def with_edges(x: Array, bins: Array, weight: Array | None = None, density: bool = False) -> tuple[Array, Array]:
    return from_edges(x, [bins], weight, density), bins


def with_count(
    x: Array, bins: int = 100, range: Sequence[float] | None = None, weight: Array | None = None, density: bool = False
) -> tuple[Array, Array]:
    return with_edges(x, bin_edges(x[..., None], [bins], range)[0], weight, density)


def bincount(x: Array, weights: Array | None = None, minlength: int = 0) -> Array:
    if weights is None:
        return np.bincount(x, None, minlength)
    sums = np.bincount(x, weights.astype(np.float64), minlength)
    return sums.astype(np.float32 if weights.dtype == np.float32 else np.float64)


OPERATORS: dict[str, Callable[..., Any]] = {
    "_histogramdd_bin_edges": bin_edges,
    "_histogramdd_from_bin_cts": from_counts,
    "_histogramdd_from_bin_tensors": from_edges,
    "bincount": bincount,
    "histogram_bin_ct": with_count,
    "histogram_bins_tensor": with_edges,
}
