"""What the native runner is told about a compiled library.

docs/internals/manifest.md gives the text format. Python writes it, and only the runner reads it.
"""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from slimtensor._core import dtypes
from slimtensor._core.expressions import Expression, Size, from_postfix, leaves, postfix, readable
from slimtensor._core.native import lib, listed_by
from slimtensor._runner.call_spec import CallSpec
from slimtensor._runner.options import NO_LIMIT, Options, Sources
from slimtensor.signature import Dim, InputSpec, OutputSpec

VERSION = 4


def _quoted(text: str) -> str:
    return re.sub(rb"[^\w.\-]", lambda byte: b"%%%02X" % ord(byte[0]), text.encode(errors="replace")).decode()


def _one_line(text: str) -> str:
    return "".join(letter if letter.isprintable() else "?" for letter in text)


class DimRule(NamedTuple):
    size: Expression | None  # None if only the bounds are known
    stride: Expression
    lowest: int = 0
    highest: int | None = None
    among: tuple[Expression, ...] = ()  # for a size that is not known: those of which it must be one
    stride_guessed: bool = False
    untried_below: int = 0  # a smaller size is accepted once a call has shown that it stays in bounds
    exact: bool = False  # the user chose its bounds, or export() found them

    @property
    def label(self) -> str:
        return "?" if self.size is None else readable(self.size)


class InputRule(NamedTuple):
    dtype: str
    device: str
    dims: list[DimRule]
    use: str = "any"  # or if it is known: "written", "unwritten", or "scratch" if the change is to be discarded
    name: str | None = None
    unusual_layout: bool = False  # its guessed strides are neither contiguous nor channels-last

    def spec(self) -> InputSpec:
        shape = (d.size if isinstance(d.size, int) else Dim(d.label, d.lowest, d.highest) for d in self.dims)
        stride = (d.stride if isinstance(d.stride, int) else readable(d.stride) for d in self.dims)
        return InputSpec(
            dtypes.from_code(dtypes.code_of(self.dtype)), tuple(shape), tuple(stride), self.device, self.name
        )

    def lines(self, symbols: list[str]) -> Iterator[str]:
        yield f"input {self.dtype} {self.device} {self.use}"
        yield from [f"called {_quoted(self.name)}"] if self.name else []
        yield from ["unusual-layout"] * self.unusual_layout
        for dim in self.dims:
            size = "?" if dim.size is None else postfix(dim.size, symbols)
            highest = NO_LIMIT if dim.highest is None else dim.highest
            yield f"dim {dim.label} {dim.lowest} {highest} {size} {postfix(dim.stride, symbols)}"
            yield from (f"may-be {postfix(choice, symbols)}" for choice in dim.among)
            yield from ["guessed-stride"] * dim.stride_guessed
            yield from [f"untried-below {dim.untried_below}"] * bool(dim.untried_below)
            yield from ["exact-bounds"] * dim.exact


class OutputRule(NamedTuple):
    name: str | None = None
    dtype: str | None = None
    sizes: tuple[str, ...] = ()  # as labels, if the dtype is known

    def spec(self) -> OutputSpec:
        if self.dtype is None:
            return OutputSpec(self.name, None, None)
        shape = tuple(int(size) if size.isdecimal() else size for size in self.sizes)
        return OutputSpec(self.name, dtypes.from_code(dtypes.code_of(self.dtype)), shape)


class Operand(NamedTuple):
    """A weight that operators multiply by."""

    kind: str  # "product", "convolution" or "grouped-convolution"
    dtype: str
    shape: tuple[int, ...]
    name: str


