"""Between NumPy's dtypes, which are the ones that users see, and the ABI's codes."""

import sys
from functools import cache
from typing import Any

import numpy as np

from slimtensor._core.native import lib
from slimtensor.errors import InputError

DType = np.dtype[Any]
Array = np.ndarray[Any, DType]

_PREFIX = "aoti_torch_dtype_"
_CODES: dict[str, int] = {
    name.removeprefix(_PREFIX): getattr(lib, name)()
    for name in dir(lib)
    if name.startswith(_PREFIX) and name != _PREFIX + "element_size"
}
NAMES = _CODES.keys()
_NAMES = {code: name for name, code in _CODES.items()}
# NumPy has no scalar type for these, so their elements are records.
_RECORDS: dict[str, DType] = {
    "complex32": np.dtype([("real", "f2"), ("imag", "f2")]),
    "float4_e2m1fn_x2": np.dtype([("pair", "u1")]),
}


@cache
def from_code(code: int) -> DType:
    if code not in _NAMES:
        raise InputError(f"unknown dtype code {code}")
    name = _NAMES[code]
    if name.startswith(("bfloat", "float8")):
        import ml_dtypes

        dtype: DType = np.dtype(getattr(ml_dtypes, name))
        return dtype
    return _RECORDS[name] if name in _RECORDS else np.dtype(name)


@cache
def code_of_numpy(dtype: DType) -> int:
    name = next((name for name, record in _RECORDS.items() if record == dtype), dtype.name)
    if name not in _CODES or not dtype.isnative:
        raise InputError(f"a tensor cannot hold dtype {dtype}")
    return _CODES[name]


def code_of(dtype: object) -> int:
    """The code of a name such as "bfloat16", of anything that NumPy takes as a dtype, or of a torch dtype."""
    if type(dtype) is str and dtype in _CODES:
        return _CODES[dtype]
    if isinstance(dtype, np.dtype):
        return code_of_numpy(dtype)
    if isinstance(dtype, (str, getattr(sys.modules.get("torch"), "dtype", str))):
        name = str(dtype).removeprefix("torch.")
        if name in _CODES:
            return _CODES[name]
    try:
        return code_of_numpy(np.dtype(dtype))  # type: ignore[call-overload]
    except TypeError:
        raise InputError(f"unknown dtype {dtype!r}; the dtypes are {', '.join(_CODES)}") from None


def name_of(dtype: object) -> str:
    return _NAMES[code_of(dtype)]
