"""Each form of generated code that the loader reads, as the releases of torch write it.

The wrapper here is an outline with only the lines that matter. It is of forward(scale, x, same, eights, *, total),
with the weights `lin.weight` and `count`; `scale` is a number, and the model adds to `count` and `total`.
"""

import pytest
from torch.utils import _pytree as pytree

import slimtensor as st
from slimtensor._core.expressions import evaluate
from slimtensor._formats.pt2.weights import WeightSpec
from slimtensor._formats.stock.buffer_dtypes import dtypes_read
from slimtensor._formats.stock.cpp_expressions import parse_list
from slimtensor._formats.stock.fallbacks import read_fallbacks
from slimtensor._formats.stock.inputs import read_inputs
from slimtensor._formats.stock.kernels import find_teams
from slimtensor._formats.stock.products import find_products
from slimtensor._formats.stock.weights import read_specs
from slimtensor._formats.stock.wrapper import Wrapper
from slimtensor._formats.stock.writes import find_writes
from slimtensor._runner.manifest import Manifest

RELEASES = range(9, 17)  # torch 2.9 to 2.16
X, SAME, EIGHTS, TOTAL = INPUTS = [f"arg{number}_1" for number in range(3, 7)]
every_release = pytest.mark.parametrize("release", RELEASES)


def weight(release, index, name, kind, shape, stride):
    fields = {
        "name": f'"{name.replace(".", "_")}"',
        "dtype": "cached_torch_dtype_float32" if release >= 11 else "static_cast<int32_t>(cached_torch_dtype_float32)",
        **({"device_type": "cached_torch_device_type_cpu"} if release >= 11 else {}),
        "from_folded": "false",
        "type": f"static_cast<int32_t>(torch::aot_inductor::ConstantType::{kind})",
        "shape": shape,
        "stride": stride,
        "original_fqn": f'"{name}"',
    }
    return "".join(f"    constants_info_[{index}].{field} = {value};\n" for field, value in fields.items())


def check(index, *conditions):
    name = INPUTS[index]
    text = f"AOTI_NOINLINE static void check_input_{index}(\n) {{\n"
    text += f"    int32_t {name}_expected_dtype = aoti_torch_dtype_float32();\n"
    text += f"    int32_t {name}_expected_device_type = 0;\n"
    for condition in ("@_expected_dtype != @_dtype", *conditions, "@_expected_device_type != @_device_type"):
        text += f"    if ({condition.replace('@', name)}) {{\n    }}\n"
    return text + "}\n"


