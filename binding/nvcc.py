"""Finds nvcc 13 or later. Run as a script, it prints the compiler and its include folder as a CMake list.

With --wheels it prints what to install where there is none.
"""

import os
import re
import shutil
import subprocess
import sys

WHEELS = ["cuda-toolkit[nvcc,cccl,cudart,crt,nvvm]==13.0.*"]


def on_path() -> str | None:
    nvcc = shutil.which("nvcc")
    version = subprocess.run([nvcc, "--version"], capture_output=True, text=True, check=False).stdout if nvcc else ""
    release = re.search(r"release (\d+)", version)
    return nvcc if release and int(release[1]) >= 13 else None


def in_wheels() -> str | None:
    return shutil.which("nvcc", path=os.pathsep.join(os.path.join(folder, "nvidia/cu13/bin") for folder in sys.path))


def include_folder(nvcc: str) -> str:
    """nvcc may be a wrapper, so only it knows."""
    command = [nvcc, "--dryrun", "-x", "cu", "-c", os.devnull]
    steps = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    folder = re.search(r'^#\$ INCLUDES="-I([^"]+)"', steps, re.MULTILINE)
    return os.path.realpath(folder[1]) if folder else "/usr/include"


if __name__ == "__main__":
    if sys.argv[1:] == ["--wheels"]:
        print(*WHEELS)
    elif found := on_path() or in_wheels():
        print(f"{found};{include_folder(found)}")
    else:
        sys.exit(f"nvcc 13 is needed, even with no GPU: put it on the PATH, or pip install '{WHEELS[0]}'")
