"""The record that export() adds to a package. Later releases must read this; see docs/internals/manifest.md."""

import contextlib
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from slimtensor._formats.pt2.weights import WeightSpec
from slimtensor._runner.call_spec import CallSpec
from slimtensor._runner.manifest import Manifest
from slimtensor._runner.parts import Multiplied
from slimtensor.errors import FormatError, UnsupportedError

ENTRY = "extra/slimtensor.json"
VERSION = 2


class Contents(NamedTuple):
    """All that a load must know of a model, whether it comes from the record or from generated C++."""

    manifest: Manifest
    call_spec: CallSpec
    specs: Mapping[str, WeightSpec]
    holds_weights: bool  # they are in the library, or appended to it
    multiplied: Callable[[], Sequence[Multiplied]]
    text: str = ""  # of the manifest, if it was read from that


def entry_of(library: str) -> str:
    return library.rpartition("data/aotinductor/")[0] + ENTRY


def write(libraries: Mapping[str, Contents]) -> str:
    """From the contents of each library, by its entry. The package has a name and metadata of its own."""
    fields = {
        library.rpartition("/")[2]: {
            "manifest": each.manifest._replace(name="", metadata={}).text(),
            "call": each.call_spec.to_json(),
            "weights": list(each.specs.values()),
            "holds_weights": each.holds_weights,
            "multiplied": each.multiplied(),
        }
        for library, each in libraries.items()
    }
    return json.dumps({"version": VERSION, "libraries": fields})


@contextlib.contextmanager
def reading() -> Iterator[None]:
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError, FormatError) as error:
        raise FormatError(f"its entry {ENTRY} cannot be read: {error!r}") from None


def fields_of(text: str, library: str) -> dict[str, Any] | None:
    """With their version. None if the record is not of this library, as after the package was put together anew."""
    with reading():
        record = json.loads(text)
        if record["version"] not in range(1, VERSION + 1):
            raise UnsupportedError(f"its record has version {record['version']}, which needs a newer slimtensor")
        found = record["libraries"].get(library.rpartition("/")[2])
        return None if found is None else {**found, "version": record["version"]}


def read(fields: Mapping[str, Any], own: Manifest) -> Contents:
    """own has the name, the device and the metadata that the package gives."""
    with reading():
        text = "\n".join([fields["manifest"].rstrip("\n"), *own.lines(), ""])
        manifest = Manifest.read(text)
        specs = [
            WeightSpec(str(name), str(inner), str(dtype), tuple(map(int, shape)), tuple(map(int, stride)), *flags)
            for name, inner, dtype, shape, stride, *flags in fields["weights"]
        ]
        multiplied = [Multiplied(str(name), *flags) for name, *flags in fields["multiplied"]]
        call_spec = CallSpec.from_json(fields["call"], len(manifest.inputs), manifest.outputs)
        return Contents(
            manifest, call_spec, {w.name: w for w in specs}, fields["holds_weights"], lambda: multiplied, text
        )
