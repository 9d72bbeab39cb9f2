"""What a compiled model takes and gives, from the exported program and from the graph that Inductor lowered."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import sympy
import torch
from torch.export.graph_signature import ConstantArgument, InputKind
from torch.utils._python_dispatch import is_traceable_wrapper_subclass
from torch.utils._sympy.value_ranges import bound_sympy

from slimtensor._core.expressions import Expression, Operation, Size, evaluate, leaves, product, readable
from slimtensor._export.compiling import Compiled
from slimtensor._export.symbolic import NotExpressible, convert, linear
from slimtensor._export.tracing import Traced
from slimtensor._formats.calls import Assumption
from slimtensor._formats.pt2.record import Contents
from slimtensor._formats.pt2.weights import WeightSpec
from slimtensor._formats.stock.reading import Known
from slimtensor._runner.call_spec import CallSpec
from slimtensor._runner.manifest import DimRule, InputRule, Manifest, OutputRule
from slimtensor._runner.options import NO_LIMIT
from slimtensor._runner.weights import FOLDED
from slimtensor.errors import UnsupportedError

_PLAIN = (type(None), bool, int, float, str)


def _end(value: Any) -> int | None:
    return int(value) if isinstance(value, (int, sympy.Integer)) and value < NO_LIMIT - 1 else None


def _dtype(node: Any) -> str:
    return str(node.get_dtype()).removeprefix("torch.")


class Description:
    """Its bounds are the caller's, until comparing finds the smallest sizes that really work."""

    def __init__(
        self,
        traced: Traced,
        compiled: Compiled,
        stock: Contents,
        features: list[str],
        keeps_tiny: bool,
        aliases: Mapping[str, str],
    ) -> None:
        program, graph, weights = traced.program, compiled.graph, stock.specs
        self._graph, self._env, self._features = graph, graph.sizevars.shape_env, features
        self._base, self._scales_weights = stock.manifest, compiled.scales_weights
        self._results = compiled.results
        self.call_spec = _call_spec(program, stock.call_spec)
        self._inputs = list(graph.graph_inputs.items())
        if len(self._inputs) != len(self.call_spec.positions):
            raise UnsupportedError("only tensors can be dynamic; pass a number that varies as a 0-d tensor")
        self._mutated = {*graph.mutated_buffers, *graph.mutated_inputs}
        self.state = [
            name
            for name, spec in weights.items()
            if spec.own_name in self._mutated or self._base.written.get(spec.own_name)
        ]
        self._tied = _tied(program, weights)
        self._tied |= {new: self._tied.get(own, own) for new, own in aliases.items() if own in {*weights, *self._tied}}
        self._keeps_all = keeps_tiny and _keeps_all(program, weights)
        self._unused = [n for n in _unused(program, self._keeps_all) if n not in weights and n not in self._tied]
        self._unused += [new for new, own in aliases.items() if own in self._unused]
        self.unchecked: list[str] = []  # what keeps the package from being as the caller asked
        self._notes: list[str] = []

        self._names: dict[Any, str] = {}  # of torch's symbols
        self.symbols: dict[str, Expression] = {}
        self.bounds: dict[str, tuple[int, int | None]] = {}
        self.unnamed: set[str] = set()  # the sizes whose least is torch's 2, and not the caller's choice
        self._find_symbols(program, traced.least_sizes)
        self._guards = list(self._find_guards())
        _require_still_dynamic(program, self._simple)

    def _simple(self, value: Any) -> Any:
        return self._env.replace(sympy.sympify(value))

    def _sizes(self, node: Any) -> list[Any]:
        return list(map(self._simple, node.get_size()))

    def _find_symbols(self, program: Any, least_sizes: Mapping[str, int]) -> None:
        declared = {self._simple(symbol): found for symbol, found in program.range_constraints.items()}
        places = [(i, d, size) for i, (_, node) in enumerate(self._inputs) for d, size in enumerate(self._sizes(node))]
        input_names = self.call_spec.input_names()
        for index, dim, size in sorted(places, key=lambda place: not place[2].is_Symbol):
            symbol = next(iter(size.free_symbols), None)
            if len(size.free_symbols) != 1 or symbol in self._names or (terms := linear(size, symbol)) is None:
                continue
            name = self._given_name(symbol)
            if name is None:
                name = re.sub(r"\W", "_", f"{input_names[index] or f'input{index}'}_{dim}")
                self.unnamed.add(name)
            while name in self.symbols:
                name += "_"
            value: Expression = Size(index, dim) if terms[1] == 0 else Operation("-", Size(index, dim), terms[1])
            self._names[symbol], self.symbols[name] = name, value if terms[0] == 1 else Operation("/", value, terms[0])
            final = self._env.var_to_range[symbol]
            least = _end(final.lower) or 0
            if least <= 2 and symbol in declared:  # torch reasons as if no size were 0 or 1
                least = min(least, least_sizes.get(name, _end(declared[symbol].lower) or 0))
            # One that the caller left to torch is tried from 1, also where its least only follows from those of others.
            guards = [used for guard in self._env.guards if symbol in (used := self._simple(guard.expr).free_symbols)]
            assumed = least == 2 or (least > 2 and guards and {symbol} not in guards)
            self.bounds[name] = 1 if name in self.unnamed and assumed else least, _end(final.upper)
            asked = declared.get(symbol) if name not in self.unnamed else None
            if asked and (least > max(asked.lower, 2) or (_end(asked.upper) and final.upper < asked.upper)):
                self.unchecked.append(
                    f"Inductor compiled it only for {name} from {least} to {final.upper}; give its Dim those bounds"
                )
        for index, (_, node) in enumerate(self._inputs):
            self._find_free_strides(index, node)

    def _given_name(self, symbol: Any) -> str | None:
        """That of the Dim which the symbol came from."""
        names = []
        for other, sources in self._env.var_to_sources.items():
            if self._simple(other).free_symbols == {symbol}:
                keys = (source.name() if callable(source.name) else source.name for source in sources)
                names += [self._env.source_name_to_debug_name.get(key, "") for key in keys]
        return next((found[0] for name in names if (found := re.search(r"[^\W\d]\w*", name))), None)  # as in "2*k"

    def _find_free_strides(self, index: int, node: Any) -> None:
        """The model reads a stride that no size gives, so it gets the one that leaves no gap."""
        pairs = zip(map(self._simple, node.get_stride()), self._sizes(node), strict=True)
        extent: Expression = 1
        example = self._env.backed_var_to_val if hasattr(self._env, "backed_var_to_val") else self._env.var_to_val
        for stride, size in sorted(pairs, key=lambda pair: pair[0].xreplace(example)):
            if stride.is_Symbol and stride not in self._names:
                self._names[stride] = name = f"stride{len(self.symbols)}"
                self.symbols[name] = extent
            if stride != 0:
                extent = product(self._convert(stride, index), self._convert(size, index))

    def _convert(self, value: Any, index: int) -> Expression:
        try:
            return convert(self._simple(value), self._names)
        except NotExpressible:
            raise UnsupportedError(
                f"input {index} has the size or stride {value}, which cannot be recorded; "
                "make its example contiguous, and its sizes Dims"
            ) from None

    def _find_guards(self) -> Iterator[tuple[Expression, str]]:
        """Those that hold for all sizes from 2 up say only that torch did not think of 0 and 1."""
        readable_names = {symbol: sympy.Symbol(name) for symbol, name in self._names.items()}
        for guard in dict.fromkeys(self._simple(guard.expr) for guard in self._env.guards):
            if not guard.free_symbols or not guard.free_symbols <= self._names.keys() or self._always(guard):
                continue
            strides = {symbol for symbol in guard.free_symbols if self._names[symbol] not in self.bounds}
            if strides and isinstance(guard, sympy.Ne):  # code for any stride suits one that leaves no gap too
                continue
            text = _guard_text(guard.xreplace(readable_names))
            try:
                yield convert(guard, self._names), text
            except NotExpressible:
                self.unchecked.append(f"it assumes that {text}, which slimtensor cannot check")

    def leave_unchecked(self) -> None:
        """The caller's bounds stand, but for a 0, which a Dim has unless it is given another."""
        self.bounds = {name: (max(least, 1), most) for name, (least, most) in self.bounds.items()}
        self._notes = [
            *self.unchecked,
            "it was not compared with eager mode; if it needs a size of 2, 1 goes out of bounds",
        ]

    def _always(self, guard: Any) -> bool:
        try:
            return bool(bound_sympy(guard, self._env.var_to_range).lower == sympy.true)
        except (AttributeError, AssertionError, KeyError, NotImplementedError, TypeError):
            return False

    def example_sizes(self, shapes: Sequence[Sequence[int]]) -> dict[str, int]:
        sizes = {str(Size(index, dim)): size for index, shape in enumerate(shapes) for dim, size in enumerate(shape)}
        return {name: evaluate(self.symbols[name], sizes) or 0 for name in self.bounds}

    def allows(self, sizes: Mapping[str, int]) -> bool:
        return all(evaluate(holds, sizes) != 0 for holds, _ in self._guards)

    def _dim(self, size: Expression, stride: Expression) -> DimRule:
        used = [leaf for leaf in leaves(size) if isinstance(leaf, str)]
        if len(set(used)) != 1 or used[0] not in self.bounds:
            return DimRule(size, stride)
        least, most = (None if end is None else evaluate(size, {used[0]: end}) for end in self.bounds[used[0]])
        return DimRule(size, stride, max(least or 0, 0), None if most is None or most >= NO_LIMIT else most)

    def _input(self, index: int) -> InputRule:
        name, node = self._inputs[index]
        layout = zip(node.get_size(), node.get_stride(), strict=True)
        dims = [self._dim(self._convert(size, index), self._convert(stride, index)) for size, stride in layout]
        seen = self._base.inputs[index].use
        use = seen if seen in ("written", "scratch") else "written" if name in self._mutated else "unwritten"
        return InputRule(_dtype(node), node.get_device().type, dims, use)

    def _if_known(self, values: Sequence[Any]) -> Iterator[Expression | None]:
        """One that depends on the data is None."""
        for value in values:
            try:
                yield convert(self._simple(value), self._names)
            except NotExpressible:
                yield None

    def _output(self, node: Any) -> OutputRule:
        if not node.has_tensor_output():
            return OutputRule()
        sizes = self._if_known(node.get_size())
        return OutputRule(None, _dtype(node), tuple("?" if size is None else readable(size) for size in sizes))

    def manifest(self) -> Manifest:
        manifest = Manifest.empty("", self._base.device)._replace(
            inputs=list(map(self._input, range(len(self._inputs)))),
            outputs=self._base.outputs,
            output_rules=list(map(self._output, self._graph.graph_outputs)),
            symbols=self.symbols,
            guards=self._guards,
            tied=self._tied,
            unused=tuple(self._unused),
            keeps_all_weights=self._keeps_all,
            scales_weights=self._scales_weights,
            cpu_features=self._features,
            notes=self._notes,
        )
        return manifest.named(self.call_spec)

    def known(self) -> Known:
        layouts = {
            name: Assumption(
                list(self._if_known(node.get_size())), list(self._if_known(node.get_stride())), _dtype(node)
            )
            for name, node in self._results.items()
        }
        return Known(self.manifest(), self.call_spec, self.state, layouts=layouts)


