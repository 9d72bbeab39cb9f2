"""What a program says about a tensor, checked and in slimtensor's terms."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from slimtensor._core import dtypes
from slimtensor.errors import FormatError, InputError, UnsupportedError
from slimtensor.pte import schema
from slimtensor.pte.schema import ScalarType, TensorShapeDynamism
from slimtensor.tensor import Tensor, asarray

# The item sizes of the types that no tensor of slimtensor can hold.
_OPAQUE = {"qint8": 1, "quint8": 1, "qint32": 4, "quint4x2": 1, "quint2x4": 1, "bits16": 2}
_MOST_DIMS = 64


class TensorInfo(NamedTuple):
    """A tensor as a program describes it."""

    dtype: str
    shape: tuple[int, ...]
    dim_order: tuple[int, ...]  # outermost first
    nbytes: int
    device: str = "cpu"
    dynamism: str = "static"  # "bounded" if shape and nbytes are upper bounds, "unbounded" if they mean nothing

    @property
    def stride(self) -> tuple[int, ...]:
        """In elements, from its order of dimensions."""
        return strides_of(self.shape, self.dim_order)

    def __str__(self) -> str:
        return f"{'up to ' * (self.dynamism == 'bounded')}{self.dtype}{list(self.shape)} on {self.device}"


def strides_of(shape: Sequence[int], dim_order: Sequence[int]) -> tuple[int, ...]:
    strides, step = [0] * len(shape), 1
    for dim in reversed(dim_order):
        strides[dim], step = step, step * max(shape[dim], 1)
    return tuple(strides)


def device_name(kind: int, index: int) -> str:
    if kind not in tuple(schema.DeviceType):
        raise UnsupportedError(f"device type {kind} is unknown")
    return "cpu" if kind == schema.DeviceType.CPU else f"cuda:{index}" if index >= 0 else "cuda"


def device_of(tensor: schema.Tensor) -> str:
    extra = tensor.extra_tensor_info
    return device_name(extra.device_type, extra.device_index) if extra else "cpu"


def dtype_of(code: int) -> tuple[str, int]:
    """The name and the item size."""
    if code in tuple(ScalarType) and (name := ScalarType(code).name.lower()) in _OPAQUE:
        return name, _OPAQUE[name]
    try:
        dtype = dtypes.from_code(code)
    except InputError:
        raise UnsupportedError(f"scalar type {code} is unknown") from None
    return dtypes.name_of(dtype), dtype.itemsize


def layout_info(code: int, sizes: Sequence[int], dim_order: Sequence[int], where: str) -> TensorInfo:
    order = tuple(dim_order or range(len(sizes)))
    if len(sizes) > _MOST_DIMS or min(sizes, default=0) < 0 or sorted(order) != list(range(len(sizes))):
        raise FormatError(f"{where}: the sizes {list(sizes[:9])} and dim order {list(order[:9])} describe no tensor")
    name, item = dtype_of(code)
    if math.prod(filter(None, sizes)) * item >> 62:
        raise FormatError(f"{where}: the sizes {list(sizes)} overflow")
    return TensorInfo(name, tuple(sizes), order, math.prod(sizes) * item)


def tensor_info(plan: schema.ExecutionPlan, index: int) -> TensorInfo:
    tensor, where = plan.values[index].val, f"value {index} of {plan.name!r}"
    if not isinstance(tensor, schema.Tensor):
        raise UnsupportedError(f"{where} is {type(tensor).__name__}, where only a tensor is supported")
    dynamism = {TensorShapeDynamism.STATIC: "static", TensorShapeDynamism.DYNAMIC_BOUND: "bounded"}
    info = layout_info(tensor.scalar_type, tensor.sizes, tensor.dim_order, where)
    return info._replace(device=device_of(tensor), dynamism=dynamism.get(tensor.shape_dynamism, "unbounded"))


def require_dtype(name: str, where: str) -> None:
    if name in _OPAQUE:
        raise UnsupportedError(f"{where} is {name}, which a tensor cannot hold")


def host_tensor(info: TensorInfo, data: memoryview, where: str) -> Tensor:
    """A read-only tensor over data, in its dim order."""
    require_dtype(info.dtype, where)
    if data.nbytes < info.nbytes:
        raise FormatError(f"{where}: {info.dtype}{list(info.shape)} needs {info.nbytes} bytes, but has {data.nbytes}")
    flat = np.frombuffer(data[: info.nbytes], dtypes.from_code(dtypes.code_of(info.dtype)))
    return asarray(flat if flat.flags.aligned else flat.copy()).reinterpret(info.shape, info.stride)
