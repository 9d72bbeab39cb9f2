"""The runtimes that are compared. To add one, give PEERS its module and a function that loads a package."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

Array = np.ndarray[Any, Any]
Run = Callable[[], list[Any]]


def _slimtensor(st: Any, package: Path, inputs: list[Array]) -> Run:
    model = st.load(package)
    return lambda: model.run(inputs)


def _libtorch(torch: Any, package: Path, inputs: list[Array]) -> Run:
    # The C++ runner on ready-made tensors: aoti_load_package() adds Inductor's import, and Python to each call.
    runner = torch._C._aoti.AOTIModelPackageLoader(str(package), "model", False, 1, -1)
    tensors = [torch.from_numpy(array) for array in inputs]
    return lambda: runner.run(tensors)


class Peer(NamedTuple):
    module: str
    load: Callable[[Any, Path, list[Array]], Run]


OURS = "slimtensor"
PEERS = {OURS: Peer("slimtensor", _slimtensor), "libtorch": Peer("torch", _libtorch)}


def inputs_of(package: Path) -> list[Array]:
    with np.load(package.with_suffix(".npz")) as arrays:
        count = sum(key.startswith("model.0.in") for key in arrays)
        return [arrays[f"model.0.in{i}"] for i in range(count)]
