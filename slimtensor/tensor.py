"""Tensor, and the functions that make one."""

from __future__ import annotations

import ctypes
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from slimtensor import cuda
from slimtensor._core import devices, dtypes, memory, neighbours
from slimtensor._core.dtypes import Array, DType
from slimtensor._core.native import CData, check, ffi, glue, lib, result_of
from slimtensor.errors import InputError

_DLPACK_CPU, _DLPACK_CUDA = 1, 2
DLPACK_GPU_MEMORY = (2, 13)  # plain and managed
_NUMBERS = int, float, complex, np.generic


class Tensor(glue.BufferExporter):
    """A strided view of memory on one device. Views share their memory, which lives as long as any of them."""

    __slots__ = ("__weakref__", "_native", "_pointer")
    _native: glue.Handle
    _pointer: CData

    def __init__(self, *args: object, **kwargs: object) -> None:
        raise TypeError("make a Tensor with empty(), zeros(), asarray(), from_dlpack() or from_blob()")

    @classmethod
    def from_handle(cls, handle: CData) -> Tensor:
        """Take ownership of an AtenTensorHandle, given as an integer, a `ctypes.c_void_p` or cffi's pointer."""
        if isinstance(handle, ffi.CData) and type(handle) is not ffi.CData:
            raise InputError("expected a handle that nothing owns; aoti_torch_new_tensor_handle makes one from another")
        if not (address := memory.address_of(handle, "a handle")):
            raise InputError("the handle is null")
        tensor = _new(cls)
        tensor._native = glue.own(address)
        return tensor

    @property
    def handle(self) -> CData:
        """The AtenTensorHandle for cffi, borrowed: do not delete it. A ctypes function takes the tensor itself."""
        if not hasattr(self, "_pointer"):  # which keeps the handle alive, also when this tensor is gone
            self._pointer = ffi.gc(ffi.cast("AtenTensorHandle", self._native.address), lambda _, kept=self._native: 0)
        return self._pointer

    @property
    def _as_parameter_(self) -> ctypes.c_void_p:
        return ctypes.c_void_p(self._native.address)

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of each dimension."""
        return self._native.shape

    @property
    def stride(self) -> tuple[int, ...]:
        """In elements, unlike NumPy's strides."""
        return self._native.stride

    @property
    def ndim(self) -> int:
        """The number of dimensions."""
        return self._native.ndim

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self._native.shape)

    @property
    def nbytes(self) -> int:
        """The bytes of its elements, without any gaps between them."""
        return self.size * self.dtype.itemsize

    @property
    def dtype(self) -> DType:
        """NumPy's dtype, or that of ml_dtypes where NumPy has none."""
        return self._native.dtype

    @property
    def device(self) -> str:
        """Such as "cpu" or "cuda:0"."""
        return "cpu" if (gpu := self._native.gpu) is None else f"cuda:{gpu}"

    @property
    def storage_offset(self) -> int:
        """In elements, from the start of the storage to the first element."""
        return self._native.storage_offset

    @property
    def data_ptr(self) -> int:
        """The address of the first element; 0 if there is none."""
        return self._native.data

    @property
    def owns_data(self) -> bool:
        """Whether slimtensor allocated the memory."""
        return self._native.owns_data

    @property
    def read_only(self) -> bool:
        """Whether writes are refused."""
        return self._native.read_only

    # ---- Views

    def reinterpret(self, shape: Sequence[int], stride: Sequence[int], offset: int = 0) -> Tensor:
        """A view that starts offset elements after this tensor's first."""
        return _tensor(self._native.as_strided(shape, stride, (offset,), True))

    def as_strided(self, shape: Sequence[int], stride: Sequence[int], storage_offset: int | None = None) -> Tensor:
        """A view that starts storage_offset elements into the storage; by default where this tensor does."""
        if storage_offset is None:
            return self.reinterpret(shape, stride)
        return _tensor(self._native.as_strided(shape, stride, (storage_offset,), False))

    def permute(self, *dims: int | Sequence[int]) -> Tensor:
        """A view with the dimensions in this order."""
        return _tensor(self._native.permute(dims[0] if len(dims) == 1 else dims))

    @property
    def T(self) -> Tensor:
        """A view with the dimensions reversed."""
        return _tensor(self._native.permute(range(self._native.ndim - 1, -1, -1)))

    def reshape(self, *shape: int | Sequence[int]) -> Tensor:
        """A view if the strides allow one, else a copy. One size may be -1."""
        return _tensor(self._native.reshape(shape[0] if len(shape) == 1 else shape))

    def __getitem__(self, index: Any) -> Tensor:
        return _tensor(self._native.select(index))

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("a 0-d tensor has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return (self[i] for i in range(len(self)))

    # ---- Copies

    def copy_(self, source: object, non_blocking: bool = False) -> Tensor:
        """Write the elements of any array into this tensor, broadcast and converted. A number makes no GPU wait."""
        if isinstance(source, Tensor):
            self._native.copy(source._native, non_blocking)
        elif isinstance(source, _NUMBERS):
            _require_fit(source, self._native.dtype)
            self._native.fill(asarray(np.asarray(source))._native)
        else:
            _require_fit(source, self._native.dtype)
            with neighbours.deciding([source]):
                self._native.copy(asarray(source)._native, non_blocking)
        return self

    def __setitem__(self, index: Any, source: object) -> None:
        _tensor(self._native.select(index)).copy_(source)

    def clone(self) -> Tensor:
        """A dense copy that keeps the order of the dimensions in memory."""
        return _tensor(self._native.clone())

    def contiguous(self) -> Tensor:
        """Copies only if this tensor is not contiguous."""
        return _tensor(self._native.contiguous())

    def to(self, target: object = None, dtype: object = None, *, device: object = None) -> Tensor:
        """This tensor on another device or with another dtype; target is either. Copies only if one differs."""
        if target is not None and (dtype is not None or _is_device(target)):
            device = target
        elif target is not None:
            dtype = target
        code = self._native.code if dtype is None else dtypes.code_of(dtype)
        return _tensor(self._native.to(code, devices.parse(self.device if device is None else device)))

    def item(self) -> bool | int | float | complex:
        """The only element, as a Python number."""
        if math.prod(self._native.shape) != 1:
            raise InputError(f"item() needs a tensor of one element, got shape {self.shape}")
        if (kind := self._native.dtype.kind) in "biuf":
            return self._native.item(kind)
        value: float | complex = self._printable().numpy().item()
        return value

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())  # type: ignore[arg-type]

    def __float__(self) -> float:
        return float(self.item())  # type: ignore[arg-type]

    def __complex__(self) -> complex:
        return complex(self.item())

    def __index__(self) -> int:
        if self.ndim or self.dtype.kind not in "iu":
            raise TypeError(f"only a 0-d tensor of integers is an index, got {self.dtype}{list(self.shape)}")
        return int(self)

    def _printable(self) -> Tensor:
        return self.to("complex64") if dtypes.name_of(self.dtype) == "complex32" else self

    def __repr__(self) -> str:
        described = f"shape={self.shape}, stride={self.stride}, dtype={dtypes.name_of(self.dtype)}"
        values = np.array2string(self._printable().numpy(), separator=", ", prefix="Tensor(", threshold=100)
        return f"Tensor({values}, {described}, device='{self.device}')"

    def __reduce__(self) -> tuple[Any, ...]:
        return asarray, (self.numpy().copy(), None, self.device)

    # ---- Other libraries

    def numpy(self) -> Array:
        """A view of a host tensor, or a copy of one on a GPU."""
        return self._native.array()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False and (self.device != "cpu" or (dtype is not None and dtype != self.dtype)):
            raise InputError(f"a {self.dtype} tensor on {self.device} cannot become this array without a copy")
        return self.numpy().astype(self.dtype if dtype is None else dtype, copy=bool(copy))

    def _buffer(self) -> Array:
        if self.device != "cpu" or self.dtype.isbuiltin != 1:
            raise BufferError(f"the buffer protocol cannot describe {dtypes.name_of(self.dtype)} on {self.device}")
        return self.numpy()

    def record_stream(self, stream: object) -> None:
        """Say that other code uses this tensor on another stream, so that its memory is not reused too early."""
        address = cuda.Stream.wrap(stream, self.device).handle
        check(lib.slim_cuda_record_stream(self.handle, ffi.cast("void*", address)))

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        native, dtype = self._native, self._native.dtype
        if native.gpu is None:
            raise AttributeError("a tensor on the cpu has no __cuda_array_interface__")
        if dtype.isbuiltin != 1:
            name = dtypes.name_of(dtype)
            raise AttributeError(f"the CUDA array interface cannot name {name}; use from_dlpack(), or convert it")
        return {
            "version": 3,
            "shape": native.shape,
            "typestr": dtype.str,
            "data": (native.data, native.read_only),
            "strides": tuple([step * dtype.itemsize for step in native.stride]) if native.data else None,
            "stream": cuda.exchanged_stream(native.gpu),
        }

    @property
    def __cupy_get_ndarray__(self) -> Callable[[], Any]:
        """For the dtypes that the interface above cannot name, which CuPy would otherwise copy through the host."""
        if self.device == "cpu" or self.dtype.isbuiltin == 1:
            raise AttributeError("__cupy_get_ndarray__")
        return lambda: sys.modules["cupy"].from_dlpack(self)

    def __dlpack_device__(self) -> tuple[int, int]:
        return (_DLPACK_CPU, 0) if (gpu := self._native.gpu) is None else (_DLPACK_CUDA, gpu)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        tensor = self
        if dl_device is not None and tuple(dl_device) != self.__dlpack_device__():
            if copy is False or dl_device[0] not in (_DLPACK_CPU, _DLPACK_CUDA):
                raise BufferError(f"a tensor on {self.device} cannot be exported to DLPack device {tuple(dl_device)}")
            tensor = self.to("cpu" if dl_device[0] == _DLPACK_CPU else f"cuda:{dl_device[1]}")
        elif copy:
            tensor = self.clone()
        if tensor._native.gpu is not None and stream != -1:
            tensor._native.hand_over(memory.address_of(stream or 0, "a stream"))
        try:
            return tensor._native.capsule(max_version is not None and max_version[0] >= 1, tensor is not self)
        except InputError as error:
            raise BufferError(str(error)) from None


