"""What run, verify and bench share."""

import math
import os
from argparse import Namespace
from collections.abc import Iterable
from typing import Any

import numpy as np

from slimtensor._cli.arrays import Arrays
from slimtensor._core.comparing import compare
from slimtensor._core.dtypes import Array
from slimtensor._core.files import MANIFEST
from slimtensor._runner.manifest import describe_folder
from slimtensor.errors import InputError
from slimtensor.loading import load
from slimtensor.model import Model
from slimtensor.runtime import set_num_threads
from slimtensor.signature import InputSpec, OutputSpec


def set_threads(arguments: Namespace) -> None:
    if arguments.threads:
        set_num_threads(arguments.threads)


def load_model(arguments: Namespace, **replaced: Any) -> Model:
    set_threads(arguments)
    options = {
        name: getattr(arguments, name)
        for name in ("name", "device", "weights", "precision", "cuda_graphs", "keep_float", "own_state")
    }
    return load(arguments.file, bounds=dict(arguments.bounds), **options | replaced)


def has_float_weights(arguments: Namespace) -> bool:
    """False for a folder that was unpacked with a precision."""
    is_folder = os.path.isfile(os.path.join(arguments.file, MANIFEST))
    return not is_folder or not any(model["rounded"] for model in describe_folder(arguments.file))


def relative_errors(results: Iterable[Any], references: Iterable[Any]) -> list[float]:
    """Of each output, in the 2-norm. Infinities and NaNs that agree do not count."""
    pairs = zip(map(np.asarray, results), map(np.asarray, references), strict=True)
    return [compare(a, e, equal_nan=True).relative_error if a.shape == e.shape else math.inf for a, e in pairs]


def errors_text(errors: Iterable[float]) -> str:
    return "relative error " + ", ".join(f"{error:.3g}" for error in errors)


def arrays_for(specs: Iterable[InputSpec | OutputSpec], files: Iterable[Arrays], what: str = "input") -> list[Array]:
    """An array that has an input's name is that input, and so for outputs. The rest fill the other places in order."""
    names = [spec.name for spec in specs]
    named: dict[str | None, Array] = {}
    rest: list[Array] = []
    for arrays in files:
        for name in (name for name in arrays if name in names):
            if name in named:
                raise InputError(f"two arrays are named {name!r}, as an {what} is; FILE:NAME picks those to use")
            named[name] = arrays[name]
        others = arrays.where([name for name in arrays if name not in names])
        rest += others.in_order()
        if len(others) > 1 and not others.numbered() and None not in names and others.ordered:
            raise InputError(
                f"the {what}s are named {names}, but {arrays.path} has {list(others)}; give each in turn as FILE:NAME"
            )
    unnamed = iter(rest)
    placed = (named[name] if name in named else next(unnamed, None) for name in names)
    return [*(array for array in placed if array is not None), *unnamed]
