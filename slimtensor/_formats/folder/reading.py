"""Opens an unpacked folder. The native runner reads its libraries and weights."""

import contextlib
import json
import os
from collections.abc import Iterator
from typing import Any

from slimtensor._core.expressions import Expression, from_postfix
from slimtensor._formats.folder import format
from slimtensor._runner.call_spec import CallSpec
from slimtensor._runner.manifest import Manifest, describe_folder
from slimtensor._runner.parts import InFolder, Models, Parts, WeightInfo
from slimtensor.errors import FormatError

_MOST_BYTES = 64 << 20


class Folder(Models):
    kind = "folder"

    def __init__(self, path: str) -> None:
        super().__init__()
        self.label = path
        described = describe_folder(path)
        prefixes = [format.prefix_of(at) if model["name"] else "" for at, model in enumerate(described)]
        self._parts = dict(map(self._read, prefixes, described))
        self.names, self.rounded = list(self._parts), any(model["rounded"] for model in described)

    def parts(self, name: str) -> Parts:
        return self._parts[name]

    def _read(self, prefix: str, described: dict[str, Any]) -> tuple[str, Parts]:
        manifest = Manifest.described(described["manifest"])
        with self._reading(prefix + format.CALL) as text:
            fields = json.loads(text)
            name, call_spec = str(fields["name"]), CallSpec.from_json(fields, len(manifest.inputs), manifest.outputs)
            weights = [
                WeightInfo(str(name), str(dtype), tuple(map(int, shape))) for name, dtype, shape in fields["weights"]
            ]
        is_older = described["manifest"]["version"] < 3
        in_libraries, calls = (
            self._older(prefix, list(manifest.symbols)) if is_older else (described["in_libraries"], [])
        )
        body = InFolder(self.label, name, os.path.join(self.label, prefix + format.LIBRARY), in_libraries, calls)
        manifest = manifest if manifest.output_rules else manifest.named(call_spec)
        return name, Parts(manifest, call_spec, body, weights)

    @contextlib.contextmanager
    def _reading(self, name: str) -> Iterator[str]:
        path = os.path.join(self.label, name)
        try:
            if not os.path.isfile(path) or os.path.getsize(path) > _MOST_BYTES:
                raise ValueError(f"it is missing, or is not a file of at most {_MOST_BYTES} bytes")
            with open(path, encoding="utf-8-sig") as file:
                yield file.read()
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise FormatError(f"cannot open {self.label}: its {name} cannot be read: {error}") from None

    def _older(self, prefix: str, symbols: list[str]) -> tuple[list[str], list[str]]:
        """Versions 1 and 2 keep what Python's operators need in a file of its own. This makes today's lines of it."""
        from slimtensor._formats.calls import Assumption, Fallbacks, call_lines, read_nodes

        def expressions(texts: list[Any]) -> list[Expression | None]:
            return [None if text is None else from_postfix(text, symbols) for text in texts]

        with self._reading(prefix + format.OPERATORS) as text:
            fields = json.loads(text)
            layouts = {
                buffer: Assumption(
                    layout["shape"] and expressions(layout["shape"]), expressions(layout["stride"]), layout["dtype"]
                )
                for buffer, layout in fields["layouts"].items()
            }
            nodes = read_nodes(fields["wrapper"]) if fields["wrapper"] else []
            calls = call_lines(Fallbacks(nodes, layouts, dict(fields["results"])), symbols)
            return list(fields.get("in_libraries", ())), list(calls)
