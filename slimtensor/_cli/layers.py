"""A profile by layer, and as a trace."""

import json
import math
import re
import statistics
from collections.abc import Iterator, Sequence

from slimtensor._cli.output import Report, table
from slimtensor._core.profiling import TimedCall
from slimtensor._core.staging import replacing

_MOST_LISTED = 25


def _shapes(call: TimedCall) -> tuple[list[tuple[int, ...]], tuple[int, ...]]:
    """Of its arguments, and of its result. One that has no result of its own writes an argument."""
    given = [each.shape for each in call.operands if not each.is_result]
    results = [each.shape for each in call.operands if each.is_result]
    if results or not given:
        return given, results[0] if results else ()
    return (given[1:], given[0]) if "pointwise" in call.name else (given[:-1], given[-1])


def _operations(call: TimedCall) -> int | None:
    """Two for each multiply-add of the plain formula, whatever method the kernel takes."""
    given, result = _shapes(call)
    if "conv" in call.name and "transpose" not in call.name:
        weight = [shape for shape in given if len(shape) > 2][-1]
        return 2 * math.prod(result) * math.prod(weight[1:])
    if "attention" in call.name and len(given) > 2:
        return 4 * math.prod(given[0]) * given[1][-2]
    if "linear" in call.name and "bilinear" not in call.name:
        return 2 * math.prod(result) * given[0][-1]
    return 2 * math.prod(result) * given[-1][-2] if re.search(r"(?<!pack_)mm(_out)?$", call.name) else None


def layers(calls: Sequence[TimedCall]) -> list[Report]:
    """A row for each operator with its weight and shapes, the slowest first."""
    groups: dict[object, list[TimedCall]] = {}
    for call in calls:
        groups.setdefault(call[:2], []).append(call)
    rows = []
    for group in sorted(groups.values(), key=lambda group: -sum(call.nanoseconds for call in group)):
        call, nanoseconds = group[0], statistics.median(call.nanoseconds for call in group)
        weights = sorted((each for each in call.operands if each.weight), key=lambda each: -len(each.shape))
        (given, result), operations = _shapes(call), _operations(call) if call.operands else None
        rows.append(
            {
                "operator": re.sub(r"^aoti_torch_(cpu|cuda)?_*", "", call.name),
                "weight": weights[0].weight if weights else None,
                "inputs": given,
                "output": result if call.operands else None,
                "ms": nanoseconds / 1e6,
                "gflops": operations / max(nanoseconds, 1) if operations else None,
            }
        )
    return rows


def layer_lines(rows: Sequence[Report]) -> Iterator[str]:
    def shapes(row: Report) -> str:
        texts = ["x".join(map(str, shape)) for shape in row["inputs"] if len(shape) > 1]
        return "" if row["output"] is None else f"{', '.join(texts)} -> {'x'.join(map(str, row['output']))}"

    listed = [
        (
            f"{row['ms']:11.4f}",
            f"{row['gflops']:7.1f}" if row["gflops"] else "",
            row["weight"] or row["operator"],
            shapes(row),
        )
        for row in rows[:_MOST_LISTED]
    ]
    yield from table([("ms per call", "GFLOP/s", "layer", "shapes"), *listed])
    yield from ["... (--json lists all)"] * (len(rows) > _MOST_LISTED)


def write_trace(path: str, calls: Sequence[TimedCall]) -> None:
    """In Chrome's trace format, whose times are microseconds."""
    first = min((call.start for call in calls), default=0)
    events = [
        {
            "name": call.name,
            "ph": "X",
            "pid": 0,
            "tid": call.thread,
            "ts": (call.start - first) / 1e3,
            "dur": call.nanoseconds / 1e3,
            "args": {
                "shapes": [each.shape for each in call.operands],
                "weights": [each.weight for each in call.operands if each.weight],
            },
        }
        for call in calls
    ]
    with replacing(path) as file:
        file.write(json.dumps({"traceEvents": events}).encode())
