"""The runtimes that are compared. To add one, give RUNTIMES its module, its file and a function that loads a model."""

import functools
import os
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from bench.generators import CAPACITY, GENERATORS, open_llama_cpp

Array = np.ndarray[Any, Any]
Run = Callable[[], Any]


def _slimtensor(st: Any, path: str, inputs: list[Array], public: bool, precision: str | None = None) -> Run:
    model = st.load(path, precision=precision)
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


def _openvino(ov: Any, path: str, inputs: list[Array], public: bool, exact: bool = False) -> Run:
    """Unless it is to be exact, it picks the precision of its float layers itself."""
    options = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": int(os.environ["OMP_NUM_THREADS"])}
    options |= {"INFERENCE_PRECISION_HINT": "f32"} if exact else {}
    request = ov.Core().compile_model(path, "CPU", options).create_infer_request()
    return lambda: request.infer(inputs, share_inputs=True, share_outputs=True).to_tuple()


def reader(model: Any, halved: bool) -> Callable[[Array, int], Array]:
    """For hf.export()'s package: gives the logits after some tokens from a position on, of one conversation."""
    pages = np.arange(CAPACITY // 16)[None]
    cache = np.zeros((pages.size, int(model.metadata["page_size"]) // (2 if halved else 1)), np.float32)

    def read(ids: Array, position: int) -> Array:
        places = np.arange(position, position + ids.size)
        inputs = [ids.ravel(), places, places * 0, np.array([ids.size - 1]), pages, cache]
        return np.asarray(model.run(inputs)[0])

    return read


def _chat(st: Any, path: str, inputs: list[Array], public: bool, precision: str | None) -> Run:
    """hf.export()'s package on the last input's tokens, after those of the first if there are two."""
    read = reader(st.load(path, precision=precision), precision is not None)
    for ids in inputs[:-1]:
        read(ids, 0)
    return functools.partial(read, inputs[-1], sum(ids.size for ids in inputs[:-1]))


def _llama_cpp(llama: Any, path: str, inputs: list[Array], public: bool) -> Run:
    """Its C interface on such tokens."""
    context, words = open_llama_cpp(llama, path)
    memory = llama.llama_get_memory(context)
    *earlier, last = ((llama.llama_token * ids.size)(*ids.ravel()) for ids in inputs)

    def decode(tokens: Any, position: int) -> Array:
        llama.llama_memory_seq_rm(memory, 0, position, -1)
        if llama.llama_decode(context, llama.llama_batch_get_one(tokens, len(tokens))):
            raise RuntimeError("llama.cpp could not decode")
        return np.ctypeslib.as_array(llama.llama_get_logits_ith(context, -1), (1, words))

    for tokens in earlier:
        decode(tokens, 0)
    return functools.partial(decode, last, sum(map(len, earlier)))


class Peer(NamedTuple):
    module: str
    file: str  # with a workload's fields in braces
    load: Callable[[Any, str, list[Array], bool], Run]


OURS, LIBTORCH, ONNXRUNTIME, OPENVINO = "slimtensor", "libtorch", "onnxruntime", "OpenVINO"
OPENVINO_DEFAULT, NNCF = "OpenVINO's default", "OpenVINO int8"
LLAMA_CPP = {"int8": "llama.cpp Q8_0", "int4": "llama.cpp Q4_0"}
PRECISIONS = ["bfloat16", "int8", "int4"]  # each names slimtensor at that precision
CHAT = {name: f"slimtensor {name}" for name in ["float32", *PRECISIONS]}
RUNTIMES = {
    OURS: Peer("slimtensor", "{package}.pt2", _slimtensor),
    LIBTORCH: Peer("torch", "{stock}.pt2", _libtorch),
    ONNXRUNTIME: Peer("onnxruntime", "{onnx}.onnx", _onnxruntime),
    OPENVINO: Peer("openvino", "{onnx}.onnx", functools.partial(_openvino, exact=True)),
    OPENVINO_DEFAULT: Peer("openvino", "{onnx}.onnx", _openvino),
    NNCF: Peer("openvino", "{onnx}.int8.xml", _openvino),
    **{name: Peer(*entry) for name, entry in GENERATORS.items()},
    **{name: Peer("llama_cpp", f"smollm2.{name[-4:]}.gguf", _llama_cpp) for name in LLAMA_CPP.values()},
    **{
        name: Peer("slimtensor", "{package}.pt2", functools.partial(_slimtensor, precision=name)) for name in PRECISIONS
    },
    **{
        name: Peer("slimtensor", f"smollm2-{CAPACITY}/model.pt2", functools.partial(_chat, precision=precision))
        for precision, name in zip([None, *PRECISIONS], CHAT.values(), strict=True)
    },
}
PEERS = [OURS, LIBTORCH, ONNXRUNTIME]  # which run every workload
OTHERS = [LIBTORCH, ONNXRUNTIME]
