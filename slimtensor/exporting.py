"""export() and export_all()."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

from slimtensor.errors import InputError, UnsupportedError


def _prepare(path: str | os.PathLike[str], metadata: Mapping[str, Any] | None) -> tuple[str, dict[str, str]]:
    """The path and the metadata as text, once it is known that there is a torch."""
    target = os.fsdecode(path)
    if not target.endswith(".pt2"):
        raise InputError(f"the path of a package must end in .pt2, got {target!r}")
    for key, value in (metadata or {}).items():
        if not isinstance(key, str) or not isinstance(value, (str, int, float)) or "\0" in f"{key}{value}":
            raise InputError(f"metadata maps strings to strings or numbers, got {key!r}: {value!r}")
    try:
        import torch  # noqa: F401
    except ModuleNotFoundError as error:
        if error.name != "torch":
            raise
        raise UnsupportedError(
            "export() needs torch, which is not installed; only running a package does not"
        ) from None
    return target, {key: str(value) for key, value in (metadata or {}).items()}


def export(
    module: Any,
    args: Sequence[Any] | None,
    path: str | os.PathLike[str],
    *,
    kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
    cpu: str = "x86-64-v3",
    metadata: Mapping[str, Any] | None = None,
    inductor_configs: Mapping[str, Any] | None = None,
    optimize: bool = True,
    check: bool = True,
    aliases: Mapping[str, str] | None = None,
) -> str:
    """Compile a torch module into an ordinary .pt2, with a record of what it takes and gives. Returns the path.

    Args:
        module: A torch.nn.Module or an ExportedProgram.
        args: The example, as for torch.export.export. With None, an ExportedProgram's own serves.
        path: Of the package, which ends in .pt2.
        kwargs: As for torch.export.export.
        dynamic_shapes: As for torch.export.export.
        cpu: The oldest processor to run on: "x86-64", "x86-64-v2" to "x86-64-v4", or "native".
        metadata: Strings and numbers, which come back as Model.metadata.
        inductor_configs: Inductor's options.
        optimize: Fold batch norms, and fuse activations and residuals into convolutions and products.
        check: Run the package beside the module, and write it only if they agree.
        aliases: Other names by which checkpoints may give weights, each with the module's own name for it.
    """
    target, texts = _prepare(path, metadata)
    from slimtensor._export.tracing import trace
    from slimtensor._export.writing import Settings, write_package

    settings = Settings(cpu, texts, inductor_configs or {}, optimize, check, aliases or {})
    write_package({"model": trace(module, args, kwargs, dynamic_shapes)}, target, settings)
    return target


def export_all(
    programs: Mapping[str, Any],
    path: str | os.PathLike[str],
    *,
    cpu: str = "x86-64-v3",
    metadata: Mapping[str, Any] | None = None,
    inductor_configs: Mapping[str, Any] | None = None,
    optimize: bool = True,
    check: bool = True,
    aliases: Mapping[str, str] | None = None,
) -> str:
    """Compile ExportedPrograms, by name, into one .pt2 for load_all(). Returns the path. The options are export()'s.

    A weight or a buffer that they share is stored once, and stays shared. The check runs them in the order given.
    """
    target, texts = _prepare(path, metadata)
    import torch

    from slimtensor._export.tracing import trace
    from slimtensor._export.writing import Settings, write_package

    if not isinstance(programs, Mapping) or not programs:
        raise InputError(f"export_all() takes a mapping from names to ExportedPrograms, got {programs!r:.80}")
    for name, program in programs.items():
        if not isinstance(name, str) or not re.fullmatch(r"\w[\w.-]*", name):
            raise InputError(f"a program's name must be of letters, digits and _.-, got {name!r}")
        if not isinstance(program, torch.export.ExportedProgram):
            raise InputError(f"{name} is a {type(program).__name__}; give the result of torch.export.export()")
    settings = Settings(cpu, texts, inductor_configs or {}, optimize, check, aliases or {})
    write_package({name: trace(program, None, None, None) for name, program in programs.items()}, target, settings)
    return target