_new = Tensor.__new__


def _tensor(native: glue.Handle) -> Tensor:
    tensor = _new(Tensor)
    tensor._native = native
    return tensor


def _is_device(target: object) -> bool:
    if isinstance(target, (np.dtype, type)):
        return False
    return str(target).startswith(("cpu", "cuda")) or (
        type(target) is not str and devices.number_of(target) is not None
    )


def empty(
    shape: int | Sequence[int], dtype: object = "float32", device: object = "cpu", *, pinned: bool = False
) -> Tensor:
    """A contiguous tensor that owns uninitialised memory."""
    return _tensor(glue.empty(shape, None, dtypes.code_of(dtype), devices.parse(device), pinned))


def zeros(
    shape: int | Sequence[int], dtype: object = "float32", device: object = "cpu", *, pinned: bool = False
) -> Tensor:
    """A contiguous tensor of zeros."""
    tensor = empty(shape, dtype, device, pinned=pinned)
    tensor._native.zero()
    return tensor


def empty_strided(
    shape: Sequence[int],
    stride: Sequence[int],
    dtype: object = "float32",
    device: object = "cpu",
    *,
    pinned: bool = False,
) -> Tensor:
    """A tensor that owns uninitialised memory. Strides are in elements. A GPU can copy pinned memory by itself."""
    return _tensor(glue.empty(shape, stride, dtypes.code_of(dtype), devices.parse(device), pinned))


