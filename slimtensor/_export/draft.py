"""A package that has been compiled, but has no record yet."""

from collections.abc import Mapping
from typing import Any

import torch

from slimtensor._formats.pt2.package import Package
from slimtensor._formats.pt2.weights import WeightSpec


class Draft(Package):
    def __init__(self, path: str, records: Mapping[str, dict[str, Any]] | None = None) -> None:
        """It is read as if its models had these records."""
        super().__init__(path)
        self.int4_layout = torch.backends.cpu.get_cpu_capability().lower()
        for name, model in self._models.items():
            model.record = (records or {}).get(name)

    def library_of(self, name: str) -> str:
        return self._models[name].library

    def specs_of(self, name: str) -> dict[str, WeightSpec]:
        return self._models[name].specs