class Manifest(NamedTuple):
    name: str
    device: str
    inputs: list[InputRule]
    outputs: int
    symbols: dict[str, Expression]  # each may use those before it
    written: dict[str, bool]  # by a weight's name in the library, where it is known whether the model writes it
    cpu_features: list[str]
    output_rules: list[OutputRule]  # none, or one for each output
    guards: list[tuple[Expression, str]]  # what must not be 0, and how to say it
    teams: dict[str, int]  # the most threads that some kernels, or with "" all, have room for
    tied: dict[str, str]  # other names of weights, each with the one that the library has
    metadata: dict[str, str]
    doubts: list[str]  # sizes that cannot be checked, for which a load needs the caller's bounds
    notes: list[str]  # for inspect
    gpu: str = ""  # what its kernels were compiled for, such as sm_80
    checks_itself: bool = False  # its own checks are needed: only they know which dynamic sizes must agree
    calls: tuple[str, ...] = ()  # whole lines, for the proxy executor
    keeps_all_weights: bool = False  # none was baked into the code
    scales_weights: bool = False  # its only products of float32 weights and vectors are the weights of convolutions
    int4_layout: str = ""  # the instruction set for which libtorch packed its int4 weights
    unused: tuple[str, ...] = ()  # weights of the module that the model does not read
    partners: tuple[str, ...] = ()  # the other models of its file with which it shares state
    operands: tuple[Operand, ...] | None = None  # if it is known how the weights are used

    @staticmethod
    def empty(name: str, device: str) -> "Manifest":
        return Manifest(name, device, [], 0, {}, {}, [], [], [], {}, {}, {}, [], [])

    def named(self, call_spec: CallSpec) -> "Manifest":
        """With the names that the nesting of the call gives."""
        inputs = [rule._replace(name=name) for rule, name in zip(self.inputs, call_spec.input_names(), strict=True)]
        outputs = self.output_rules or [OutputRule()] * self.outputs
        names = list(call_spec.results.names(None))
        names = [name if name is not None and names.count(name) == 1 else None for name in names]
        return self._replace(
            inputs=inputs, output_rules=[o._replace(name=n) for o, n in zip(outputs, names, strict=True)]
        )

    def lines(self) -> Iterator[str]:
        """Without the first, which gives the version."""
        symbols = list(self.symbols)
        yield from (f"name {_one_line(self.name)}", f"device {self.device}")
        yield from [f"outputs {self.outputs}"] * bool(self.outputs)
        yield from (f"cpu-feature {feature}" for feature in self.cpu_features)
        yield from [f"gpu {self.gpu}"] if self.gpu else []
        yield from ["checks-itself"] * self.checks_itself
        yield from ["keeps-all-weights"] * self.keeps_all_weights
        yield from ["scales-weights"] * self.scales_weights
        yield from [f"int4-layout {_one_line(self.int4_layout)}"] * bool(self.int4_layout)
        yield from (f"unused {_quoted(name)}" for name in self.unused)
        for symbol, value in self.symbols.items():
            source = next((leaf.input for leaf in leaves(value) if isinstance(leaf, Size)), 0)
            yield f"symbol {symbol} {source} {postfix(value, symbols)}"
        for rule in self.inputs:
            yield from rule.lines(symbols)
        yield from (f"require {postfix(holds, symbols)} {_one_line(text)}" for holds, text in self.guards)
        for name, dtype, sizes in self.output_rules:
            yield " ".join(["output", _quoted(name) if name else "?", dtype or "?", *sizes])
        yield from (f"weight {'written' if written else 'unwritten'} {name}" for name, written in self.written.items())
        yield from (f"team {threads} {kernel}" for kernel, threads in self.teams.items())
        yield from (f"shares-state {_one_line(name)}" for name in self.partners)
        yield from ["lists-operands"] * (self.operands is not None)
        for kind, dtype, shape, name in self.operands or ():
            yield f"operand {kind} {dtype} [{','.join(map(str, shape))}] {_quoted(name)}"
        yield from self.calls
        for key, pairs in ("tied", self.tied), ("metadata", self.metadata):
            yield from (f"{key} {_quoted(name)}={_quoted(value)}" for name, value in pairs.items())
        for key, texts in ("doubt", self.doubts), ("note", self.notes):
            yield from (f"{key} {_one_line(text)}" for text in texts)

    def text(self) -> str:
        return "\n".join([f"slimtensor-manifest {VERSION}", *self.lines(), ""])

    @staticmethod
    def read(text: str) -> "Manifest":
        return Manifest.described(describe({"": text}, Options())[0]["manifest"])

    @staticmethod
    def described(fields: Mapping[str, Any]) -> "Manifest":
        """From what describe() gives."""
        names, listed = [name for name, _ in fields["symbols"]], fields["operands"]

        def value(text: str) -> Expression:
            return from_postfix(text, names)

        def dim(size: str, stride: str, least: int, most: int, among: list[str], *rest: Any) -> DimRule:
            highest = None if most == NO_LIMIT else most
            return DimRule(
                value(size) if size else None, value(stride), least, highest, tuple(map(value, among)), *rest
            )

        converted = {
            "inputs": [
                InputRule(dtype, device, [dim(*each) for each in dims], use, name or None, unusual)
                for dtype, device, dims, use, name, unusual in fields["inputs"]
            ],
            "symbols": {name: value(text) for name, text in fields["symbols"]},
            "output_rules": [
                OutputRule(n or None, dtype or None, tuple(sizes)) for n, dtype, sizes in fields["output_rules"]
            ],
            "guards": [(value(holds), text) for holds, text in fields["guards"]],
            **{key: tuple(fields[key]) for key in ("calls", "unused", "partners")},
            "operands": None if listed is False else tuple(Operand(a, b, tuple(c), d) for a, b, c, d in listed),
            **{key: dict(fields[key]) for key in ("written", "teams", "tied", "metadata")},
        }
        return Manifest._make(converted.get(key, fields[key]) for key in Manifest._fields)


def describe(texts: Mapping[str, str], options: Options, own_state: bool = True) -> Any:
    """What the runner reads in the manifests of some models, by name. It refuses the options that those rule out."""
    sources = Sources()
    for name, text in texts.items():
        sources.add(options, name, own_state, manifest=sources.text(text))
    return json.loads(listed_by(lib.slim_model_describe, sources.pointer(), len(texts))[0])


def describe_folder(path: str) -> Any:
    sources = Sources()
    sources.add(Options(), None, True, folder=sources.text(path))
    return json.loads(listed_by(lib.slim_model_describe, sources.pointer(), 1)[0])
