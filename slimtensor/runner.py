"""One compiled library, loaded by the native runner."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from slimtensor import _memory, devices, dtypes
from slimtensor._native import CData, check, ffi, lib, result_of
from slimtensor.dtypes import Array
from slimtensor.errors import InputError
from slimtensor.files import FileRange
from slimtensor.manifest import Manifest
from slimtensor.tensor import Tensor

_MOST_DESCRIPTIONS = 256


class Runner:
    def __init__(self, manifest: Manifest, library: FileRange, instances: int = 1) -> None:
        text = ffi.new("char[]", manifest.text().encode())
        fields = {"library": library, "manifest": text, "instances": instances}
        source = ffi.new("SlimModelSource*", {"struct_size": ffi.sizeof("SlimModelSource"), **fields})
        self._model = ffi.gc(result_of("SlimModel*", lib.slim_model_create, source), lib.slim_model_delete)
        info = result_of("SlimModelInfo", lib.slim_model_info, self._model)
        self.manifest = manifest
        self.device = devices.name_of(info.device_type, info.device_index)
        self._outputs = manifest.outputs
        self._results = ffi.typeof(f"SlimResult[{manifest.outputs}]")
        self._descriptions: dict[tuple[Any, ...], tuple[CData, list[CData]]] = {}

    def run(self, inputs: Sequence[Tensor]) -> list[Tensor | None]:
        outputs = ffi.new("AtenTensorHandle[]", self._outputs)
        check(lib.slim_model_run(self._model, [tensor.handle for tensor in inputs], len(inputs), outputs, len(outputs)))
        return [Tensor.from_handle(handle) if handle else None for handle in outputs]

    def run_arrays(self, inputs: Sequence[Any]) -> list[Array | None] | None:
        """The short way for plain, contiguous, writable NumPy arrays: one native call. None for other inputs."""
        key: tuple[Any, ...] = ()
        data = []
        try:
            for array in inputs:
                if type(array) is not np.ndarray:
                    return None
                key += array.dtype, array.shape
                data.append(ffi.from_buffer("char[]", array, True))
            described = self._descriptions.get(key) or self._describe(key, inputs)
        except (InputError, ValueError, BufferError):
            return None
        results = ffi.new(self._results)
        if status := lib.slim_model_run_arrays(self._model, described[0], data, len(data), results, self._outputs):
            check(status)
        return [_memory.array_from(result.handle, result.info) if result.handle else None for result in results]

    def _describe(self, key: tuple[Any, ...], arrays: Sequence[Array]) -> tuple[CData, list[CData]]:
        sizes = [ffi.new("int64_t[]", array.shape) for array in arrays]
        fields = [
            {"sizes": shape, "dim": array.ndim, "dtype": dtypes.code_of(array.dtype)}
            for array, shape in zip(arrays, sizes, strict=True)
        ]
        if len(self._descriptions) >= _MOST_DESCRIPTIONS:
            self._descriptions.clear()
        described = self._descriptions[key] = ffi.new("SlimTensorInfo[]", fields), sizes
        return described

    def close(self) -> None:
        check(lib.slim_model_close(self._model))
