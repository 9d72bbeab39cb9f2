"""Fixtures for testing slimtensor as it is installed. conftest.py makes them available everywhere."""

import os
import subprocess
import sys
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    """A wheel of this checkout, with what `make build` compiled."""
    folder = tmp_path_factory.mktemp("wheel")
    options = "--no-deps", "--no-build-isolation", f"-Ccmake.define.SLIM_BUILT={ROOT}/build/native"
    env = dict(os.environ)
    env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}"
    run(sys.executable, "-m", "pip", "wheel", *options, "-w", folder, ROOT, env=env)
    (path,) = folder.glob("*.whl")
    return path


@pytest.fixture(scope="session")
def installed_bin(wheel, tmp_path_factory):
    """The folder of programs of an environment that has only the wheel installed."""
    folder = tmp_path_factory.mktemp("installed")
    venv.create(folder, symlinks=True)
    python = folder / "bin" / "python"
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-compile", wheel)
    return python.parent


@pytest.fixture(scope="session")
def installed(installed_bin):
    """installed(code, *args) runs Python there, outside the checkout, and gives its output."""
    return lambda code, *args: run(installed_bin / "python", "-I", "-c", code, *args, cwd=installed_bin.parent)
