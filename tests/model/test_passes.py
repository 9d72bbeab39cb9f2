"""Each of export()'s passes fires, changes no result, and leaves a near miss alone."""

import re
import zipfile

import pytest
import torch
import torch.nn.functional as F
from support.cases import Fn, assert_close, recorded, to_numpy
from torch import nn
from torch._inductor.decomposition import select_decomp_table
from torch._inductor.fx_passes.post_grad import view_to_reshape
from torch._inductor.virtualized import V
from torch.export import Dim

import slimtensor as st
from slimtensor._export.passes import optimize_graph

torch.manual_seed(0)
IMAGE, ROWS = torch.randn(2, 4, 6, 6), torch.randn(2, 3, 8)


def norm():
    made = nn.BatchNorm2d(8)
    for values in made.weight, made.bias, made.running_mean, made.running_var:
        values.data.uniform_(0.5, 1.5)
    return made


def rewritten(forward, x, dynamic=None):
    """The graph, and whether a weight is scaled."""
    members = {"conv": nn.Conv2d(4, 8, 3), "norm": norm(), "linear": nn.Linear(8, 8), "gray": nn.Conv2d(1, 8, 3)}
    members["line"] = nn.Conv1d(3, 5, 3, stride=2, padding=1)
    module = Fn(forward, **members, each=torch.rand(8, 1, 1) + 1, row=torch.rand(4))
    with torch.no_grad():
        program = torch.export.export(module, (x,), dynamic_shapes=dynamic and ((dynamic,),))
        traced = program.run_decompositions(select_decomp_table()).module(check_guards=False)
        view_to_reshape(traced)
        with V.set_fake_mode(next(n.meta["val"] for n in traced.graph.nodes if n.op == "placeholder").fake_mode):
            scaled = optimize_graph(traced.graph)
        traced.recompile()
        torch.testing.assert_close(traced(x), module(x), rtol=1e-4, atol=1e-4, equal_nan=True)
    return traced.graph, scaled


def optimized(forward, x):
    """Each oneDNN operator's activation, whether a weight is scaled, and whether arithmetic is left after them."""
    graph, scaled = rewritten(forward, x)
    fused = [node for node in graph.nodes if "mkldnn" in str(node.target)]
    return [node.args[-3] for node in fused], scaled, any(u.op != "output" for node in fused for u in node.users)


@pytest.mark.parametrize(
    ("forward", "expected"),
    [
        (lambda s, x: s.norm(s.conv(x)), (["none"], True, False)),
        (lambda s, x: F.relu6(s.each * (s.conv(x) - s.each) / s.each), (["hardtanh"], True, False)),
        (lambda s, x: s.conv(x) + s.each, (["none"], False, False)),
        (lambda s, x: (y := s.conv(x)) + s.norm(y), (["none"], False, True)),  # the plain result is used too
        (lambda s, x: s.conv(x) * s.row, (["none"], False, True)),  # by column
        (lambda s, x: s.conv(x) * (s.each * x.sum()), (["none"], False, True)),  # by an input
        (lambda s, x: s.each - s.conv(x), (["none"], False, True)),
        (lambda s, x: s.norm(s.gray(x[:, :1])), ([], False, False)),
        (lambda s, x: s.conv(x).as_strided([4], [3]), (["none"], False, True)),
        (lambda s, x: s.norm(s.conv(x))[:, 1:].unfold(2, 2, 1).sum(4), (["none"], True, True)),
    ],
)
def test_convolutions_and_batch_norms(forward, expected):
    assert optimized(forward, IMAGE) == expected


