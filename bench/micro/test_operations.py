"""Tensor operations through `Tensor`, cffi and ctypes, beside NumPy, torch and CuPy.

Each function here takes the operands of an interface, and gives an action with what that must return or leave in `out`.
"""

import ctypes
import functools
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support.real_cupy import cupy

import slimtensor as st
from slimtensor.abi import ffi, lib

SIDES = {"cpu": {"small": 8, "large": 1024}, "cuda": {"small": 8, "large": 4096 if torch.cuda.is_available() else 48}}
C = ctypes.CDLL(st.library_path())
FLOAT32 = lib.aoti_torch_dtype_float32()


@functools.lru_cache(maxsize=1)
def operands(device, side):
    """The same square matrix `x` and scratch `out` in each library. `array` is NumPy's or CuPy's."""
    xp, values = (np if device == "cpu" else cupy), np.random.default_rng(0).random((side, side), np.float32)
    arrays = xp.asarray(values), xp.empty(values.shape, "f")
    made = {"array": arrays, "Tensor": [st.asarray(values, device=device).clone() for _ in arrays]}
    if device == "cpu" or torch.cuda.is_available():
        made["torch"] = [torch.tensor(values, device=device) for _ in arrays]
    kind = getattr(lib, f"aoti_torch_device_type_{device}")(), 0 if device == "cuda" else -1
    return SimpleNamespace(device=device, side=side, xp=xp, values=values, kind=kind, **made)


def through_shim(interface, name, *args, gives=None):
    """A call whose arguments are converted once. It gives a number, or frees the tensor that it has made."""
    if interface == "cffi":
        function, delete = getattr(lib, f"aoti_torch_{name}"), lib.aoti_torch_delete_tensor_object
        slot = ffi.new("float*" if gives is float else "AtenTensorHandle*")
        converters = {st.Tensor: lambda x: x.handle, list: lambda x: ffi.new("int64_t[]", x)}
        converters[ctypes.c_void_p] = lambda x: ffi.cast("void*", x.value)
    else:
        function, delete = C[f"aoti_torch_{name}"], C["aoti_torch_delete_tensor_object"]
        delete.argtypes, slot = [ctypes.c_void_p], ((ctypes.c_float if gives is float else ctypes.c_void_p) * 1)()
        converters = {list: lambda x: (ctypes.c_int64 * len(x))(*x), int: ctypes.c_int64}
    given = [converters.get(type(value), lambda x: x)(value) for value in args]
    if gives is None:
        return lambda: function(*given) or None
    if gives is float:
        return lambda: function(*given, slot) or slot[0]
    return lambda: function(*given, slot) or delete(slot[0]) or None


def empty(o, interface, x, out):
    shape, device = (o.side, o.side), o.device
    return {
        "Tensor": lambda: st.empty(shape, "float32", device).shape,
        "array": lambda: o.xp.empty(shape, "float32").shape,
        "torch": lambda: torch.empty(shape, dtype=torch.float32, device=device).shape,
    }.get(interface) or through_shim(
        interface, "empty_strided", 2, [*shape], [o.side, 1], FLOAT32, *o.kind, gives=st.Tensor
    ), shape


def zeros(o, interface, x, out):
    shape, device = (o.side, o.side), o.device
    return {
        "Tensor": lambda: st.zeros(shape, "float32", device),
        "array": lambda: o.xp.zeros(shape, "float32"),
        "torch": lambda: torch.zeros(shape, dtype=torch.float32, device=device),
    }[interface], np.zeros(shape)


def wrap(o, interface, x, out):
    """An array of NumPy's or CuPy's. Such a library's own view of it stands for its part."""
    array, layout = o.array[0], ([o.side] * 2, [o.side, 1])
    address = ctypes.c_void_p(st.asarray(array).data_ptr)
    return {
        "Tensor": lambda: st.asarray(array),
        "array": lambda: o.xp.from_dlpack(array),
        "torch": functools.partial(torch.from_numpy if o.device == "cpu" else torch.from_dlpack, array),
    }.get(interface) or through_shim(
        interface, "create_tensor_from_blob", address, 2, *layout, 0, FLOAT32, *o.kind, gives=st.Tensor
    ), o.values


