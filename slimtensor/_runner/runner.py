"""One compiled library, loaded by the native runner."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from slimtensor import cuda
from slimtensor._core import devices, dtypes
from slimtensor._core.dtypes import Array
from slimtensor._core.native import CData, check, ffi, glue, lib, listed_by, result_of
from slimtensor._runner.manifest import Manifest
from slimtensor._runner.options import NO_LIMIT, Options, Sources
from slimtensor._runner.parts import InFolder, Parts, SeparateWeight, WeightInfo
from slimtensor._runner.weights import tensors_of
from slimtensor.errors import DeviceError
from slimtensor.tensor import Tensor


class Runnable(Protocol):
    """A Runner, or a sequence of steps around several."""

    manifest: Manifest
    device: str

    @property
    def runners(self) -> Sequence[Runner]: ...
    def run(self, inputs: Sequence[Tensor]) -> list[Tensor | None]: ...
    def run_arrays(self, inputs: Sequence[Any]) -> list[Any] | None: ...
    def alone(self) -> Any:
        """A context in which no call is between two of its steps."""

    def cloned(self, runners: Sequence[Runner], copies: dict[int, Tensor]) -> Runnable:
        """The same around clones of its runners. copies has those made so far of shared state, by the original's id."""

    def own_state(self) -> Mapping[int, Tensor]:
        """That which is outside its runners."""

    def reset_own_state(self) -> None: ...
    def close(self) -> None: ...


def device_for(manifest: Manifest, device: object) -> str:
    """The device on which a model will run, with its index."""
    device_type, index = devices.parse(manifest.device if device is None else device)
    if device_type != devices.parse(manifest.device)[0]:
        raise DeviceError(f"{manifest.name} was compiled for {manifest.device}, and cannot run on {device}")
    return devices.name_of(device_type, cuda.current_device() if device_type == devices.CUDA and index < 0 else index)


def add_source(
    sources: Sources,
    parts: Parts,
    options: Options,
    name: str | None = None,
    own_state: bool = True,
    weights: Sequence[SeparateWeight] = (),
) -> None:
    text, new = sources.text, sources.new
    if isinstance(body := parts.body, InFolder):
        calls = "".join(f"{line}\n" for line in body.calls)
        sources.add(options, body.name, own_state, folder=text(body.path), manifest=text(calls))
        return
    library = parts.library
    initial = [ffi.NULL if weight.initial is None else weight.initial.handle for weight in weights]
    fields = {
        "library": library.code,
        "blob": library.blob or (0, 0, 0),
        "manifest": text(library.manifest or parts.manifest.text()),
        "crc": ffi.NULL if library.crc is None else new("uint32_t*", library.crc),
        "cubins": new("SlimNamedFile[]", [(text(file), place) for file, place in library.cubins.items()]),
        "num_cubins": len(library.cubins),
        "weights": new("SlimNamedTensor[]", [(text(w.name), w.values.handle) for w in weights]),
        "initial_weights": new("AtenTensorHandle[]", initial),
        "num_weights": len(weights),
    }
    sources.add(options, name, own_state, **fields)


class Runner:
    def __init__(self, model: CData, manifest: Manifest, device: str) -> None:
        """model is a SlimModel that deletes itself."""
        self.model, self.manifest, self.device = model, manifest, device
        self._outputs = manifest.outputs
        self._address = int(ffi.cast("uintptr_t", model))

    def run(self, inputs: Sequence[Tensor]) -> list[Tensor | None]:
        outputs = ffi.new("AtenTensorHandle[]", self._outputs)
        check(lib.slim_model_run(self.model, [tensor.handle for tensor in inputs], len(inputs), outputs, len(outputs)))
        return [Tensor.from_handle(handle) if handle else None for handle in outputs]

    def run_arrays(self, inputs: Sequence[Any]) -> list[Array | None] | None:
        """The fast path for plain NumPy arrays: one native call. None for other inputs."""
        results = glue.run_arrays(self._address, self._outputs, inputs)
        if isinstance(results, int):
            check(results)
            return None
        return results

    def read_bounds(self) -> None:
        """Brings the manifest up to date with the bounds that the load was given."""
        for index, rule in enumerate(self.manifest.inputs):
            for at, dim in enumerate(rule.dims):
                if not isinstance(dim.size, int):
                    info = result_of("SlimSizeInfo", lib.slim_model_input_size, self.model, index, at)
                    rule.dims[at] = dim._replace(lowest=info.min, highest=None if info.max == NO_LIMIT else info.max)

    def weight_names(self) -> list[str]:
        return listed_by(lib.slim_model_list_weights, self.model)

    @functools.cached_property
    def weights(self) -> list[tuple[WeightInfo, bool]]:
        """Each under the name that it is kept by, with whether it is state."""
        found = []
        for name in (name for name in self.weight_names() if name not in self.manifest.tied):
            info = result_of("SlimWeightInfo", lib.slim_model_weight_info, self.model, name.encode())
            dtype, shape = dtypes.name_of(dtypes.from_code(info.dtype)), tuple(info.sizes[at] for at in range(info.dim))
            found.append((WeightInfo(name, dtype, shape, info.is_parameter), info.is_state))
        return found

    def read_weight(self, name: str) -> Tensor:
        return Tensor.from_handle(result_of("AtenTensorHandle", lib.slim_model_read_weight, self.model, name.encode()))

    def stored_weight(self, name: str) -> tuple[int, Tensor]:
        """Its offset in the library or the blob, or -1; and its bytes."""
        offset = ffi.new("int64_t*")
        handle = result_of("AtenTensorHandle", lib.slim_model_stored_weight, self.model, name.encode(), offset)
        return offset[0], Tensor.from_handle(handle)

    def close(self) -> None:
        check(lib.slim_model_close(self.model))

    # ---- As a Runnable, it is its own only step.

    @property
    def runners(self) -> Sequence[Runner]:
        return [self]

    def alone(self) -> Any:
        return contextlib.nullcontext()

    def cloned(self, runners: Sequence[Runner], copies: dict[int, Tensor]) -> Runner:
        return runners[0]

    def own_state(self) -> Mapping[int, Tensor]:
        return {}

    def reset_own_state(self) -> None:
        pass


def clone_runners(runners: Sequence[Runner]) -> list[Runner]:
    made = ffi.new("SlimModel*[]", len(runners))
    if runners:
        check(lib.slim_model_clone_all([runner.model for runner in runners], len(runners), made))
    return [
        Runner(ffi.gc(new, lib.slim_model_delete), old.manifest, old.device)
        for new, old in zip(made, runners, strict=True)
    ]


def update_runners(runners: Sequence[Runner], weights: Mapping[str, Tensor], keep: bool = False) -> None:
    """With keep, a reset returns to the state that this leaves."""
    tensors = [(ffi.new("char[]", name.encode()), tensor.handle) for name, tensor in weights.items()]
    if runners:
        models = [runner.model for runner in runners]
        check(lib.slim_model_update_all(models, len(models), tensors, len(tensors)))
    for runner in runners if keep else ():
        check(lib.slim_model_keep_state(runner.model))


def reset_runners(runners: Sequence[Runner]) -> None:
    if runners:
        check(lib.slim_model_reset_all([runner.model for runner in runners], len(runners)))


def tensors_for(runners: Sequence[Runner], source: object, label: str) -> dict[str, Tensor]:
    known = [weight for runner in runners for weight, _ in runner.weights]
    return tensors_of(source, known, [runner.manifest for runner in runners], label)
