"""What a package records of the calls that leave its library."""

import re
from collections.abc import Mapping, Sequence

from slimtensor._formats.calls import Assumption, Fallbacks, Node
from slimtensor._formats.stock.buffer_dtypes import dtypes_read
from slimtensor._formats.stock.cpp_expressions import parse_list
from slimtensor._formats.stock.wrapper import Wrapper

_ASSERTED = re.compile(
    r'assert_size_stride\((\w+), \{([^{}\n]*)\}, \{([^{}\n]*)\}(?:, "[^"]*", cached_torch_dtype_(\w+))?'
)
# For dim=-1, torch records these results with too many dimensions. That matters only if compiled code reads them.
_UNIQUE = re.compile(r'assert_size_stride\((\w+), [^\n"]*"torch\.ops\.aten\.unique_(?:consecutive|dim)\.')
_SHIM_CALL = re.compile(r"\b(aoti_torch_\w+)\((.*&\w+_handle.*)")


def read_fallbacks(
    wrapper: Wrapper, nodes: Sequence[Node], names: Mapping[str, str], layouts: Mapping[str, Assumption]
) -> Fallbacks:
    """layouts are known from elsewhere."""
    assumptions = {
        buffer: Assumption(parse_list(sizes, names), parse_list(strides, names), dtype or None)
        for buffer, sizes, strides, dtype in _ASSERTED.findall(wrapper.body)
    } | dict(layouts)
    read = dtypes_read(wrapper)
    for buffer in _UNIQUE.findall(wrapper.body):
        if buffer not in read and f"reinterpret_tensor_wrapper({buffer}," not in wrapper.body:
            assumptions.pop(buffer, None)
    for buffer, dtype in read.items():
        assumed = assumptions.get(buffer, Assumption(None, [], None))
        assumptions[buffer] = assumed._replace(dtype=assumed.dtype or dtype)
    shim_results: dict[str, list[list[str]]] = {}
    for shim, arguments in _SHIM_CALL.findall(wrapper.body):
        shim_results.setdefault(shim, []).append(re.findall(r"&(\w+)_handle", arguments))
    return Fallbacks(nodes, assumptions, shim_results)
