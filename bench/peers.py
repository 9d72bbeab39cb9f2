"""The runtimes that are compared. To add one, give PEERS its module and a function that loads a model."""

import os
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

Array = np.ndarray[Any, Any]
Run = Callable[[], Any]


def _slimtensor(st: Any, path: str, inputs: list[Array], public: bool) -> Run:
    model = st.load(path)
    return (lambda: model(*inputs)) if public else (lambda: model.run(inputs))


def _libtorch(torch: Any, path: str, inputs: list[Array], public: bool) -> Run:
    if public:
        os.environ["AOTI_RUNTIME_CHECK_INPUTS"] = "1"
        model = torch._inductor.aoti_load_package(path)
        return lambda: model(*map(torch.from_numpy, inputs)).numpy()
    # The C++ runner on ready-made tensors: aoti_load_package() adds Inductor's import, and Python to each call.
    runner = torch._C._aoti.AOTIModelPackageLoader(path, "model", False, 1, -1)
    tensors = [torch.from_numpy(array) for array in inputs]
    return lambda: runner.run(tensors)


def _onnxruntime(ort: Any, path: str, inputs: list[Array], public: bool) -> Run:
    options = ort.SessionOptions()
    options.intra_op_num_threads = int(os.environ["OMP_NUM_THREADS"])
    session = ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    feed = {argument.name: array for argument, array in zip(session.get_inputs(), inputs, strict=True)}
    return lambda: session.run(None, feed)


class Peer(NamedTuple):
    module: str
    load: Callable[[Any, str, list[Array], bool], Run]


OURS, LIBTORCH, ONNXRUNTIME = "slimtensor", "libtorch", "onnxruntime"
PEERS = {
    OURS: Peer("slimtensor", _slimtensor),
    LIBTORCH: Peer("torch", _libtorch),
    ONNXRUNTIME: Peer("onnxruntime", _onnxruntime),
}
OTHERS = [LIBTORCH, ONNXRUNTIME]
