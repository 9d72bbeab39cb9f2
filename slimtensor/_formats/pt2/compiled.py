"""The entries of one model in a package."""

import json
import os
import sys
from functools import cached_property
from typing import Any

from slimtensor._formats.pt2 import record
from slimtensor._formats.pt2.archive import Entries
from slimtensor._runner.manifest import Manifest
from slimtensor.errors import FormatError, UnsupportedError


class Compiled:
    def __init__(self, entries: Entries, library: str) -> None:
        self._entries, self.library = entries, library

    def files(self, suffixes: str | tuple[str, ...]) -> dict[str, str]:
        folder = self.library.rpartition("/")[0] + "/"
        found = (entry for entry in self._entries.names if entry.startswith(folder) and entry.endswith(suffixes))
        return {entry.removeprefix(folder): entry for entry in found if not entry.startswith(folder + "._")}

    def text(self, entry: str) -> str:
        return self._entries.read(entry).decode(errors="replace")

    def beside(self, suffix: str) -> str:
        return self.text(self.library.removesuffix(".so") + suffix)

    @cached_property
    def record(self) -> dict[str, Any] | None:
        entry = record.entry_of(self.library)
        return record.fields_of(self.text(entry), self.library) if entry in self._entries.names else None

    def manifest(self, name: str) -> Manifest:
        """With only what the metadata says."""
        try:
            metadata = {key: str(value) for key, value in json.loads(self.beside("_metadata.json")).items()}
            device = metadata["AOTI_DEVICE_KEY"]
        except (ValueError, KeyError, AttributeError, RecursionError) as error:
            raise FormatError(f"its metadata cannot be read: {error!r}") from None
        here = f"{sys.platform} on {os.uname().machine}"
        target = f"{metadata.get('AOTI_PLATFORM', sys.platform)} on {metadata.get('AOTI_MACHINE', os.uname().machine)}"
        if target != here:
            raise UnsupportedError(
                f"it was compiled for {target}, and this is {here}; export it again on such a machine"
            )
        if device not in ("cpu", "cuda"):
            raise UnsupportedError(f"it was compiled for the device {device!r}; slimtensor has cpu and cuda")
        return Manifest.empty(name, device)._replace(metadata=metadata)