def share(o, interface, x, out):
    """As an array of NumPy's or CuPy's."""
    return x.numpy if o.device == "cpu" and interface != "array" else lambda: o.xp.from_dlpack(x), o.values


def shape(o, interface, x, out):
    return lambda: x.shape, (o.side, o.side)


def index(o, interface, x, out):
    if interface in ("cffi", "ctypes"):
        layout = [o.side - 1, o.side // 2], [o.side, 2]
        return through_shim(interface, "_reinterpret_tensor", x, 2, *layout, o.side, gives=st.Tensor), None
    return lambda: x[1:, ::2], o.values[1:, ::2]


def transpose(o, interface, x, out):
    return lambda: x.T, o.values.T


def reshape(o, interface, x, out):
    return lambda: x.reshape(2, -1), o.values.reshape(2, -1)


def item(o, interface, x, out):
    one = x[1:2, 2:3]
    through_c = interface in ("cffi", "ctypes")
    return through_shim(interface, "item_float32", one, gives=float) if through_c else one.item, o.values[1, 2]


def clone(o, interface, x, out):
    if interface in ("cffi", "ctypes"):
        return through_shim(interface, "clone", x, gives=st.Tensor), None
    return x.copy if interface == "array" else x.clone, o.values


def copying(o, interface, source, out):
    if interface in ("cffi", "ctypes"):
        return through_shim(interface, "copy_", out, source, 0)
    return (lambda: o.xp.copyto(out, source)) if interface == "array" else lambda: out.copy_(source)


def copy(o, interface, x, out):
    return copying(o, interface, x, out), o.values


def copy_transposed(o, interface, x, out):
    return copying(o, interface, x.T, out), o.values.T


def fill(o, interface, x, out):
    return lambda: out.__setitem__(..., 2.0), np.full_like(o.values, 2)


def convert(o, interface, x, out):
    dtype = torch.float16 if interface == "torch" else "float16"
    return functools.partial(x.astype if interface == "array" else x.to, dtype), o.values.astype("float16")


WRITING = copy, copy_transposed, fill
SHIMS = empty, wrap, index, item, clone, copy, copy_transposed
BY_SIZE = empty, zeros, clone, convert, *WRITING
CASES = [
    pytest.param(device, size, operation, interface, id=f"{device}-{size}-{operation.__name__}-{interface}")
    for device in ("cpu", "cuda")[: 1 + st.cuda.is_available()]
    for size in SIDES[device]
    for operation in (BY_SIZE if size == "large" else (*BY_SIZE, wrap, share, shape, index, transpose, reshape, item))
    for interface in ["Tensor", *["cffi", "ctypes"] * (operation in SHIMS), "array", "torch"]
    if device == "cpu" or interface != "torch" or torch.cuda.is_available()
]


@pytest.mark.parametrize(("device", "size", "operation", "interface"), CASES)
def test_operation(timed, device, size, operation, interface):
    o = operands(device, SIDES[device][size])
    x, out = getattr(o, interface, o.Tensor)
    out[...] = -1
    action, expected = operation(o, interface, x, out)
    name = {"array": "NumPy" if device == "cpu" else "CuPy"}.get(interface, interface)
    result = timed(action, f"{operation.__name__}, {size}, {device}", name, on_gpu=device == "cuda")
    if operation in WRITING:
        result = out
    elif interface in ("cffi", "ctypes") and operation is not item:
        expected = None  # the status was success, and the tensor is gone
    np.testing.assert_equal(st.asarray(result).numpy() if hasattr(result, "__dlpack__") else result, expected)
