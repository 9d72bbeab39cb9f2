"""slimtensor inspect. Nothing here runs or unpickles anything from the file."""

import math
from argparse import Namespace
from collections.abc import Iterator, Mapping, Sequence

from slimtensor._cli.model_report import described, model_report, reach_text
from slimtensor._cli.output import Report, plain, show, size_text, table, tensor_text
from slimtensor._core import files
from slimtensor._formats.opening import open_models
from slimtensor._runner.checking import Verdict, check_library
from slimtensor._runner.options import Options
from slimtensor._runner.parts import Models
from slimtensor._runner.weights import tensors_of
from slimtensor.errors import UnsupportedError

_MOST_LISTED = 8
_SERVED = {
    "native": "",
    "host": " (host: through copies)",
    "library": " (from a kernel library)",
    "python": " (in Python)",
    "cpu-only": " (only for tensors on the CPU)",
    "missing": " (missing)",
}


def _model(models: Models, name: str, arguments: Namespace) -> Report:
    try:
        parts = models.parts(name)
    except UnsupportedError as error:
        return model_report(name, Verdict([], {}, [str(error)]))
    manifest, weights, verdict = parts.manifest, parts.weights, check_library(parts, arguments.device)
    if parts.separate and parts.separate.lacking:
        given = tensors_of(arguments.weights, weights, [manifest], name) if arguments.weights else {}
        if absent := sorted(set(parts.separate.lacking) - given.keys()):
            verdict.problems.append(f"it lacks weights, which --weights can give: {_some(absent)}")
    verdict.problems.extend(manifest.doubts)
    shares = [f"it shares state with {name}; load them with load_all()" for name in manifest.partners]
    return model_report(
        name,
        verdict,
        weights,
        device=manifest.device,
        isa=[*manifest.cpu_features, *filter(None, [manifest.gpu])],
        inputs=[{**plain(rule.spec()), "dtype": rule.dtype, "name": rule.name} for rule in manifest.inputs],
        outputs=manifest.outputs,
        output_specs=described(manifest.output_rules),
        metadata=manifest.metadata,
        notes=[*manifest.notes, *shares],
        precision=reach_text(parts, Options(precision="int8")) if weights else None,
    )


def _report(arguments: Namespace) -> Report:
    if files.is_executorch(arguments.file):
        from slimtensor._cli.inspect_pte import report_of

        return report_of(arguments)
    with open_models(arguments.file) as models:
        names = models.names if arguments.name is None else [models.choose(arguments.name)]
        return {"kind": models.kind, "models": [_model(models, name, arguments) for name in names]}


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:_MOST_LISTED]) + (f" and {len(names) - _MOST_LISTED} more" if names[_MOST_LISTED:] else "")


def _called(value: Report) -> str:
    return f"{value['name']}: " if value.get("name") else ""


def _input_text(value: Report) -> str:
    if "shape" not in value:
        return f"{value['kind']}, which is fixed at {value['value']!r}"
    dynamic = {size["name"]: size for size in value["shape"] if isinstance(size, Mapping)}
    bounds = [
        f"{d['min']} <= {name}" + (f" <= {d['max']}" if d["max"] is not None else "") for name, d in dynamic.items()
    ]
    prefix = {"bounded": "up to ", "unbounded": "any size of "}.get(value.get("dynamism", ""), "")
    return _called(value) + prefix + tensor_text(value) + (f" with {', '.join(bounds)}" if bounds else "")


def _model_rows(model: Report) -> Iterator[tuple[str, str]]:
    if model["device"]:
        yield "device", model["device"] + (f" ({', '.join(model['isa'])})" if model["isa"] else "")
        yield from ((f"input {at}", _input_text(value)) for at, value in enumerate(model["inputs"]))
        yield "outputs", str(model["outputs"])
    for at, output in enumerate(model["output_specs"]):
        if text := (_called(output) + (tensor_text(output) if output["dtype"] else "")).removesuffix(": "):
            yield f"output {at}", text
    own = [f"{key} = {value}" for key, value in model["metadata"].items() if not key.startswith("AOTI_")]
    yield from (("" if at else "metadata", line) for at, line in enumerate(own))
    if weights := model["weights"]:
        yield "weights", f"{len(weights)}, with {sum(math.prod(weight['shape']) for weight in weights):,} elements"
        yield from (("", f"{weight['name']} {tensor_text(weight)}") for weight in weights[:_MOST_LISTED])
        yield from [("", "... (--json lists all)")] if weights[_MOST_LISTED:] else []
    yield from [("precision", model["precision"])] if model["precision"] else []
    for at, (operator, served) in enumerate(model["operators"].items()):
        yield "" if at else "operators", operator + _SERVED[served]
    yield from [("delegates", ", ".join(model["delegates"]))] if model.get("delegates") else []
    yield from [("test cases", str(model["test_cases"]))] if model.get("test_cases") else []
    yield from [("needs", ", ".join(map("_".join, model["needs"].items())))] if model["needs"] else []
    yield from (("note", note) for note in model["notes"])
    yield from (("runs here", f"no: {problem}") for problem in model["problems"])
    yield from [("runs here", "yes")] if model["runnable"] else []


def _lines(report: Report) -> Iterator[str]:
    yield f"{report['file']}: {'an unpacked folder' if report['kind'] == 'folder' else 'a ' + report['kind'] + ' file'}"
    for model in report["models"]:
        yield from ("", model["name"], *table(list(_model_rows(model)), "  "))
    if data := report.get("named_data"):
        rows = [(e["key"], size_text(e["nbytes"]), tensor_text(e["tensor"]) if e["tensor"] else "") for e in data]
        yield from ("", "named data", *table(rows, "  "))


def main(arguments: Namespace) -> int:
    show({"file": arguments.file, **_report(arguments)}, arguments.json, _lines)
    return 0
