"""python -m tools.generate_operators FOLDER: write the headers and entry points that the table of operators implies."""

import json
import sys
from pathlib import Path
from typing import NamedTuple

from tools.operators import Row, read


class Form(NamedTuple):
    """How a parameter of one type travels. {} stands for its name."""

    c: str  # in a shim
    cpp: str  # in the operator's function
    unboxed: str  # the method of Arguments that gives it


def _plain(c: str, cpp: str, unboxed: str, name: str) -> dict[str, Form]:
    return {
        name: Form(f"{c} {{}}", cpp, unboxed),
        f"{name}?": Form(f"{c}* {{}}", f"std::optional<{cpp}>", f"optional_{unboxed}"),
    }


def _list(c: str, cpp: str, unboxed: str) -> Form:
    return Form(f"const {c} {{}}, int64_t {{}}_len_", cpp, unboxed)


_TENSORS = "const std::vector<SlimTensor>&"
FORMS = {
    "Tensor": Form("AtenTensorHandle {}", "const SlimTensor&", "tensor"),
    "Tensor?": Form("AtenTensorHandle* {}", "const SlimTensor*", "optional_tensor"),
    "Tensor[]": _list("AtenTensorHandle*", _TENSORS, "tensors"),
    "Tensor?[]": _list("AtenTensorHandle**", _TENSORS, "tensors"),
    **_plain("int64_t", "int64_t", "integer", "int"),
    **_plain("double", "double", "real", "float"),
    **_plain("double", "Scalar", "scalar", "Scalar"),
    **_plain("int32_t", "bool", "flag", "bool"),
    **_plain("int32_t", "int64_t", "integer", "enum"),
    **_plain("int32_t", "DType", "dtype", "ScalarType"),
    **_plain("const char*", "std::string_view", "text", "str"),
    "int[]": _list("int64_t*", "IntSpan", "integers"),
    "int[]?": _list("int64_t**", "std::optional<IntSpan>", "optional_integers"),
    "float[]?": _list("double**", "", ""),
    "Scalar?[]": _list("double**", "std::span<const double* const>", "real_pointers"),
    "Device?": Form("int32_t* {}, int32_t {}_index_", "std::optional<Device>", "device"),
    "Device": Form("int32_t {}, int32_t {}_index_", "std::optional<Device>", "device"),
    "Generator?": Form("AtenGeneratorHandle* {}", "", ""),
    # Only aoti_torch_index_put_out has these two.
    "Handles": Form("const AtenTensorHandle* {}, uint32_t {}_len_", _TENSORS, "tensors"),
    "Bool": Form("bool {}", "bool", "flag"),
}
_KINDS = {"Handles": "Tensor?[]", "Bool": "bool"}
_OPTIONS = ["dtype", "layout", "device", "pin_memory"]
_NOTE = "// Generated from the table of operators.\n"
_CONVENTIONS = """\
// The operators that compiled models call, with libtorch's signatures, meaning and output strides.
//
// Tensor arguments are borrowed, and the caller owns each result. An optional argument is a pointer that may be
// null. An `out` must have the result's sizes and dtype already. A generator must be null. On a GPU, work is queued
// on the current stream of the tensors' device. All of these are thread-safe.
"""


def _c_parameters(row: Row) -> list[str]:
    values = (row.parameters[at] for at in row.shim_order)
    return [part for value in values for part in FORMS[value.type].c.replace("{}", value.name).split(", ")]


def declaration(row: Row, prefix: str) -> str:
    parameters = _c_parameters(row)
    parameters += [f"{FORMS[value.type].c.split()[0]}* ret{at}" for at, value in enumerate(row.returned)]
    return f"AOTITorchError aoti_torch_{prefix}{row.shim}({', '.join(parameters)})"


def _passed(row: Row) -> list[tuple[str, str]]:
    """The C++ parameters of the operator's function, each with the expression that gives it."""
    passed, at = [("DeviceType on", "arguments.on()")], 0
    while at < len(row.parameters):
        value = row.parameters[at]
        if [value.name for value in row.parameters[at : at + len(_OPTIONS)]] == _OPTIONS:
            passed.append(("const TensorOptions& options", f"arguments.options({at})"))
            at += len(_OPTIONS)
            continue
        if (form := FORMS[value.type]).cpp:
            passed.append((f"{form.cpp} {value.name}", f"arguments.{form.unboxed}({at})"))
        at += 1
    return passed


def _prototype(row: Row) -> str:
    owned = {"Tensor": "SlimTensor", "Tensor[]": "std::vector<SlimTensor>"}
    types = [owned.get(value.type, FORMS[value.type].cpp) for value in row.returned]
    if len(types) < 2:
        result = types[0] if types else "void"
    else:
        result = f"std::array<{types[0]}, {len(types)}>" if len(set(types)) == 1 else f"std::tuple<{', '.join(types)}>"
    return f"{result} {row.function}({', '.join(parameter for parameter, _ in _passed(row))});\n"


