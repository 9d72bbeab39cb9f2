"""Reads .safetensors files: the length of a JSON header, the header, and the tensors' bytes."""

import json
import math
import os
from collections.abc import Callable
from typing import BinaryIO

import numpy as np

from slimtensor._core import dtypes, identify
from slimtensor._core.dtypes import Array
from slimtensor.errors import FormatError

_MOST_HEADER_BYTES = 100 << 20
_DTYPES = {
    "BOOL": "bool",
    "BF16": "bfloat16",
    "C64": "complex64",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E8M0": "float8_e8m0fnu",
    **{f"{kind[0].upper()}{bits}": f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
}


def is_checkpoint(path: str) -> bool:
    return path.endswith((".safetensors", ".safetensors.index.json")) or os.path.isdir(path)


def shards_of(path: str) -> list[str]:
    """The files of a checkpoint that is one file, an index of several, or a folder with either."""
    if os.path.isdir(path):
        found = (os.path.join(path, name) for name in ("model.safetensors", "model.safetensors.index.json"))
        path = next(filter(os.path.isfile, found), os.path.join(path, "model.safetensors"))
    if not path.endswith(".json"):
        return [path]
    with open(path, "rb") as file:
        start = file.read(_MOST_HEADER_BYTES)
    try:
        names = sorted(set(json.loads(start)["weight_map"].values()))
        return [os.path.join(os.path.dirname(path), name) for name in names]
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        cause = identify.in_place_of_weights(start[:256]) or repr(error)
        raise FormatError(f"{path} is not the index of a sharded checkpoint: {cause}") from None


def read(path: str | os.PathLike[str], map_file: Callable[[BinaryIO], Array] | None = None) -> dict[str, Array]:
    """Read-only views of the mapped file, by name. map_file maps it in NumPy's place."""
    with open(path, "rb") as file:
        length = int.from_bytes(file.read(8), "little")
        try:
            if not 2 <= length <= min(_MOST_HEADER_BYTES, os.fstat(file.fileno()).st_size - 8):
                known = identify.in_place_of_weights(os.pread(file.fileno(), 256, 0))
                raise ValueError(known or "it does not start with the length of its header")
            header = json.loads(file.read(length))
            data = (map_file(file) if map_file else np.asarray(np.memmap(file, np.uint8, "r")))[8 + length :]
            return {name: _view(data, name, **entry) for name, entry in header.items() if name != "__metadata__"}
        except (ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
            raise FormatError(f"{os.fsdecode(path)} is not a sound .safetensors file: {error}") from None


def _view(data: Array, name: str, dtype: str, shape: list[int], data_offsets: list[int], **others: object) -> Array:
    if dtype not in _DTYPES:
        raise ValueError(f"{name!r} has the unknown dtype {dtype!r}")
    element, (start, end) = dtypes.from_code(dtypes.code_of(_DTYPES[dtype])), data_offsets
    if not all(isinstance(n, int) and 0 <= n < 1 << 63 for n in shape) or len(shape) > 64:
        raise ValueError(f"{name!r} has no valid shape")
    if not 0 <= start <= end <= len(data) or end - start != math.prod(shape) * element.itemsize:
        raise ValueError(f"the bytes of {name!r} are outside the file, or do not match its shape")
    return data[start:end].view(element).reshape(shape)
