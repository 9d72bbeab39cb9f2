"""An AOTI delegate as Parts."""

import contextlib
import re
from collections.abc import Sequence
from typing import NamedTuple

from slimtensor import cuda
from slimtensor._core import devices, dtypes
from slimtensor._core.files import naming
from slimtensor._runner.call_spec import CallSpec
from slimtensor._runner.manifest import Manifest, OutputRule
from slimtensor._runner.parts import Library, Parts, Separate, SeparateWeight, WeightInfo
from slimtensor.errors import DeviceError, FormatError, InputError
from slimtensor.pte import mapping, schema
from slimtensor.pte.buffers import view_bytes
from slimtensor.pte.input_rules import LibraryChecks
from slimtensor.pte.named_data import NamedDataMap
from slimtensor.pte.payload import Payload, WeightEntry
from slimtensor.pte.tensors import TensorInfo, dtype_of, require_dtype, tensor_info
from slimtensor.tensor import Tensor, asarray, empty

_SAFE_TEAM = 2  # code with parallel regions was compiled for so many threads or more, but no file says how many
_SIGNS = {
    "AVX512": re.compile(rb" -mavx512f |3vec6AVX512|Sleef_[a-z0-9]+(?:f16|d8)_"),
    "AVX2": re.compile(rb" -mavx2 |3vec4AVX2|Sleef_[a-z0-9]+(?:f8|d4)_"),
    "SVE256": re.compile(rb" -msve-vector-bits=256"),
    "SVE128": re.compile(rb" -msve-vector-bits=128"),
    "SVE": re.compile(rb"Sleef_[a-z0-9]+[fd]x_"),
}


class Setting(NamedTuple):
    """What a method is loaded with."""

    label: str  # for messages
    data: NamedDataMap
    device: str | None  # the GPU that stands for all those that the file names
    files: contextlib.ExitStack  # which keeps the ranges of Parts valid

    def naming(self) -> contextlib.AbstractContextManager[None]:
        return naming("load", self.label)

    def resolve(self, device: str) -> str:
        """The device to use for one that the file names, with its index."""
        try:
            return device if device == "cpu" else empty([0], "uint8", self.device or device).device
        except DeviceError as error:
            raise DeviceError(f"{self.label} needs {self.device or device}: {error}") from None


def is_large(entry: WeightEntry) -> bool:
    """Whether a reset should read it from its file, and not keep a copy."""
    return entry.nbytes >= 16 << 20


def weight_of(entry: WeightEntry, data: NamedDataMap, device: str) -> SeparateWeight:
    where = f"the weight {entry.name!r}"
    if entry.device_type not in (devices.CPU, devices.CUDA):
        raise FormatError(f"{where} has the device type {entry.device_type}")
    if (size := len(data.file_data(entry.key))) != entry.nbytes:
        raise FormatError(f"{where} has {entry.nbytes} bytes, but the named data {entry.key!r} has {size}")
    dtype, item = dtype_of(entry.dtype)
    require_dtype(dtype, where)

    def view(memory: Tensor) -> Tensor:
        try:
            return view_bytes(memory, entry.offset * item, entry.sizes, entry.strides, dtype)
        except InputError as error:
            raise FormatError(f"{where}: {error}") from None

    on_cpu = entry.device_type == devices.CPU
    storage = data.storage(entry.key, "cpu" if on_cpu else device)
    initial = view(asarray(data.file_data(entry.key))) if is_large(entry) else None
    return SeparateWeight(entry.name, on_cpu, view(storage), storage, initial)


def library_of(payload: Payload, device: str, data: NamedDataMap) -> memoryview:
    """Damaged code would crash, so it is checked against the SHA-256 that ExecuTorch makes its key from."""
    import hashlib  # slow to import, and not needed to open a file

    key = payload.variants[0].key if device == "cpu" else payload.library_for(cuda.compute_capability(device))
    library, digest = data.file_data(key), re.fullmatch(r"([0-9a-f]{64})_so_blob", key)
    if digest and hashlib.sha256(library).hexdigest() != digest[1]:
        raise FormatError(f"the library {key!r} is damaged: it does not have the SHA-256 that its key gives")
    return library


def cpu_features(library: memoryview) -> list[str]:
    """GCC notes its options in the debug information; without that, the names of ATen's vector code tell."""
    return [feature for feature, sign in _SIGNS.items() if sign.search(library)][:1]


def output_rules(plan: schema.ExecutionPlan, outputs: Sequence[int]) -> list[OutputRule]:
    infos = (tensor_info(plan, i) if isinstance(plan.values[i].val, schema.Tensor) else None for i in outputs)
    return [
        OutputRule(None, info.dtype, tuple(str(size) if info.dynamism == "static" else "?" for size in info.shape))
        if info and info.dtype in dtypes.NAMES
        else OutputRule()
        for info in infos
    ]


def parts_of(
    found: Payload, library: memoryview, device: str, inputs: Sequence[TensorInfo], outputs: int, setting: Setting
) -> Parts:
    checks = LibraryChecks(library)
    rules = [checks.rule(index, info._replace(device=device)) for index, info in enumerate(inputs)]
    manifest = Manifest.empty(setting.label, device.partition(":")[0])._replace(
        inputs=rules,
        outputs=outputs,
        cpu_features=cpu_features(library) if device == "cpu" else [],
        teams={"": _SAFE_TEAM} if device == "cpu" else {},
        checks_itself=any(dim.size is None for rule in rules for dim in rule.dims),
    )
    blob = None if found.blob_key is None else setting.data.file_data(found.blob_key)

    def separate_weights(place: str, given: object) -> list[SeparateWeight]:
        with setting.naming():
            return [weight_of(entry, setting.data, place) for entry in found.weights]

    body = Library(
        setting.files.enter_context(mapping.file_range(library)),
        blob=setting.files.enter_context(mapping.file_range(blob)) if blob else None,
        separate=Separate(separate_weights) if found.weights else None,
        shares_by_name=found.blob_key is not None,
    )
    weights = [WeightInfo(entry.name, dtype_of(entry.dtype)[0], entry.sizes) for entry in found.weights]
    return Parts(manifest, CallSpec.flat(len(inputs), outputs), body, weights)
