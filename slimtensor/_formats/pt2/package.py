"""The models of a package."""

from __future__ import annotations

import contextlib
import json
import os
import re
import sys
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from slimtensor._core import files, identify, operators
from slimtensor._formats.calls import call_lines, read_nodes
from slimtensor._formats.pt2 import record
from slimtensor._formats.pt2.archive import Archive, Entries, Unzipped
from slimtensor._formats.pt2.inputs import read_inputs
from slimtensor._formats.pt2.kernels import find_teams
from slimtensor._formats.pt2.weights import PickledWeights, WeightSpec, read_specs
from slimtensor._formats.pt2.wrapper import Wrapper
from slimtensor._formats.pt2.writes import find_scratch, find_writes
from slimtensor._runner.manifest import Manifest
from slimtensor._runner.parts import Library, Models, Multiplied, Parts, Separate, SeparateWeight, WeightInfo
from slimtensor.errors import FormatError, UnsupportedError

_LIBRARY = re.compile(r"(?:.*/)?data/aotinductor/([^/]+)/[^/.][^/]*\.wrapper\.so")
_SHIM = re.compile(r"aoti_torch_(?:cpu|cuda)_\w+")
_INT4_SHIM = "cpu__weight_int4pack_mm_cpu_tensor("
_KERNEL_FILES = (".cubin", ".fatbin")


class _Compiled:
    """One model's entries."""

    def __init__(self, entries: Entries, library: str) -> None:
        self._entries, self.library = entries, library

    def files(self, suffixes: str | tuple[str, ...]) -> dict[str, str]:
        folder = self.library.rpartition("/")[0] + "/"
        found = (entry for entry in self._entries.names if entry.startswith(folder) and entry.endswith(suffixes))
        return {entry.removeprefix(folder): entry for entry in found if not entry.startswith(folder + "._")}

    def text(self, entry: str) -> str:
        return self._entries.read(entry).decode(errors="replace")

    def beside(self, suffix: str) -> str:
        return self.text(self.library.removesuffix(".so") + suffix)

    @cached_property
    def wrapper(self) -> Wrapper:
        return Wrapper(self.beside(".cpp"))

    @cached_property
    def specs(self) -> dict[str, WeightSpec]:
        return read_specs(self.wrapper)

    @cached_property
    def writes(self) -> dict[str, bool]:
        return find_writes(self.wrapper, read_nodes(self.nodes) if self.nodes else ())

    @cached_property
    def nodes(self) -> str | None:
        return self.beside(".json") if self.files(".wrapper.json") else None

    @cached_property
    def kernels(self) -> list[str]:
        return [self.wrapper.text, *map(self.text, self.files(".kernel.cpp").values())]

    @cached_property
    def record(self) -> dict[str, Any] | None:
        entry = self.library.rpartition("data/aotinductor/")[0] + record.ENTRY
        return record.read(self.text(entry), self.library) if entry in self._entries.names else None

    def state(self) -> list[str]:
        """The weights that a call may change."""
        if self.record:
            return list(self.record["state"])
        return [name for name, spec in self.specs.items() if self.writes.get(spec.own_name, not spec.parameter)]

    def metadata(self) -> dict[str, str]:
        try:
            metadata = {key: str(value) for key, value in json.loads(self.beside("_metadata.json")).items()}
            _check_target(metadata["AOTI_DEVICE_KEY"], metadata)
        except (ValueError, KeyError, AttributeError, RecursionError) as error:
            raise FormatError(f"its metadata cannot be read: {error!r}") from None
        return metadata