def _guard_text(guard: Any) -> str:
    signs = {"Equality": "==", "Unequality": "!="}
    sign = signs.get(type(guard).__name__)
    return re.sub(
        r"(?:Python)?Mod\(([^(),]+), (\w+)\)", r"(\1) % \2", f"{guard.lhs} {sign} {guard.rhs}" if sign else str(guard)
    )


def _call_spec(program: Any, stock: CallSpec) -> CallSpec:
    given = [spec.arg for spec in program.graph_signature.input_specs if spec.kind == InputKind.USER_INPUT]
    baked = {at: arg.value for at, arg in enumerate(given) if isinstance(arg, ConstantArgument)}
    names = program.module_call_graph[0].signature.forward_arg_names or []
    count = len(stock.args.children)
    return CallSpec(
        stock.args,
        stock.kwargs,
        stock.results,
        [at for at in range(len(given)) if at not in baked],
        constants={at: value for at, value in baked.items() if isinstance(value, _PLAIN)},
        parameters=names[:count] if len(names) >= count else (),
    )


def _tied(program: Any, weights: Mapping[str, WeightSpec]) -> dict[str, str]:
    """The other names of each weight that the library has."""
    groups: dict[object, list[str]] = {}
    for name, value in {**program.state_dict, **program.constants}.items():
        if type(value) in (torch.Tensor, torch.nn.Parameter) and value.numel():
            place = value.untyped_storage()._cdata, value.storage_offset(), value.shape, value.stride(), value.dtype
            groups.setdefault(place, []).append(name)
    kept = {
        name: next((other for other in names if other in weights), None) for names in groups.values() for name in names
    }
    return {name: other for name, other in kept.items() if other is not None and name not in weights}


def _keeps_all(program: Any, weights: Mapping[str, WeightSpec]) -> bool:
    """Whether a weight of the module that the library lacks is one that the model does not read."""
    own = {**program.state_dict, **program.constants}
    folded = any(FOLDED.fullmatch(name) for name in weights.keys() - own.keys())
    return not folded and not any(map(is_traceable_wrapper_subclass, own.values()))


def _unused(program: Any, keeps_all: bool) -> list[str]:
    """The names that may be unused: all of them, or else those that no operator takes."""
    read = {node.name for node in program.graph.nodes if node.op == "placeholder" and node.users}
    used = {spec.target for spec in program.graph_signature.input_specs if spec.arg.name in read}
    own = {**program.state_dict, **program.constants}
    taken = {id(own[name]) for name in used & own.keys()}
    return [name for name, value in own.items() if keeps_all or id(value) not in taken]


def _require_still_dynamic(program: Any, simple: Any) -> None:
    if fixed := [symbol for symbol in program.range_constraints if not simple(symbol).free_symbols]:
        raise UnsupportedError(
            f"Inductor compiled a dynamic size as the example's {simple(fixed[0])}, so no other would be right. "
            "Export it without max_autotune, or with that size fixed"
        )
