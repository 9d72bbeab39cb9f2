"""Calls aoti_torch_* shims, slimtensor's or libtorch's, with torch tensors and Python values."""

import ctypes
import math
import subprocess
import weakref
from pathlib import Path

import torch

from slimtensor._core.native import check
from slimtensor.abi import ffi, lib

LIBTORCH_PATH = Path(torch.__file__).parent / "lib" / "libtorch_cpu.so"
HANDLE = ffi.typeof("AtenTensorHandle")
LENGTH = ffi.typeof("int64_t")
OPTIONAL_LIST = ffi.typeof("int64_t**")
DTYPE_CODES = {
    getattr(torch, name.removeprefix("aoti_torch_dtype_")): getattr(lib, name)()
    for name in dir(lib)
    if name.startswith("aoti_torch_dtype_") and name != "aoti_torch_dtype_element_size"
}
DTYPES = {code: dtype for dtype, code in DTYPE_CODES.items()}


class LibtorchError(Exception):
    pass


def span(sizes, strides):
    """Elements from the first to just past the last."""
    return 0 if math.prod(sizes) == 0 else 1 + sum((n - 1) * step for n, step in zip(sizes, strides, strict=True))


class Handle:
    """An owned AtenTensorHandle. `owner` is whatever holds the memory that it views."""

    def __init__(self, library, pointer, owner=None):
        self.library, self.pointer, self.owner = library, pointer, owner
        self.close = weakref.finalize(self, library.function("delete_tensor_object"), pointer)

    def get(self, name):
        value = self.library.invoke(f"get_{name}", self)
        return [value[d] for d in range(self.get("dim"))] if name in ("sizes", "strides") else value

    def address(self):
        return int(ffi.cast("uintptr_t", self.get("data_ptr")))

    def to_torch(self):
        """A copy with the same strides; None for an undefined tensor."""
        if not self.library.invoke("is_defined", self):
            return None
        sizes, strides = self.get("sizes"), self.get("strides")
        result = torch.empty_strided(sizes, strides, dtype=DTYPES[self.get("dtype")])
        ctypes.memmove(result.data_ptr(), self.address(), span(sizes, strides) * result.element_size())
        return result


class Library:
    """slimtensor's shims, or those of the library at `path` under the same signatures."""

    def __init__(self, path=None):
        self.peer = path and ctypes.CDLL(str(path))

    def function(self, name):
        ours = ffi.addressof(lib, f"aoti_torch_{name}")
        if not self.peer:
            return ours
        return ffi.cast(ffi.typeof(ours), ctypes.cast(self.peer[f"aoti_torch_{name}"], ctypes.c_void_p).value)

    def wrap(self, tensor):
        """A handle that views the tensor's whole storage as the tensor does."""
        storage = tensor.untyped_storage()
        count = storage.nbytes() // tensor.element_size()
        data = ffi.cast("void*", storage.data_ptr())
        whole = self.invoke("create_tensor_from_blob", data, 1, [count], [1], 0, tensor.dtype, 0, -1)
        view = (tensor.dim(), list(tensor.shape), list(tensor.stride()), tensor.storage_offset())
        handle = self.invoke("_reinterpret_tensor", whole, *view)
        handle.owner = tensor
        return handle

    def convert(self, ctype, value, keep):
        """The C value for `value`. What has to outlive the call is added to `keep`."""
        if value is None or isinstance(value, ffi.CData | bytes):
            return ffi.NULL if value is None else value
        if ctype is HANDLE:
            keep.append(value if isinstance(value, Handle) else self.wrap(value))
            return keep[-1].pointer
        if ctype.kind != "pointer":
            return DTYPE_CODES[value] if isinstance(value, torch.dtype) else value
        if isinstance(value, str) and ctype.item.kind != "pointer":
            keep.append(ffi.new("char[]", value.encode()))
            return keep[-1]
        is_array = isinstance(value, list | tuple) and ctype is not OPTIONAL_LIST
        items = [self.convert(ctype.item, item, keep) for item in (value if is_array else [value])]
        keep.append(ffi.new(ffi.getctype(ctype.item, "[]"), items))
        return keep[-1]

    def invoke(self, name, *args):
        """Like call(), but a tensor comes back as a Handle."""
        function = self.function(name)
        types = ffi.typeof(function).args
        values, keep = [], []
        try:
            for arg in args:
                at = len(values)
                values.append(self.convert(types[at], arg, keep))
                # A list has its length after it, but for strides, which come straight after their sizes.
                has_length = types[at + 1 : at + 2] == (LENGTH,) and (at == 0 or types[at - 1] is not types[at])
                optional_list = arg is None and types[at] is OPTIONAL_LIST
                if has_length and (isinstance(arg, list | tuple) or optional_list):
                    values.append(len(arg or ()))
            slots = [ffi.new(ctype) for ctype in types[len(values) :]]
            code = function(*values, *slots)
            if code and self.peer:
                raise LibtorchError(name)
            check(code)
            owners = [arg for arg in args if isinstance(arg, torch.Tensor | Handle)]
            results = [Handle(self, s[0], owners) if ffi.typeof(s).item is HANDLE else s[0] for s in slots]
            return results[0] if len(results) == 1 else tuple(results) or None
        finally:
            keep.clear()  # a traceback must not hold handles

    def call(self, name, *args):
        """Calls aoti_torch_<name> with the arguments of its C signature, and returns its results.

        Tensors are passed without a copy. A list stands for a pointer and its length, and None for a null pointer.
        The trailing result pointers are supplied; a tensor comes back as a torch tensor with the same strides.
        """
        results = self.invoke(name, *args)
        if isinstance(results, tuple):
            return tuple(result.to_torch() if isinstance(result, Handle) else result for result in results)
        return results.to_torch() if isinstance(results, Handle) else results


SLIM = Library()
LIBTORCH = Library(LIBTORCH_PATH)
call = SLIM.call


def constant(tensor, precision=None):
    """The tensor as a weight that is never written, which operators may keep a packed copy of."""
    plain, result = SLIM.wrap(tensor), ffi.new("AtenTensorHandle*")
    check(lib.slim_tensor_constant(plain.pointer, precision.encode() if precision else ffi.NULL, result))
    return Handle(SLIM, result[0], tensor)


def descriptor_of(packed):
    return bytearray(torch.ops.mkldnn._get_mkldnn_serialized_md(packed).numpy())


def blocked(packed, descriptor=None, sizes=None):
    """A tensor that oneDNN has laid out, as a compiled model hands it over."""
    descriptor, sizes = bytes(descriptor or descriptor_of(packed)), sizes or list(packed.shape)
    result, dtype = ffi.new("AtenTensorHandle*"), SLIM.convert(ffi.typeof("int32_t"), packed.dtype, [])
    data = ffi.cast("void*", torch.ops.mkldnn.data_ptr(packed))
    view = (data, len(sizes), sizes, [0] * len(sizes), 0, dtype, 0, -1)
    layout = lib.aoti_torch_layout__mkldnn()
    check(lib.aoti_torch_create_tensor_from_blob_v2(*view, result, layout, descriptor, len(descriptor)))
    return Handle(SLIM, result[0], packed)


def compile_c(source, output, *flags):
    """Builds a shared library from one C file."""
    command = ["cc", "-std=c11", "-O2", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", source, "-o", output, *flags]
    subprocess.run(command, check=True)
    return str(output)
