"""What `inspect` says of one model or method."""

from collections.abc import Iterable

from slimtensor._cli.output import Report
from slimtensor._runner.checking import Verdict
from slimtensor._runner.manifest import OutputRule
from slimtensor._runner.parts import WeightInfo


def model_report(name: str, verdict: Verdict, weights: Iterable[WeightInfo] = (), **known: object) -> Report:
    """Every kind of file gives these fields."""
    listed = [{"name": name, "dtype": dtype, "shape": shape} for name, dtype, shape, _ in weights]
    fields: Report = {"name": name, "device": None, "isa": [], "inputs": [], "outputs": None, "weights": listed}
    fields |= {"output_specs": [], "metadata": {}, "notes": [], "precision": None}
    return {**fields, **verdict._asdict(), "runnable": not verdict.problems, **known}


def described(outputs: Iterable[OutputRule]) -> list[Report]:
    return [{"name": rule.name, "dtype": rule.dtype, "shape": rule.spec().shape} for rule in outputs]
