"""Between Python's values and those that operators take and give."""

import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from slimtensor._core import dtypes, memory
from slimtensor._core.dtypes import Array
from slimtensor._core.native import CData, ffi, lib, result_of, text_of
from slimtensor.errors import InputError
from slimtensor.tensor import Tensor, asarray


def borrow(handle: CData) -> Tensor:
    return Tensor.from_handle(result_of("AtenTensorHandle", lib.aoti_torch_new_tensor_handle, handle))


class Values:
    """Makes SlimValues, and keeps what they point to."""

    def __init__(self) -> None:
        self._kept: list[object] = []
        self._copies: list[tuple[Array, Array]] = []

    def _keep(self, value: Any) -> Any:
        self._kept.append(value)
        return value

    def text(self, text: str) -> CData:
        if "\0" in text:
            raise InputError(f"a string cannot hold a null character, got {text!r}")
        return self._keep(ffi.new("char[]", text.encode()))

    def _tensor(self, value: object) -> Tensor:
        if isinstance(value, np.ndarray) and not memory.can_wrap(value):
            self._copies.append((value, memory.wrappable_copy(value)))
            value = self._copies[-1][1]
        return asarray(value)

    def fields(self, value: Any) -> dict[str, Any]:
        if value is None:
            return {"kind": lib.SLIM_VALUE_NONE}
        if isinstance(value, (bool, np.bool_)):
            return {"kind": lib.SLIM_VALUE_BOOL, "integer": int(value)}
        if isinstance(value, numbers.Integral):
            if not -(2**63) <= int(value) < 2**63:
                raise InputError(f"{value} does not fit in 64 bits")
            return {"kind": lib.SLIM_VALUE_INT, "integer": int(value)}
        if isinstance(value, numbers.Complex):
            kind = lib.SLIM_VALUE_FLOAT if isinstance(value, numbers.Real) else lib.SLIM_VALUE_COMPLEX
            return {"kind": kind, "real": float(value.real), "imag": float(value.imag)}
        if isinstance(value, str):
            return {"kind": lib.SLIM_VALUE_TEXT, "text": self.text(value)}
        if isinstance(value, (list, tuple)):
            items = self._keep(ffi.new("SlimValue[]", [self.fields(item) for item in value]))
            return {"kind": lib.SLIM_VALUE_LIST, "items": items, "count": len(value)}
        if isinstance(value, (np.dtype, type)):
            return {"kind": lib.SLIM_VALUE_INT, "integer": dtypes.code_of(value), "text": self.text("dtype")}
        return {"kind": lib.SLIM_VALUE_TENSOR, "tensor": self._keep(self._tensor(value)).handle}

    def write_back(self) -> None:
        for array, copy in self._copies:
            if copy.tobytes() != memory.wrappable_copy(array).tobytes():
                array[...] = copy


def read(value: CData, finish: Callable[[Tensor], Any]) -> Any:
    """finish is applied to each tensor."""
    readers: dict[int, Callable[[], Any]] = {
        lib.SLIM_VALUE_NONE: lambda: None,
        lib.SLIM_VALUE_BOOL: lambda: bool(value.integer),
        lib.SLIM_VALUE_INT: lambda: dtypes.from_code(value.integer) if value.text else value.integer,
        lib.SLIM_VALUE_FLOAT: lambda: value.real,
        lib.SLIM_VALUE_COMPLEX: lambda: complex(value.real, value.imag),
        lib.SLIM_VALUE_TEXT: lambda: text_of(value.text),
        lib.SLIM_VALUE_TENSOR: lambda: finish(borrow(value.tensor)),
        lib.SLIM_VALUE_LIST: lambda: [read(value.items[at], finish) for at in range(value.count)],
    }
    return readers[value.kind]()


def call(
    name: str, args: Sequence[Any], kwargs: Mapping[str, Any], finish: Callable[[Tensor], Any] = lambda tensor: tensor
) -> Any:
    """None, the one result, or a tuple of them. finish is applied to each tensor."""
    values = Values()
    fields = [values.fields(value) for value in args]
    fields += [{**values.fields(value), "keyword": values.text(key)} for key, value in kwargs.items()]
    made = result_of("SlimValue*", lib.slim_call, values.text(name), ffi.new("SlimValue[]", fields), len(fields))
    try:
        results = read(made, finish)
    finally:
        lib.slim_results_delete(made)
    values.write_back()
    return results[0] if len(results) == 1 else tuple(results) or None
