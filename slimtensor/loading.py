"""load()."""

from slimtensor import files
from slimtensor.errors import InputError, UnsupportedError
from slimtensor.model import Model
from slimtensor.pt2.package import Package

_MOST_INSTANCES = 1024


def load(
    source: files.Source,
    *,
    name: str | None = None,
    device: object = None,
    weights: object = None,
    instances: int | None = None,
) -> Model:
    """Load a compiled model from a path or bytes. This runs native code from the file: load only what you trust.

    name picks the model of a .pt2 or the method of a .pte. weights gives a .pte its .ptd files. instances is how many
    calls may run at once; further callers wait.
    """
    instances = 1 if instances is None else instances
    if not isinstance(instances, int) or not 1 <= instances <= _MOST_INSTANCES:
        raise InputError(f"instances must be an integer from 1 to {_MOST_INSTANCES}, got {instances!r}")
    if files.is_executorch(source):
        from slimtensor.pte.loading import Loader

        return Loader(source, weights, device).load(name, instances)
    if weights is not None:
        raise UnsupportedError("weights can only come from the package")
    file, label = files.open_source(source)
    with file, Package(file, label) as package:
        return package.load(name, device, instances)
