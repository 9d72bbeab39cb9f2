"""What `inspect` says of one model or method."""

import math
from collections.abc import Iterable

from slimtensor._cli.output import Report
from slimtensor._runner.checking import Verdict
from slimtensor._runner.manifest import OutputRule, describe
from slimtensor._runner.options import Options
from slimtensor._runner.parts import Parts, WeightInfo


def model_report(name: str, verdict: Verdict, weights: Iterable[WeightInfo] = (), **known: object) -> Report:
    """Every kind of file gives these fields."""
    listed = [{"name": name, "dtype": dtype, "shape": shape} for name, dtype, shape, _ in weights]
    fields: Report = {"name": name, "device": None, "isa": [], "inputs": [], "outputs": None, "weights": listed}
    fields |= {"output_specs": [], "metadata": {}, "notes": [], "precision": None}
    return {**fields, **verdict._asdict(), "runnable": not verdict.problems, **known}


def described(outputs: Iterable[OutputRule]) -> list[Report]:
    return [{"name": rule.name, "dtype": rule.dtype, "shape": rule.spec().shape} for rule in outputs]


def reach_text(parts: Parts, options: Options) -> str | None:
    """None where the file does not show how its weights are used."""
    if not options.precision or parts.manifest.operands is None:
        return None
    names = set(describe({"": parts.manifest.text()}, options._replace(bounds={}))[0]["reached"])
    sizes = {weight.name: math.prod(weight.shape) for weight in parts.weights}
    share = sum(sizes[name] for name in names & sizes.keys()) / max(sum(sizes.values()), 1)
    return f"{options.precision} reaches {len(names)} of its {len(sizes)} weights, {share:.0%} of their values"
