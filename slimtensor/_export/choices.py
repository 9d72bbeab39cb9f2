"""Runs eager mode with ties broken, signs picked and numbers rounded in other ways that are as right."""

from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from slimtensor._export.differences import LEAST_MASK

# Each with the place of the indices among its results.
_CHOOSING = dict.fromkeys(("topk", "sort", "kthvalue", "max", "min", "median", "nanmedian", "mode"), 1)
_CHOOSING |= {"cummax": 1, "cummin": 1, "max_pool2d_with_indices": 1, "argmax": 0, "argmin": 0}
# Each with the results that may change sign together.
_SIGNED = {"_linalg_eigh": (1,), "linalg_eig": (1,), "_linalg_svd": (0, 2), "linalg_qr": (0, 1)}
_STEPS = {"round", "floor", "ceil", "trunc", "frac", "sign", "gt", "ge", "lt", "le", "bucketize", "histc"}
_STEPS |= {"floor_divide", "remainder", "fmod"}


def _is_step(name: str, kwargs: dict[str, Any]) -> bool:
    """Whether the operator's result jumps as its first argument grows."""
    if name == "_to_copy":
        return (dtype := kwargs.get("dtype")) is not None and not (dtype.is_floating_point or dtype.is_complex)
    return (
        name.rstrip("_") in _STEPS
        or name.startswith(("quantize_per", "fake_quantize"))
        or bool(kwargs.get("rounding_mode"))
    )


def _is_rounded(tensor: Any) -> bool:
    return isinstance(tensor, torch.Tensor) and tensor.is_floating_point() and tensor.element_size() > 1


class OtherChoices(TorchDispatchMode):  # type: ignore[misc]
    """It breaks ties, or else does the rest. Two that differ only in the sign of `roundings` make opposite choices, so
    that between them they cross each threshold that so many roundings could cross."""

    supports_higher_order_operators = True

    def __init__(self, seed: int, roundings: int, ties: bool) -> None:
        super().__init__()
        self._random, self._roundings, self.ties = torch.Generator().manual_seed(seed), roundings, ties
        self.met_ties = False

    def _noise(self, tensor: Any) -> Any:
        drawn = 2 * torch.rand(tensor.shape, generator=self._random, dtype=torch.float64).to(tensor.device) - 1
        return drawn if self._roundings > 0 else -drawn

    def _error(self, tensor: Any) -> Any:
        """How far each element may be off. One that is small beside the others may be a difference of large ones."""
        sizes = tensor.double().abs().nan_to_num(0, 0)
        roundings = abs(self._roundings) if tensor.element_size() > 2 else 1
        return roundings * torch.finfo(tensor.dtype).eps * (sizes + sizes[sizes < LEAST_MASK].mean().nan_to_num(0))

    def nudged(self, tensor: Any) -> Any:
        """As a few roundings might leave it."""
        if self.ties or not _is_rounded(tensor):
            return tensor
        step = (8 if tensor.element_size() > 2 else 1) * torch.finfo(tensor.dtype).eps
        return torch.empty_like(tensor).copy_(tensor.double() * (1 + step * self._noise(tensor)))

    def _shifted(self, tensor: Any) -> Any:
        """Zeros stay, and so does a tensor of which many values are whole, as those were computed exactly."""
        distinct = tensor.double().unique()
        if 4 * int((distinct == distinct.round()).sum()) > len(distinct):
            return tensor
        return torch.empty_like(tensor).copy_(tensor + self._error(tensor) * self._noise(tensor).sign() * (tensor != 0))

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(getattr(func, "overloadpacket", None), "__name__", ""), kwargs or {}
        if not self.ties and _is_step(name, kwargs) and _is_rounded(args[0]):
            shifted = self._shifted(args[0])
            args = args[0].copy_(shifted) if name.endswith("_") else shifted, *args[1:]
        results = func(*args, **kwargs)
        if name == "_to_copy" and results.element_size() == 2 < args[0].element_size():
            return self.nudged(results)  # compiled code may round it in another way, or not at all
        if not self.ties and name in _SIGNED:
            return tuple(-part if at in _SIGNED[name] else part for at, part in enumerate(results))
        has_indices = name in _CHOOSING and (isinstance(results, tuple) or not _CHOOSING[name])
        if self.ties and has_indices and not kwargs.get("stable"):
            self.met_ties, keys = True, args[0]
            room = self._error(keys) + 1e-30 if _is_rounded(keys) else 0.25
            other = func(keys.double() + room * self._noise(keys), *args[1:], **kwargs)
            return (results[0], other[1]) if _CHOOSING[name] else other
        return results
