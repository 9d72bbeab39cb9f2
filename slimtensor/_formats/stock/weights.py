"""The weights that a wrapper.cpp lists."""

import re
from collections import Counter
from collections.abc import Mapping

from slimtensor._formats.pt2.weights import WeightSpec
from slimtensor._formats.stock.wrapper import Wrapper
from slimtensor.errors import FormatError


def read_specs(wrapper: Wrapper) -> dict[str, WeightSpec]:
    """Without those that the model computes from others."""
    fields: dict[str, dict[str, str]] = {}
    for index, field, value in re.findall(r"constants_info_\[(\d+)\]\.(\w+) = (.*);", wrapper.constructor):
        fields.setdefault(index, {})[field] = value
    try:
        specs = [_spec(given) for given in fields.values() if given["from_folded"] != "true"]
    except (KeyError, ValueError) as error:
        raise FormatError(f"its wrapper.cpp does not describe a weight: {error!r}") from None
    # Inductor gives several of the weights that it packs one name. Each then goes by its name in the library.
    uses = Counter(spec.name for spec in specs if wrapper.holds_weights)
    specs = [spec._replace(name=spec.own_name) if uses[spec.name] > 1 else spec for spec in specs]
    return {spec.name: spec for spec in specs}


def _spec(fields: Mapping[str, str]) -> WeightSpec:
    shape, stride = (tuple(map(int, re.findall(r"\d+", fields[key]))) for key in ("shape", "stride"))
    names = (fields[key].strip('"') for key in ("original_fqn", "name"))
    dtype, on_cpu = re.sub(r".*_dtype_|\W", "", fields["dtype"]), "cpu" in fields.get("device_type", "")
    return WeightSpec(next(names), next(names), dtype, shape, stride, on_cpu, "::Parameter" in fields["type"])
