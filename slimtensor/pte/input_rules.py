"""The rules for a delegate's inputs.

A program gives only upper bounds for a dynamic tensor. Which of its sizes vary is read from the library, where the
messages of Inductor's optional input checks name each one. Nothing tells which of those must agree, so the runner
turns those checks on.
"""

import re
from collections.abc import Sequence
from functools import cached_property

from slimtensor._core.expressions import Expression, Size, product
from slimtensor._runner.manifest import DimRule, InputRule
from slimtensor.pte.tensors import TensorInfo

_FIXED = re.compile(rb"input_handles\[(\d{1,6})\]: unmatched dim value at (\d{1,2}),")
_LOWEST = re.compile(rb"expected it to be >= (\d{1,18}),")


class LibraryChecks:
    def __init__(self, library: memoryview | bytes = b"") -> None:
        self._library = library

    @cached_property
    def _fixed(self) -> set[tuple[int, int]]:
        return {(int(index), int(dim)) for index, dim in _FIXED.findall(self._library)}

    @cached_property
    def _lowest(self) -> int:
        """The least of all lower bounds, as the messages do not tell whose each is."""
        return min(map(int, _LOWEST.findall(self._library)), default=1)

    def rule(self, index: int, info: TensorInfo, sizes: Sequence[object] | None = None) -> InputRule:
        """A delegate is a pure function of its inputs: the program writes a changed one back with copy_.

        sizes, if they are known from elsewhere, has None for each that is dynamic.
        """
        fixed = self._fixed if sizes is None else {(index, dim) for dim, size in enumerate(sizes) if size is not None}
        dims: dict[int, DimRule] = {}
        stride: Expression = 1
        for dim in reversed(info.dim_order):
            size = info.shape[dim]
            if info.dynamism == "static" or ((index, dim) in fixed and info.dynamism == "bounded"):
                dims[dim] = DimRule(size, stride)
                stride = product(stride, max(size, 1))
            else:
                highest = size if info.dynamism == "bounded" else None
                dims[dim] = DimRule(None, stride, min(self._lowest, highest or self._lowest), highest)
                if (dim, self._lowest) == (0, 2):  # as in a stock package, which records Dim(min=1) as 2
                    dims[dim] = dims[dim]._replace(lowest=1, untried_below=2)
                stride = product(stride, Size(index, dim))
        return InputRule(info.dtype, info.device.partition(":")[0], [dims[d] for d in sorted(dims)], "unwritten")