@pytest.mark.parametrize(
    ("activation", "name"),
    [
        (F.relu, "relu"), (F.silu, "swish"), (lambda y: y * y.sigmoid(), "swish"), (F.gelu, "gelu"), (F.tanh, "tanh"),
        (lambda y: F.gelu(y, approximate="tanh"), "gelu"), (F.hardswish, "hardswish"), (F.leaky_relu, "leaky_relu"),
        (lambda y: y.clamp(-0.25, 300), "hardtanh"), (lambda y: y * (1.702 * y).sigmoid(), None), (F.elu, None),
        (lambda y: y.clamp(min=1e-4), None), (lambda y: (y.relu(), y), None), (lambda y: y.clamp(min=1e-10), None),
        (lambda y: F.leaky_relu(y, 1e-12), "leaky_relu"), (lambda y: y.clamp(1e-20, 6), "hardtanh"),
        (lambda y: torch.where(y > 0, y, y * 0), None), (lambda y: F.threshold(y, 1e-12, 0), None),
    ],
)  # fmt: skip
def test_activations(activation, name):
    assert optimized(lambda s, x: activation(s.conv(x)), IMAGE)[0] == [name or "none"]
    assert optimized(lambda s, x: activation(s.linear(x)), ROWS)[0] == [name] * bool(name)
    assert optimized(lambda s, x: activation(s.line(x)), ROWS)[0] == [name] * bool(name)


@pytest.mark.parametrize(
    "activation",
    [lambda y: y.relu() + 1e-38, lambda y: y.sigmoid() + 1e-20, lambda y: F.gelu(y) - 1e-30,
     lambda y: y.sigmoid().clamp(min=1e-25), lambda y: y.tanh().clamp(max=1 - 1e-6), lambda y: y.relu().nan_to_num()],
)  # fmt: skip
def test_the_least_change_to_an_activation_stays_after_it(activation):
    (name,), _, has_more = optimized(lambda s, x: activation(s.conv(x)), IMAGE)
    assert name != "none"
    assert has_more


def test_a_linear_layer_stays_where_generated_code_goes_on_with_its_activation():
    assert optimized(lambda s, x: F.silu(s.linear(x)) * x, ROWS)[0] == []


def test_asking_a_result_for_its_size_does_not_keep_its_activation_apart():
    graph, _ = rewritten(lambda s, x: F.gelu(s.linear(x)), ROWS, {0: Dim("batch"), 1: Dim("tokens")})
    assert [node.args[-3] for node in graph.nodes if "mkldnn" in str(node.target)] == ["gelu"]


@pytest.mark.parametrize(
    ("pool", "rewrites"),
    [
        (nn.MaxPool2d(3, 2, 1), True), (nn.MaxPool2d(3, 1, 1), True), (nn.MaxPool2d(2, 3, 1, ceil_mode=True), True),
        (nn.MaxPool2d(3, 2, 1, ceil_mode=True), True), (nn.MaxPool2d((2, 3), (1, 2), (0, 1), ceil_mode=True), True),
        (nn.MaxPool2d(2), False), (nn.MaxPool2d(3, 1, 1, dilation=2), False), (nn.MaxPool2d(5, 1, 2), False),
        (nn.MaxPool2d(3, 2, 1, return_indices=True), False), (lambda x: F.max_pool2d(x.contiguous(), 3, 2, 1), False),
    ],
)  # fmt: skip
def test_pooling_repeats_the_edge_only_where_that_changes_no_maximum(pool, rewrites):
    image = (torch.randn(2, 7, 6, 4) - 3).permute(0, 3, 1, 2)
    image[0, 0, 0, 0], image[1, :, -3:] = torch.nan, -torch.inf
    graph, _ = rewritten(lambda s, x: pool(x), image)
    assert any("max_pool" in str(node.target) for node in graph.nodes) != rewrites


@pytest.mark.parametrize(("dim", "convolved", "joined"), [(1, True, 3), (1, False, 1), (2, True, 2)])
def test_images_are_joined_channels_last_for_a_convolution(dim, convolved, joined):
    def forward(s, x):
        whole = torch.cat([part * 2 for part in x.chunk(2, dim)], dim)
        return s.conv(whole) if convolved else whole

    (node,) = rewritten(forward, IMAGE)[0].find_nodes(op="call_function", target=torch.ops.aten.cat.default)
    assert node.args[1] == joined


