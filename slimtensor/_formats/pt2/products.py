"""Which weights a model multiplies by, and whether it does anything else with them."""

import re
from collections import Counter
from collections.abc import Iterable

from slimtensor._formats.pt2.weights import WeightSpec
from slimtensor._formats.pt2.wrapper import Wrapper
from slimtensor._formats.pt2.writes import view_origins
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
_TAKERS = {
    "product": re.compile(r"aoti_torch_cpu_+(?:(?:add|b|badd|addb)?mm|addmv|linear|mkl_linear|mkldnn_rnn)\w*\((.*)"),
    "convolution": re.compile(r"aoti_torch_cpu_(?:mkldnn__)?convolution(?!_transpose)\w*\((.*)"),
}
_SCALED = re.compile(r"aoti_torch_cpu_mul_Tensor\((\w+),.*&(\w+)_handle")


def find_operands(wrapper: Wrapper, specs: Iterable[WeightSpec], scales: bool) -> dict[str, set[str]] | None:
    """For each weight, the kinds of operator that are given it or a view of it. None if more may be, out of sight."""
    if "_FOLDED_CONST_" in wrapper.body or "proxy_executor_call_function" in wrapper.body:
        return None
    origins = view_origins(wrapper) | {result: weight for weight, result in _SCALED.findall(wrapper.body) if scales}
    names, found = {spec.own_name: spec.name for spec in specs}, dict[str, set[str]]()
    for kind, pattern in _TAKERS.items():
        for word in re.findall(r"\w+", " ".join(pattern.findall(wrapper.body))):
            if name := names.get(origins.get(word, word)):
                found.setdefault(name, set()).add(kind)
    return found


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
    uses.update((name, True) for name in _LINEAR.findall(wrapper.body) if name in matrices)
    return [
        Multiplied(matrices[name].name, transposed, mentions[name] == count)
        for (name, transposed), count in uses.items()
    ]