def _parameter(row: Row, at: int) -> str:
    value = row.parameters[at]
    kind = _KINDS.get(value.type, value.type)
    base = _KINDS.get(kind.rstrip("?[]"), kind.rstrip("?[]"))
    traits = {
        "kOptional": kind.endswith("?"),
        "kList": "[" in kind,
        "kWritten": value.written,
        "kViewed": bool(value.alias) and any(result.alias[:1] == value.alias[0] for result in row.returned),
        "kAnywhere": value.name in row.options.get("anywhere", ()),
        "kBlocked": value.name in row.options.get("blocked", ()),
        "kPointers": value.type.endswith("?[]"),
    }
    before = row.shim_order[: row.shim_order.index(at)]
    place = sum(1 + FORMS[row.parameters[other].type].c.count(",") for other in before)
    flags = " | ".join(name for name, holds in traits.items() if holds) or "0"
    return f"{{Kind::{base[0].upper()}{base[1:]}, {flags}, {place}}}"


def _definitions(row: Row) -> str:
    parameters = ", ".join(_parameter(row, at) for at in range(len(row.parameters)))
    text = f"constexpr Parameter parameters_{row.shim}[] = {{{parameters}}};\n"
    if row.built_in:
        call = f"composite::{row.function}({', '.join(expression for _, expression in _passed(row))})"
        body = f"results.add({call})" if row.returned else call
        text += f"void run_{row.shim}(const Arguments& arguments, [[maybe_unused]] Results& results) {{ {body}; }}\n"
    return text


def _entry(row: Row) -> str:
    other = "Python" if "numpy" in row.words else "No"
    cpu = "Native" if "cpu" in row.words else other
    cuda = "Native" if "cuda" in row.words else "Host" if "host" in row.words else other
    run = f"run_{row.shim}" if row.built_in else "nullptr"
    fields = f"parameters_{row.shim}, {run}, {{Served::{cpu}, Served::{cuda}}}"
    return f'    {{{json.dumps(row.schema)}, "{row.shim}", {fields}, {str("skippable" in row.words).lower()}}},\n'


def _shim(row: Row, index: int, prefix: str) -> str:
    words = ", ".join(f"word({parameter.split()[-1]})" for parameter in _c_parameters(row))
    device = {"cpu_": "DeviceType::CPU", "cuda_": "DeviceType::CUDA"}.get(prefix, "std::nullopt")
    slots = ", ".join(f"ret{at}" for at in range(len(row.returned)))
    return (
        f"{declaration(row, prefix)} {{\n  const uint64_t words[] = {{{words}}};\n"
        f"  return call_shim(kTable[{index}], __func__, {device}, words, {{{slots}}});\n}}\n"
    )


def generate(rows: list[Row]) -> dict[str, str]:
    families = list(dict.fromkeys(row.family for row in rows if row.built_in))
    public = "".join(
        "".join(f"//{line}\n" for line in row.comment)
        + "".join(f"SLIM_API {declaration(row, p)};\n" for p in row.prefixes)
        for row in rows
        if row.prefixes
    )
    files = {
        "include/slimtensor/ops.h": f'{_CONVENTIONS}#pragma once\n\n#include "slimtensor/table.h"\n\n'
        f"SLIM_EXTERN_C_BEGIN\n\n{public}\nSLIM_EXTERN_C_END\n",
        "operators.cpp": _NOTE
        + '#include "slimtensor/ops.h"\n\n#include "abi/operators.h"\n'
        + "".join(f'#include "entries/{family}.h"\n' for family in families)
        + "\nusing namespace slim;\nusing namespace slim::abi;\nusing namespace slim::dispatcher;\n\nnamespace {\n"
        + "".join(map(_definitions, rows))
        + f"constexpr Operator kTable[] = {{\n{''.join(map(_entry, rows))}}};\n}}\n\n"
        + "std::span<const Operator> slim::dispatcher::operators() { return kTable; }\n"
        + "".join(_shim(row, index, prefix) for index, row in enumerate(rows) for prefix in row.prefixes),
    }
    for family in families:
        prototypes = "".join(
            _prototype(row) for row in rows if row.family == family and row.built_in and "function" not in row.options
        )
        files[f"entries/{family}.h"] = (
            f'{_NOTE}#pragma once\n\n#include "composite/entry.h"\n\nnamespace slim::composite {{\n{prototypes}}}\n'
        )
    return files


def main(folder: str) -> None:
    for name, text in generate(read()).items():
        path = Path(folder, name)
        if not path.exists() or path.read_text() != text:  # so that what has not changed is not compiled again
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)


if __name__ == "__main__":
    main(*sys.argv[1:])
