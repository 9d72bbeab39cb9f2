"""Tells the bound that torch leaves on a batch by choosing a method of convolution from one that the code needs.

On the CPU torch asks whether the batch is under 16, and records the answer as a bound. The package calls the same shim
either way.
"""

import re
from collections.abc import Iterable, Mapping

from slimtensor._core.expressions import Expression, evaluate
from slimtensor._formats.stock.cpp_expressions import parse_list
from slimtensor._formats.stock.kernels import kernel_bodies
from slimtensor._formats.stock.wrapper import Wrapper
from slimtensor._formats.stock.writes import split_arguments, view_origins

_THRESHOLD = 16
_CONVOLUTION = re.compile(r"aoti_torch_cpu_(?:mkldnn__)?convolution\w*\(")
_RESULT = re.compile(r'assert_size_stride\(\w+, \{([^{}\n]*)\}, [^\n"]*"torch\.ops\.\w+\._?convolution')
_LOOP = re.compile(r"for ?\(\w+ (\w+) ?=[^;]*;([^;]*);")
_ACCESS = re.compile(r"\b(\w+_ptr\d+)(?:\[| \+ )(?=(.*))")


def is_choice(wrapper: Wrapper, names: Mapping[str, Expression], symbol: str, below: int) -> bool:
    """Whether the batch of some convolution reaches the threshold just as the symbol goes above `below`."""
    if not _CONVOLUTION.search(wrapper.body):
        return False
    batches = [size for sizes in _RESULT.findall(wrapper.body) for size in parse_list(sizes, names)[:1] if size]
    return any(
        (evaluate(batch, {symbol: below}) or _THRESHOLD) < _THRESHOLD <= (evaluate(batch, {symbol: below + 1}) or 0)
        for batch in batches or [symbol]
    )


def indexes_fixed_memory(wrapper: Wrapper, sources: Iterable[str], symbol: str, fixed_inputs: Iterable[str]) -> bool:
    """Whether a kernel's index into memory that does not grow with the symbol may. Shims check their own."""
    grows = re.compile(rf"\b{symbol}\b").search
    arrays = dict(re.findall(r"int64_t (int_array_\d+)\[\] = (.*)", wrapper.body))
    made = re.findall(r"aoti_torch_empty_strided\(\d+, (\w+),.*&(\w+)_handle", wrapper.body)
    fixed = {*wrapper.weight_names, *fixed_inputs, *(name for sizes, name in made if not grows(arrays.get(sizes, "")))}
    fixed |= {view for view, origin in view_origins(wrapper).items() if origin in fixed}
    bodies = dict(kernel_bodies(sources))
    for kernel, text in re.findall(r"^ *(cpp_\w+)\((.*)\);", wrapper.body, re.MULTILINE):
        if kernel not in bodies:
            return True
        parameters, _, body = bodies[kernel].partition(")")
        given = dict(zip(re.findall(r"(\w+)\s*(?:,|$)", parameters), split_arguments(text), strict=False))
        growing = {name for name, argument in given.items() if grows(argument) and "data_ptr" not in argument}
        bounded = {name for name, argument in given.items() if not fixed.isdisjoint(re.findall(r"\w+", argument))}
        for line in body.splitlines() if growing else ():
            if loop := _LOOP.search(line):
                dependent = not growing.isdisjoint(set(re.findall(r"\w+", loop[2])) - {loop[1]})
                growing = growing | {loop[1]} if dependent else growing - {loop[1]}
            for pointer, index in _ACCESS.findall(line):
                if pointer in bounded and not growing.isdisjoint(re.findall(r"\w+", index)):
                    return True
    return False
