"""Whether a result is that of eager mode."""

from collections.abc import Sequence
from typing import Any

import torch

from slimtensor._core.comparing import compare

# Compiled code rounds in other places than eager mode; a wrong result is far beyond these.
_TOLERANCES = {torch.float16: 3e-2, torch.bfloat16: 1e-1, torch.float32: 5e-3, torch.complex64: 5e-3}
_OTHER_TOLERANCE = {1: 0.25, 8: 1e-6, 16: 1e-6}  # by the size of an element
_LEAST_SCALE = 1e-3
_LEAST_MASK, _MASK_GAP = 9e3, 300  # a value that masks is at least so large, and so many times the others
_SPREADS = 4  # by which a result may differ, of what other right choices change


def _wide(tensor: Any) -> Any:
    return tensor.to(torch.complex128 if tensor.is_complex() else torch.float64)


def _unmasked_size(magnitudes: Any) -> float:
    """The largest, but for values such as -1e9 that stand for minus infinity."""
    sizes = magnitudes[magnitudes.isfinite() & (magnitudes > 0)]
    small = sizes[sizes < _LEAST_MASK]
    steps = torch.cat([small.max()[None] if small.numel() else small, sizes[sizes >= _LEAST_MASK].unique()])
    gaps = (steps[1:] > _MASK_GAP * steps[:-1]).nonzero()
    return float(steps[gaps[0, 0] if len(gaps) else -1]) if len(steps) else 0.0


def difference(got: Any, expected: Any, others: Sequence[Any] = ()) -> str | None:
    """others are what eager mode gives with other right choices."""
    if got.shape != expected.shape:
        return f"has shape {list(got.shape)}, and in eager mode {list(expected.shape)}"
    if not got.numel():
        return None
    if not (expected.is_floating_point() or expected.is_complex()):
        wrong = compare(got.numpy(), expected.numpy()).mismatches
        moved = max((int((other != expected).sum()) for other in others), default=0)
        excused = wrong <= _SPREADS * moved or (moved and got.numel() < _SPREADS**3)
        return None if excused else f"differs from eager mode's in {wrong} of {got.numel()} elements"
    tolerance = _TOLERANCES.get(expected.dtype) or _OTHER_TOLERANCE.get(expected.element_size(), 3e-2)
    got, expected = _wide(got), _wide(expected)
    size = _unmasked_size(expected.abs())
    plain = expected.abs() <= size
    spread = max(
        (float((_wide(other) - expected).abs().where(plain, 0).nan_to_num(0).max()) for other in others), default=0
    )
    allowed = tolerance * max(size, _LEAST_SCALE) + _SPREADS * spread
    for part, rtol in (plain, 0.0), (~plain, tolerance):
        found = compare(got[part].numpy(), expected[part].numpy(), rtol, allowed, equal_nan=True)
        if found.mismatches:
            return f"differs from eager mode's by {found.stats.max_abs:.3g}, where that reaches {size:.3g}"
    return None
