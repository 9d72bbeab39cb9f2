"""The weights that a user gives, and those that a model has."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from slimtensor._core import dtypes, files, safetensors
from slimtensor._core.dtypes import Array
from slimtensor._core.native import lib, result_of
from slimtensor._runner.manifest import Manifest
from slimtensor._runner.parts import WeightInfo
from slimtensor.errors import InputError
from slimtensor.tensor import Tensor, asarray

Path = str | os.PathLike[str]
WeightSource = Mapping[str, Any] | Path | Sequence[Path]
_SCALES = ("_scale_inv", "_scale")  # after a weight's name; both multiply it
_USUAL_BLOCK = 128
_MOST_BAKED = 8
FOLDED = re.compile(r"(_frozen_param|constant)\d+(_\d+)?")  # Inductor's names for what it computed from weights
Shapes = Mapping[str, tuple[int, ...]]


def tensors_of(
    source: Any, held: Iterable[WeightInfo], manifests: Sequence[Manifest], model: str, mapped: bool = False
) -> dict[str, Tensor]:
    """By the names that the models keep. Each that is given takes effect, or cannot matter, or is an error.

    With mapped, a load may go on reading the files.
    """
    arrays = dict(source) if isinstance(source, Mapping) else _read_files(source, mapped)
    known, tied = {weight.name: weight for weight in held}, {k: v for each in manifests for k, v in each.tied.items()}
    weights = {**known, **{other: known[kept] for other, kept in tied.items() if kept in known}}
    if not isinstance(source, Mapping):
        _widen_float8(arrays, weights, model)
    unused = {name for each in manifests for name in each.unused}
    if unknown := {
        name: tuple(np.shape(arrays[name])) for name in arrays if name not in weights and name not in unused
    }:
        given = {tied.get(name, name) for name in arrays}
        unset = [weight for name, weight in known.items() if name not in given]
        exact = all(each.keeps_all_weights for each in manifests)
        cause = _prefix_mismatch(list(unknown), [weight.name for weight in unset])
        cause = cause or _other_names(unknown, len(arrays), unset, isinstance(source, Mapping), exact)
        if cause := cause or (None if exact else _compiled_away(unknown, known) or _stale_tie(unknown, unset)):
            raise InputError(f"{model} has no weight named {_some(unknown)}; it has {_some(known) or 'none'}. {cause}")
    tensors: dict[str, Tensor] = {}
    first: dict[str, str] = {}
    for name in filter(weights.__contains__, arrays):
        try:
            tensor = asarray(arrays[name])
        except (InputError, BufferError) as error:
            raise InputError(f"the weight {name!r} of {model}: {error}") from None
        kept = tied.get(name, name)
        if first.setdefault(kept, name) != name and tensor.numpy().tobytes() != tensors[kept].numpy().tobytes():
            raise InputError(
                f"{model}: {first[kept]!r} and {name!r} are one tied weight, but were given different values"
            )
        tensors[kept] = tensor
    return tensors


def _some(names: Iterable[Any]) -> str:
    listed = list(names)
    return ", ".join(map(repr, listed[:8])) + " and more" * (len(listed) > 8)


def _other_names(unknown: Shapes, given: int, unset: Sequence[WeightInfo], mapping: bool, exact: bool) -> str | None:
    """Names that may stand for weights which are left as they were. A mapping is the caller's own choice of names."""
    shapes = set(unknown.values())
    wanted = [w for w in unset if w.parameter or (w.shape in shapes and (mapping or w.dtype.startswith("float")))]
    if len(unknown) == given or (mapping and exact) or (wanted and (mapping or exact or 2 * len(unknown) > given)):
        return "The weights that were given have other names than the model's; rename them, or leave them out"
    return None


def _compiled_away(unknown: Shapes, known: Mapping[str, WeightInfo]) -> str | None:
    """Inductor bakes a number, or a vector of up to 8, into the code, unless it was told to keep them all."""

    def is_tiny(shape: tuple[int, ...]) -> bool:
        return len(shape) < 2 and sum(shape) <= _MOST_BAKED

    folded = any(isinstance(name, str) and FOLDED.fullmatch(name) for name in known)
    keeps_tiny = any(w.parameter and is_tiny(w.shape) and "complex" not in w.dtype for w in known.values())
    lost = [
        name
        for name, shape in unknown.items()
        if (folded or (is_tiny(shape) and not keeps_tiny)) and not str(name).endswith("num_batches_tracked")
    ]
    if not lost:
        return None
    return (
        f"Inductor may have {'folded' if folded else 'baked'} {_some(lost)} into the model, where no new value "
        "can reach. Leave out what has not changed, or export the model with slimtensor.export()"
        f"{' and no freezing' * folded}, which keeps every weight"
    )


