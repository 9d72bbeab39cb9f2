"""slimtensor unpack."""

import contextlib
import math
import os
import signal
import sys
from argparse import Namespace
from collections.abc import Collection, Iterator

from slimtensor._cli.model_report import reach_text
from slimtensor._cli.output import Report, progress, show, size_text, table
from slimtensor._core import dtypes
from slimtensor._core.files import PACKAGE
from slimtensor._core.native import warn
from slimtensor._formats.folder.writing import require_free, write_folder
from slimtensor._formats.opening import open_models, weights_by_name
from slimtensor._runner.checking import check_library
from slimtensor._runner.manifest import Manifest, describe
from slimtensor._runner.options import Options
from slimtensor._runner.parts import Models, Parts
from slimtensor._runner.weights import tensors_of
from slimtensor.errors import InputError, UnsupportedError
from slimtensor.tensor import Tensor

_COMPANIONS = ".json", ".jinja", ".txt", ".model", ".spm", ".tiktoken", ".codes"


def _is_exported(path: str) -> bool:
    return os.path.isfile(os.path.join(path, PACKAGE))


def _companions(path: str) -> list[str]:
    """The settings, and the tokenizer's or processor's files, of a folder that hf.export() wrote."""
    paths = [os.path.join(path, name) for name in sorted(os.listdir(path))] if _is_exported(path) else []
    return [each for each in paths if each.endswith(_COMPANIONS) and os.path.isfile(each)]


def _chosen(source: Models, arguments: Namespace, options: Options) -> dict[str, Parts]:
    if source.kind == "folder":
        raise InputError(f"{arguments.file} is unpacked already; copy it")
    if arguments.all and arguments.name:
        raise InputError("give --all or --name, not both")
    everything = arguments.all or (not arguments.name and _is_exported(arguments.file))
    names = source.runnable() if everything else [source.choose(arguments.name)]
    models = {name: source.library_parts(name) for name in names}
    if sum(parts.library.shares_by_name for parts in models.values()) > 1:
        raise UnsupportedError(
            "methods from ExecuTorch 1.4 or earlier share state only when loaded from their own file"
        )
    texts = {name: parts.manifest.text() for name, parts in models.items()}
    for name, found in zip(texts, describe(texts, options, arguments.own_state), strict=True):
        manifest = Manifest.described(found["manifest"])
        if manifest.doubts:
            raise UnsupportedError(f"cannot unpack {manifest.name}: {manifest.doubts[0]}, or --bounds")
        manifest = manifest._replace(partners=tuple(other for other in manifest.partners if other in models))
        models[name] = models[name]._replace(manifest=manifest, body=models[name].library._replace(manifest=""))
    return models


def _given(source: Models, models: Collection[Parts], weights: object) -> dict[str, Tensor]:
    given: dict[str, Tensor] = {}
    if weights is not None:
        if source.kind != ".pt2":
            raise InputError("a .pte is unpacked with its .ptd files; replace its weights when you load the model")
        known = [weight for parts in models for weight in parts.weights]
        given = tensors_of(weights, known, [parts.manifest for parts in models], source.label)
    if missing := [name for parts in models if parts.separate for name in parts.separate.lacking if name not in given]:
        raise InputError(f"these weights are not in {source.label}, and were not given: {missing[:8]}")
    return given


def _bytes_of(parts: Parts) -> int:
    separate = parts.weights if parts.separate else []
    weights = sum(math.prod(w.shape) * dtypes.from_code(dtypes.code_of(w.dtype)).itemsize for w in separate)
    code, cubins, blob = parts.library[:3]
    return weights + sum(part.size for part in (code, blob, *cubins.values()) if part)


def _lines(report: Report) -> Iterator[str]:
    yield report["folder"]
    yield from table([(name, size_text(size)) for name, size in report["files"].items()], "  ")
    yield from report["precision"]


def main(arguments: Namespace) -> int:
    require_free(arguments.folder)
    target = os.path.realpath(arguments.folder)  # the working folder itself may be replaced
    with contextlib.ExitStack() as stack:
        # Python's default for SIGTERM would leave the unfinished folder behind.
        stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, lambda n, _: sys.exit(128 + n)))
        source = stack.enter_context(open_models(arguments.file, arguments.weights, arguments.device))
        options = Options.checked(None, 1, dict(arguments.bounds), arguments.precision, False, arguments.keep_float)
        models = _chosen(source, arguments, options)
        given = _given(source, models.values(), weights_by_name(source, arguments.weights))
        verdicts = {name: check_library(parts, arguments.device) for name, parts in models.items()}
        operators = {name: verdict.operators for name, verdict in verdicts.items()}
        with progress("unpacking", sum(map(_bytes_of, models.values())), unit="B", unit_scale=True) as advance:
            write_folder(
                models,
                operators,
                given,
                arguments.folder,
                advance,
                options._replace(bounds={}),
                _companions(arguments.file),
            )
        reach = [f"{parts.manifest.name}: {text}" for parts in models.values() if (text := reach_text(parts, options))]
    in_python = list(
        dict.fromkeys(
            name for served in operators.values() for name, how in served.items() if how in ("python", "missing")
        )
    )
    for problem in dict.fromkeys(problem for verdict in verdicts.values() for problem in verdict.problems):
        warn(f"the model cannot run here: {problem}")
    if in_python:
        warn(f"C programs cannot open it, since it needs Python for {', '.join(in_python)}")
    sizes = {name: os.path.getsize(os.path.join(target, name)) for name in sorted(os.listdir(target))}
    show(
        {"folder": arguments.folder, "files": sizes, "python_operators": in_python, "precision": reach},
        arguments.json,
        _lines,
    )
    return 0
