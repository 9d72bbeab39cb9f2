"""Finds the benchmarks' packages, and exports those that are missing."""

import argparse
import os
import platform
import subprocess
import sys
import zlib
from importlib.metadata import version
from pathlib import Path

ROOT = Path(__file__).parent.parent
REAL_MODELS = ["minilm", "resnet50", "distilgpt2", "whisper_tiny_encoder", "smollm2_static_cache"]
MODELS = [*REAL_MODELS, "mlp"]


def cpu_info(*keys: str) -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    return next((line.partition(":")[2].strip() for line in lines if line.startswith(keys)), platform.machine())


def cache() -> Path:
    """Packages are compiled for the exporting CPU, so the folder is named after its features."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "slimtensor"
    features = zlib.crc32(cpu_info("flags", "Features").encode())
    return Path(os.environ.get("SLIMTENSOR_CACHE") or default) / "bench" / f"torch-{version('torch')}-{features:08x}"


def find(name: str, folder: Path | None) -> Path:
    package = (folder or cache()).resolve() / f"{name}.pt2"
    if not package.exists():
        if folder is not None:
            sys.exit(f"{package} does not exist. Leave out --packages to export it.")
        print(f"Exporting {name} to {package.parent}. This is done once, and takes a minute or two.", file=sys.stderr)
        package.parent.mkdir(parents=True, exist_ok=True)
        if subprocess.run([sys.executable, "-m", "bench.zoo", name, package.parent], cwd=ROOT).returncode:
            sys.exit(f"Exporting {name} failed; the cause is above.")
    return package


def parser(description: str | None, rounds: int) -> argparse.ArgumentParser:
    """The options that all benchmarks share."""
    result = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    result.add_argument("--packages", type=Path, metavar="DIR", help="use the NAME.pt2 and NAME.npz in this folder")
    result.add_argument("--threads", type=positive, default=len(os.sched_getaffinity(0)), metavar="N")
    result.add_argument("--rounds", type=positive, default=rounds, metavar="N", help="turns that each runtime gets")
    result.add_argument("--json", type=Path, metavar="FILE", help="also write every measurement to this file")
    return result


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)
