"""The dtype in which a model's kernels read each operator's result. Before torch 2.14, nothing else records it."""

import re
from collections.abc import Iterator

from slimtensor._formats.stock.wrapper import Wrapper

_DTYPES = {
    **{f"{sign}int{bits}_t": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)},
    "float": "float32",
    "double": "float64",
    "bool": "bool",
    "Half": "float16",
    "half": "float16",
    "BFloat16": "bfloat16",
    "bfloat16": "bfloat16",
    # and Triton's
    **{
        f"{short}{bits}": f"{long}{bits}"
        for short, long in [("i", "int"), ("u", "uint"), ("fp", "float")]
        for bits in (8, 16, 32, 64)
    },
    "bf16": "bfloat16",
    "i1": "bool",
    "u1": "bool",
}
del _DTYPES["fp8"]
_RESULT = re.compile(r"AtenTensorHandle (\w+)_handle;[^\n]*\n(?![^\n]*aoti_torch_(?:empty_strided|_alloc_from_pool))")
_ALIAS = re.compile(
    r"\bauto (\w+) = (?:std::move\(|wrap_with_raii_handle_if_needed\(|reinterpret_tensor_wrapper\()*(\w+)[,;)]"
)
_CAST = re.compile(r"\((?:const )?(?:\w+::)*(\w+)\*\)\((\w+)\.data_ptr\(\)\)")
_SIGNATURE = re.compile(r" void (call_\w+)\(\n(?:(?! void call_).)*?'signature': \{([^}]*)\}", re.DOTALL)
_LAUNCH = re.compile(r"^ *(call_\w+)\((.*)\);", re.MULTILINE)


def _reads(wrapper: Wrapper) -> Iterator[tuple[str, str]]:
    """Each buffer that a kernel is given, with the type of its pointer."""
    yield from ((buffer, kind) for kind, buffer in _CAST.findall(wrapper.body))
    if launches := _LAUNCH.findall(wrapper.body):
        parameters = wrapper.kernel_parameters()
        types = {name: dict(re.findall(r"'(\w+)': '\*(\w+)'", text)) for name, text in _SIGNATURE.findall(wrapper.text)}
        for kernel, text in launches:
            arguments = re.sub(r"(?:\w+\()+(\w+)[^()]*\)+", r"\1", text).split(", ")  # a view stands for its buffer
            for parameter, buffer in zip(parameters.get(kernel, ()), arguments, strict=False):
                yield buffer, types.get(kernel, {}).get(parameter, "")


def dtypes_read(wrapper: Wrapper) -> dict[str, str]:
    """By buffer. A result that only shims take, which go by its own dtype, is left out."""
    origins = {buffer: buffer for buffer in _RESULT.findall(wrapper.body)}
    for alias, source in _ALIAS.findall(wrapper.body):
        if source in origins:
            origins[alias] = origins[source]
    found: dict[str, str] = {}
    for buffer, kind in _reads(wrapper):
        if buffer in origins and kind in _DTYPES:
            found.setdefault(origins[buffer], _DTYPES[kind])
    return found
