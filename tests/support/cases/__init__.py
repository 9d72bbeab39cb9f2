"""Models for the tests. A function marked @case gives a Case; its package is exported once and cached.

The cache is outside the checkout, and is keyed by the case's source, torch's version and the CPU.
"""

import ast
import copy
import dataclasses
import functools
import hashlib
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
from torch.utils import _pytree as pytree

CACHE = Path(os.environ.get("SLIMTENSOR_CACHE") or Path.home() / ".cache/slimtensor") / "packages"
ROOT = Path(__file__).parents[3]
# Of the packages that have a record.
_EXPORTERS = "slimtensor/_export/**/*.py", *(f"slimtensor/hf/_{start}*.py" for start in ("[adop]", "sen", "so", "wr"))


class Fn(torch.nn.Module):
    """A module from a function fn(self, *inputs) and its submodules, parameters or buffers."""

    def __init__(self, fn, **members):
        super().__init__()
        self.fn = fn
        for name, value in members.items():
            if isinstance(value, (torch.nn.Module, torch.nn.Parameter)):
                setattr(self, name, value)
            else:
                self.register_buffer(name, value)
        self.eval()

    def forward(self, *inputs):
        return self.fn(self, *inputs)


@dataclasses.dataclass
class Case:
    module: torch.nn.Module
    args: tuple
    kwargs: dict = dataclasses.field(default_factory=dict)
    dynamic: tuple | None = None  # {axis: Dim} or None for each input of an Fn
    configs: dict = dataclasses.field(default_factory=dict)  # Inductor's options
    device: str = "cpu"
    reference: torch.nn.Module | None = None  # stands in for a module that cannot run on the CPU
    record: dict | None = None  # if it is set, slimtensor.export() makes the package, with these options

    def export(self):
        args, kwargs = copy.deepcopy((self.args, self.kwargs))
        dynamic = (self.record or {}).get("dynamic_shapes", self.dynamic and (self.dynamic,))
        return torch.export.export(self.module, args, kwargs, dynamic_shapes=dynamic)

    def arrays(self):
        """The example's positional arguments, with NumPy arrays for tensors."""
        return to_numpy(self.args)

    def eager(self, *args, **kwargs):
        """The module's own results for NumPy arguments, which it leaves unchanged."""
        args, kwargs = pytree.tree_map_only(np.ndarray, lambda a: torch.tensor(a.copy()), (args, kwargs))
        with torch.no_grad():
            return to_numpy((self.module if self.reference is None else self.reference)(*args, **kwargs))


def to_numpy(tree):
    def convert(tensor):
        return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).detach().numpy().copy()

    return pytree.tree_map_only(torch.Tensor, convert, tree)


def assert_close(actual, expected, tolerance=1e-4):
    """Two nests of arrays have the same structure and dtypes, and values within tolerance."""
    (leaves, structure), (wanted, wanted_structure) = pytree.tree_flatten(actual), pytree.tree_flatten(expected)
    assert structure == wanted_structure
    for got, want in zip(leaves, wanted, strict=True):
        if want is None:
            assert got is None
        else:
            got = got.astype(np.float32) if got.dtype.name == "bfloat16" else got
            np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance, strict=isinstance(want, np.ndarray))


@functools.cache
def machine():
    flags = re.search(r"^(flags|Features).*", Path("/proc/cpuinfo").read_text(), re.MULTILINE)[0]
    simulated = "cudasim" in os.environ.get("LD_LIBRARY_PATH", "")
    gpu = torch.cuda.get_device_name() if not simulated and torch.cuda.is_available() else ""
    return f"{torch.__version__} {flags} {gpu}"


def _shapes(statement, used):
    """Whether a statement of a module may bear on a case: all do, but imports and the cases that it does not use."""
    if any(getattr(decorator, "id", "") == "case" for decorator in getattr(statement, "decorator_list", ())):
        return statement.name in used
    return not isinstance(statement, (ast.Import, ast.ImportFrom))


class case:
    """Calling it gives a fresh, seeded Case, or a dict of them by model name. `path` is its package."""

    exporter = "support.cases.export"

    def __init__(self, make):
        self.make = make
        self.__name__ = make.__name__

    def __call__(self):
        torch.manual_seed(0)
        return self.make()

    @functools.cached_property
    def place(self):
        """The key is of the case's own source and of its module's helpers, so another case can change."""
        module = self.make.__module__
        source = Path(sys.modules[module].__file__).read_text()
        used = {self.__name__, *self.make.__code__.co_names}
        helpers = [ast.dump(node) for node in ast.parse(source).body if _shapes(node, used)]
        if "record=" in source:
            helpers += [path.read_text() for folder in _EXPORTERS for path in sorted(ROOT.glob(folder))]
        key = hashlib.sha256("".join([*helpers, machine()]).encode()).hexdigest()[:12]
        return CACHE / f"{module.rpartition('.')[2]}.{self.__name__}-{key}" / f"{self.__name__}.pt2"

    @functools.cached_property
    def path(self):
        module, path = self.make.__module__, self.place
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            command = [sys.executable, "-m", self.exporter, module, self.__name__, path]
            search_path = os.pathsep.join(
                p for p in os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep) if "cudasim" not in p
            )
            environment = {**os.environ, "LD_LIBRARY_PATH": search_path}
            environment["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
            subprocess.run(command, cwd=Path(__file__).parents[2], env=environment, check=True)
        return path
