"""The cache of what the benchmarks export, convert and compile. To have a file made again, delete it."""

import os
import platform
import subprocess
import sys
import tempfile
import zlib
from importlib.metadata import distribution, version
from pathlib import Path

from tqdm import tqdm

ROOT = Path(__file__).parents[2]
CALL = "import pathlib, pkgutil, sys; pkgutil.resolve_name(sys.argv[1])(pathlib.Path(sys.argv[2]), *sys.argv[3:])"


def cpu_info(key: str) -> str:
    fields = (line.partition(":") for line in Path("/proc/cpuinfo").read_text().splitlines())
    return next((value.strip() for name, _, value in fields if name.strip() == key), platform.machine())


def cache() -> Path:
    """Packages are compiled for the exporting CPU, so the folder is named after its features."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "slimtensor"
    features = zlib.crc32(cpu_info("flags").encode())
    folder = Path(os.environ.get("SLIMTENSOR_CACHE") or default) / "bench" / f"torch-{version('torch')}-{features:08x}"
    folder.mkdir(parents=True, exist_ok=True)
    return folder.resolve()


def installed(package: str, path: str) -> Path:
    return Path(str(distribution(package).locate_file(path)))


def shim_libraries() -> dict[str, Path]:
    import slimtensor

    return {"slimtensor": Path(slimtensor.library_path()), "libtorch": installed("torch", "torch/lib/libtorch_cpu.so")}


def python_environment() -> dict[str, str]:
    """For a process that a benchmark starts."""
    return os.environ | {
        "PYTHONDONTWRITEBYTECODE": "",  # all get bytecode caches, as installed packages have
        "PYTHONPYCACHEPREFIX": str(cache() / "bytecode"),
        "OPENBLAS_NUM_THREADS": "1",  # or NumPy's idle threads spin
        "CI": "true",  # or OpenVINO's tools and NNCF send usage statistics
        "NNCF_CI": "1",
        "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    }


def run_quietly(what: str, *command: str | Path) -> None:
    done = subprocess.run(command, cwd=ROOT, env=python_environment(), capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{done.stdout}{done.stderr}\n{what} failed; the cause is above.")


def cached(name: str, maker: str, *arguments: str | Path) -> Path:
    """A file or folder. If it is missing, "module:function" is called on its path and the arguments, in a new process.

    Other files that the function writes beside that path are kept too.
    """
    path = cache() / name
    if not path.exists():
        tqdm.write(f"Making {path}. This is done once.", file=sys.stderr)
        with tempfile.TemporaryDirectory(dir=cache()) as scratch:
            run_quietly(f"Making {name}", sys.executable, "-c", CALL, maker, Path(scratch, name), *arguments)
            for made in sorted(Path(scratch).iterdir(), key=lambda each: each.name == name):
                made.replace(cache() / made.name)
    return path


def compiled(source: Path, *flags: str) -> Path:
    """A C file as a shared library."""
    library = cache() / f"{source.stem}.so"
    partial = library.with_suffix(f".{os.getpid()}.so")
    include = f"-I{ROOT / 'slimtensor' / 'include'}"  # as `make build` installs them, with the generated ones
    run_quietly(f"Compiling {source}", "cc", "-O2", "-shared", "-fPIC", include, source, "-o", partial, *flags)
    return partial.replace(library)
