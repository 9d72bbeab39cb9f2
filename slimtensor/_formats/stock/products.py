"""Which weights a model multiplies by, and whether it does anything else with them."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from slimtensor._formats.calls import Node
from slimtensor._formats.pt2.weights import WeightSpec
from slimtensor._formats.stock.wrapper import Wrapper
from slimtensor._formats.stock.writes import split_arguments, view_origins
from slimtensor._runner.manifest import Manifest, Operand
from slimtensor._runner.parts import Multiplied

_NO_USE = re.compile(r'//.*|"(?:[^"\\\n]|\\.)*"|auto&? \w+ = constants_->at.*')
_LIST = re.compile(r"static constexpr int64_t (int_array_\d+)\[\] = \{(\d+)L+, (\d+)L+\};")
_VIEW = r"wrap_with_raii_handle_if_needed\(reinterpret_tensor_wrapper\((\w+), 2, (\w+), (\w+), 0L+\)\)"
_RIGHT = rf", (?:(\w+)|{_VIEW})"
_PRODUCTS = [
    re.compile(rf"\(aoti_torch_cpu_mm_out\(.*{_RIGHT}\)\);"),
    re.compile(rf"\(aoti_torch_cpu_addmm_out\(.*{_RIGHT}, [-\d.eL]+, [-\d.eL]+\)\);"),
]
_LINEAR = re.compile(r"\(aoti_torch_cpu__linear_pointwise\((?:\w+|wrap_with[^()]*\([^()]*\([^()]*\)\)), (\w+),")
_LOOK_UP = re.compile(r"\(aoti_torch_cpu_look_up\((\w+),")
# The places of the right operands among the arguments of each shim that multiplies.
_RIGHT_PLACES = {
    **dict.fromkeys(("addmv", "_linear_pointwise", "convolution", "mkldnn__convolution_pointwise"), (1,)),
    **dict.fromkeys(("mm_out", "bmm_out", "addbmm", "_addmm_activation", "_linear_pointwise_binary"), (2,)),
    **dict.fromkeys(("mkldnn__convolution_pointwise_binary", "mkldnn__convolution_pointwise_binary_"), (2,)),
    **dict.fromkeys(("addmm_out", "baddbmm_out"), (3,)),
    "_mkl_linear": (2,),
    "look_up": (0,),
    "mkldnn_rnn_layer": (1, 2),
    "_mm_plus_mm_out": (2, 4),
}
_SHIM = re.compile(r"aoti_torch_(?:cpu_)?(\w+)\((.*)")
_PROXY = re.compile(r"proxy_executor_call_function\(proxy_executor, (\d+),(.*)")
_MULTIPLIES = re.compile(r"aten::\w*(mm|_attention|_layer_fwd)\b")
_SCALED = re.compile(r"aoti_torch_cpu_mul_Tensor\((\w+),.*&(\w+)_handle")


def _kind(shim: str, arguments: Sequence[str]) -> str | None:
    """None for a transposed convolution."""
    if "convolution" not in shim:
        return "product"
    if shim == "convolution" and arguments[9].strip() != "0":
        return None
    groups = arguments[12 if shim == "convolution" else 10 if "binary" in shim else 9]
    return "convolution" if groups.strip(" L") == "1" else "grouped-convolution"


def find_operands(
    wrapper: Wrapper, nodes: Sequence[Node], specs: Iterable[WeightSpec], manifest: Manifest
) -> tuple[Operand, ...] | None:
    """The weights that the CPU's products and convolutions are given. None if more may be, out of sight."""
    if manifest.device != "cpu" or "_FOLDED_CONST_" in wrapper.body:
        return None
    origins = view_origins(wrapper)
    origins |= {result: weight for weight, result in _SCALED.findall(wrapper.body) if manifest.scales_weights}
    multiplying = {str(at) for at, node in enumerate(nodes) if _MULTIPLIES.match(node.target)}
    uses: list[tuple[str | None, str]] = [
        ("product", text) for at, text in _PROXY.findall(wrapper.body) if at in multiplying
    ]
    for shim, text in _SHIM.findall(wrapper.body):
        if places := _RIGHT_PLACES.get(shim):
            arguments = [*split_arguments(re.sub(r"std::array<[^>]*>", "", text)), *[""] * 12]
            uses += [(_kind(shim, arguments), arguments[at]) for at in places]
    weights = {spec.own_name: spec for spec in specs if not manifest.written.get(spec.own_name, not spec.parameter)}
    found = ((kind, weights.get(origins.get(word, word))) for kind, text in uses for word in re.findall(r"\w+", text))
    return tuple(dict.fromkeys(Operand(kind, w.dtype, w.shape, w.name) for kind, w in found if kind and w))


def find_products(wrapper: Wrapper, specs: Iterable[WeightSpec]) -> list[Multiplied]:
    """The matrices that are a product's right operand, whole. A form that is not known counts as another use."""
    text = _NO_USE.sub("", wrapper.text[wrapper.text.find("void AOTInductorModel::_const_run_impl(") :])
    mentions = Counter(re.findall(r"\w+", text))
    lists = {name: (int(first), int(second)) for name, first, second in _LIST.findall(wrapper.body)}
    matrices = {spec.own_name: spec for spec in specs if len(spec.shape) == 2 and all(spec.shape)}
    uses: Counter[tuple[str, bool]] = Counter()
    for pattern in _PRODUCTS:
        for plain, viewed, sizes, strides in pattern.findall(wrapper.body):
            if spec := matrices.get(plain or viewed):
                layout = lists.get(sizes), lists.get(strides)
                if plain or layout == (spec.shape, spec.stride):
                    uses[spec.own_name, False] += 1
                elif layout == (spec.shape[::-1], spec.stride[::-1]):
                    uses[spec.own_name, True] += 1
    whole = _LINEAR.findall(wrapper.body) + _LOOK_UP.findall(wrapper.body)
    uses.update((name, True) for name in whole if name in matrices)
    return [
        Multiplied(matrices[name].name, transposed, mentions[name] == count)
        for (name, transposed), count in uses.items()
    ]
