"""Arrays in .npy, .npz and .safetensors files."""

import os
import re
import zipfile
import zlib
from collections.abc import Mapping, Sequence

import numpy as np

from slimtensor._core import safetensors
from slimtensor._core.dtypes import Array
from slimtensor._core.staging import replacing
from slimtensor.errors import FormatError, InputError


class Arrays(dict[str, Array]):
    """One file's arrays."""

    path = ""
    ordered = True  # whether the order is the one that the file's author chose

    def where(self, names: Sequence[str]) -> "Arrays":
        chosen = Arrays((name, self[name]) for name in names)
        chosen.path, chosen.ordered = self.path, self.ordered
        return chosen

    def numbered(self) -> list[str] | None:
        """The names by their numbers, if they are one word and a number each."""
        found = [match for name in self if (match := re.fullmatch(r"(\D*)(\d+)", name))]
        if len(found) != len(self) or len({match[1] for match in found}) != 1:
            return None
        return [match[0] for match in sorted(found, key=lambda match: int(match[2]))]

    def in_order(self) -> list[Array]:
        """By number if they are numbered, and else as stored."""
        if names := self.numbered():
            return [self[name] for name in names]
        if len(self) > 1 and not self.ordered:
            order = ", ".join(sorted(self))
            raise InputError(f"{self.path} keeps no order among its arrays {order}; give each in turn as FILE:NAME")
        return list(self.values())


def _read_file(path: str) -> Arrays:
    with open(path, "rb") as file:
        start = file.read(9)
    arrays = Arrays()
    arrays.path = path
    try:
        if start[8:] == b"{":
            arrays.update((name, array.copy()) for name, array in safetensors.read(path).items())
            arrays.ordered = False
        elif start.startswith(b"\x93NUMPY"):
            arrays[os.path.basename(path).removesuffix(".npy")] = np.load(path)
        elif start.startswith(b"PK"):
            with open(path, "rb") as file, np.load(file) as archive:
                arrays.update(archive)
        else:
            raise ValueError("it is not a .npy, .npz or .safetensors file")
        for name, array in arrays.items():
            if not isinstance(array, np.ndarray) or (array.dtype.type is np.void and not array.dtype.names):
                raise ValueError(f"{name!r} is not an array of a known dtype; .safetensors can hold bfloat16")
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise FormatError(f"cannot read arrays from {path}: {error}") from None
    return arrays


def read(argument: str) -> Arrays:
    """A file's arrays, or for FILE:NAME one of them."""
    cuts = (at for at, letter in enumerate(argument) if letter == ":" and os.path.isfile(argument[:at]))
    cut = None if os.path.exists(argument) else next(cuts, None)
    if cut is None:
        return _read_file(argument)
    arrays, name = _read_file(argument[:cut]), argument[cut + 1 :]
    if name not in arrays:
        raise InputError(f"{arrays.path} has no array named {name!r}; it has {list(arrays)[:8]}")
    return arrays.where([name])


def is_extended(array: Array) -> bool:
    """Whether its dtype is one that ml_dtypes adds, such as bfloat16."""
    return array.dtype.name.startswith(("bfloat", "float8"))


def write(path: str, arrays: Mapping[str, Array]) -> None:
    """An .npz has no name for bfloat16 and the 8-bit floats, so those are stored as float32, which is exact."""
    plain = {name: array.astype(np.float32) if is_extended(array) else array for name, array in arrays.items()}
    if path.endswith(".npy"):
        if len(plain) != 1:
            raise InputError(f"{path} can hold one array, but there are {len(plain)} outputs; name an .npz file")
        with replacing(path) as file:
            np.save(file, next(iter(plain.values())))
        return
    if path.endswith(".safetensors"):
        raise InputError(f"outputs are written as .npz or .npy, so {path} would not be what its name says")
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in plain.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                np.save(entry, array)
