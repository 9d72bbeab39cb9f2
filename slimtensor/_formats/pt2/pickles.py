"""Reads the one tensor of a torch.save file. The pickle can name only the inert stand-ins here, so it runs no code."""

import io
import pickle
import pickletools
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from slimtensor._core import dtypes
from slimtensor._core.dtypes import Array
from slimtensor._core.files import FileRange
from slimtensor._formats.pt2.archive import Archive
from slimtensor.errors import FormatError, InputError
from slimtensor.tensor import Tensor, asarray

_MOST_PICKLE_BYTES = 1 << 16
_OPCODES = re.compile(
    r"PROTO|STOP|MARK|GLOBAL|REDUCE|NONE|NEW(TRUE|FALSE)|BINPERSID|BINUNICODE|BININT\d?|LONG1|TUPLE\d?|"
    r"EMPTY_(TUPLE|DICT|LIST)|SETITEMS?|APPENDS?|BINFLOAT|(LONG_)?BIN(PUT|GET)"
)
_STORAGES = {
    "Byte": "uint8", "Char": "int8", "Short": "int16", "Int": "int32", "Long": "int64", "Bool": "bool",
    "Half": "float16", "BFloat16": "bfloat16", "Float": "float32", "Double": "float64",
    "ComplexFloat": "complex64", "ComplexDouble": "complex128", "Untyped": "uint8",
}  # fmt: skip


class _Saved(NamedTuple):
    dtype: str
    key: str


def _tensor_v2(storage: _Saved, *layout_and_flags: object) -> _Saved:
    return storage


def _tensor_v3(storage: _Saved, *rest: Any) -> _Saved:
    return _Saved(rest[5], storage.key)


class _Reader(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module == "torch._utils" and re.fullmatch(r"_rebuild_(tensor_v[23]|parameter(_with_state)?)", name):
            return _tensor_v3 if name.endswith("v3") else _tensor_v2
        if (module, name) == ("torch._tensor", "_rebuild_from_type_v2"):  # a tensor with attributes
            return lambda rebuild, kind, arguments, attributes: rebuild(*arguments)
        if (module, name) == ("torch", "Tensor"):
            return None
        if (module, name) == ("collections", "OrderedDict"):
            return lambda: {}  # noqa: PIE807 - dict itself would take arguments
        if module in ("torch", "torch.storage") and name.removesuffix("Storage") in _STORAGES:
            return _STORAGES[name.removesuffix("Storage")]
        if module == "torch" and re.fullmatch(r"(uint|float|complex)\d\w*", name):
            return name
        raise pickle.UnpicklingError(f"it names {module}.{name}, which a plain tensor does not need")

    def persistent_load(self, identity: Any) -> _Saved:
        return _Saved(identity[1], identity[2])


def read_storage(saved: FileRange, name: str, bytes_of: Callable[[FileRange], Array]) -> Tensor:
    """All the elements of the saved tensor's storage, over what bytes_of gives for them."""
    try:
        with Archive(saved) as archive:
            (entry,) = (entry for entry in archive.names if entry.endswith("/data.pkl"))
            program = archive.read(entry, _MOST_PICKLE_BYTES)
            for opcode, _, _ in pickletools.genops(program):
                if not _OPCODES.fullmatch(opcode.name):
                    raise pickle.UnpicklingError(f"it uses {opcode.name}, which a plain tensor does not need")
            dtype, key = _Reader(io.BytesIO(program)).load()
            if archive.size_of(storage := f"{entry.removesuffix('.pkl')}/{key:s}") > saved.size:
                raise ValueError("its storage is larger than its file")
            data = bytes_of(archive.range_of(storage))
        element = dtypes.from_code(dtypes.code_of(f"{dtype:s}"))
        return asarray(data[: len(data) - len(data) % element.itemsize].view(element))
    except (pickle.UnpicklingError, FormatError, InputError, ValueError, TypeError, LookupError, AttributeError) as e:
        raise FormatError(f"the saved weight {name} is refused: {e}") from None
