"""Turns a call's arguments into tensors, and its results into the kind of array that came in."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from slimtensor import cuda
from slimtensor._core import memory, neighbours
from slimtensor._core.dtypes import Array
from slimtensor.errors import InputError
from slimtensor.signature import InputSpec
from slimtensor.tensor import DLPACK_GPU_MEMORY, Tensor, asarray


def is_array(value: object) -> bool:
    return hasattr(value, "__dlpack__") or hasattr(value, "__cuda_array_interface__")


def _export(library: Any, like: Any, tensor: Tensor) -> Any:
    """On the host or on a GPU as the caller's array is: its library may not have the other."""
    kind, index = like.__dlpack_device__()
    on_gpu = kind in DLPACK_GPU_MEMORY
    if on_gpu == (tensor.device == "cpu"):
        tensor = tensor.to(f"cuda:{index}" if on_gpu else "cpu")
    return library.from_dlpack(tensor)


def result_maker(inputs: Sequence[object]) -> Callable[[Tensor], Any]:
    """The first array decides; NumPy serves where there is none, or its library is unknown."""
    first = next(filter(is_array, inputs), None)
    if isinstance(first, Tensor):
        return lambda tensor: tensor
    library = neighbours.library_of(first)
    return Tensor.numpy if library is None else partial(_export, library, first)


class Arguments:
    """The tensors of a call. The native runner converts tensors; this handles what is not yet one."""

    def __init__(self, name: str, specs: Sequence[InputSpec], values: Sequence[object]) -> None:
        if len(values) != len(specs):
            raise InputError(f"{name} takes {len(specs)} tensor{'s' * (len(specs) != 1)}, got {len(values)}")
        self._copies: list[tuple[Array, Array]] = []
        self._gpu_copies: list[tuple[Any, Any]] = []
        self.tensors = []
        for index, (spec, value) in enumerate(zip(specs, values, strict=True)):
            try:
                self.tensors.append(self._tensor(value, spec))
            except (ValueError, BufferError) as error:
                called = f" ({spec.name})" if spec.name else ""
                raise InputError(f"input {index}{called} of {name}: expected {spec}: {error}") from None

    def _tensor(self, value: object, spec: InputSpec) -> Tensor:
        if isinstance(value, np.ndarray) and not memory.can_wrap(value):
            copy = memory.wrappable_copy(value)
            if value.flags.writeable:
                self._copies.append((value, copy))
            copy.flags.writeable = value.flags.writeable
            return asarray(copy)
        if not isinstance(value, (np.ndarray, memoryview)) and min(getattr(value, "strides", None) or [0]) < 0:
            value = self._forward_copy(value)
        if isinstance(value, (list, tuple, int, float, complex, np.generic)):
            copy = np.array(value)
            # Python's numbers have no dtype of their own: [1, 2] will do for floats.
            if not isinstance(value, np.generic) and copy.dtype.kind in "iu" and spec.dtype.kind not in "iub":
                copy = copy.astype(spec.dtype)
            copy.flags.writeable = False  # so that a change which the caller would never see is an error
            return asarray(copy)
        return asarray(value)

    def _forward_copy(self, array: Any) -> Any:
        """A GPU array with negative strides is copied by its own library."""
        copy = array.copy()
        self._gpu_copies.append((array, copy))
        return copy

    def write_back(self) -> None:
        for gpu_array, gpu_copy in self._gpu_copies:
            cuda.synchronize(asarray(gpu_copy).device)
            gpu_array[...] = gpu_copy
        for array, copy in self._copies:
            if copy.tobytes() != memory.wrappable_copy(array).tobytes():
                array[...] = copy
