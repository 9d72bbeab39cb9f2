"""Helpers that several test files share."""

import functools
import io
import json
import os
import subprocess
import sys
import textwrap
import zipfile
from pathlib import Path

import numpy as np

import slimtensor
from slimtensor._cli import main
from slimtensor._core.files import FileRange, memory_file
from slimtensor._formats.pt2.package import Package
from slimtensor._formats.pt2.pickles import read_storage

FUZZ_SCALE = int(os.environ.get("SLIMTENSOR_FUZZ_SCALE", "1"))  # times the usual number of rounds


def run_python(code, *args, env=None, first=""):
    """The output of code in a fresh interpreter that has run first, then imported sys, np and st."""
    source = f"{first}\nimport sys\nimport numpy as np\nimport slimtensor as st\n" + textwrap.dedent(code)
    folders = [Path(slimtensor.__file__).parents[1], Path(__file__).parents[1], os.environ.get("PYTHONPATH")]
    path = os.pathsep.join(str(folder) for folder in folders if folder)
    environment = {**os.environ, "PYTHONPATH": path, **(env or {})}
    command = [sys.executable, "-c", source, *map(str, args)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120, check=False)
    assert done.returncode == 0, f"status {done.returncode}: {done.stderr[-3000:]}"
    return done.stdout.strip()


@functools.cache
def nvcc():
    """The compiler that the build uses."""
    script = Path(__file__).parents[2] / "binding/nvcc.py"
    return subprocess.check_output([sys.executable, script], text=True).partition(";")[0]


def rezip(source, target, suffix="", edit=lambda data: data, compression=zipfile.ZIP_STORED):
    """Copy an archive, passing the entries that end in suffix through edit. None from it drops one."""
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w", compression, compresslevel=1) as new:
        for name in old.namelist():
            data = edit(old.read(name)) if name.endswith(suffix) else old.read(name)
            if data is not None:
                new.writestr(name, data)
    return target


def library_and_manifest(case, folder):
    with Package(case.path) as package:
        parts = package.parts("model")
        code = parts.library.code
        (folder / "model.so").write_bytes(os.pread(code.fd, code.size, code.offset))
    (folder / "manifest").write_text(parts.manifest.text())
    return folder / "model.so", folder / "manifest"


def write_safetensors(path, arrays):
    header, offset = {"__metadata__": {"format": "pt"}}, 0
    for name, array in arrays.items():
        header[name] = {"dtype": "F32", "shape": array.shape, "data_offsets": [offset, offset := offset + array.nbytes]}
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + b"".join(a.tobytes() for a in arrays.values()))
    return path


def mapped_models():
    return Path("/proc/self/maps").read_text().count("memfd:slimtensor")


def open_descriptors():
    return len(os.listdir("/proc/self/fd"))


class Command:
    """The slimtensor command, run in this process. The fixture `cli` gives one."""

    def __init__(self, capture):
        self._capture = capture

    def run(self, *arguments):
        try:
            status = main(list(map(str, arguments)))
        except SystemExit as exit:
            status = exit.code
        self.out, self.err = self._capture.readouterr()
        return status

    def __call__(self, *arguments):
        assert self.run(*arguments) == 0, self.err
        return self.out

    def json(self, *arguments):
        return json.loads(self(*arguments, "--json"), parse_constant=lambda word: 1 / 0)

    def error(self, *arguments):
        """The one line that a failure prints."""
        assert self.run(*arguments) != 0
        (line,) = self.err.splitlines()
        assert line.startswith("slimtensor: error: ")
        return line


def saved_and_read(tensor):
    """What slimtensor reads of a tensor that torch has saved."""
    import torch

    torch.save(tensor, saved := io.BytesIO())
    with memory_file([saved.getvalue()]) as file:
        return read_storage(FileRange.of(file), "w", lambda data: np.frombuffer(bytearray(data.read()), np.uint8))
