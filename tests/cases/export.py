"""python -m cases.export MODULE CASE PATH: compile a case. A process of its own keeps the compiler out of the tests."""

import importlib
import os
import sys
import tempfile
from pathlib import Path

os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")

import torch
from torch._inductor.package import package_aoti


def compile_package(case, path):
    if isinstance(case, dict):
        files = {
            name: torch._inductor.aot_compile(c.export().module(), c.args, options={"aot_inductor.package": True})
            for name, c in case.items()
        }
        package_aoti(path, files)
    else:
        torch._inductor.aoti_compile_and_package(case.export(), package_path=path, inductor_configs=dict(case.configs))


def main(module, name, path):
    case = getattr(importlib.import_module(module), name)()
    with tempfile.TemporaryDirectory(dir=Path(path).parent) as folder, torch.no_grad():
        partial = os.path.join(folder, Path(path).name)
        compile_package(case, partial)
        os.replace(partial, path)


if __name__ == "__main__":
    main(*sys.argv[1:])
