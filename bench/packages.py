"""The benchmarks' workloads, and the cache of what they export, download and compile."""

import os
import platform
import subprocess
import sys
import zlib
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from tqdm import tqdm

ROOT = Path(__file__).parent.parent
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
HF_MODELS = {"t5-small": "google-t5/t5-small", "whisper-tiny": "openai/whisper-tiny"}
OPTIMIZED = "_optimized"  # after the name of a package: export() makes it


class Workload(NamedTuple):
    name: str
    package: str  # a function of bench.zoo
    onnx: str  # another, for onnxruntime
    tokens: tuple[int, ...] = ()  # the shape of every input, if not the example's
    public: bool = False  # call as each runtime's manual does, and not in its fastest way
    tolerance: float = 1e-4  # of the largest expected value


REAL_MODELS = [
    Workload(name, name, name)
    for name in ["minilm", "resnet50", "distilgpt2", "whisper_tiny_encoder", "smollm2_static_cache"]
]
# What export() writes by default.
EXPORTED_MODELS = [
    Workload(name + OPTIMIZED, name + OPTIMIZED, name)
    for name in [
        "minilm",
        "resnet50",
        "distilgpt2",
        "whisper_tiny_encoder",
        "bert_base",
        "vit",
        "mobilenet_v2",
        "detector",
        "resnet18",
        "distilbert",
    ]
]
LARGE_BATCH = Workload("minilm_32x128", "minilm", "minilm", tokens=(32, 128))
BFLOAT16 = Workload("minilm_bfloat16", "minilm_bfloat16", "minilm", tolerance=3e-2)
FROZEN = [Workload(f"{name}_frozen", f"{name}_frozen", name) for name in ["minilm", "resnet50"]]
MLP = Workload("mlp", "mlp", "mlp", public=True)
WORKLOADS = [*REAL_MODELS, *EXPORTED_MODELS, LARGE_BATCH, BFLOAT16, *FROZEN, MLP, Workload("mlp_flat", "mlp", "mlp")]


def cpu_info(*keys: str) -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    return next((line.partition(":")[2].strip() for line in lines if line.startswith(keys)), platform.machine())


def cache() -> Path:
    """Packages are compiled for the exporting CPU, so the folder is named after its features."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "slimtensor"
    features = zlib.crc32(cpu_info("flags", "Features").encode())
    folder = Path(os.environ.get("SLIMTENSOR_CACHE") or default) / "bench" / f"torch-{version('torch')}-{features:08x}"
    folder.mkdir(parents=True, exist_ok=True)
    return folder.resolve()


def run_quietly(what: str, *command: str | Path) -> None:
    done = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode:
        sys.exit(f"{done.stdout}\n{what} failed; the cause is above.")


def exported(file_name: str) -> Path:
    path = cache() / file_name
    if not path.exists():
        tqdm.write(f"Exporting {path}. This is done once, and takes a minute or two.", file=sys.stderr)
        maker = "bench.conversions" if len(path.suffixes) > 1 else "bench.zoo"
        run_quietly(f"Exporting {file_name}", sys.executable, "-m", maker, path)
    return path


def hf_folder(name: str, *arguments: str) -> Path:
    """What `slimtensor export` writes, given these arguments."""
    folder = cache() / name
    if not (folder / "model.pt2").exists():
        print(f"Exporting {folder}. This is done once, and takes a few minutes.", file=sys.stderr)
        run_quietly(f"Exporting {name}", sys.executable, "-m", "slimtensor", "export", *arguments, str(folder))
    return folder


def chat_folder(capacity: int) -> Path:
    return hf_folder(f"smollm2-{capacity}", f"--capacity={capacity}", SMOLLM2)


def compiled(name: str, *flags: str) -> Path:
    """bench/NAME.c as a shared library."""
    source, library = ROOT / "bench" / f"{name}.c", cache() / f"{name}.so"
    partial = library.with_suffix(f".{os.getpid()}.so")
    include = f"-I{ROOT / 'slimtensor' / 'include'}"  # as `make build` installs them, with the generated ones
    run_quietly(f"Compiling {source}", "cc", "-O2", "-shared", "-fPIC", include, source, "-o", partial, *flags)
    return partial.replace(library)


def python_environment() -> dict[str, str]:
    """For a timed process. All get bytecode caches, as installed packages have, and NumPy's idle BLAS does not spin."""
    bytecode = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(cache() / "bytecode")}
    return {**os.environ, **bytecode, "OPENBLAS_NUM_THREADS": "1"}
