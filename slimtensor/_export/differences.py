"""Whether a result is that of eager mode."""

from collections.abc import Sequence
from typing import Any

import torch

from slimtensor._core.comparing import TOLERANCES, compare

_LEAST_SCALE = 1e-3
LEAST_MASK, _MASK_GAP = 9e3, 300  # a value that masks is at least so large, and so many times the others
_SPREADS = 4  # times the mean change that other roundings make, by which any element may differ


def _wide(tensor: Any) -> Any:
    return tensor.to(torch.complex128 if tensor.is_complex() else torch.float64)


def _unmasked_size(magnitudes: Any) -> float:
    """The largest, but for values such as -1e9 that stand for minus infinity."""
    sizes = magnitudes[magnitudes.isfinite() & (magnitudes > 0)]
    small = sizes[sizes < LEAST_MASK]
    steps = torch.cat([small.max()[None] if small.numel() else small, sizes[sizes >= LEAST_MASK].unique()])
    gaps = (steps[1:] > _MASK_GAP * steps[:-1]).nonzero()
    return float(steps[gaps[0, 0] if len(gaps) else -1]) if len(steps) else 0.0


def _excused(got: Any, expected: Any, allowed: float, rounded: Sequence[Any], tied: Sequence[Any]) -> Any:
    """An element that a tie moves may be anything, and one that rounding moves may move as far."""
    excused, spread = torch.zeros_like(got, dtype=torch.bool), torch.zeros_like(got, dtype=torch.float64)
    for other in tied:
        excused |= (_wide(other) - _wide(expected)).abs() > allowed
    for other in rounded:
        excused |= other == got
        spread = spread.maximum((_wide(other) - _wide(expected)).abs().nan_to_num(0, 0))
    reach = spread * (2 if allowed else 1) + _SPREADS * spread[spread < LEAST_MASK].mean().nan_to_num(0)
    return excused | ((reach > 0) & ((_wide(got) - _wide(expected)).abs() <= reach + allowed))


def difference(got: Any, expected: Any, rounded: Sequence[Any] = (), tied: Sequence[Any] = ()) -> str | None:
    """rounded and tied are what eager mode gives with other roundings, and with its ties broken in other ways."""
    if got.shape != expected.shape:
        return f"has shape {list(got.shape)}, and in eager mode {list(expected.shape)}"
    if not got.numel():
        return None
    if not (expected.is_floating_point() or expected.is_complex()):
        kept = ~_excused(got, expected, 0, rounded, tied)
        wrong = compare(got[kept].numpy(), expected[kept].numpy()).mismatches
        return f"differs from eager mode's in {wrong} of {got.numel()} elements" if wrong else None
    parts = str(expected.dtype.to_real()).removeprefix("torch.")
    tolerance = TOLERANCES["float8" if expected.element_size() == 1 else parts].compiled
    got, expected = _wide(got), _wide(expected)
    size = _unmasked_size(expected.abs())
    plain, allowed = expected.abs() <= size, tolerance * max(size, _LEAST_SCALE)
    kept = ~_excused(got, expected, allowed, list(map(_wide, rounded)), tied)
    for part, rtol in (plain & kept, 0.0), (~plain & kept, tolerance):
        found = compare(got[part].numpy(), expected[part].numpy(), rtol, allowed, equal_nan=True)
        if found.mismatches:
            return f"differs from eager mode's by {found.stats.max_abs:.3g}, where that reaches {size:.3g}"
    return None