def outline(release, more=""):
    def asserted(name, layout, origin="input"):
        dtype = ', cached_torch_dtype_float32, "torch.float32"' if release >= 14 and origin != "input" else ""
        call = f'assert_size_stride({name}, {layout}, "{origin}"{dtype});'
        return f"if (_check_aoti_runtime_check_inputs_env()) {{ {call} }}" if release >= 13 else ""

    rows = "@_size[0] < 2", "@_size[0] > 50", "4 != @_size[1]", "4 != @_stride[0]", "1 != @_stride[1]"
    eighth = f"c10::div_floor_integer(static_cast<int64_t>({EIGHTS}_size_0), static_cast<int64_t>(8L))"
    named = "".join(f'    inputs_info_[{index}].name = "{name}";\n' for index, name in enumerate(INPUTS))
    taken = "".join(f"    auto {name} = std::move(inputs[{index}]);\n" for index, name in enumerate(INPUTS))
    view = "wrap_with_raii_handle_if_needed(reinterpret_tensor_wrapper(lin_weight, 2, int_array_8, int_array_9, 0L))"
    read = ", ".join(f"(const float*)({name}.data_ptr())" for name in (X, SAME, EIGHTS, TOTAL, "count", "buf6"))
    return f"""
AOTInductorModel::AOTInductorModel(std::optional<std::string> cubin_dir)
    : AOTInductorModelBase(4,
                           1,
                           2,
                           device_str,
                           std::move(cubin_dir),
                           true) {{
{named}{weight(release, 0, "lin.weight", "Parameter", "{6, 4}", "{4, 1}")}\
{weight(release, 1, "count", "Buffer", "{6}", "{1}")}\
    in_spec_ = R"({pytree.treespec_dumps(pytree.tree_structure(((0, 0, 0, 0), {"total": 0})))})";
    out_spec_ = R"({pytree.treespec_dumps(pytree.tree_structure((0,)))})";
}}
void AOTInductorModel::_const_run_impl() {{}}
{check(0, *rows)}{check(1, *rows)}{check(2, "@_size[0] < 16", "@_size[0] > 800", "1 != @_stride[0]")}\
{check(3, "3 != @_size[0]", "1 != @_stride[0]")}
void AOTInductorModel::run_impl(
) {{
{taken}\
    [[maybe_unused]] auto& lin_weight = constants_->at(0);
    [[maybe_unused]] auto& count = constants_->at(1);
    int64_t s77 = {X}_size[0];
    {"int64_t s80 = s77;" if release >= 13 else ""}
    int64_t {EIGHTS}_size_0 = {EIGHTS}_size[0];
    int64_t s6 = {eighth if release >= 14 else f"(1.0/8.0)*{EIGHTS}_size_0"};
    inputs.clear();
    {asserted(X, "{s77, 4L}, {4L, 1L}")}
    {asserted(SAME, "{s77, 4L}, {4L, 1L}")}
    {asserted(EIGHTS, "{8L*s6, }, {1L, }")}
    // Topologically Sorted Source Nodes: [linear, lin_weight]
    static constexpr int64_t int_array_8[] = {{4L, 6L}};
    static constexpr int64_t int_array_9[] = {{1L, 4L}};
    AOTI_TORCH_ERROR_CODE_CHECK(aoti_torch_cpu_addmm_out(buf2, buf1, {X}, {view}, 1L, 1L));
    AtenTensorHandle buf6_handle;
    AtenTensorHandle buf7_handle;
    AOTI_TORCH_ERROR_CODE_CHECK(aoti_torch_cpu_sort_stable(buf2, &var_0, 1L, 0, &buf6_handle, &buf7_handle));
    {asserted("buf6", "{s77, 6L}, {6L, 1L}", "torch.ops.aten.sort.default")}
    {'assert_alignment(buf6, 16, "torch.ops.aten.sort.default");' if release >= 15 else ""}
    cpp_fused_0({read}, (float*)({TOTAL}.data_ptr()), (float*)(count.data_ptr()), s77, s6);
    {more}
    {X}.reset();{" " if release >= 16 else chr(10)}{SAME}.reset();
}} // AOTInductorModel::run_impl
// Compile cmd
// g++ model.wrapper.cpp -D CPU_CAPABILITY_AVX2 -march=native -O1
"""


def manifest_of(text):
    wrapper = Wrapper(text)
    return read_inputs(wrapper, Manifest.empty("m", "cpu"), find_writes(wrapper), [])


@every_release
def test_the_call(release):
    wrapper = Wrapper(outline(release))
    assert (wrapper.input_names, wrapper.outputs, wrapper.holds_weights) == (INPUTS, 1, True)
    spec = wrapper.call_spec()
    assert (len(spec.args.children), spec.kwargs.keys, len(spec.positions)) == (4, ("total",), 4)
    assert not Wrapper(outline(release).replace("true) {", "false) {")).holds_weights


@every_release
def test_inputs(release):
    manifest = manifest_of(outline(release))
    rows = st.Dim("s77", 1, 50), 4
    assert [rule.spec().shape for rule in manifest.inputs] == [rows, rows, (st.Dim("8*s6", 8, 800),), (3,)]
    assert [rule.spec().stride for rule in manifest.inputs] == [(4, 1), (4, 1), (1,), (1,)]
    assert [rule.use for rule in manifest.inputs] == ["unwritten"] * 3 + ["written"]
    assert not manifest.doubts


@every_release
def test_weights(release):
    wrapper = Wrapper(outline(release))
    specs = read_specs(wrapper)
    assert list(specs.values()) == [
        WeightSpec("lin.weight", "lin_weight", "float32", (6, 4), (4, 1), release >= 11, True),
        WeightSpec("count", "count", "float32", (6,), (1,), release >= 11, False),
    ]
    assert [find_writes(wrapper).get(name) for name in ("lin_weight", "count")] == [False, True]
    assert find_products(wrapper, specs.values(), scales=False) == [("lin.weight", True, True)]


@every_release
def test_what_is_assumed_of_a_result(release):
    found = read_fallbacks(Wrapper(outline(release)), [], {"s77": "s77"}, {})
    assert found.shim_results == {"aoti_torch_cpu_sort_stable": [["buf6", "buf7"]]}
    layout = (["s77", 6], [6, 1]) if release >= 13 else (None, [])
    assert found.assumptions["buf6"] == (*layout, "float32")


