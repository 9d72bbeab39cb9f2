"""python -m support.cases.pte_export GROUP FOLDER: write a group of programs with ExecuTorch's own exporter."""

import contextlib
import functools
import os
import sys
import tempfile
from pathlib import Path
from unittest import mock

os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")

import torch
from executorch.backends.aoti.aoti_backend import AotiBackend
from executorch.backends.aoti.aoti_partitioner import AotiPartitioner
from executorch.devtools.bundled_program.config import MethodTestCase, MethodTestSuite
from executorch.devtools.bundled_program.core import BundledProgram
from executorch.devtools.bundled_program.serialize import serialize_from_bundled_program_to_flatbuffer
from executorch.exir import EdgeCompileConfig, ExecutorchBackendConfig, to_edge_transform_and_lower
from executorch.exir.backend.backend_details import BackendDetails
from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass
from torch._inductor.cpu_vec_isa import valid_vec_isa_list

from support.cases import pte
from support.cases.export import find_cuda_home


def linear_as_sum(x, weight, bias):
    return (x.unsqueeze(-2) * weight).sum(-1) + bias


def answer(value):
    return classmethod(lambda cls, *specs: value)


class CpuAotiBackend(AotiBackend, BackendDetails):
    """ExecuTorch's AOTI packaging around C++ kernels. ExecuTorch allows them no call of a shim such as addmm."""

    get_device_name = answer("cpu")
    save_data_externally = answer(True)
    get_supported_fallback_kernels = answer({})
    get_custom_passes = answer([])
    get_decomposition_table = answer({torch.ops.aten.linear.default: linear_as_sum})

    @classmethod
    def get_aoti_compile_options(cls, specs):
        return {
            "aot_inductor.link_libtorch": False,
            "aot_inductor.package": True,
            "aot_inductor.package_constants_in_so": False,
            "aot_inductor.package_constants_on_disk_format": "binary_blob",
            "aot_inductor.precompile_headers": False,
            "cpp.vec_isa_ok": False,
            "cpp.threads": 1,
        }


def lower(makers, partitioner=None, constants=None, device=contextlib.nullcontext, **config):
    programs = {make.__name__: pte.method(make).export() for make in makers}
    options = {"constant_methods": constants}
    if partitioner:
        specs = {name: [AotiBackend.generate_method_name_compile_spec(name)] for name in programs}
        options["partitioner"] = {name: [partitioner(specs[name])] for name in programs}
        options["compile_config"] = EdgeCompileConfig(_check_ir_validity=False, _skip_dim_order=True)
    with device():
        edge = to_edge_transform_and_lower(programs, **options)
    return edge.to_executorch(ExecutorchBackendConfig(**config))


def save(program, stem):
    stem.with_suffix(".pte").write_bytes(program.buffer)
    for weights in (program._tensor_data or {}).values():
        stem.with_suffix(".ptd").write_bytes(bytes(weights))


def save_bundle(program, stem, makers):
    suites = []
    for make in makers:
        case = pte.method(make)
        calls = [tuple(x * scale for x in case.args) for scale in (1, -2)]
        results = [torch.utils._pytree.tree_leaves(case.module(*call)) for call in calls]
        suites.append(MethodTestSuite(make.__name__, list(map(MethodTestCase, calls, results))))
    bundle = BundledProgram(program, suites)
    stem.with_suffix(".bpte").write_bytes(serialize_from_bundled_program_to_flatbuffer(bundle))


def cpu(folder):
    state = {"passes": [InitializedMutableBufferPass(["total"])], "emit_mutable_buffer_names": True}
    save(lower([pte.pair, pte.accumulate], constants=pte.CONSTANTS, **state), folder / "portable")
    save(lower([pte.pair], external_constants=True), folder / "external")
    makers = [pte.pair, pte.accumulate, pte.dynamic, pte.mutate]
    partitioner = functools.partial(AotiPartitioner, CpuAotiBackend.__name__)
    save(lower([pte.second], partitioner), folder / "second")
    program = lower(makers, partitioner, pte.CONSTANTS)
    save(program, folder / "aoti")
    save_bundle(program, folder / "aoti", [pte.pair, pte.accumulate])


@contextlib.contextmanager
def any_gpu():
    """The real GPU, or a pretended one. ExecuTorch moves the program there, and reads the weights, by itself."""
    find_cuda_home()
    if torch.cuda.is_available():
        yield
        return
    from executorch.backends.cuda import cuda_weight_collector as collector
    from executorch.backends.cuda.cuda_backend import CudaBackend

    from support.cases.pretend_gpu import pretend_gpu

    write = collector._write_tensor_storage
    with (
        pretend_gpu() as to_cuda,
        mock.patch.object(CudaBackend, "move_program_to_device", lambda program, *rest: to_cuda(program)),
        mock.patch.object(collector, "_write_tensor_storage", lambda t, path: write(t.as_subclass(torch.Tensor), path)),
    ):
        yield


def cuda(folder):
    from executorch.backends.cuda.cuda_partitioner import CudaPartitioner

    save(lower([pte.pair, pte.accumulate, pte.mutate], CudaPartitioner, device=any_gpu), folder / "cuda")


def main(group, target):
    valid_vec_isa_list()  # before link_libtorch is turned off: see docs/exporting.md
    with tempfile.TemporaryDirectory(dir=Path(target).parent) as parent, torch.no_grad():
        partial = Path(parent, group)
        partial.mkdir()
        {"cpu": cpu, "cuda": cuda}[group](partial)
        partial.rename(target)


if __name__ == "__main__":
    main(*sys.argv[1:])
