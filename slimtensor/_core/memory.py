"""Addresses, and tensors over the memory of NumPy's arrays."""

import ctypes

import numpy as np

from slimtensor._core import devices, dtypes
from slimtensor._core.dtypes import Array
from slimtensor._core.native import ffi, glue
from slimtensor.errors import InputError

glue.use_numpy(np.ndarray, dtypes.code_of_numpy, dtypes.from_code)


def address_of(pointer: object, what: str = "an address") -> int:
    """From an integer, or a pointer of ctypes or cffi."""
    if isinstance(pointer, ffi.CData):
        return int(ffi.cast("uintptr_t", pointer))
    if isinstance(pointer, (ctypes.c_void_p, ctypes._Pointer, ctypes.Array)):
        return ctypes.cast(pointer, ctypes.c_void_p).value or 0
    if isinstance(pointer, (int, np.integer)) and not int(pointer) >> 64:
        return int(pointer)
    raise InputError(f"expected {what}, got {pointer!r}")


def can_wrap(array: Array) -> bool:
    """Whether a tensor can describe the array's layout."""
    steps = (step for size, step in zip(array.shape, array.strides, strict=True) if size > 1)
    return array.dtype.isnative and all(step >= 0 and step % (array.itemsize or 1) == 0 for step in steps)


def wrappable_copy(array: Array) -> Array:
    return np.array(array, array.dtype.newbyteorder("="), order="C")


def wrap_array(array: Array) -> glue.Handle:
    code, strides = dtypes.code_of(array.dtype), [abs(step) // array.itemsize for step in array.strides]
    return glue.wrap(array.ctypes.data, array.shape, strides, code, devices.HOST, array, not array.flags.writeable)