def from_blob(
    address: Any,
    shape: Sequence[int],
    stride: Sequence[int] | None = None,
    dtype: object = "float32",
    device: object = "cpu",
    owner: object = None,
) -> Tensor:
    """A tensor over memory that the caller vouches for. It and its views keep owner alive.

    The address is an integer, or a pointer of ctypes or cffi.
    """
    codes = dtypes.code_of(dtype), devices.parse(device)
    return _tensor(glue.wrap(memory.address_of(address), shape, stride, *codes, owner, False))


def _ask_for_capsule(producer: Any, **stream: int) -> object:
    try:
        return producer.__dlpack__(max_version=(1, 1), **stream)
    except TypeError:  # a producer from before DLPack 1.0
        return producer.__dlpack__(**stream)


def _capsule_of(producer: Any) -> object:
    """For a GPU array, the producer makes our current stream wait for its own."""
    kind, index = producer.__dlpack_device__() if hasattr(producer, "__dlpack_device__") else (None, 0)
    if kind not in DLPACK_GPU_MEMORY:
        return _ask_for_capsule(producer)
    with neighbours.deciding([producer]):
        stream = cuda.exchanged_stream(index)
    if index == cuda.current_device():
        return _ask_for_capsule(producer, stream=stream)
    with cuda.device(index):  # torch and CuPy export only from their current device
        return _ask_for_capsule(producer, stream=stream)


