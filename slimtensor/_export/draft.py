"""A package that has been compiled, but has no record yet."""

from collections.abc import Mapping

import torch

from slimtensor._formats.pt2.package import Package
from slimtensor._formats.pt2.record import Contents
from slimtensor._formats.stock.reading import Known, read_contents
from slimtensor._runner.manifest import Manifest


class Draft(Package):
    def __init__(self, path: str, known: Mapping[str, Known]) -> None:
        super().__init__(path)
        self._known = known

    def _from_code(self, name: str, manifest: Manifest) -> Contents:
        int4_layout = torch.backends.cpu.get_cpu_capability().lower()
        return read_contents(self.models[name], manifest, self._known.get(name), int4_layout)
