"""Runs Inductor on an exported program."""

import collections
import platform
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import torch
import torch._inductor.config
import torch.fx.experimental._config
from torch._inductor import ir
from torch._inductor.cpu_vec_isa import valid_vec_isa_list
from torch._inductor.virtualized import V
from torch.utils import _pytree as pytree

from slimtensor._export.passes import optimize_graph
from slimtensor._export.passes.chains import mark_chains
from slimtensor._export.passes.small_loops import small_loops_on_one_thread
from slimtensor.errors import InputError, UnsupportedError

_VECTOR_BITS = {"x86-64": 1, "x86-64-v2": 1, "x86-64-v3": 256, "x86-64-v4": 512}  # 1 means no vector code


class Compiled(NamedTuple):
    files: list[Any]
    graph: Any  # as Inductor lowered it. It alone knows the layouts and the writes of the compiled code
    scales_weights: bool
    results: dict[str, Any]  # of the operators that the code calls, by buffer


def target(cpu: str, given: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """Inductor's options for a processor, and the features to record beyond those that the package shows."""
    if cpu != "native" and cpu not in _VECTOR_BITS:
        raise InputError(f"cpu must be one of {[*_VECTOR_BITS, 'native']}, got {cpu!r}")
    if taken := given.keys() & {"cpp.march", "cpp.simdlen"}:
        raise InputError(f"give the processor as cpu=, and not as {' or '.join(sorted(taken))}")
    if platform.machine() != "x86_64":
        return {}, []
    if cpu == "native":
        levels = {"x86-64-v4": torch.cpu._is_avx512_supported(), "x86-64-v3": torch.cpu._is_avx2_supported()}
        return {}, [level for level, has in levels.items() if has][:1]
    if not hasattr(torch._inductor.config.cpp, "march"):
        raise UnsupportedError(f'torch {torch.__version__} compiles only for this processor; give cpu="native"')
    return {"cpp.march": cpu, "cpp.simdlen": _VECTOR_BITS[cpu]}, []


def _with_plain_tuples(spec: Any) -> Any:
    """torch cannot write down a named tuple that nobody registered, as the result of topk is."""
    if spec.is_leaf():
        return spec
    children = list(map(_with_plain_tuples, spec.children() if hasattr(spec, "children") else spec.children_specs))
    named = spec.type is collections.namedtuple or hasattr(spec.type, "n_sequence_fields")
    return pytree.TreeSpec(tuple, None, children) if named else pytree.TreeSpec(spec.type, spec.context, children)


def _results(graphs: Iterable[Any]) -> Iterator[tuple[str, Any]]:
    """For dim=-1, torch gives the results of `unique` too many dimensions, so those are left out."""
    for name, node in (pair for graph in graphs for pair in graph.name_to_buffer.items()):
        if isinstance(node, ir.ExternKernel) and isinstance(node.layout, ir.FixedLayout):
            maker = node.inputs[0] if isinstance(node, ir.MultiOutput) else node
            if "aten.unique_" not in str(getattr(maker, "op_overload", "")):
                yield name, node


def compile_program(program: Any, given: Mapping[str, Any], optimize: bool) -> Compiled:
    configs, graphs = {**given, "aot_inductor.package": True}, []
    theirs = configs.get("_pre_fusion_custom_pass")

    def notice(nodes: list[Any]) -> list[Any]:
        graphs.append(V.graph)
        if optimize:
            mark_chains(V.graph, nodes)
        return list(theirs(nodes)) if theirs else nodes

    configs["_pre_fusion_custom_pass"] = notice
    first, scaled = configs.get("post_grad_custom_pre_pass"), []

    def passes(graph: Any) -> None:
        if first:
            first(graph)
        scaled.append(optimize_graph(graph))

    # Freezing does the same work in its own way, and autotuning picks kernels for the operators that we replace.
    if optimize and not any(
        configs.get(name, getattr(torch._inductor.config, name)) for name in ("freezing", "max_autotune")
    ):
        configs["post_grad_custom_pre_pass"] = passes
    module = program.module(check_guards=False)
    weights = {**dict(module.named_parameters()), **dict(module.named_buffers())}
    used = (weights.get(node.target) for node in module.graph.find_nodes(op="get_attr") if node.users)
    if any(weight is not None and weight.numel() == 1 for weight in used):
        configs["joint_graph_constant_folding"] = False  # it takes such a weight for a constant, even one that changes
    codegen = module.graph._codegen
    codegen.pytree_info = codegen.pytree_info._replace(out_spec=_with_plain_tuples(codegen.pytree_info.out_spec))
    valid_vec_isa_list()  # probed under link_libtorch=False, none works, and Inductor keeps that result on disk
    # Where a size would only pick between two methods, this makes Inductor take the one that suits every size.
    with torch.fx.experimental._config.patch(backed_size_oblivious=True), torch.no_grad(), small_loops_on_one_thread():
        files = torch._inductor.aot_compile(module, *program.example_inputs, options=configs)
    main = [graph for graph in graphs if not graph.is_const_graph and not hasattr(graph, "parent")]
    if not main:
        raise UnsupportedError(f"export() does not know torch {torch.__version__}; use aoti_compile_and_package")
    return Compiled(list(files), main[-1], any(scaled), dict(_results(graphs)))
