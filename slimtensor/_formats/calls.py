"""The manifest's lines for calls of operators that are not built-in shims. See docs/internals/manifest.md."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from slimtensor._core import dtypes, operators
from slimtensor._core.expressions import Expression, postfix
from slimtensor.errors import FormatError

_KEYWORD = 2
# Export numbers most dtypes as the ABI does, from 1.
_DTYPE_CODES = {13: 15, 28: 27, 29: 24, 30: 23, 31: 26, 32: 25, 33: 44, 34: 28, 35: 29}
_CODES = {
    "as_layout": {1: 1, 2: 2, 3: 4, 4: 5, 5: 6, 6: 3, 7: 0},
    "as_memory_format": {1: 0, 2: 2, 3: 3, 4: 1},
}


class Argument(NamedTuple):
    name: str
    is_keyword: bool
    kind: str  # such as "as_tensor"
    value: Any


class Node(NamedTuple):
    target: str
    arguments: list[Argument]
    results: list[str | None]  # the buffer's name for each tensor; None for another kind of result


def _abi_code(kind: str, code: int) -> int:
    """Of a dtype, a layout or a memory format, as export numbers it."""
    return _DTYPE_CODES.get(code, code - 1) if kind == "as_scalar_type" else _CODES[kind][code]


def _device_name(device: dict[str, Any]) -> str:
    return str(device["type"]) + ("" if device.get("index") is None else f":{device['index']}")


def _only(union: dict[str, Any]) -> tuple[str, Any]:
    ((kind, value),) = union.items()
    return kind, value


def _result_names(union: dict[str, Any]) -> list[str | None]:
    kind, value = _only(union)
    if kind == "as_optional_tensor":
        return _result_names(value)
    return (
        [item["name"] for item in value] if kind == "as_tensors" else [value["name"] if kind == "as_tensor" else None]
    )


def read_nodes(text: str) -> list[Node]:
    try:
        return [
            Node(
                str(node["target"]),
                [Argument(a["name"], a.get("kind") == _KEYWORD, *_only(a["arg"])) for a in node["inputs"]],
                [name for output in node["outputs"] for name in _result_names(output)],
            )
            for node in (entry["node"] for entry in json.loads(text)["nodes"])
        ]
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise FormatError(f"its wrapper.json cannot be read: {error!r}") from None


class Assumption(NamedTuple):
    """A result's layout as the wrapper records it. None is an expression that cannot be worked out."""

    shape: list[Expression | None] | None  # None if only its dtype is known
    stride: list[Expression | None]
    dtype: str | None


class Fallbacks(NamedTuple):
    """What a package says of the calls that leave its library."""

    nodes: Sequence[Node]
    assumptions: Mapping[str, Assumption]  # by buffer
    shim_results: Mapping[str, Sequence[Sequence[str]]]  # by shim: the buffers that each call fills


def _listed(items: Iterable[str]) -> str:
    return f"[{', '.join(items)}]"


def _literal(kind: str, value: Any) -> str:
    """Raises LookupError for a kind that no operator can be given."""
    match kind:
        case "as_tensor":
            return "@"
        case "as_name":
            return "$"
        case "as_none":
            return "None"
        case "as_int":
            return str(int(value))
        case "as_bool":
            return str(bool(value))
        case "as_float":
            return repr(float(value))
        case "as_complex":
            return f"<{float(value['real'])!r}, {float(value['imag'])!r}>"
        case "as_string":
            escaped = re.sub(rb"[^\w .:\-]", lambda byte: b"\\x%02x" % ord(byte[0]), value.encode())
            return f'"{escaped.decode()}"'
        case "as_device":
            return _literal("as_string", _device_name(value))
        case "as_scalar_type":
            return f"dtype.{dtypes.name_of(dtypes.from_code(_abi_code(kind, value)))}"
        case "as_layout" | "as_memory_format":
            return str(_abi_code(kind, value))
        case "as_optional_tensor" | "as_sym_int":
            return _literal(*_only(value))
        case "as_tensors" | "as_optional_tensors" | "as_sym_ints" | "as_ints" | "as_floats" | "as_bools" | "as_strings":
            return _listed(_literal(kind[:-1], item) for item in value)
    raise LookupError(kind)


def _result(assumed: Assumption | None, symbols: Sequence[str]) -> str:
    dtype = (assumed and assumed.dtype) or "?"
    if assumed is None or assumed.shape is None:
        return f"gives {dtype} any"
    dims = zip(assumed.shape, assumed.stride, strict=True)
    return " ".join(
        ["gives", dtype, *(":".join("?" if e is None else postfix(e, symbols) for e in dim) for dim in dims)]
    )


def call_lines(fallbacks: Fallbacks, symbols: Sequence[str], doubt_ffts: bool = False) -> Iterator[str]:
    """With doubt_ffts, an FFT with no recorded layout is listed as a shim, which has the runner check its calls."""

    def in_doubt(name: str, buffers: Iterable[str | None]) -> bool:
        layouts = (fallbacks.assumptions.get(buffer or "") for buffer in buffers)
        return doubt_ffts and "_fft_" in name and any(each is None or each.shape is None for each in layouts)

    for node in fallbacks.nodes:
        if not re.fullmatch(r"[\w:.]+", node.target, re.ASCII):
            raise FormatError(f"its wrapper.json calls {node.target!r}, which is not the name of an operator")
        try:
            written = [f"{a.name}={_literal(a.kind, a.value)}" for a in node.arguments]
            written.insert(next((at for at, a in enumerate(node.arguments) if a.is_keyword), len(written)), "*")
            arguments = f"({', '.join(written)})"
        except (LookupError, ValueError, TypeError, AttributeError):
            arguments = "?"
        yield f"call {node.target} {arguments if arguments.isprintable() else '?'}"
        for buffer in node.results:
            yield "gives nothing" if buffer is None else _result(fallbacks.assumptions.get(buffer), symbols)
        if in_doubt(node.target, node.results):
            yield from (f"shim {node.target}", _result(None, symbols))
    for shim, calls in fallbacks.shim_results.items():
        if (row := operators.named(shim)) and (not row.built_in or any(in_doubt(shim, each) for each in calls)):
            for buffers in calls:
                yield f"shim {shim}"
                yield from (_result(fallbacks.assumptions.get(buffer), symbols) for buffer in buffers)
