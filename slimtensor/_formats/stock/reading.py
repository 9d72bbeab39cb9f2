"""Gathers what a load must know of a model from its generated C++."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from slimtensor._core import operators
from slimtensor._formats.calls import Assumption, call_lines, read_nodes
from slimtensor._formats.pt2 import record
from slimtensor._formats.pt2.compiled import Compiled
from slimtensor._formats.stock.fallbacks import read_fallbacks
from slimtensor._formats.stock.inputs import read_inputs
from slimtensor._formats.stock.kernels import find_teams
from slimtensor._formats.stock.products import find_operands, find_products
from slimtensor._formats.stock.weights import read_specs
from slimtensor._formats.stock.wrapper import Wrapper
from slimtensor._formats.stock.writes import find_scratch, find_writes
from slimtensor._runner.call_spec import CallSpec
from slimtensor._runner.manifest import Manifest
from slimtensor.errors import UnsupportedError

_SHIM = re.compile(r"aoti_torch_(?:cpu|cuda)_\w+")
_INT4_SHIM = "cpu__weight_int4pack_mm_cpu_tensor("


class Known(NamedTuple):
    """What export() knows, or a record of version 1 has, that the code does not tell."""

    manifest: Manifest
    call_spec: CallSpec
    state: Sequence[str]
    symbols: Mapping[str, str] = {}  # the manifest's name for each symbol of the code
    layouts: Mapping[str, Assumption] = {}  # of the results of operators, by buffer


def read_contents(model: Compiled, manifest: Manifest, known: Known | None, int4_layout: str) -> record.Contents:
    """manifest has what the metadata says. int4_layout is the exporter's, where that is this process."""
    wrapper = Wrapper(model.beside(".cpp"))
    nodes = read_nodes(model.beside(".json")) if model.files(".wrapper.json") else []
    kernels = [wrapper.text, *map(model.text, model.files(".kernel.cpp").values())]
    call_spec, specs = wrapper.call_spec(), read_specs(wrapper)
    if wrapper.outputs != call_spec.results.count_leaves():
        raise UnsupportedError(
            f"its library gives {wrapper.outputs} outputs, but its call spec has {call_spec.results.count_leaves()}. "
            "A model that changes a Parameter is compiled so; make that a buffer and export it again"
        )
    manifest = manifest._replace(outputs=wrapper.outputs)
    known = known or (_earlier_record(model.record, manifest, call_spec) if model.record else None)
    if known:
        manifest, call_spec = known.manifest._replace(name=manifest.name, metadata=manifest.metadata), known.call_spec
        manifest = manifest._replace(
            inputs=[rule._replace(dims=[dim._replace(exact=True) for dim in rule.dims]) for rule in manifest.inputs],
            written={spec.own_name: name in known.state for name, spec in specs.items()},
        )
    else:
        writes = find_writes(wrapper, nodes)
        manifest.written.update((weight, writes[weight]) for weight in wrapper.weight_names if weight in writes)
        manifest = read_inputs(wrapper, manifest, writes, kernels).named(call_spec)
    for at in find_scratch(wrapper):
        if manifest.inputs[at].use != "written":
            manifest.inputs[at] = manifest.inputs[at]._replace(use="scratch")
    manifest = _with_target(manifest, wrapper, int4_layout)._replace(
        teams=find_teams(kernels), operands=find_operands(wrapper, nodes, specs.values(), manifest)
    )
    shims = map(operators.named, set(_SHIM.findall(wrapper.body)))
    if nodes or any(row and (not row.built_in or "_fft_" in row.name) for row in shims):
        names = known.symbols if known else {name: name for name in manifest.symbols}
        fallbacks = read_fallbacks(wrapper, nodes, names, known.layouts if known else {})
        manifest = manifest._replace(calls=tuple(call_lines(fallbacks, list(manifest.symbols), doubt_ffts=not known)))
    return record.Contents(
        manifest,
        call_spec,
        specs,
        wrapper.holds_weights,
        lambda: find_products(wrapper, specs.values(), manifest.scales_weights),
    )


def _earlier_record(fields: Mapping[str, Any], own: Manifest, call_spec: CallSpec) -> Known:
    with record.reading():
        manifest = Manifest.read(fields["manifest"])
        if (manifest.outputs, manifest.device) != (own.outputs, own.device):
            raise ValueError("it is of another model")
        call_spec = CallSpec.from_json(call_spec.to_json() | fields["call"], len(manifest.inputs), manifest.outputs)
        return Known(manifest, call_spec, list(fields["state"]), dict(fields["symbols"]))


def _with_target(manifest: Manifest, wrapper: Wrapper, int4_layout: str) -> Manifest:
    """With what the code needs of the processor."""
    native = (
        "it was compiled with -march=native, so it may use any instruction of the exporter's processor, and only the "
        "vector ones are checked; slimtensor.export() makes a portable package"
    )
    features = [*wrapper.cpu_features(manifest.metadata.get("AOTI_CPU_ISA")), *manifest.cpu_features]
    capability = re.findall(r"^\d+", manifest.metadata.get("AOTI_COMPUTE_CAPABILITY", ""))
    manifest = manifest._replace(
        cpu_features=list(dict.fromkeys(features)),
        gpu="".join(f"sm_{number}" for number in capability),
        notes=[*[native] * (wrapper.march() == "native"), *manifest.notes],
    )
    if _INT4_SHIM in wrapper.body and not manifest.int4_layout:
        return manifest._replace(int4_layout=int4_layout or _int4_layout(wrapper, manifest))
    return manifest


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
