"""Which weights and inputs a model writes. Kernels write through raw pointers, so only the source can tell."""

import re
from itertools import zip_longest

from slimtensor.pt2.wrapper import Wrapper

_WRITTEN = re.compile(r"\((?!const )[\w:<> ]+\*\)\((\w+)\.data_ptr\(\)\)")
# Operators that return no view of an argument, and write none but the first of an `_out` form.
_PURE = (
    r"mm|addmm|bmm|baddbmm|_int_mm|_addmm_activation|_weight_int8pack_mm|convolution|_scaled_dot_product\w+|"
    r"mkldnn\w+[^\W_]|_linear_pointwise\w*|_mkl_linear|"
    r"_embedding_bag\w*|index_Tensor|cumsum|sort\w*|topk|\w*pool\w+|clone\w*|item_\w+"
)
_READS = [
    re.compile(r'//.*|"(?:[^"\\\n]|\\.)*"'),
    re.compile(r"auto&? \w+ = (?:constants_->at|std::move\(inputs\[).*"),
    re.compile(r"\(const [\w:<> ]+\*\)\(\w+\.data_ptr\(\)\)"),
    re.compile(r"if \(\(reinterpret_cast<std::uintptr_t>\(\w+\.data_ptr\(\)\) &[^}]*}"),  # copies a misaligned input
    re.compile(r"assert_size_stride\(\w+"),
    re.compile(rf"aoti_torch_(?:cpu_|cuda_)?(?:{_PURE})(?<!_out)\(.*"),
]
_FIRST_WRITTEN = re.compile(rf"aoti_torch_(?:cpu_|cuda_)?(?:(?:{_PURE})_out|mkldnn\w+_|copy_)\(([^,]*),.*")
_LAUNCH = re.compile(r"\b(call_\w+)\((.*)\);")
_READ_PARAMETER = re.compile(r"in_ptr\d+|arg_[A-Z]\w*")  # Inductor's names for what its kernels only read
_USE = re.compile(r"\b([A-Za-z_]\w*)\b(?!\.(?:reset|sizes|strides)\(\))")


def _split_arguments(text: str) -> list[str]:
    arguments, depth = [""], 0
    for letter in text:
        depth += (letter in "({") - (letter in ")}")
        if letter == "," and depth == 0:
            arguments.append("")
        else:
            arguments[-1] += letter
    return arguments


def _without_kernel_reads(text: str, parameters: dict[str, list[str]]) -> str:
    def others(launch: re.Match[str]) -> str:
        pairs = zip_longest(parameters.get(launch[1], ()), _split_arguments(launch[2]), fillvalue="")
        return " ".join(argument for name, argument in pairs if not _READ_PARAMETER.fullmatch(name))

    return _LAUNCH.sub(others, text)


def find_writes(wrapper: Wrapper) -> dict[str, bool]:
    """True for a name that is seen to be written; False if every use of it is known to only read. Else no entry."""
    text = wrapper.body
    for pattern in _READS:
        text = pattern.sub("", text)
    if "call_" in text:
        text = _without_kernel_reads(text, wrapper.kernel_parameters())
    written = set(_WRITTEN.findall(text))
    other_uses = set(_USE.findall(_FIRST_WRITTEN.sub(r"\1", text)))
    names = wrapper.input_names + wrapper.weight_names
    return {name: name in written for name in names if name in written or name not in other_uses}
