"""One map of keys over the named data of several files."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from slimtensor._core import files
from slimtensor.errors import FormatError, InputError, UnsupportedError
from slimtensor.pte import mapping
from slimtensor.pte.buffers import FreeableBuffer
from slimtensor.pte.bundle import read_program
from slimtensor.pte.program import PTEFile
from slimtensor.pte.ptd import DataEntry, PTDFile, TensorLayout, check_entries, read_ptd
from slimtensor.tensor import Tensor, asarray, empty

_HASH = re.compile(r"[0-9a-f]{64}")
_USUAL_NAMES = ("_default_external_constant.ptd", "aoti_cuda_blob.ptd")  # ExecuTorch's defaults
_UPLOAD = 64 << 20  # a copy goes in parts of this size, whose pages in the file are let go after each


class _Item:
    """A key's data, and its copy once it is moved. Keys never share a copy: equal state must be free to diverge."""

    def __init__(self, entry: DataEntry, origin: str, device: str | None = None) -> None:
        self.entry, self.origin, self.device = entry, origin, device
        self.data = mapping.as_bytes(entry.data)
        self._copies: dict[str, Tensor] = {}

    def copy_on(self, device: str) -> Tensor:
        """With no lock, which a fork could leave held: of two threads' copies, both get the first."""
        if device not in self._copies:
            self._copies.setdefault(device, copy_to(mapping.unchanged(self.data), device))
        return self._copies[device]


def copy_to(data: memoryview, device: str) -> Tensor:
    """A new vector of bytes."""
    result = empty([data.nbytes], "uint8", device)
    for start in range(0, data.nbytes, _UPLOAD):
        part = data[start : start + _UPLOAD]
        result[start : start + _UPLOAD].copy_(asarray(part))
        mapping.drop_pages(part)
    return result


class NamedDataMap:
    """Sources are paths or bytes of .ptd, .pte and .bpte files, PTDFiles, PTEFiles and other maps.

    Two sources may have a key only if its data is the same in both. Lookups are thread-safe.
    """

    def __init__(self, *sources: "files.Source | PTEFile | PTDFile | NamedDataMap") -> None:
        self._items: dict[str, _Item] = {}
        self.device: str | None = None  # set by to()
        for source in sources:
            if isinstance(source, NamedDataMap):
                self._add(source._items.items())
                self.device = self.device or source.device
            else:
                self._add(_items_of(source))

    def _add(self, items: Iterable[tuple[str, _Item]]) -> None:
        for key, item in items:
            first = self._items.setdefault(key, item)
            layouts = first.entry.layout, item.entry.layout
            if (all(layouts) and layouts[0] != layouts[1]) or not mapping.same_bytes(first.data, item.data):
                raise InputError(f"the key {key!r} has different data in {first.origin} and in {item.origin}")

    def __contains__(self, key: object) -> bool:
        return key in self._items

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def require(self, keys: Iterable[str], advice: str = "") -> None:
        """Raise an error unless it has these keys."""
        if missing := [key for key in dict.fromkeys(keys) if key not in self._items]:
            listed = ", ".join(map(repr, missing[:8])) + (f" and {len(missing) - 8} more" if missing[8:] else "")
            origins = ", ".join(dict.fromkeys(item.origin for item in self._items.values()))
            raise InputError(f"the named data{f' of {origins}' if origins else ''} lacks {listed}{advice}")

    def _item(self, key: str) -> _Item:
        self.require([key])
        return self._items[key]

    def get_data(self, key: str) -> FreeableBuffer:
        """The file's bytes, with no copy; from a moved map, the one copy on its device. It may outlive the map."""
        item = self._item(key)
        if item.device is None:
            return FreeableBuffer(item.data)
        held = [item.copy_on(item.device)]
        if item.device == "cpu":
            return FreeableBuffer(held[0].numpy().data)
        return FreeableBuffer.from_address(held[0].data_ptr, item.data.nbytes, held.clear, item.device)

    __getitem__ = get_data

    def get_layout(self, key: str) -> TensorLayout | None:
        """The layout of the tensor with this key."""
        return self._item(key).entry.layout

    def to(self, device: object) -> "NamedDataMap":
        """A map that copies each key from its file to the device at first use. Models loaded with it share the copy."""
        moved = NamedDataMap()
        moved.device = empty([0], "uint8", device).device
        moved._items = {
            key: item if item.device == moved.device else _Item(item.entry, item.origin, moved.device)
            for key, item in self._items.items()
        }
        return moved

    def file_data(self, key: str) -> memoryview:
        """The bytes as the file has them, also from a moved map."""
        return mapping.unchanged(self._item(key).data)

    def storage(self, key: str, device: str) -> Tensor:
        """The writable copy of a key's bytes on a device, which all users of this map share."""
        return self._item(key).copy_on(device)

    def for_loading(self) -> "NamedDataMap":
        """A map that shares the copies of moved keys with this one, and no others."""
        result = NamedDataMap(self)
        result._items.update({k: _Item(i.entry, i.origin) for k, i in self._items.items() if i.device is None})
        return result

    def search_beside(self, path: str, keys: Iterable[str]) -> None:
        """Add missing keys from the .ptd that has the path's stem, and then from the others in its folder."""
        keys, own = list(keys), Path(path).with_suffix(".ptd")
        for group in [own], sorted(set(own.parent.glob("*.ptd")) - {own}):
            missing = {key for key in keys if key not in self}
            for candidate in filter(Path.is_file, group if missing else []):
                try:
                    self._add((key, item) for key, item in _items_of(candidate) if key in missing)
                except (FormatError, UnsupportedError, OSError):
                    if candidate == own:  # another program's bad file is not this one's problem
                        raise
            # Nothing ties a key that is only a weight's name to this program.
            found = {self._items[key].origin for key in missing if key in self and not _HASH.match(key)}
            for origin in sorted(found - {own.name, *_USUAL_NAMES}):
                raise InputError(
                    f"{own.name} is missing. {origin} has weights of the same names, but may be another program's; "
                    f"give the file of {Path(path).name} as weights= or --weights"
                )


def _items_of(source: files.Source | PTEFile | PTDFile) -> Iterator[tuple[str, _Item]]:
    if isinstance(source, (PTEFile, PTDFile)):
        label, file = "the program" if isinstance(source, PTEFile) else "a PTDFile", source
    else:
        label = files.label_of(source)
        with files.naming("read", label):
            data = mapping.view_of(source)
            kind = mapping.require_kind(data, ".ptd", ".pte", ".bpte")
            file = read_ptd(data) if kind == ".ptd" else read_program(data)
    return ((key, _Item(entry, label)) for key, entry in check_entries(file.named_data or {}))
