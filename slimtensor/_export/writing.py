"""Compiles, records and compares."""

import contextlib
import io
import os
import zipfile
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import torch
from torch._inductor.package import package_aoti
from torch._inductor.runtime.cache_dir_utils import cache_dir
from torch._subclasses import FakeTensor

from slimtensor._core.native import warn
from slimtensor._core.staging import staging
from slimtensor._export.comparing import Comparison, Sizes
from slimtensor._export.compiling import compile_program, target
from slimtensor._export.describing import Description
from slimtensor._export.draft import Draft
from slimtensor._export.eager import Eager
from slimtensor._export.faithfulness import require_inference_mode, require_no_hidden_state
from slimtensor._export.tracing import Traced
from slimtensor._formats.pt2 import record
from slimtensor._runner.options import Options
from slimtensor.errors import DeviceError, UnsupportedError
from slimtensor.model import make_models

# Weights that several programs share can be stored once only outside their libraries.
_SHARING = {
    "aot_inductor.package_constants_in_so": False,
    "aot_inductor.package_constants_on_disk_format": "pickle_weights",
}


class Settings(NamedTuple):
    cpu: str
    metadata: Mapping[str, str]
    inductor_configs: Mapping[str, Any]
    optimize: bool
    check: bool
    aliases: Mapping[str, str] = {}  # more names of weights, each with the module's own


class _Output(io.FileIO):
    """Keeps a failure to write for later, as torch's zip writer ends the process if it meets one."""

    failure: OSError | None = None

    def write(self, data: Any, /) -> int:
        rest = whole = memoryview(data).cast("B")
        try:
            while rest and not self.failure:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.failure = error.with_traceback(None)
        return len(whole)


def _unchecked(cause: object) -> UnsupportedError:
    return UnsupportedError(f"the package cannot be compared with eager mode: {cause}. check=False writes it unchecked")


def _eager(traced: Traced) -> Eager:
    """It is refused here if no package could be right."""
    module, program, example, _ = traced
    if any(isinstance(tensor, FakeTensor) for tensor in example.tensors):
        raise _unchecked("its example has no values")
    eager = Eager.of(program.module(check_guards=False) if module is program else module, example, program)
    require_inference_mode(module, program, eager)
    if module is not program:
        require_no_hidden_state(eager)
    return eager


def _lacking_weights(programs: Mapping[str, Traced], package: Draft) -> dict[str, Any] | None:
    """The modules' own, for a package that holds none."""
    found: dict[str, Any] = {}
    for name, traced in programs.items():
        own, separate = {**traced.program.state_dict, **traced.program.constants}, package.parts(name).separate
        if absent := [weight for weight in (separate.lacking if separate else ()) if weight not in own]:
            raise UnsupportedError(f"it lacks {absent[:8]}")
        found |= {weight: own[weight] for weight in (separate.lacking if separate else ())}
    return found or None


def _compare(
    path: str, programs: Mapping[str, Traced], descriptions: Mapping[str, Description], eagers: Mapping[str, Eager]
) -> None:
    for description in descriptions.values():
        if description.unchecked:
            raise _unchecked(description.unchecked[0])
    try:
        with Draft(path, {name: each.known() for name, each in descriptions.items()}) as package:
            models = make_models(package, list(programs), Options(), _lacking_weights(programs, package))
    except (UnsupportedError, DeviceError) as error:
        raise _unchecked(error) from None
    with contextlib.ExitStack() as stack:
        for model in models.values():
            stack.enter_context(model)
        eagers = {name: eager._replace(state=descriptions[name].state) for name, eager in eagers.items()}
        comparison = Comparison(models, eagers)
        comparison.check_examples()
        for name, description in descriptions.items():
            Sizes(comparison, name, description, eagers[name]).settle()
        comparison.check_weights()


def _copy_views(files: Iterable[Any]) -> None:
    """torch cannot store a weight apart if it is only a part of its storage, as a periodic window is."""
    tables = [file for file in files if isinstance(file, dict)]
    places: list[Any] = [(weights, name, *pair) for weights in tables for name, pair in weights.items()]
    whole, copies = {facts.storage_ptr for *_, facts in places if facts.is_complete()}, {}
    for weights, name, tensor, facts in places:
        if facts.storage_ptr not in whole and tensor.is_contiguous():
            if (key := (facts.start, facts.shape, tensor.dtype)) not in copies:
                copies[key] = tensor.detach().clone()
            weights[name] = copies[key], type(facts)(copies[key])


def write_package(programs: Mapping[str, Traced], path: str, settings: Settings) -> None:
    given = settings.inductor_configs
    options, features = target(settings.cpu, given)
    configs = {"cpp.dynamic_threads": True, "always_keep_tensor_constants": True, **options}
    configs |= {**(_SHARING if len(programs) > 1 else {}), **given}
    configs["aot_inductor.metadata"] = {**given.get("aot_inductor.metadata", {}), **settings.metadata}
    eagers = {name: _eager(traced) for name, traced in programs.items() if settings.check}
    folder = os.path.dirname(os.path.abspath(path))
    os.makedirs(folder, exist_ok=True)
    with staging(folder) as staged:
        staged = os.path.join(os.path.dirname(staged), os.path.basename(path))  # for messages
        compiled = {name: compile_program(each.program, configs, settings.optimize) for name, each in programs.items()}
        _copy_views(file for each in compiled.values() for file in each.files)
        with _Output(staged, "x") as file:
            package_aoti(file, {name: each.files for name, each in compiled.items()})
        if file.failure:
            raise OSError(file.failure.errno, file.failure.strerror, path)
        keeps_tiny = bool(configs["always_keep_tensor_constants"])
        with Draft(staged, {}) as draft:
            descriptions = {
                name: Description(traced, compiled[name], draft.contents(name), features, keeps_tiny, settings.aliases)
                for name, traced in programs.items()
            }
            stock = draft.contents(next(iter(programs))).manifest
        scalar = stock.metadata.get("AOTI_CPU_ISA", "").startswith("INVALID")
        if stock.device == "cpu" and scalar and configs.get("cpp.simdlen") != 1:
            warn(
                f"Inductor could not use the vector instructions of cpu={settings.cpu!r}, so the package's kernels are "
                f"slow. If the processor has them, an export with link_libtorch=False spoilt {cache_dir()}; delete that"
            )
        if settings.check:
            with torch.no_grad():
                _compare(staged, programs, descriptions, eagers)
        else:
            for description in descriptions.values():
                description.leave_unchecked()
        with Draft(staged, {name: each.known() for name, each in descriptions.items()}) as draft:
            contents = {model.library: draft.contents(name) for name, model in draft.models.items()}
        with zipfile.ZipFile(staged, "a") as archive:
            archive.writestr(record.entry_of(next(iter(contents))), record.write(contents))
        os.replace(staged, path)
