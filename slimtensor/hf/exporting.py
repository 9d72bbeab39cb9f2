"""hf.export()."""

import importlib.util
import os
from collections.abc import Callable
from typing import Any

from slimtensor._core.files import PACKAGE
from slimtensor._core.staging import staging
from slimtensor.errors import InputError, UnsupportedError


def export(
    model: Any,
    folder: str | os.PathLike[str],
    *,
    task: str | None = None,
    capacity: int = 2048,
    device: object = None,
    dtype: object = None,
    progress: Callable[[str], object] = lambda _: None,
    **options: Any,
) -> str:
    """Write folder/model.pt2, with its tokenizer or processor and its generation settings. Returns the folder.

    Args:
        model: A name on the Hugging Face Hub, a local folder, or a transformers model, which is left as it is.
        folder: Files of the same names in it are replaced, once the package is known to be right.
        task: What the model is for. By default it is found from the model's class.
        capacity: The most tokens of a conversation, and of an input to a model that has no limit of its own.
        device: Such as "cuda", for a model that is given by name or folder. By default it is the CPU.
        dtype: "float32" (the default), "float16" or "bfloat16", for a model that is given by name or folder.
        progress: Is called with the name of each long step.
        options: Those of slimtensor.export_all(), such as cpu and check.
    """
    if missing := [name for name in ("torch", "transformers") if not importlib.util.find_spec(name)]:
        raise UnsupportedError(f"exporting needs {' and '.join(missing)}: pip install 'slimtensor[hf]'")
    if not isinstance(capacity, int) or capacity < 16:
        raise InputError(f"the capacity must be a whole number of at least 16, got {capacity!r}")
    target = os.fsdecode(folder)
    if os.path.exists(target) and not os.path.isdir(target):
        raise InputError(f"{target} is not a folder")
    from slimtensor.hf._sources import fetch
    from slimtensor.hf._writing import write

    progress("Loading the model")
    model, task = fetch(model, task, device, dtype)
    nearest = os.path.abspath(target)
    while not os.path.isdir(nearest):
        nearest = os.path.dirname(nearest)
    with staging(nearest) as staged:
        os.mkdir(staged)
        write(model, staged, task, capacity, progress, options)
        os.makedirs(target, exist_ok=True)
        for name in sorted(os.listdir(staged), key=PACKAGE.__eq__):  # the package comes last
            os.replace(os.path.join(staged, name), os.path.join(target, name))
    return target
