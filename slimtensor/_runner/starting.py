"""Loads the libraries of Parts on the native runner."""

import contextlib
from collections.abc import Mapping, Sequence

from slimtensor._core.native import check, ffi, lib
from slimtensor._runner.options import Options
from slimtensor._runner.parts import InFolder, Library, Parts, SeparateWeight
from slimtensor._runner.runner import Runnable, Runner, describe_source, device_for
from slimtensor.errors import InputError
from slimtensor.tensor import Tensor


def require_sizes(models: Sequence[Parts], options: Options) -> None:
    """Each bound must be of some model."""
    for name in options.bounds:
        if not any(parts.manifest.has_size(name) for parts in models):
            sizes = ", ".join(dict.fromkeys(symbol for parts in models for symbol in parts.manifest.symbols))
            raise InputError(
                f"{models[0].manifest.name} has no dynamic size named {name!r} to bound; it has {sizes or 'none'}"
            )


def start(models: Sequence[Parts], options: Options, given: Mapping[str, Tensor]) -> list[Runnable]:
    """given takes the place of separate weights; for the others, update the runners with it afterwards.

    On a failure nothing stays loaded."""
    require_sizes(models, options)
    runners: list[Runner] = []
    with contextlib.ExitStack() as undo:

        def one(parts: Parts, device: str | None) -> Runner:
            bounds = {name: pair for name, pair in options.bounds.items() if parts.manifest.has_size(name)}
            own = options._replace(device=device_for(parts.manifest, device), bounds=bounds)
            runners.append(_start_library(parts, own, given, runners))
            undo.callback(runners[-1].close)
            return runners[-1]

        # Beside a model for a GPU, which is the one that `device` is for, a source may have some for the CPU.
        mixed = len({parts.manifest.device for parts in models}) > 1
        started = [
            one(parts, None if mixed and parts.manifest.device == "cpu" else options.device)
            if isinstance(parts.body, (Library, InFolder))
            else parts.body.around([one(*library) for library in parts.body.libraries], options.instances)
            for parts in models
        ]
        undo.pop_all()
    return started


def _start_library(parts: Parts, options: Options, given: Mapping[str, Tensor], earlier: Sequence[Runner]) -> Runner:
    device, created = str(options.device), ffi.new("SlimModel**")
    # The runner reads in place those that it can of the weights which replace a library's own.
    replacing = [SeparateWeight(name, True, values) for name, values in given.items()]
    weights = list(parts.separate.take(device, given)) if parts.separate else replacing
    shares = isinstance(parts.body, InFolder) or parts.library.shares_by_name
    source = describe_source(parts, options, weights, earlier if shares else [])
    check(lib.slim_model_create(source.pointer, created))
    runner = Runner(ffi.gc(created[0], lib.slim_model_delete), parts.manifest, device)
    if options.bounds:
        runner.read_bounds()
    return runner