class Package(Models):
    kind = ".pt2"
    int4_layout = ""  # of the exporter, where that is this process

    def __init__(self, source: files.Source) -> None:
        super().__init__()
        self.label = files.label_of(source, "the model")
        with contextlib.ExitStack() as opened, self._naming():
            path = files.path_of(source)
            unzipped = path is not None and os.path.isdir(path)
            entries = Unzipped(str(path)) if unzipped else Archive(opened.enter_context(files.open_source(source)))
            self._entries: Entries = opened.enter_context(entries)
            libraries = filter(None, map(_LIBRARY.fullmatch, entries.names))
            self._models = {found[1]: _Compiled(entries, found[0]) for found in libraries}
            if not self._models:
                raise FormatError(identify.by_entries(list(entries.names)))
            self.names = list(self._models)
            self.push(opened.pop_all())

    @contextlib.contextmanager
    def _naming(self) -> Iterator[None]:
        try:
            yield
        except (FormatError, UnsupportedError) as error:
            raise type(error)(f"cannot load {self.label}: {error}") from None

    @cached_property
    def _pickled(self) -> PickledWeights:
        configs = {name: list(model.files("weights_config.json").values()) for name, model in self._models.items()}
        return PickledWeights(self._entries, configs)

    def parts(self, name: str) -> Parts:
        with self._naming():
            return self._parts(name, self._models[name])

    def _parts(self, name: str, model: _Compiled) -> Parts:
        manifest, call_spec = self._described(name, model)
        for at in find_scratch(model.wrapper):
            if manifest.inputs[at].use != "written":
                manifest.inputs[at] = manifest.inputs[at]._replace(use="scratch")
        if _INT4_SHIM in model.wrapper.body and not manifest.int4_layout:
            manifest = manifest._replace(int4_layout=self.int4_layout or _int4_layout(model.wrapper, manifest))
        blob = next(iter(model.files("_weights.blob").values()), None)

        def weights() -> list[WeightInfo]:
            with self._naming():
                return [WeightInfo(spec.name, spec.dtype, spec.shape, spec.parameter) for spec in model.specs.values()]

        def multiplied() -> list[Multiplied]:
            from slimtensor._formats.pt2.products import find_products

            with self._naming():
                return find_products(model.wrapper, model.specs.values())

        def operands() -> dict[str, set[str]] | None:
            from slimtensor._formats.pt2.products import find_operands

            with self._naming():
                return find_operands(model.wrapper, model.specs.values(), manifest.scales_weights)

        def separate_weights(device: str, given: Any) -> list[SeparateWeight]:
            with self._naming():
                return self._pickled.take(name, model.specs, given, device, manifest.name)

        shims = map(operators.named, set(_SHIM.findall(model.wrapper.body)))
        if model.nodes or any(row and (not row.built_in or "_fft_" in row.name) for row in shims):
            from slimtensor._formats.pt2.fallbacks import read_fallbacks

            fallbacks = read_fallbacks(model.wrapper, model.nodes, record.own_symbols(model.record, manifest))
            manifest = manifest._replace(
                calls=tuple(call_lines(fallbacks, list(manifest.symbols), doubt_ffts=model.record is None))
            )
        library = Library(
            self._entries.range_of(model.library),
            {file: self._entries.range_of(entry) for file, entry in model.files(_KERNEL_FILES).items()},
            self._entries.range_of(blob) if blob else None,
            self._entries.crc_of(blob or model.library),
            multiplied=multiplied,
            operands=operands,
        )
        if blob or model.wrapper.holds_weights():
            return Parts(manifest, call_spec, library, weights)
        # What any model writes is state for all who have it, and none may keep a packed copy of it.
        partners, shared = self._pickled.shared_state(name, lambda other: self._models[other].state())
        manifest.written.update((model.specs[weight].own_name, True) for weight in shared if weight in model.specs)
        lacking = [weight for weight in model.specs if weight not in self._pickled.of(name)]
        return Parts(
            manifest, call_spec, library._replace(separate=Separate(separate_weights, lacking)), weights, partners
        )

    def _described(self, name: str, model: _Compiled) -> tuple[Manifest, Any]:
        metadata, wrapper = model.metadata(), model.wrapper
        device, call_spec = metadata["AOTI_DEVICE_KEY"], wrapper.call_spec()
        outputs = call_spec.results.count_leaves()
        if wrapper.outputs != outputs:
            raise UnsupportedError(
                f"its library gives {wrapper.outputs} outputs, but its call spec has {outputs}. A model that changes "
                "a Parameter is compiled so; make that a buffer and export it again"
            )
        manifest = Manifest.empty(self.label if len(self.names) == 1 else f"{self.label}:{name}", device)._replace(
            outputs=outputs,
            cpu_features=wrapper.cpu_features(metadata.get("AOTI_CPU_ISA")),
            gpu="".join(f"sm_{number}" for number in re.findall(r"^\d+", metadata.get("AOTI_COMPUTE_CAPABILITY", ""))),
            teams=find_teams(model.kernels),
            metadata=metadata,
        )
        if wrapper.march() == "native":
            manifest.notes.append(
                "it was compiled with -march=native, so it may use any instruction of the exporter's processor, and "
                "only the vector ones are checked; slimtensor.export() makes a portable package"
            )
        if model.record:
            return record.apply(model.record, manifest, call_spec, model.specs)
        manifest.written.update(
            (weight, model.writes[weight]) for weight in wrapper.weight_names if weight in model.writes
        )
        return read_inputs(wrapper, manifest, model.writes, model.kernels).named(call_spec), call_spec


def _int4_layout(wrapper: Wrapper, manifest: Manifest) -> str:
    """It is that of the exporter's processor, which is known only if Inductor used the widest vectors there."""
    if chosen := os.environ.get("ATEN_CPU_CAPABILITY"):
        return chosen
    with open("/proc/cpuinfo") as lines:
        flags = next((line.split() for line in lines if line.startswith("flags")), [])
    here = "avx512" if "avx512vl" in flags else "avx2" if "avx2" in flags else "default"
    features = manifest.cpu_features
    if wrapper.march() not in ("native", None) or here != (
        "avx512" if "AVX512" in features else "avx2" if "AVX2" in features else "default"
    ):
        raise UnsupportedError(
            f"the layout of its int4 weights depends on the exporter's processor, which may differ from this {here}; "
            "set ATEN_CPU_CAPABILITY to what torch.backends.cpu.get_cpu_capability() gave there, in lower case"
        )
    return here


def _check_target(device: str, metadata: dict[str, str]) -> None:
    here = f"{sys.platform} on {os.uname().machine}"
    target = f"{metadata.get('AOTI_PLATFORM', sys.platform)} on {metadata.get('AOTI_MACHINE', os.uname().machine)}"
    if target != here:
        raise UnsupportedError(f"it was compiled for {target}, and this is {here}; export it again on such a machine")
    if device not in ("cpu", "cuda"):
        raise UnsupportedError(f"it was compiled for the device {device!r}; slimtensor has cpu and cuda")
