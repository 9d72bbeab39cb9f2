"""python -m support.cases.export MODULE CASE PATH: compile a case, which keeps the compiler out of the tests."""

import contextlib
import fcntl
import importlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")

import torch
from torch._inductor.cpu_vec_isa import valid_vec_isa_list
from torch._inductor.package import package_aoti
from torch.export.passes import move_to_device_pass
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils import cpp_extension
from torch.utils._pytree import tree_map_only


def find_cuda_home():
    if "CUDA_HOME" not in os.environ:
        finder = [sys.executable, Path(__file__).parents[3] / "binding/nvcc.py"]
        nvcc, include = subprocess.check_output(finder, text=True).strip().split(";")
        os.environ["CUDA_HOME"] = include.removesuffix("/include").partition("/targets/")[0]
        os.environ["PATH"] += os.pathsep + os.path.dirname(nvcc)
    cpp_extension.CUDA_HOME = os.environ["CUDA_HOME"]


def on_gpu(case, stack):
    """The exported program on the real GPU, or on a pretended one until the stack closes."""
    find_cuda_home()
    torch.backends.cudnn.allow_tf32 = False
    with sdpa_kernel(SDPBackend.MATH):  # keeps the strides of the CPU's fused attention out of the graph
        program = case.export()
    if torch.cuda.is_available():
        return move_to_device_pass(program, "cuda:0")
    from support.cases.pretend_gpu import pretend_gpu

    return stack.enter_context(pretend_gpu())(program)


def compile_package(case, path):
    if callable(case):  # it writes a folder, as hf.export() does
        os.replace(Path(case(Path(path).parent), "model.pt2"), path)
        return
    if isinstance(case, dict) and all(each.record is not None for each in case.values()):
        from slimtensor.exporting import export_all

        export_all({name: each.export() for name, each in case.items()}, path)
        return
    if isinstance(case, dict):
        files = {
            name: torch._inductor.aot_compile(
                c.export().module(), c.args, options={"aot_inductor.package": True, **c.configs}
            )
            for name, c in case.items()
        }
        package_aoti(path, files)
        return
    with contextlib.ExitStack() as stack:
        if case.record is not None:
            from slimtensor.exporting import export

            if case.device == "cuda" and not torch.cuda.is_available():
                options = {name: value for name, value in case.record.items() if name != "dynamic_shapes"}
                export(on_gpu(case, stack), None, path, **options, check=False)
                return
            if case.device == "cuda":
                find_cuda_home()
                case.module.cuda()
                case.args, case.kwargs = tree_map_only(torch.Tensor, torch.Tensor.cuda, (case.args, case.kwargs))
            export(case.module, case.args, path, kwargs=case.kwargs, **case.record)
            return
        program = on_gpu(case, stack) if case.device == "cuda" else case.export()
        torch._inductor.aoti_compile_and_package(program, package_path=path, inductor_configs=dict(case.configs))


def main(module, name, path):
    valid_vec_isa_list()  # before any case turns link_libtorch off: see docs/exporting.md
    with open(f"{path}.lock", "w") as lock, tempfile.TemporaryDirectory(dir=Path(path).parent) as folder:
        fcntl.flock(lock, fcntl.LOCK_EX)  # another process may be exporting it
        if not os.path.exists(path):
            case, partial = getattr(importlib.import_module(module), name)(), os.path.join(folder, Path(path).name)
            with torch.no_grad():
                compile_package(case, partial)
            for file in Path(folder).glob("*.json"):
                os.replace(file, Path(path).with_name(file.name))
            os.replace(partial, path)


if __name__ == "__main__":
    main(*sys.argv[1:])
