"""Which weights a model multiplies by, and whether it does anything else with them."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from slimtensor._formats.calls import Node
from slimtensor._formats.pt2.weights import WeightSpec
from slimtensor._formats.stock.wrapper import Wrapper
from slimtensor._formats.stock.writes import split_arguments, view_origins
from slimtensor._runner.manifest import Manifest, Operand
from slimtensor._runner.parts import Multiplied

_NO_USE = re.compile(r'//.*|"(?:[^"\\\n]|\\.)*"|auto&? \w+ = constants_->at.*')
_VIEW = r"wrap_with_raii_handle_if_needed\(reinterpret_tensor_wrapper\((\w+), 2, (\w+), (\w+), 0L+\)\)"
_LIST = re.compile(r"static constexpr int64_t (int_array_\d+)\[\] = \{([\dL, ]*)\};")
_ROW = re.compile(_VIEW.replace(", 2, ", ", 4, "))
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


def _calls(wrapper: Wrapper) -> Iterator[tuple[str, list[str]]]:
    """The shims that multiply, with their arguments and some empty ones after those."""
    for shim, text in _SHIM.findall(wrapper.body):
        if shim in _RIGHT_PLACES:
            yield shim, [*split_arguments(re.sub(r"std::array<[^>]*>", "", text)), *[""] * 12]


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
    uses += [(_kind(shim, given), given[at]) for shim, given in _calls(wrapper) for at in _RIGHT_PLACES[shim]]
    weights = {spec.own_name: spec for spec in specs if not manifest.written.get(spec.own_name, not spec.parameter)}
    found = ((kind, weights.get(origins.get(word, word))) for kind, text in uses for word in re.findall(r"\w+", text))
    return tuple(dict.fromkeys(Operand(kind, w.dtype, w.shape, w.name) for kind, w in found if kind and w))


def _lists(wrapper: Wrapper) -> dict[str, tuple[int, ...]]:
    return {name: tuple(map(int, re.findall(r"\d+", items))) for name, items in _LIST.findall(wrapper.body)}


def _filters(wrapper: Wrapper, specs: Mapping[str, WeightSpec], scales: bool) -> Iterator[str]:
    """The weights that convolutions in one group take whole: as they are, scaled, or as an image of one row."""
    scaled = {result: weight for weight, result in _SCALED.findall(wrapper.body) if scales}
    lists = _lists(wrapper)
    for shim, arguments in _calls(wrapper):
        given = arguments[_RIGHT_PLACES[shim][0]].strip()
        view = _ROW.fullmatch(given)
        spec = specs.get(view[1] if view else scaled.pop(given, given))
        if not spec or _kind(shim, arguments) != "convolution" or not _has_dense_filters(spec):
            continue
        sizes, strides = (lists.get(view[2], ()), lists.get(view[3], ())) if view else ((), ())
        if not view or (sizes, strides[:2] + strides[3:]) == ((*spec.shape[:2], 1, *spec.shape[2:]), spec.stride):
            yield spec.own_name


def _has_dense_filters(spec: WeightSpec) -> bool:
    steps = sorted((stride, size) for stride, size in zip(spec.stride, spec.shape, strict=True) if size > 1)
    dense = all(stride == math.prod(size for _, size in steps[:at]) for at, (stride, _) in enumerate(steps))
    return len(spec.shape) > 2 and dense and spec.stride[0] == math.prod(spec.shape[1:])


def find_products(wrapper: Wrapper, specs: Iterable[WeightSpec], scales: bool) -> list[Multiplied]:
    """The weights that are a product's right operand or a convolution's filters, whole. A form that is not known counts
    as another use."""
    weights = {spec.own_name: spec for spec in specs if all(spec.shape)}
    text = _NO_USE.sub("", wrapper.text[wrapper.text.find("void AOTInductorModel::_const_run_impl(") :])
    mentions = Counter(re.findall(r"\w+", text))
    lists = _lists(wrapper)
    matrices = {name: spec for name, spec in weights.items() if len(spec.shape) == 2}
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
    uses.update((name, False) for name in _filters(wrapper, weights, scales))
    # Where such filters are dilated, the kernels read their float values.
    ragged = {
        name for name, spec in weights.items() if len(spec.shape) > 2 and spec.shape[1] % 4 and spec.shape[-1] > 1
    }
    return [
        Multiplied(weights[name].name, transposed, mentions[name] == count and name not in ragged)
        for (name, transposed), count in uses.items()
    ]
