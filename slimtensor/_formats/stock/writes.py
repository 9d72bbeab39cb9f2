"""Which weights and inputs a model writes. Kernels write through raw pointers, so only the source can tell."""

import re
from collections.abc import Sequence
from itertools import zip_longest

from slimtensor._core import operators
from slimtensor._formats.calls import Node
from slimtensor._formats.stock.wrapper import Wrapper

_WRITTEN = re.compile(r"\((?!const )[\w:<> ]+\*\)\((\w+)\.data_ptr\(\)\)")
_READS = [
    re.compile(r'//.*|"(?:[^"\\\n]|\\.)*"'),
    re.compile(r"auto&? \w+ = (?:constants_->at|std::move\(inputs\[).*"),
    re.compile(r"\(const [\w:<> ]+\*\)\(\w+\.data_ptr\(\)\)"),
    re.compile(r"if \(\(reinterpret_cast<std::uintptr_t>\(\w+\.data_ptr\(\)\) &[^}]*}"),  # copies a misaligned input
    re.compile(r"assert_size_stride\(\w+"),
    re.compile(r"aoti_torch_(?:clone|item_)\w*\(.*"),
    re.compile(r"output_handles\[\d+\] = \w+\.release\(\);"),  # the runner copies a result that views a weight
    re.compile(r"(?:RAII)?AtenTensorHandle buf\d+(?:_handle|\(buf\d+_handle\));"),
]
_SHIM = re.compile(r"\b(aoti_torch_\w+)\((.*)")
_PROXY = re.compile(r"aoti_torch_proxy_executor_call_function\(proxy_executor, (\d+),(.*)")
_VIEW = re.compile(
    r"\bauto (\w+) = (?:std::move\(|wrap_with_raii_handle_if_needed\(|reinterpret_tensor_wrapper\()*(\w+)[,;)].*"
)
_LAUNCH = re.compile(r"\b(call_\w+)\((.*)\);")
_READ_PARAMETER = re.compile(r"in_ptr\d+|arg_[A-Z]\w*")  # Inductor's names for what its kernels only read
_USE = re.compile(r"\b([A-Za-z_]\w*)\b(?!\.(?:reset|sizes|strides)\(\))")


def split_arguments(text: str) -> list[str]:
    arguments, depth = [""], 0
    for part in re.split(r"([(){},])", text):
        depth += (part in ("(", "{")) - (part in (")", "}"))
        if part == "," and depth == 0:
            arguments.append("")
        else:
            arguments[-1] += part
    return arguments


def _without_kernel_reads(text: str, parameters: dict[str, list[str]]) -> str:
    def others(launch: re.Match[str]) -> str:
        pairs = zip_longest(parameters.get(launch[1], ()), split_arguments(launch[2]), fillvalue="")
        return " ".join(argument for name, argument in pairs if not _READ_PARAMETER.fullmatch(name))

    return _LAUNCH.sub(others, text)


def view_origins(wrapper: Wrapper) -> dict[str, str]:
    """For each name that the wrapper itself makes a view or a reuse of another, the first of them."""
    origins: dict[str, str] = {}
    for view, source in _VIEW.findall(wrapper.body):
        origins[view] = origins.get(source, source)
    return origins


def find_writes(wrapper: Wrapper, nodes: Sequence[Node] = ()) -> dict[str, bool]:
    """True for a name that is seen to be written; False if every use of it and of its views is known to only read.

    Else there is no entry. nodes are the calls of the proxy executor."""
    views: list[tuple[str, str]] = _VIEW.findall(wrapper.body)

    def without_reads(call: re.Match[str]) -> str:
        row, arguments = operators.named(call[1]), split_arguments(call[2])
        if row is not None:
            viewed = _USE.findall(" ".join(each for at, each in enumerate(arguments) if row.views >> at & 1))
            views.extend((result, name) for result in re.findall(r"&(\w+)_handle", call[2]) for name in viewed)
        written = 1 if call[1] == "aoti_torch_copy_" else -1 if row is None else row.writes
        return " ".join(each for at, each in enumerate(arguments) if written >> at & 1)

    def without_proxy_reads(call: re.Match[str]) -> str:
        node = nodes[int(call[1])] if int(call[1]) < len(nodes) else None
        row = operators.named(node.target) if node else None
        if not node or not row or row.writes:
            return call[2]
        results = [result for result in node.results if result]
        views.extend((result, name) for result in results * bool(row.views) for name in _USE.findall(call[2]))
        return ""

    text = _VIEW.sub("", wrapper.body)
    for pattern in _READS:
        text = pattern.sub("", text)
    if "call_" in text:
        text = _without_kernel_reads(_PROXY.sub(without_proxy_reads, text), wrapper.kernel_parameters())
    written = set(_WRITTEN.findall(text))
    other_uses = set(_USE.findall(_SHIM.sub(without_reads, text)))
    names = wrapper.input_names + wrapper.weight_names
    sources: dict[str, list[str]] = {}
    for view, source in views:
        sources.setdefault(view, []).append(source)
    pending = [name for name in other_uses if name in sources]
    while pending:  # an input's memory may be reused under another name, so a write through a view is only a doubt
        found = set(sources.pop(pending.pop(), ()))
        other_uses |= found
        pending += found
    return {name: name in written for name in names if name in written or name not in other_uses}


def find_scratch(wrapper: Wrapper) -> list[int]:
    """The inputs that a quantized operator is given to sum into, as Inductor does though the module leaves them be."""
    if '"sum"' not in wrapper.body:
        return []
    calls = re.findall(r'aoti_torch_cpu__q\w+_binary_tensor\((.*"sum")', wrapper.body)
    targets = {name for call in calls for name in _USE.findall(split_arguments(call)[6])}
    return [at for at, name in enumerate(wrapper.input_names) if name in targets]