def _from_cuda_array(producer: Any) -> Tensor:
    interface = producer.__cuda_array_interface__
    dtype, (address, read_only), steps = np.dtype(interface["typestr"]), interface["data"], interface.get("strides")
    if interface.get("mask") is not None or any(step % dtype.itemsize for step in steps or ()):
        raise InputError("a GPU array cannot have a mask, or strides that are not whole elements")
    device = cuda.device_of(address) if address else f"cuda:{cuda.current_device()}"
    if interface.get("stream") is not None:
        cuda.current_stream(device).wait_stream(cuda.Stream.wrap(interface["stream"], device))
    shape, stride = interface["shape"], steps and [abs(step) // dtype.itemsize for step in steps]
    backward = {dim: (shape[dim] - 1) * step for dim, step in enumerate(steps or ()) if step < 0 and all(shape)}
    address += sum(backward.values())
    codes = dtypes.code_of(dtype), devices.parse(device)
    tensor = _tensor(glue.wrap(address, shape, stride, *codes, producer, read_only))
    for dim in backward:
        order = asarray(np.arange(shape[dim] - 1, -1, -1))
        handle = ffi.new("AtenTensorHandle *", order.handle)
        arguments = tensor.handle, [ffi.NULL] * dim + [handle], dim + 1
        tensor = Tensor.from_handle(result_of("AtenTensorHandle", lib.aoti_torch_cuda_index_Tensor, *arguments))
    if backward:  # a copy, to which a write would be lost
        tensor = _tensor(glue.wrap(tensor.data_ptr, shape, tensor.stride, *codes, tensor, True))
    return tensor


def _runs_backward(source: Any) -> bool:
    """CuPy's DLPack capsules have wrong values for negative strides."""
    steps = getattr(source, "strides", None)
    return isinstance(steps, tuple) and min(steps, default=0) < 0 and hasattr(source, "__cuda_array_interface__")


def from_dlpack(producer: Any) -> Tensor:
    """A view of any object with __dlpack__, or of a DLPack capsule."""
    taken = glue.from_capsule(_capsule_of(producer) if hasattr(producer, "__dlpack__") else producer)
    if taken is None:
        raise InputError(f"expected an object with __dlpack__ or an unused DLPack capsule, got {producer!r:.80}")
    return _tensor(taken)


def _require_fit(source: object, dtype: DType) -> None:
    """Python's numbers have no dtype of their own, so one that an integer dtype cannot hold is a mistake."""
    if dtype.kind in "iu" and isinstance(source, (int, float, list, tuple)):
        limits = np.iinfo(dtype)
        if isinstance(source, (list, tuple)):
            values = asarray(source).numpy()
            ends = [values.min().item(), values.max().item()] if values.size and values.dtype.kind in "iuf" else []
        else:
            ends = [source]
        if (wrong := next((end for end in ends if not limits.min - 1 < end < limits.max + 1), None)) is not None:
            raise InputError(f"{wrong} does not fit in {dtype}")


def asarray(source: Any, dtype: object = None, device: object = None) -> Tensor:
    """A tensor over any array or buffer, or with the values of a nested list or number.

    It copies only to change dtype or device, or for what a tensor cannot describe: negative strides, strides that
    are not whole elements, and the other byte order.
    """
    if isinstance(source, Tensor):
        tensor = source
    elif (plain := glue.wrap_plain_array(source)) is not None:
        tensor = _tensor(plain)
    elif hasattr(source, "resolve_neg"):  # torch defers conjugation and negation, which DLPack cannot express
        tensor = from_dlpack(source.detach().resolve_conj().resolve_neg())
    elif hasattr(source, "__dlpack__") and not isinstance(source, np.ndarray) and not _runs_backward(source):
        tensor = from_dlpack(source)
    elif hasattr(source, "__cuda_array_interface__"):
        with neighbours.deciding([source]):
            tensor = _from_cuda_array(source)
    else:
        try:
            array = np.asarray(memoryview(source) if isinstance(source, bytes) else source)
        except ValueError as error:
            raise InputError(f"this {type(source).__name__} is not an array: {error}") from None
        if array.dtype.kind in "OUS":
            raise InputError(f"expected an array of numbers, got {type(source).__name__} with {array.dtype} elements")
        array = array if memory.can_wrap(array) else memory.wrappable_copy(array)
        tensor = _tensor(memory.wrap_array(array))
    if dtype is None and device is None:
        return tensor
    if dtype is not None:
        _require_fit(source, dtypes.from_code(dtypes.code_of(dtype)))
    with neighbours.deciding([source]):
        return tensor.to(dtype=dtype, device=device)
