"""Whether a library can be loaded here, found with none of its code run."""

import os
import re
from typing import NamedTuple

from slimtensor._core import devices
from slimtensor._core import operators as table
from slimtensor._core.files import FileRange
from slimtensor._core.native import CData, callback, check, ffi, lib, text_of
from slimtensor._runner.options import Options, Sources
from slimtensor._runner.parts import InFolder, Parts
from slimtensor._runner.runner import add_source
from slimtensor.errors import DeviceError, UnsupportedError

_VERSION = re.compile(rb"\0(GLIBC|GLIBCXX|CXXABI)_(\d+(?:\.\d+)+)(?=\0)")
_PROXY = "aoti_torch_proxy_executor_call_function"
_NAMES_WITHIN = 4 << 20  # a library's dynamic strings come before its code


class Verdict(NamedTuple):
    shims: list[str]  # all that it imports
    operators: dict[str, str]  # for each: "native", "host", "library", "python", "cpu-only" or "missing"
    problems: list[str]  # why it cannot be loaded here
    needs: dict[str, str] = {}  # the newest version of each of the system's interfaces, as {"GLIBC": "2.34"}


@callback
def collect_import(imports: CData, shim: CData, built_in: bool, is_operator: bool) -> None:
    ffi.from_handle(imports)[text_of(shim)] = is_operator or not built_in


def _versions(start: bytes) -> dict[str, tuple[int, ...]]:
    found = [(family.decode(), tuple(map(int, version.split(b".")))) for family, version in _VERSION.findall(start)]
    return dict(sorted(found))


def _start_of(library: FileRange | str) -> bytes:
    if isinstance(library, FileRange):
        return os.pread(library.fd, min(library.size, _NAMES_WITHIN), library.offset)
    with open(library, "rb") as file:
        return file.read(_NAMES_WITHIN)


def _dotted(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))


def _served(name: str, device: str) -> str:
    """A model for a GPU can call an operator that has only a CPU kernel, on tensors that it has there."""
    try:
        return table.served(name, device) or ("cpu-only" if table.served(name, "cpu") else "missing")
    except UnsupportedError:  # its library gives it no schema
        return "missing"


def check_library(parts: Parts, device: str | None = None) -> Verdict:
    """A damaged library raises FormatError."""
    manifest, body = parts.manifest, parts.body
    imports: dict[str, bool] = {}  # with whether each is an operator
    problems = []
    if device is not None and devices.parse(device)[0] != devices.parse(manifest.device)[0]:
        problems, device = [f"it was compiled for {manifest.device}, and cannot run on {device}"], None
    add_source(sources := Sources(), parts, Options(device))
    try:
        check(lib.slim_model_check(sources.pointer(), lib.collect_import, ffi.new_handle(imports)))
    except (UnsupportedError, DeviceError) as error:
        problems.append(str(error))
    bundled = body.in_libraries if isinstance(body, InFolder) else ()
    operators = {
        name: "library" if name in bundled else _served(name, manifest.device)
        for name in sorted(imports)
        if imports[name] and name != _PROXY
    }
    needs = _versions(_start_of(body.file if isinstance(body, InFolder) else parts.library.code))
    shims = sorted(name for name in imports if name.startswith("aoti_torch_"))
    return Verdict(shims, operators, problems, {family: _dotted(version) for family, version in needs.items()})
