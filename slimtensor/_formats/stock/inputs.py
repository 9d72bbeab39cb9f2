"""The rules for a stock package's inputs, gathered from the checks that its wrapper.cpp holds but does not run."""

import re
from collections.abc import Iterable, Mapping, Sequence

from slimtensor._core import dtypes
from slimtensor._core.expressions import Expression, Operation, Size, evaluate, leaves, product, value_at
from slimtensor._formats.stock.batch_bounds import indexes_fixed_memory, is_choice
from slimtensor._formats.stock.cpp_expressions import parse_list
from slimtensor._formats.stock.wrapper import WAY_OUT, Wrapper
from slimtensor._runner.manifest import DimRule, InputRule, Manifest
from slimtensor.errors import FormatError, UnsupportedError

_CONDITION = re.compile(r"\bif \((.*)\) \{")
_FIXED = re.compile(r"(\d{1,18})L? != \w+_(size|stride)\[(\d{1,2})\]")
_BOUND = re.compile(r"\w+_size\[(\d{1,2})\] ([<>]) (\d{1,19})L?")
_TYPE = re.compile(r"\w+_expected_(dtype|device_type) != \w+")
_ASSIGNED = re.compile(r"^ {4}int64_t (\w+) = (.*);$", re.MULTILINE)
_ASSERTED = re.compile(r'assert_size_stride\((\w+), \{([^{}\n]*)\}, \{([^{}\n]*)\}, "input"')
_STRIDE_READ = re.compile(r"int64_t (\w+) = (\w+?)(?:_stride|\.strides\(\))\[(\d{1,2})\];")
_NO_LIMIT = (1 << 63) - 2  # torch's own word for none

Bounds = tuple[int | None, int | None]


