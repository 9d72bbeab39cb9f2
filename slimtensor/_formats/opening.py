"""Opens any kind of source."""

import os
from collections.abc import Mapping

from slimtensor._core import files, safetensors
from slimtensor._core.files import MANIFEST, PACKAGE
from slimtensor._formats.pt2.package import Package
from slimtensor._runner.parts import Models


def open_models(source: files.Source, weights: object = None, device: object = None) -> Models:
    """weights and device matter here only to ExecuTorch's files, which keep data in others and name their devices."""
    path = files.path_of(source)
    if path is not None and os.path.isfile(os.path.join(path, MANIFEST)):
        from slimtensor._formats.folder.reading import Folder

        return Folder(path)
    if path is not None and os.path.isfile(package := os.path.join(path, PACKAGE)):
        return Package(package)
    if files.is_executorch(source):
        from slimtensor.pte.parts import Program

        return Program(source, None if is_by_name(weights) else weights, device)
    return Package(source)


def is_by_name(weights: object) -> bool:
    """Whether it gives arrays by their names in the module, and is not ExecuTorch's named data."""
    if isinstance(weights, (list, tuple)):
        return bool(weights) and all(map(is_by_name, weights))
    path = files.path_of(weights)
    return isinstance(weights, Mapping) or (path is not None and safetensors.is_checkpoint(path))


def weights_by_name(models: Models, weights: object) -> object:
    """What open_models() has not used of weights."""
    return None if models.kind in files.EXECUTORCH_KINDS.values() and not is_by_name(weights) else weights
