"""What a model takes and gives, as users see it."""

from typing import NamedTuple

from slimtensor._core import dtypes
from slimtensor._core.dtypes import DType


class Dim(NamedTuple):
    """A dynamic size. Dimensions that name the same symbol must agree."""

    name: str  # a symbol or an expression, such as "batch", "s21" or "2*s6"; "?" if the package records neither
    min: int
    max: int | None

    def __str__(self) -> str:
        return self.name


class InputSpec(NamedTuple):
    """One tensor that a model takes."""

    dtype: DType
    shape: tuple[int | Dim, ...]
    stride: tuple[int | str, ...]  # in elements; a dynamic one is an expression
    device: str  # "cpu" or "cuda"
    name: str | None = None  # None where the file has none

    def __str__(self) -> str:
        return f"{dtypes.name_of(self.dtype)}[{', '.join(map(str, self.shape))}]"


class OutputSpec(NamedTuple):
    """One result of a model. A field is None where the file does not record it."""

    name: str | None
    dtype: DType | None
    shape: tuple[int | str, ...] | None  # a dynamic size is an expression, or "?" if it depends on the data
