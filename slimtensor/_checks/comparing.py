"""Runs one operator on a GPU and on the CPU, and measures how far apart the results are."""

import math
from typing import Any

import numpy as np

from slimtensor._checks.samples import Sample
from slimtensor._core import comparing, operators
from slimtensor._core.dtypes import Array
from slimtensor._ops import values
from slimtensor.runtime import manual_seed
from slimtensor.tensor import Tensor, asarray

# The GPU's attention operators have one twin. For each: the place of its bias, and whether sequences precede heads.
_ATTENTION = {
    "aten::_scaled_dot_product_flash_attention": (None, False),
    "aten::_scaled_dot_product_efficient_attention": (3, False),
    "aten::_scaled_dot_product_cudnn_attention": (3, False),
    "aten::_flash_attention_forward": (None, True),
    "aten::_efficient_attention_forward": (3, True),
}
_FP8_TOLERANCE = 1e-2  # a GPU's FP8 sums keep about 14 bits, and may be rounded to bfloat16
_FIRST_RESULT_ONLY = ("aten::_embedding_bag", *_ATTENTION)  # the rest are for gradients, and differ between devices


def distance(actual: Array, expected: Array, tolerance: float | None = None) -> float:
    """The largest error, as a multiple of what the dtype allows: above 1 is a failure."""
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return math.inf
    usual = comparing.TOLERANCES.get(expected.real.dtype.name, comparing.Tolerance())
    allowed = usual.operator if tolerance is None else tolerance
    if not allowed or not expected.size:
        return 0.0 if actual.tobytes() == expected.tobytes() else math.inf
    magnitudes = abs(expected.astype(np.complex128))
    return comparing.compare(
        actual, expected, 0, allowed * magnitudes[np.isfinite(magnitudes)].max(initial=1e-30), True
    ).worst


def _run(name: str, sample: Sample, device: str) -> list[Array]:
    """The results, and then the arguments as the call left them."""
    tensors: list[Tensor] = []

    def place(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            tensors.append(asarray(value.copy("K"), device=device))
            return tensors[-1]
        return [place(item) for item in value] if isinstance(value, list) else value

    args, kwargs = place(list(sample.args)), {key: place(value) for key, value in sample.kwargs.items()}
    if (row := operators.named(name)) and "Device? device" in row.schema:
        kwargs["device"] = device
    manual_seed(0)
    results = values.call(name, args, kwargs)
    results = list(results) if isinstance(results, (tuple, list)) else [results]
    results = results[:1] if name.startswith(_FIRST_RESULT_ONLY) else results + tensors
    return [result.numpy() if isinstance(result, Tensor) else np.asarray(result or 0) for result in results]


def _on_cpu(name: str, sample: Sample) -> list[Array]:
    if name not in _ATTENTION:
        return _run(name, sample, "cpu")
    bias, swapped = _ATTENTION[name]
    operands = [x.swapaxes(1, 2) if swapped else x for x in sample.args[:3]]
    options = {"attn_mask": bias and sample.args[bias], **sample.kwargs}
    (out,) = _run("aten::_scaled_dot_product_flash_attention_for_cpu", Sample(operands, options), "cpu")
    return [out.swapaxes(1, 2) if swapped else out]


def compare(name: str, sample: Sample, device: str, tolerance: float | None = None) -> float:
    tolerance = _FP8_TOLERANCE if name.startswith("aten::_scaled_mm") else tolerance
    pairs = zip(_run(name, sample, device), _on_cpu(name, sample), strict=True)
    return max(distance(actual, expected, tolerance) for actual, expected in pairs)
