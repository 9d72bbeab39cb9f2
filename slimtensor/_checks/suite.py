"""The list of checks: operators from the library's table, fast paths from its switches, and copies."""

import contextlib
import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from slimtensor import cuda
from slimtensor._checks import samples
from slimtensor._checks.comparing import compare, distance
from slimtensor._core import native, operators
from slimtensor.errors import SlimTensorError
from slimtensor.tensor import Tensor, asarray, empty

_TF32_TOLERANCE = 4e-3


class Check(NamedTuple):
    kind: str
    name: str
    cases: list[Callable[[], float]]  # each gives its error, as a multiple of what is allowed


class Outcome(NamedTuple):
    kind: str
    name: str
    cases: int
    error: float
    problem: str | None  # None if it passed


def run(check: Check) -> Outcome:
    try:
        error = max((case() for case in check.cases), default=math.nan)
        problem = None if error <= 1 else "differs from the CPU" if check.cases else "has no check"
    except SlimTensorError as failure:
        error, problem = math.nan, str(failure)
    return Outcome(check.kind, check.name, len(check.cases), error, problem)


def _comparisons(chosen: samples.Samples, device: str, tolerance: float | None = None) -> list[Callable[[], float]]:
    return [partial(compare, name, sample, device, tolerance) for name, each in chosen.items() for sample in each]


def _switched(switch: Callable[[Any], None], value: int, before: int, case: Callable[[], float]) -> float:
    with contextlib.ExitStack() as stack:
        switch(value)
        stack.callback(switch, before)
        return case()


def _fast_paths(device: str) -> Iterator[Check]:
    taking = samples.of_fast_paths()
    for name, before in cuda.fast_paths().items():
        for enabled in True, False:
            switched = partial(_switched, partial(cuda.set_fast_path, name), enabled, before)
            cases = _comparisons(taking.get(name, {}), device)
            yield Check("fast path", f"{name} {'on' if enabled else 'off'}", [partial(switched, c) for c in cases])


def _tf32(device: str, known: samples.Samples) -> Iterator[Check]:
    for name, switch in ("aten::mm.out", cuda.allow_tf32), ("aten::convolution", cuda.allow_convolution_tf32):
        cases = _comparisons({name: known[name][:1]}, device, _TF32_TOLERANCE)
        yield Check("fast path", switch.__name__, [partial(_switched, switch, True, False, case) for case in cases])


def _tiles(device: str) -> Iterator[Check]:
    def assume(count: int) -> None:
        native.check(native.lib.slim_cuda_assume_multiprocessors(count))

    chosen = samples.of_tiles()
    rounded = _comparisons({"aten::convolution": chosen["aten::convolution"][:4]}, device, _TF32_TOLERANCE)
    kinds = {name: _comparisons({name: each}, device) for name, each in chosen.items()}
    kinds["aten::convolution in TF32"] = [partial(_switched, cuda.allow_tf32, True, False, case) for case in rounded]
    for name, cases in kinds.items():
        yield Check("tiles", name, [partial(_switched, assume, 1, 0, case) for case in cases])


def _copies(device: str) -> Iterator[Check]:
    source = np.random.default_rng(0).uniform(0, 100, (3, 40, 70)).astype(np.float32)

    def same(action: Callable[[Tensor], Tensor], dtype: str = "float32") -> float:
        ours, theirs = (action(asarray(source).to(dtype).to(where)).numpy() for where in (device, "cpu"))
        return distance(ours, theirs, 0)

    def through_pinned(x: Tensor) -> Tensor:
        host = empty(x.shape, x.dtype, pinned=True).copy_(x, non_blocking=True)
        return empty(x.shape, x.dtype, x.device).copy_(host, non_blocking=True)

    def on_another_stream(x: Tensor) -> Tensor:
        stream = cuda.Stream(device)
        stream.wait_stream(cuda.current_stream(device))
        with cuda.stream(stream):
            result = x.permute(2, 1, 0).contiguous()
        cuda.current_stream(device).wait_stream(stream)
        return result

    def by_graph(x: Tensor) -> Tensor:
        if x.device == "cpu":
            return x
        return Tensor.from_handle(native.result_of("AtenTensorHandle", native.lib.slim_cuda_clone_by_graph, x.handle))

    def shuffled(x: Tensor) -> Tensor:
        return x.reshape(3, 2, 2, 2, 5, 2, 5, 7).T

    actions: dict[str, Callable[[Tensor], Tensor]] = {
        "to and from the host": lambda x: x,
        "through pinned memory": through_pinned,
        "dense": Tensor.clone,
        "strided": lambda x: x[:, 1::3, 3:].contiguous(),
        "transposed": lambda x: x.permute(0, 2, 1).contiguous(),
        "broadcast": lambda x: empty(x.shape, x.dtype, x.device).copy_(x[0, :, :1]),
        "on another stream": on_another_stream,
        "by a graph": by_graph,
        "of many dimensions": lambda x: shuffled(x).contiguous(),
        "of many dimensions, converting": lambda x: empty(shuffled(x).shape, "complex128", x.device).copy_(shuffled(x)),
        "filling": lambda x: x[:, 1::2].copy_(7),
    }
    for other in {f"cuda:{index}" for index in range(cuda.device_count())} - {device}:
        actions[f"to {other}"] = partial(Tensor.to, device=other)
    for name, action in sorted(actions.items()):
        each_size = "uint8", "float16", "float32", "int64", "complex128"
        yield Check("copy", name, [partial(same, action, dtype) for dtype in each_size])
    targets = "float16", "bfloat16", "float64", "float8_e4m3fn", "complex64", "int32", "int8", "bool"
    pairs = [*(("float32", dtype) for dtype in targets), *((dtype, "float32") for dtype in targets[:2])]
    yield Check("copy", "converting", [partial(same, partial(Tensor.to, dtype=to), start) for start, to in pairs])


def checks(device: str) -> list[Check]:
    rows = operators.rows()
    known = samples.of_operators([row for row in rows if row.served["cuda"] == "native"])
    if cuda.compute_capability(device) < 80:  # where it is refused
        del known["aten::_weight_int4pack_mm"]
    through_host = {"aten::linalg_inv_ex": [samples.given(np.array([[2, 1], [1, 3]], np.float32))]}
    return [
        *_copies(device),
        Check("copy", "for an operator on the host", _comparisons(through_host, device)),
        *(Check("operator", name, _comparisons({name: each}, device)) for name, each in known.items()),
        *_fast_paths(device),
        *_tf32(device, known),
        *_tiles(device),
    ]