class _Input:
    """What check_input_N gives: the dtype, the bounds, and the sizes and strides that are fixed."""

    def __init__(self, index: int, check: str) -> None:
        dtype = re.search(r"_expected_dtype = (?:aoti_torch|cached_torch)_dtype_(\w+)", check)
        if not dtype or dtype[1] not in dtypes.NAMES:
            raise FormatError(f"its wrapper.cpp gives no known dtype for input {index}")
        device = re.search(r"_expected_device_type = (\d+)", check)
        self.index, self.dtype = index, dtype[1]
        self.device = None if not device else "cpu" if device[1] == "0" else "cuda"
        self.sizes: dict[int, Expression] = {}
        self.among: dict[int, tuple[Expression, ...]] = {}
        self.strides: dict[int, Expression] = {}
        self.free: set[int] = set()  # the strides that the model reads, and so may be anything
        self.bounds: dict[tuple[int, str], int] = {}
        for condition in _CONDITION.findall(check):
            if found := _FIXED.fullmatch(condition):
                (self.sizes if found[2] == "size" else self.strides)[int(found[3])] = int(found[1])
            elif found := _BOUND.fullmatch(condition):
                self.bounds[int(found[1]), found[2]] = int(found[3])
            elif not _TYPE.fullmatch(condition):
                raise UnsupportedError(f"its check of input {index}, `{condition[:80]}`, is not understood; {WAY_OUT}")
        self.rank = 1 + max((*self.sizes, *self.strides, *(dim for dim, _ in self.bounds)), default=-1)

    def bounds_of(self, dim: int) -> tuple[int, int | None]:
        highest = self.bounds.get((dim, ">"), _NO_LIMIT)
        return self.bounds.get((dim, "<"), 0), None if highest >= _NO_LIMIT else highest

    def size(self, dim: int) -> Expression:
        return self.sizes.get(dim, Size(self.index, dim))

    def dense(self, order: Iterable[int]) -> dict[int, Expression]:
        """The strides for dimensions in this order, the innermost first."""
        strides: dict[int, Expression] = {}
        stride: Expression = 1
        for dim in order:
            strides[dim], stride = stride, product(stride, self.size(dim))
        return strides

    def could_be(self, strides: Mapping[int, Expression]) -> bool:
        """Whether these agree with what is recorded: a stride that is not recorded is not fixed."""
        return all(
            strides[dim] == self.strides[dim] if isinstance(self.strides.get(dim), int) else not isinstance(stride, int)
            for dim, stride in strides.items()
            if self.sizes.get(dim) != 1
        )

    def guess_strides(self) -> tuple[set[int], bool]:
        """Fills in those that are not recorded. Returns those in doubt, and whether the layout is unusual."""
        missing = [dim for dim in reversed(range(self.rank)) if dim not in self.strides]
        contiguous = list(reversed(range(self.rank)))
        usual = [contiguous, *([[1, *contiguous[:-2], 0]] if self.rank in (4, 5) else [])]
        likely = next(filter(self.could_be, map(self.dense, usual)), None) if missing else {}
        if likely is not None:
            self.strides = likely | self.strides
        else:  # they continue a dense layout outwards from the fixed ones

            def outerness(dim: int) -> tuple[int, int]:
                size = self.sizes.get(dim)
                return value_at(self.strides[dim], 2) or 0, size if isinstance(size, int) else 1 << 63

            outermost = max(self.strides, key=outerness, default=None)
            stride = 1 if outermost is None else product(self.strides[outermost], self.size(outermost))
            for dim in missing:
                self.strides[dim], stride = stride, product(stride, self.size(dim))
        unknown = {dim for dim in missing if self.sizes.get(dim) != 1 and dim not in self.free}
        # One stride has only one place in a dense layout, unless the model shows that the example was not dense.
        doubtful = unknown if len(unknown) > 1 or self.free else set()
        return doubtful, bool(doubtful) and (likely is None or bool(self.free))

    def rule(self, device: str, written: bool | None, batches: Mapping[str, Bounds]) -> InputRule:
        """batches are the symbols that some input's first size has, each with the bounds that its code can take."""
        doubtful, unusual = self.guess_strides()
        dims = []
        for dim in range(self.rank):
            size, (lowest, highest) = self.sizes.get(dim), self.bounds_of(dim)
            recorded = lowest = lowest if isinstance(size, int) else max(lowest, 1)  # kernels may divide by it
            symbols = {leaf for leaf in leaves(size or 0) if isinstance(leaf, str)}
            if size is not None and len(symbols) == 1 and symbols <= batches.keys():
                least, most = (None if end is None else value_at(size, end) for end in batches[symbols.pop()])
                lowest, highest = max(min(lowest, least or lowest), 1), most
            elif size is None and (dim, lowest) == (0, 2):
                lowest = 1
            among, untried = self.among.get(dim, ()), recorded if lowest < recorded else 0
            dims.append(DimRule(size, self.strides[dim], lowest, highest, among, dim in doubtful, untried))
        use = "any" if written is None else "written" if written else "unwritten"
        return InputRule(self.dtype, self.device or device, dims, use, unusual_layout=unusual)