def test_a_use_that_is_not_known_may_write():
    wrapper = Wrapper(outline(16, f"new_helper(lin_weight, {X});"))
    assert not find_writes(wrapper).keys() & {"lin_weight", X}
    assert find_products(wrapper, read_specs(wrapper).values(), scales=False) == [("lin.weight", True, False)]


def test_a_triton_kernel():
    launcher = """static inline void call_triton_0(
    const in_ptr0_type_& in_ptr0,
    const in_ptr1_type_& in_ptr1,
    const out_ptr0_type_& out_ptr0,
    int64_t xnumel,
    kernels_type_& kernels_,
){
    triton_meta={'signature': {'in_ptr0': '*i64', 'in_ptr1': '*fp32', 'out_ptr0': '*fp32', 'xnumel': 'i32'}}
}"""
    wrapper = Wrapper(launcher + outline(16, f"call_triton_0(buf7, {EIGHTS}, {SAME}, 24L, kernels);"))
    assert dtypes_read(wrapper) == {"buf6": "float32", "buf7": "int64"}
    assert [find_writes(wrapper).get(name) for name in (EIGHTS, SAME)] == [False, None]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (f"{X}_size[0] < 2", f"{X}_size[0] % 2", r"its check of input 0, .* is not understood; export it with slimt"),
        ("device_str,\n", "", "the constructor .* is not understood; export it with torch 2.9 to 2.16"),
        ("Base(4,", "Base(5,", "the constructor .* is not understood"),
    ],
)
def test_a_form_that_is_not_known_is_refused(old, new, message):
    with pytest.raises(st.UnsupportedError, match=message):
        manifest_of(outline(16).replace(old, new))


def test_a_size_that_is_not_understood_is_doubted():
    (doubt,) = manifest_of(outline(12).replace("(1.0/8.0)*", "(-1.0/8.0) + (1.0/8.0)*")).doubts
    assert "size 0 of input 2" in doubt


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("(-1L) + 2L*n, n % 4L, ", [41, 1]),
        ("(1.0/3.0)*n, (1.0/2.5)*n, (1.0/0.0)*n, (1.0/1e999)*n", [7, None, None, None]),
        ("c10::div_floor_integer(static_cast<int64_t>(n), static_cast<int64_t>(4L))", [5]),
        ("std::min(static_cast<int64_t>(8L), n), std::max(8L, n)", [8, 21]),
        ("other + 1L, std::ceil(n), 3L", [None, None, 3]),
        ("n ? 1 : 2", []),
    ],
)
def test_expressions(text, values):
    assert [found and evaluate(found, {"n": 21}) for found in parse_list(text, {"n": "n"})] == values


@pytest.mark.parametrize(
    ("command", "recorded", "features"),
    [
        ("-D CPU_CAPABILITY_AVX512 -march=native", None, ["AVX512"]),
        ("-D CPU_CAPABILITY_AVX512 -march=native", "AVX512 AVX512_VNNI", ["AVX512", "AVX512_VNNI"]),
        ("-march=x86-64-v2", "INVALID_VEC_ISA", ["x86-64-v2"]),
        ("-march=armv8-a+sve+bf16 -msve-vector-bits=256", "ASIMD", ["ASIMD", "SVE256", "SVE", "BF16"]),
    ],
)
def test_instruction_sets(command, recorded, features):
    text = outline(16).replace("-D CPU_CAPABILITY_AVX2 -march=native", command)
    assert Wrapper(text).cpu_features(recorded) == features


@pytest.mark.parametrize(
    ("declaration", "region", "teams"),
    [
        ("float acc_arr[2];", "parallel", {"sum": 2}),
        ("auto acc_arr = std::make_unique<float[]>(4);", "parallel", {"sum": 4}),
        ("float acc_arr[max_threads];", "parallel", {}),
        ("float acc_arr[2];", "parallel num_threads(2)", {}),
        ("auto acc_arr = something_new();", "parallel", {"sum": 1}),
    ],
)
def test_room_for_threads(declaration, region, teams):
    source = f'extern "C"  void  sum(float* out)\n{{\n{declaration}\n#pragma omp {region}\nacc_arr[tid] = local;\n}}'
    assert find_teams([source]) == teams
