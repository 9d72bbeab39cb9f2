"""The record that export() adds to a package. Later releases must read this; docs/exporting.md describes it."""

import json
from collections.abc import Mapping
from typing import Any

from slimtensor._formats.pt2.weights import WeightSpec
from slimtensor._runner.call_spec import CallSpec
from slimtensor._runner.manifest import Manifest
from slimtensor.errors import FormatError, UnsupportedError

ENTRY = "extra/slimtensor.json"
VERSION = 1
_DAMAGE = (ValueError, LookupError, TypeError, AttributeError, RecursionError)


def entry_of(library: str) -> str:
    return library.rpartition("data/aotinductor/")[0] + ENTRY


def write(libraries: Mapping[str, Mapping[str, Any]]) -> str:
    """From the fields of each library, by its entry."""
    return json.dumps(
        {"version": VERSION, "libraries": {name.rpartition("/")[2]: libraries[name] for name in libraries}}
    )


def read(text: str, library: str) -> dict[str, Any] | None:
    """None if it is not of this library, as after the package was put together anew."""
    try:
        fields = json.loads(text)
        if fields["version"] != VERSION:
            raise UnsupportedError(f"its record has version {fields['version']}, which needs a newer slimtensor")
        found = fields["libraries"].get(library.rpartition("/")[2])
        return None if found is None else {**found, "state": list(found["state"]), "symbols": dict(found["symbols"])}
    except _DAMAGE as error:
        raise FormatError(f"its entry {ENTRY} cannot be read: {error!r}") from None


def apply(
    record: Mapping[str, Any], manifest: Manifest, call_spec: CallSpec, specs: Mapping[str, WeightSpec]
) -> tuple[Manifest, CallSpec]:
    """Completes what the package itself says."""
    try:
        known = Manifest.read(record["manifest"])
        spec = call_spec.with_known(record["call"], len(known.inputs))
        if (known.outputs, known.device) != (manifest.outputs, manifest.device):
            raise ValueError("it is of another model")
    except (*_DAMAGE, FormatError) as error:
        raise FormatError(f"its entry {ENTRY} cannot be read: {error!r}") from None
    return known._replace(
        name=manifest.name,
        inputs=[rule._replace(dims=[dim._replace(exact=True) for dim in rule.dims]) for rule in known.inputs],
        written={weight.own_name: name in record["state"] for name, weight in specs.items()},
        cpu_features=list(dict.fromkeys([*manifest.cpu_features, *known.cpu_features])),
        gpu=manifest.gpu,
        teams=manifest.teams,
        metadata=manifest.metadata,
        notes=[*manifest.notes, *known.notes],
    ), spec


def own_symbols(record: Mapping[str, Any] | None, manifest: Manifest) -> dict[str, str]:
    """The manifest's name for each symbol of the generated code."""
    return dict(record["symbols"]) if record else {name: name for name in manifest.symbols}
