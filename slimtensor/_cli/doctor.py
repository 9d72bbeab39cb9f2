"""slimtensor doctor."""

import os
import platform
import re
from argparse import Namespace

import numpy as np

import slimtensor
from slimtensor import cuda
from slimtensor._cli.output import Report, progress, show, table
from slimtensor._core.native import check, lib, library_path, result_of, text_of
from slimtensor.errors import DeviceError, SlimTensorError
from slimtensor.runtime import get_num_threads
from slimtensor.tensor import asarray, empty

_VARIABLES = ("SLIMTENSOR_", "OMP_", "GOMP_", "CUDA_VISIBLE_DEVICES", "LD_LIBRARY_PATH")


def _mapped(*names: str) -> dict[str, str | None]:
    """The files of the libraries that this process has loaded."""
    with open("/proc/self/maps", errors="replace") as file:
        maps = file.read()
    return {name: next(iter(re.findall(rf" (/.*/lib{name}(?:-\w+)?\.so\S*)$", maps, re.M)), None) for name in names}


def _cuda() -> Report:
    """A small matrix product makes the library open all that a model would."""
    gpus, problem = [], None
    try:
        count = result_of("int32_t", lib.slim_cuda_device_count)
        gpus = [{"device": f"cuda:{i}", "isa": f"sm_{cuda.compute_capability(i)}"} for i in range(count)]
        ones, product = asarray(np.ones((64, 64), np.float32), device="cuda"), empty((64, 64), "float32", "cuda")
        check(lib.aoti_torch_cuda_mm_out(product.handle, ones.handle, ones.handle))
        problem = None if (product.numpy() == 64).all() else "a matrix product gave wrong values"
    except SlimTensorError as error:
        problem = str(error)
    return {
        "available": not problem,
        "problem": problem,
        "gpus": gpus,
        "libraries": _mapped("cuda", "cudart", "cublas", "cublasLt", "cufft"),
    }


def _checks() -> list[Report]:
    from slimtensor._checks import suite

    checks, outcomes = suite.checks(f"cuda:{cuda.current_device()}"), []
    with progress("checking", len(checks)) as advance:
        for each in checks:
            outcomes.append(suite.run(each)._asdict())
            advance(1)
    return outcomes


def _check_lines(checks: list[Report]) -> list[str]:
    rows = [(c["kind"], c["name"], str(c["cases"]), f"{c['error']:.2g}", c["problem"] or "ok") for c in checks]
    passed = sum(not each["problem"] for each in checks)
    heading = "kind", "name", "cases", "error / allowed", "result"
    return ["", *table([heading, *rows]), "", f"{passed} of {len(checks)} checks passed"]


def _lines(report: Report) -> list[str]:
    cpu, gpu = report["cpu"], report["cuda"]
    summary = table(
        [
            ("slimtensor", f"{report['version']}, {report['library']}"),
            ("system", f"{report['system']}, Python {report['python']}, NumPy {report['numpy']}"),
            ("CPU path", cpu["isa"]),
            ("threads", f"{cpu['threads']}, on {cpu['cores']} usable cores"),
            *((f"lib{name}", path or "not loaded") for name, path in cpu["libraries"].items()),
            ("CUDA", f"unavailable: {gpu['problem']}" if gpu["problem"] else "works"),
            *((found["device"], found["isa"]) for found in gpu["gpus"]),
            *((f"lib{name}", path or "not loaded") for name, path in gpu["libraries"].items()),
            *report["environment"].items(),
        ]
    )
    return summary + (_check_lines(report["checks"]) if "checks" in report else [])


def main(arguments: Namespace) -> int:
    report: Report = {
        "version": slimtensor.__version__,
        "library": library_path(),
        "system": f"{platform.system()} {platform.machine()}, {' '.join(platform.libc_ver())}",
        "python": platform.python_version(),
        "numpy": np.__version__,
        "cpu": {
            "isa": text_of(isa) if (isa := lib.slim_cpu_isa()) else "none: SLIMTENSOR_CPU_ISA is not valid",
            "threads": get_num_threads(),
            "cores": len(os.sched_getaffinity(0)),
            "libraries": _mapped("gomp"),
        },
        "cuda": _cuda(),
        "environment": {name: value for name, value in sorted(os.environ.items()) if name.startswith(_VARIABLES)},
    }
    if arguments.check:
        if not report["cuda"]["gpus"]:
            raise DeviceError(f"there is nothing to check: {report['cuda']['problem']}")
        report["checks"] = _checks()
    show(report, arguments.json, _lines)
    return int(any(each["problem"] for each in report.get("checks", ())))