def _prefix_mismatch(unknown: Sequence[str], unset: Sequence[str]) -> str | None:
    """Where most of the names that are not known would be with another start."""
    for longer, shorter, advice in (unknown, unset, "remove it from"), (unset, unknown, "add it to"):
        ends = set(shorter)
        starts = [
            name[: at + 1] for name in longer for at in range(len(name)) if name[at] == "." and name[at + 1 :] in ends
        ]
        start = max(sorted(set(starts)), key=starts.count, default="")
        if 2 * starts.count(start) > len(unknown):
            return f"The names differ only by the prefix {start!r}; {advice} those given"
    return None


def _stale_tie(unknown: Shapes, unset: Sequence[WeightInfo]) -> str | None:
    """A stock package keeps a tied weight under one of its names, and a checkpoint may have only the other."""
    by_shape = {shape: name for name, shape in reversed(list(unknown.items()))}
    if weight := next((weight for weight in unset if weight.parameter and weight.shape in by_shape), None):
        return (
            f"The checkpoint leaves {weight.name!r} unset, and has {by_shape[weight.shape]!r} of that shape. If they "
            "are one weight, give a mapping with it renamed, or use slimtensor.export(), which records both names of "
            "a tied weight"
        )
    return None


def _widen_float8(arrays: dict[str, Array], weights: Mapping[str, WeightInfo], model: str) -> None:
    """Multiplies out the FP8 weights of a checkpoint for a model that holds them in a wider float."""
    for name in [name for name in arrays if name in weights and arrays[name].dtype.name.startswith("float8")]:
        if weights[name].dtype not in ("float64", "float32", "float16", "bfloat16"):
            continue
        values = arrays[name].astype(np.float32)
        if scale := next((name + end for end in _SCALES if name + end in arrays), None):
            values *= _spread(arrays.pop(scale).astype(np.float32), values.shape, f"{model}: {scale!r}")
        elif other := next((key for key in arrays if "scale" in key and key not in weights), None):
            raise InputError(f"{model}: {name!r} is FP8 with no {name + _SCALES[1]!r}, but there is {other!r}")
        arrays[name] = values.astype(dtypes.from_code(dtypes.code_of(weights[name].dtype)))


def _spread(scales: Array, shape: tuple[int, ...], where: str) -> Array:
    """One scale for the tensor, for each row, or for each block."""
    scales = scales.reshape(scales.shape + (1,) * (len(shape) - scales.ndim)) if scales.size > 1 else scales.reshape(())
    for axis, (count, size) in enumerate(zip(scales.shape, shape, strict=False)):
        block = _USUAL_BLOCK if -(-size // _USUAL_BLOCK) == count else 0 if size % count else size // count
        if not block or scales.ndim != len(shape):
            raise InputError(f"{where} has shape {scales.shape}, which divides a weight of {shape} in no known way")
        scales = scales if count == 1 else scales.take(np.arange(size) // block, axis)
    return scales


def map_file(whole: files.FileRange) -> Array:
    """So that a model can read weights in place."""
    return Tensor.from_handle(result_of("AtenTensorHandle", lib.slim_map_file, whole)).numpy()


def _read_files(source: Any, mapped: bool) -> dict[str, Array]:
    arrays: dict[str, Array] = {}
    for given in source if isinstance(source, (list, tuple)) else [source]:
        if (path := files.path_of(given)) is None:
            raise InputError(f"weights must be a mapping or paths of .safetensors files, got {type(given).__name__}")
        for shard in safetensors.shards_of(path):
            found = safetensors.read(shard, (lambda file: map_file(files.FileRange.of(file))) if mapped else None)
            if repeated := sorted(found.keys() & arrays.keys()):
                raise InputError(f"{shard} has weights that an earlier file has too: {repeated[:8]}")
            arrays |= found
    return arrays


class WeightView(Mapping[str, Array]):
    """A model's weights by their original names. Each look-up copies the present values into a NumPy array."""

    def __init__(self, names: Sequence[str], read: Callable[[str], Tensor]) -> None:
        self._names, self._read = dict.fromkeys(names), read

    def __getitem__(self, name: str) -> Array:
        if name not in self._names:
            raise KeyError(name)
        return self._read(name).numpy()

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __repr__(self) -> str:
        return f"<weights {list(self._names)}>"