@pytest.mark.parametrize(
    ("mask", "dropped"),
    [
        (lambda s, x: (torch.arange(6) >= 0).expand(6, 6), True),
        (lambda s, x: (1 - torch.ones(6, 6)) * torch.finfo(torch.float32).min, True),
        (lambda s, x: torch.ones(6, 6, dtype=torch.bool) & (torch.arange(6) >= 0), True),
        (lambda s, x: (torch.arange(6) >= 1).expand(6, 6), False),
        (lambda s, x: (torch.arange(4, -2, -1) >= 0).expand(6, 6), False),
        (lambda s, x: torch.ones(6, 6, dtype=torch.bool).tril(), False),
        (lambda s, x: torch.ones(6, 6, dtype=torch.bool) & (x[0, 0] >= -1), False),
        (lambda s, x: x[0, 0] * 0, False),  # which may be NaN
        (lambda s, x: s.each[:6, 0].expand(6, 6), False),
    ],
)
def test_a_mask_is_dropped_only_if_it_never_hides_anything(mask, dropped):
    graph, _ = rewritten(lambda s, x: F.scaled_dot_product_attention(x, x, x, mask(s, x)), IMAGE)
    (node,) = (node for node in graph.nodes if "flash_attention" in str(node.target))
    assert ("attn_mask" not in node.kwargs) == dropped


def test_a_package_has_them_all_and_runs_on_libtorch_too():
    with zipfile.ZipFile(recorded.fused.path) as package:
        code = package.read(next(name for name in package.namelist() if name.endswith("wrapper.cpp"))).decode()
    calls = re.findall(r'aoti_torch_cpu_\w+pointwise\w*\(.*?"(\w+)"', code)
    assert calls == ["swish", "hardtanh", "relu", "add", "gelu"]
    example = recorded.fused()
    with torch.no_grad():
        theirs = to_numpy(torch._inductor.aoti_load_package(str(recorded.fused.path))(*example.args))
    assert_close(theirs, example.eager(*example.arrays()), 1e-3)


@pytest.mark.parametrize("case", [recorded.viewed_images, recorded.pooled_fork])
def test_images_with_dimensions_of_size_1_keep_their_layout_here_and_on_libtorch(case):
    example, path = case(), case.path
    with torch.no_grad(), st.load(path) as model:
        expected = example.eager(*example.arrays())
        assert_close(model(*example.arrays()), expected)
        assert_close(to_numpy(torch._inductor.aoti_load_package(str(path))(*example.args)), expected)


def test_folded_weights_are_packed_once_for_a_model_and_its_clones():
    arrays = recorded.fused().arrays()
    with st.load(recorded.fused.path) as model, model.clone() as clone:
        model(*arrays), model(*arrays)
        held = st.memory_stats().allocated_bytes
        clone(*arrays), clone(*arrays)
        assert st.memory_stats().allocated_bytes == held


def test_generated_code_does_not_write_over_a_folded_weight():
    example, path = recorded.reused_products(), recorded.reused_products.path
    with zipfile.ZipFile(path) as package:
        code = package.read(next(name for name in package.namelist() if name.endswith("wrapper.cpp"))).decode()
    products = re.findall(r"aoti_torch_cpu_mul_Tensor\(.*&(\w+)_handle", code)
    assert any(re.search(rf"\b{name}\b.*// reuse", code) for name in products)
    arrays, weights = example.arrays(), to_numpy(dict(example.module.named_parameters()))
    with st.load(path) as model:
        for _ in range(2):
            assert_close(model(*arrays), example.eager(*arrays))
            assert_close({name: model.weights[name] for name in weights}, weights, 0)
            model.update_weights({"head.bias": weights["head.bias"]})
