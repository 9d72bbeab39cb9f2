"""The arguments with which a model is exported."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from slimtensor.errors import InputError


class Example:
    def __init__(self, args: Sequence[Any], kwargs: Mapping[str, Any], order: Any = None) -> None:
        """order is the nesting that export saw, whose keywords may be in another order."""
        keys = kwargs if order is None else pytree.tree_unflatten(range(order.num_leaves), order)[1]
        self._leaves, self._nesting = pytree.tree_flatten((tuple(args), {key: kwargs[key] for key in keys}))
        self.tensors = [leaf.detach() for leaf in self._leaves if isinstance(leaf, torch.Tensor)]
        if mapping := next((leaf for leaf in self._leaves if isinstance(leaf, Mapping)), None):
            raise InputError(
                f"torch cannot look inside a {type(mapping).__name__}. Give its tensors as kwargs=dict(batch), "
                "or as a plain dict if the module takes one"
            )

    def with_tensors(self, tensors: Sequence[Any]) -> Any:
        given = iter(tensors)
        return pytree.tree_unflatten(
            [next(given) if isinstance(leaf, torch.Tensor) else leaf for leaf in self._leaves], self._nesting
        )

    def copies(self) -> list[Any]:
        """In the same order of dimensions, with no gaps and no overlap."""
        return [tensor.clone() for tensor in self.tensors]

    def varied(self) -> list[Any] | None:
        """The same with different values where all are equal, as zeros are, which prove little. None if none are."""
        random = torch.Generator().manual_seed(0)

        def vary(tensor: Any) -> Any:
            if tensor.numel() < 2 or tensor.dtype == torch.bool or not (tensor == tensor.flatten()[0]).all():
                return tensor
            noise = torch.rand(tensor.shape, generator=random).to(tensor.device)
            if tensor.is_floating_point() or tensor.is_complex():
                return torch.empty_like(tensor).copy_(tensor.to(torch.promote_types(noise.dtype, tensor.dtype)) + noise)
            return tensor if tensor.any() else torch.empty_like(tensor).copy_(noise < 0.5)

        found = [
            tensor if tensor.element_size() == 1 and tensor.is_floating_point() else vary(tensor)
            for tensor in self.tensors
        ]
        return None if all(new is old for new, old in zip(found, self.tensors, strict=True)) else found
