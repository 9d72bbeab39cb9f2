"""python tests/support/versions.py [VERSION...]: export a few cases with each release of torch, and run them here.

It prints the table of docs/exporting.md. Each torch is installed in turn (several GB) and removed again; the packages
are cached.
"""

import dataclasses
import os
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
sys.path.insert(0, str(Path(__file__).parents[2]))

import torch

import slimtensor as st
from support import cases
from support.cases import CACHE, assert_close, basic, packaging, recorded, to_numpy


@cases.case
def spectral():
    """With an FFT whose result is contiguous, which every release takes alike."""
    example = packaging.spectral()
    return dataclasses.replace(
        example, args=(example.args[0].transpose(0, 1).contiguous().transpose(0, 1), example.args[1])
    )


@cases.case
def through_export():
    """With work for each pass, state, a dynamic size, and a view that depends on a layout."""

    def forward(s, image):
        logits, features = s.net(image)
        return logits, s.calls.add_(1) * s.net.stem(image).as_strided((2, 5), (7, 3)), features

    example = recorded.fused()
    module = cases.Fn(forward, net=example.module, calls=torch.zeros(5))
    record = {"dynamic_shapes": (({0: torch.export.Dim("batch", min=1, max=15)},),), "cpu": "native"}
    return cases.Case(module, example.args, record=record)


spectral.make.__module__ = through_export.make.__module__ = "support.versions"
VERSIONS = ["2.9.1", "2.10.0", "2.11.0", "2.12.1", "2.13.0", "2.14.1", "2.15.0", "2.16.0"]
NEEDED = ["numpy", "setuptools", "packaging", "cffi", "ml_dtypes", "flatbuffers", "tqdm"]
CASES = {
    "Convolution, attention": basic.vision_transformer,
    "Nested arguments": basic.nested,
    "Dynamic shapes": basic.shapes,
    "State": basic.stateful,
    "Weights in a blob": packaging.blob,
    "Pickled weights": packaging.pickled,
    "Constants folded at load": packaging.folded,
    "Frozen": packaging.frozen,
    "FFT, linear algebra": spectral,
    "`export()`": through_export,
}


def export_all(version, folder):
    """A case that this torch cannot export leaves a log in place of its package."""
    missing = [case for case in CASES.values() if not list(folder.glob(f"{case.__name__}.*"))]
    if not missing:
        return
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as venv:
        python = f"{venv}/bin/python"
        subprocess.run([sys.executable, "-m", "venv", venv], check=True)
        install = [python, "-m", "pip", "install", "-q", "--no-cache-dir", "--no-compile"]
        subprocess.run([*install, f"torch=={version}", *NEEDED], check=True)
        for case in missing:
            command = [
                python,
                "-m",
                "support.cases.export",
                case.make.__module__,
                case.__name__,
                folder / f"{case.__name__}.pt2",
            ]
            environment = {
                **os.environ,
                "TORCHINDUCTOR_CACHE_DIR": f"{venv}/inductor",
                "TMPDIR": venv,
                "PYTHONPATH": str(Path(__file__).parents[2]),
                "PYTHONDONTWRITEBYTECODE": "",
            }
            done = subprocess.run(
                command, cwd=Path(__file__).parents[1], env=environment, capture_output=True, check=False
            )
            if done.returncode:
                (folder / f"{case.__name__}.log").write_bytes(done.stderr)


def verdict(case, path):
    if not path.exists():
        return "not exportable"
    example = case()
    args, kwargs = example.arrays(), to_numpy(example.kwargs)
    expected = example.eager(*args, **kwargs)
    args = [None if isinstance(each, int) else each for each in args]  # a stock package cannot check a baked one
    try:
        with st.load(path) as model:
            assert_close(model(*args, **kwargs), expected, 2e-3)
    except (st.SlimTensorError, AssertionError) as error:
        print(f"{path}: {error}", file=sys.stderr)
        return "refused" if isinstance(error, st.UnsupportedError) else "FAILS"
    return "yes"


def main(versions):
    folders = {version: CACHE.parent / "versions" / version for version in versions}
    for version, folder in folders.items():
        print(f"==> torch {version}", file=sys.stderr)
        export_all(version, folder)
    rows = [
        [title, *(verdict(case, f / f"{case.__name__}.pt2") for f in folders.values())] for title, case in CASES.items()
    ]
    for row in (["torch", *versions], ["---"] * (len(versions) + 1), *rows):
        print("|", " | ".join(row), "|")
    return any("FAILS" in row for row in rows)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or VERSIONS))
