"""Loads the libraries of Parts on the native runner."""

import contextlib
from collections.abc import Mapping

from slimtensor._core.native import check, ffi, lib
from slimtensor._runner.options import Options, Sources
from slimtensor._runner.parts import InFolder, Library, Parts, SeparateWeight
from slimtensor._runner.runner import Runnable, Runner, add_source, device_for
from slimtensor.tensor import Tensor


def start(
    models: Mapping[str, Parts], options: Options, given: Mapping[str, Tensor], own_state: bool = True
) -> dict[str, Runnable]:
    """given supplies or replaces weights, and is read in place where it can be. On a failure nothing stays loaded."""
    # Beside a model for a GPU, which is the one that `device` is for, a source may have some for the CPU.
    mixed = len({parts.manifest.device for parts in models.values()}) > 1
    sources, libraries = Sources(), []
    for name, parts in models.items():
        own = [(parts, None if mixed and parts.manifest.device == "cpu" else options.device)]
        for each, place in own if isinstance(parts.body, (Library, InFolder)) else parts.body.libraries:
            device = device_for(each.manifest, place)
            offered = (SeparateWeight(w.name, True, given[w.name]) for w in each.weights if w.name in given)
            weights = list(each.separate.take(device, given) if each.separate else offered)
            add_source(sources, each, options._replace(device=device), name, own_state, weights)
            libraries.append((each, device, weights))
    created = ffi.new("SlimModel*[]", len(libraries))
    if libraries:
        share = any(isinstance(parts.body, InFolder) or parts.library.shares_by_name for parts, *_ in libraries)
        check(lib.slim_model_create_together(sources.pointer(), len(libraries), share, created))
    runners = [
        Runner(ffi.gc(model, lib.slim_model_delete), parts.manifest, device)
        for model, (parts, device, _) in zip(created, libraries, strict=True)
    ]
    with contextlib.ExitStack() as undo:
        for runner in runners:
            undo.callback(runner.close)
            if options.bounds:
                runner.read_bounds()
        started: dict[str, Runnable] = {
            name: runners.pop(0)
            if isinstance(parts.body, (Library, InFolder))
            else parts.body.around([runners.pop(0) for _ in parts.body.libraries], options.instances)
            for name, parts in models.items()
        }
        undo.pop_all()
    return started
