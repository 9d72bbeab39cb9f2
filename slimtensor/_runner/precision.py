"""Which weights a precision reaches."""

import math
from collections.abc import Sequence
from fnmatch import fnmatchcase

from slimtensor._runner.options import Options
from slimtensor._runner.parts import Library, Parts, WeightInfo
from slimtensor.errors import InputError


def _names(parts: Parts, weight: str) -> list[str]:
    return [weight, *(other for other, kept in parts.manifest.tied.items() if kept == weight)]


def reached(parts: Parts, precision: str, keep_float: Sequence[str] = ()) -> list[WeightInfo]:
    """Where the file does not show how a weight is used, its dtype and shape decide."""
    operands = parts.body.operands() if isinstance(parts.body, Library) else None

    def is_reached(weight: WeightInfo) -> bool:
        rank, narrower = len(weight.shape), precision != "bfloat16"
        is_matrix = rank in (2, 3) and weight.dtype in ("float32", *(("float16", "bfloat16") * narrower))
        is_filter = rank > 2 and weight.dtype == "float32" and weight.shape[1] > 1
        is_filter = is_filter and (
            not narrower or (weight.shape[0] >= 16 and (weight.shape[1] >= 16 or math.prod(weight.shape[1:]) >= 64))
        )
        uses = {"product", "convolution"} if operands is None else operands.get(weight.name, set())
        kept = any(fnmatchcase(name, pattern) for pattern in keep_float for name in _names(parts, weight.name))
        return not kept and ((is_matrix and "product" in uses) or (is_filter and "convolution" in uses))

    return list(filter(is_reached, parts.weights()))


def reach_text(parts: Parts, precision: str, keep_float: Sequence[str] = ()) -> str:
    found = reached(parts, precision, keep_float)
    some, every = (sum(math.prod(weight.shape) for weight in each) for each in (found, parts.weights()))
    share = f"{some / max(every, 1):.0%} of their values"
    return f"{precision} reaches {len(found)} of its {len(parts.weights())} weights, {share}"


def require_reach(models: Sequence[Parts], options: Options) -> None:
    """What the caller asks for must take effect. A model of several steps does not list its weights."""
    if not (options.precision or options.keep_float) or not all(parts.lists_weights for parts in models):
        return
    label = models[0].manifest.name
    names = [name for parts in models for weight in parts.weights() for name in _names(parts, weight.name)]
    for pattern in options.keep_float:
        if not any(fnmatchcase(name, pattern) for name in names):
            raise InputError(f"keep_float: no weight of {label} matches {pattern!r}; it has {names[:8]}")
    on_cpu = all(parts.manifest.device == "cpu" for parts in models)  # or else the runner refuses it
    if options.precision and on_cpu and not any(reached(p, options.precision, options.keep_float) for p in models):
        raise InputError(
            f"the precision {options.precision} reaches no weight of {label}. It is for the float weights of matrix "
            "products and convolutions"
        )
