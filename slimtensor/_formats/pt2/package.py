"""The models of a package."""

import contextlib
import os
import re
from functools import cached_property
from typing import Any

from slimtensor._core import files, identify
from slimtensor._formats.pt2 import record
from slimtensor._formats.pt2.archive import Archive, Entries, Unzipped
from slimtensor._formats.pt2.compiled import Compiled
from slimtensor._formats.pt2.weights import PickledWeights
from slimtensor._runner.manifest import Manifest
from slimtensor._runner.parts import Library, Models, Parts, Separate, SeparateWeight, WeightInfo
from slimtensor.errors import FormatError

_LIBRARY = re.compile(r"(?:.*/)?data/aotinductor/([^/]+)/[^/.][^/]*\.wrapper\.so")
_KERNEL_FILES = (".cubin", ".fatbin")


def _state(model: record.Contents) -> list[str]:
    """The weights that a call may change."""
    return [spec.name for spec in model.specs.values() if model.manifest.written.get(spec.own_name, not spec.parameter)]


class Package(Models):
    kind = ".pt2"

    def __init__(self, source: files.Source) -> None:
        super().__init__()
        self.label = files.label_of(source, "the model")
        with contextlib.ExitStack() as opened, files.naming("load", self.label):
            path = files.path_of(source)
            unzipped = path is not None and os.path.isdir(path)
            whole = None if unzipped else files.FileRange.of(opened.enter_context(files.open_source(source)))
            entries = Archive(whole) if whole else Unzipped(str(path))
            self._entries: Entries = opened.enter_context(entries)
            libraries = filter(None, map(_LIBRARY.fullmatch, entries.names))
            self.models = {found[1]: Compiled(entries, found[0]) for found in libraries}
            if not self.models:
                raise FormatError(identify.by_entries(list(entries.names)))
            self.names = list(self.models)
            self.push(opened.pop_all())
        self._read: dict[str, record.Contents] = {}

    @cached_property
    def _pickled(self) -> PickledWeights:
        configs = {name: list(model.files("weights_config.json").values()) for name, model in self.models.items()}
        return PickledWeights(self._entries, configs)

    def _from_code(self, name: str, manifest: Manifest) -> record.Contents:
        from slimtensor._formats.stock.reading import read_contents

        return read_contents(self.models[name], manifest, None, "")

    def _alone(self, name: str) -> record.Contents:
        if name not in self._read:
            model = self.models[name]
            manifest = model.manifest(self.label if len(self.names) == 1 else f"{self.label}:{name}")
            recorded = model.record if model.record and model.record["version"] > 1 else None
            self._read[name] = record.read(recorded, manifest) if recorded else self._from_code(name, manifest)
        return self._read[name]

    def contents(self, name: str) -> record.Contents:
        found = self._alone(name)
        if found.text or found.holds_weights:
            return found
        # What any model writes is state for all who have it, and none may keep a packed copy of it.
        partners, shared = self._pickled.shared_state(name, lambda each: _state(self._alone(each)))
        written = found.manifest.written | {found.specs[each].own_name: True for each in shared if each in found.specs}
        return found._replace(manifest=found.manifest._replace(written=written, partners=tuple(partners)))

    def parts(self, name: str) -> Parts:
        def separate_weights(device: str, given: Any) -> list[SeparateWeight]:
            with files.naming("load", self.label):
                return self._pickled.take(name, found.specs, given, device, found.manifest.name, _state(found))

        with files.naming("load", self.label):
            model, found, separate = self.models[name], self.contents(name), None
            blob = next(iter(model.files("_weights.blob").values()), None)
            if not blob and not found.holds_weights:
                separate = Separate(separate_weights, [w for w in found.specs if w not in self._pickled.of(name)])
            library = Library(
                self._entries.range_of(model.library),
                {file: self._entries.range_of(entry) for file, entry in model.files(_KERNEL_FILES).items()},
                self._entries.range_of(blob) if blob else None,
                self._entries.crc_of(blob or model.library),
                separate,
                multiplied=found.multiplied,
                manifest=found.text,
            )
        weights = [WeightInfo(spec.name, spec.dtype, spec.shape, spec.parameter) for spec in found.specs.values()]
        return Parts(found.manifest, found.call_spec, library, weights)