def read_inputs(wrapper: Wrapper, manifest: Manifest, writes: Mapping[str, bool], kernels: Sequence[str]) -> Manifest:
    """Adds the rule of each input, and the symbols that the rules use. kernels are the sources of those for the CPU."""
    inputs = {
        name: _Input(index, wrapper.section(f"static void check_input_{index}(", "\n}"))
        for index, name in enumerate(wrapper.input_names)
    }
    symbols, names = _read_symbols(wrapper.body, inputs)
    for name, sizes, strides in _ASSERTED.findall(wrapper.body):
        if name in inputs:
            for known, text in ((inputs[name].sizes, sizes), (inputs[name].strides, strides)):
                parsed = parse_list(text, names)
                inputs[name].rank = max(inputs[name].rank, len(parsed))
                known.update((dim, value) for dim, value in enumerate(parsed) if value is not None)
    by_index = list(inputs.values())
    bounded: dict[Expression, Bounds] = {}
    for name, value in symbols.items():
        if found := _solved_for_size(value, name):
            (index, dim), size = found
            by_index[index].sizes.setdefault(dim, size)
            least, most = (
                None if end is None else evaluate(value, {str(found[0]): end}) for end in by_index[index].bounds_of(dim)
            )
            bounded[name] = least, most
    for given in by_index:
        bounded.update((size, given.bounds_of(dim)) for dim, size in given.sizes.items() if not isinstance(size, int))
    for name, given in inputs.items():
        is_used = len(re.findall(rf"\b{name}\b(?!\.reset\(\))", wrapper.body)) > 1
        unchecked = [dim for dim in range(given.rank) if dim not in given.sizes and not _match(given, dim, bounded)]
        if is_used and unchecked:
            where = f"size {' and '.join(map(str, unchecked))} of input {given.index}"
            manifest.doubts.append(
                f"it does not record what {where} must be; {WAY_OUT}. If you will see to that size yourself, load it "
                f"with bounds={{({given.index}, {unchecked[0]}): (LEAST, MOST)}}"
            )

    def symbols_of(sizes: Iterable[Expression]) -> set[str]:
        return {leaf for size in sizes for leaf in leaves(size) if isinstance(leaf, str)}

    batches: dict[str, Bounds] = {}
    for symbol in symbols_of(given.sizes.get(0, 0) for given in by_index) & bounded.keys():
        least, most = bounded[symbol]
        if least and least > 2 and is_choice(wrapper, names, symbol, least - 1):
            least = 2
        if most and is_choice(wrapper, names, symbol, most):
            fixed = [name for name, given in inputs.items() if symbol not in symbols_of(given.sizes.values())]
            most = most if indexes_fixed_memory(wrapper, kernels, symbol, fixed) else None
        # Export compiles as if no dynamic size were 1, and records 2 as the least, but a batch of 1 is mostly right.
        batches[symbol] = 1 if least == 2 else least, most
    rules = [given.rule(manifest.device, writes.get(name), batches) for name, given in inputs.items()]
    return manifest._replace(inputs=rules, symbols=symbols)


def _read_symbols(body: str, inputs: Mapping[str, _Input]) -> tuple[dict[str, Expression], dict[str, Expression]]:
    """The symbols that come from input sizes, and the meaning of every name that their definitions use."""
    prologue = re.sub(r"\.sizes\(\)\[", "_size[", body.partition("inputs.clear();")[0])
    names: dict[str, Expression] = {}
    for name, dim in re.findall(r"\b(\w+)_size\[(\d{1,2})\]", prologue):
        if name in inputs:
            inputs[name].rank = max(inputs[name].rank, int(dim) + 1)
            names[f"{name}_size[{dim}]"] = Size(inputs[name].index, int(dim))
    for _, name, dim in _STRIDE_READ.findall(prologue):
        if name in inputs:
            inputs[name].free.add(int(dim))
    symbols: dict[str, Expression] = {}
    for name, text in _ASSIGNED.findall(prologue):
        value = next(iter(parse_list(text, names)), None)
        if value is None:
            continue
        if re.fullmatch(r"[su]\d+", name) and any(isinstance(leaf, Size) for leaf in leaves(value)):
            symbols[name], names[name] = value, name
        elif isinstance(value, (str, Size)):
            names[name] = value
    return symbols, names


def _solved_for_size(value: Expression, result: Expression) -> tuple[Size, Expression] | None:
    """From s = (size - 1) / 8 it gives size = 8*s + 1, which also says that the division leaves nothing over."""
    if isinstance(value, Size):
        return value, result
    if not isinstance(value, Operation):
        return None
    operator, unknown, known = value
    if operator == "+" and not any(isinstance(leaf, Size) for leaf in leaves(unknown)):
        unknown, known = known, unknown
    if operator not in "+-/" or any(isinstance(leaf, Size) for leaf in leaves(known)):
        return None
    if operator == "+" and isinstance(known, int) and known < 0:
        operator, known = "-", -known
    undone = product(known, result) if operator == "/" else Operation("+" if operator == "-" else "-", result, known)
    return _solved_for_size(unknown, undone)


def _match(given: _Input, dim: int, bounded: Mapping[Expression, Bounds]) -> bool:
    """A dynamic size that defines no symbol and is asserted nowhere must be one of those that have its bounds."""
    alike = [size for size, bounds in bounded.items() if bounds == given.bounds_of(dim)]
    if len(alike) == 1:
        (given.sizes[dim],) = alike
    else:
        given.among[dim] = tuple(alike)
    return bool(alike)
