"""load() and load_all()."""

import functools
import os
from collections.abc import Mapping, Sequence
from typing import Any

from slimtensor._core import files
from slimtensor._core.native import memory_errors
from slimtensor._formats.opening import open_models, weights_by_name
from slimtensor._formats.stamps import Stamp, digest_of, stamp_of
from slimtensor._runner.options import Bounds, Options
from slimtensor._runner.weights import WeightSource
from slimtensor.errors import FormatError, UnsupportedError
from slimtensor.model import Model, make_models


def load(
    source: files.Source,
    *,
    name: str | None = None,
    device: object = None,
    weights: WeightSource | Any = None,
    instances: int | None = None,
    bounds: Bounds | None = None,
    precision: str | None = None,
    cuda_graphs: bool = False,
    keep_float: Sequence[str] = (),
    own_state: bool = False,
) -> Model:
    """Load a model from a file, a folder or bytes. This runs its native code: load only what you trust.

    Args:
        source: A .pt2, a .pte or .bpte, an unpacked folder, or the bytes of a file.
        name: The model of a .pt2 or the method of a .pte, where there are several.
        device: Such as "cuda:1". By default the current device of the kind that it was compiled for.
        weights: A mapping or .safetensors files, which replace the file's own weights or supply those that it lacks.
            A .pte takes its .ptd files so.
        instances: How many calls may run at once. Further callers wait.
        bounds: A (minimum, maximum or None) to replace a dynamic size's own, by its name or by (input, axis).
        precision: Quantize matrix products, convolutions and attention to "bfloat16", "int8" or "int4".
        cuda_graphs: Replay warm calls as CUDA graphs.
        keep_float: Patterns, as for fnmatch, of the weights that precision leaves alone; or "attention".
        own_state: Give the model state of its own, though its file shares that state with another model.
    """
    options = Options.checked(device, instances, bounds, precision, cuda_graphs, keep_float)
    source = files.settled(source)
    origin = _Origin(source, weights, options)
    with memory_errors(), open_models(source, weights, device) as models:
        chosen = models.choose(name)
        (model,) = make_models(models, [chosen], options, weights_by_name(models, weights), own_state).values()
    model._pickle = functools.partial(origin.reduce, name)
    return model


def load_all(
    source: files.Source,
    *,
    device: object = None,
    weights: WeightSource | Any = None,
    instances: int | None = None,
    bounds: Bounds | None = None,
    precision: str | None = None,
    cuda_graphs: bool = False,
    keep_float: Sequence[str] = (),
) -> dict[str, Model]:
    """Every model of a source by name, sharing the weights and state that they share there. The options are load()'s.

    A method of a .pte that slimtensor cannot run is left out, with a warning.
    """
    options = Options.checked(device, instances, bounds, precision, cuda_graphs, keep_float)
    with memory_errors(), open_models(files.settled(source), weights, device) as models:
        return make_models(models, models.runnable(), options, weights_by_name(models, weights))


class _Origin:
    """The arguments of a load(). Make it just before the load, so that a file that changes meanwhile is noticed."""

    def __init__(self, source: object, weights: object, options: Options) -> None:
        given = [] if weights is None else weights if isinstance(weights, (list, tuple)) else [weights]
        paths = [files.path_of(path) for path in (source, *given)]
        self._paths = [os.path.realpath(path) for path in paths if path is not None]
        self._options = options
        self._obstacle = f"{'it' if paths[0] is None else 'its weights'} came from memory" if None in paths else None
        self._stamp = None if self._obstacle else stamp_of(self._paths)

    @functools.cached_property
    def _content(self) -> str:
        return digest_of(self._paths)

    def reduce(self, name: str | None, label: str) -> tuple[Any, ...]:
        if self._obstacle or self._stamp is None or stamp_of(self._paths) != self._stamp:
            obstacle = self._obstacle or "its files have changed since it was loaded"
            raise UnsupportedError(f"{label} pickles as a reference to its files, but {obstacle}")
        others = self._options._asdict()
        return reload, (
            self._paths,
            name,
            others.pop("device"),
            others.pop("instances"),
            self._stamp,
            self._content,
            others,
        )


def reload(
    paths: list[str],
    name: str | None,
    device: str | None,
    instances: int,
    stamp: Stamp,
    content: str,
    options: Mapping[str, Any] | None = None,
) -> Model:
    """Pickles name this function. On another machine the files may be copies, so their content decides."""
    if stamp_of(paths) != stamp and digest_of(paths) != content:
        raise FormatError(f"cannot unpickle the model: {' or '.join(paths)} has changed since it was pickled")
    return load(
        paths[0],
        name=name,
        device=device,
        weights=paths[1:] or None,
        instances=instances,
        own_state=True,
        **(options or {}),
    )
