"""Made-up inputs that a model accepts."""

import itertools
from collections.abc import Mapping

import numpy as np

from slimtensor._core import dtypes
from slimtensor._core.dtypes import Array
from slimtensor._core.expressions import evaluate, leaves
from slimtensor._runner.manifest import DimRule, InputRule, Manifest
from slimtensor.errors import InputError

_USUAL_SIZE = 8
_MOST_NEAR = 1 << 11
_MOST_TRIES = 1 << 16


def _allows(dim: DimRule, symbols: Mapping[str, int]) -> bool:
    size = None if dim.size is None else evaluate(dim.size, symbols)
    return size is None or dim.lowest <= size <= (size if dim.highest is None else dim.highest)


def _fits(dims: list[DimRule], manifest: Manifest, symbols: Mapping[str, int]) -> bool:
    return all(_allows(dim, symbols) for dim in dims) and all(evaluate(e, symbols) != 0 for e, _ in manifest.guards)


def _symbols(manifest: Manifest, given: Mapping[str, int]) -> dict[str, int]:
    """Each that is not given gets the usual size, or the nearest that its bounds and the guards allow."""
    dims = [dim for rule in manifest.inputs for dim in rule.dims]
    tries = itertools.count()

    def search(symbols: dict[str, int]) -> dict[str, int] | None:
        name = next((name for name in manifest.symbols if name not in symbols), None)
        if name is None:
            return symbols
        least = max((dim.lowest for dim in dims if dim.size is not None and name in leaves(dim.size)), default=0)
        near = itertools.chain(range(_USUAL_SIZE, 0, -1), range(_USUAL_SIZE + 1, _MOST_TRIES), [least])
        # One that a guard ties to an earlier size stays near, so that a hopeless choice of that is soon given up.
        for size in itertools.islice(near, _MOST_TRIES if tries_far(name, symbols) else _MOST_NEAR):
            if next(tries) > _MOST_TRIES * len(manifest.symbols) * 4:
                break
            if _fits(dims, manifest, chosen := {**symbols, name: size}) and (found := search(chosen)) is not None:
                return found
        return None

    def tries_far(name: str, symbols: Mapping[str, int]) -> bool:
        used = [{leaf for leaf in leaves(holds) if isinstance(leaf, str)} for holds, _ in manifest.guards]
        return not any(name in each and not each.isdisjoint(symbols) for each in used)

    if not _fits(dims, manifest, given):
        return {**dict.fromkeys(manifest.symbols, _USUAL_SIZE), **given}  # for the model to refuse, with the cause
    if (found := search(dict(given))) is None:
        raise InputError(f"no sizes were found that {manifest.name} accepts; give some with --size, or inputs in files")
    return found


def _size(dim: DimRule, symbols: Mapping[str, int]) -> int:
    size = symbols.get("?") if dim.size is None else evaluate(dim.size, symbols)
    return min(max(_USUAL_SIZE, dim.lowest), dim.highest or 1 << 62) if size is None else size


def _array(rule: InputRule, symbols: Mapping[str, int], random: np.random.Generator) -> Array:
    """Floats are normal. Integers are 0, which is a valid index, and booleans are true."""
    shape, dtype = [_size(dim, symbols) for dim in rule.dims], dtypes.from_code(dtypes.code_of(rule.dtype))

    def values(*sizes: int) -> Array:
        drawn = np.full(sizes, dtype.kind == "b") if dtype.kind in "biu" else random.standard_normal(sizes, np.float32)
        return drawn.astype(dtype)

    strides = [step for dim in rule.dims if (step := evaluate(dim.stride, symbols)) is not None]
    if len(strides) != len(shape) or min(shape, default=0) <= 0:
        return values(*shape)
    span = 1 + sum((size - 1) * step for size, step in zip(shape, strides, strict=True))
    return np.ndarray(shape, dtype, values(span).view(np.uint8), 0, [step * dtype.itemsize for step in strides])


def make_inputs(manifest: Manifest, sizes: Mapping[str, int]) -> list[Array]:
    """In the layout that the model expects. sizes are by symbol; "?" stands for all sizes that have no name."""
    known = [*manifest.symbols, *{"?" for rule in manifest.inputs for dim in rule.dims if dim.size is None}]
    if unknown := [name for name in sizes if name not in known]:
        raise InputError(f"{manifest.name} has no dynamic size {unknown[0]!r}; it has {', '.join(known) or 'none'}")
    symbols, random = _symbols(manifest, sizes), np.random.default_rng(0)
    return [_array(rule, symbols, random) for rule in manifest.inputs]
