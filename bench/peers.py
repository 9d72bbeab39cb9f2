"""The runtimes that are compared. To add one, give RUNTIMES its module, its file and a function that loads a model."""

import functools
import os
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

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


def _openvino(ov: Any, path: str, inputs: list[Array], public: bool) -> Run:
    threads = int(os.environ["OMP_NUM_THREADS"])
    options = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads}
    request = ov.Core().compile_model(path, "CPU", options).create_infer_request()
    return lambda: request.infer(inputs, share_inputs=True, share_outputs=True).to_tuple()


def _llama_cpp(llama: Any, path: str, inputs: list[Array], public: bool) -> Run:
    """Its C interface on one token, which like the package's is at the start of a cache of 64."""
    quiet = llama.llama_log_callback(lambda *_: None)
    llama.llama_log_set(quiet, None)
    llama.llama_backend_init()
    model = llama.llama_model_load_from_file(path.encode(), llama.llama_model_default_params())
    options = llama.llama_context_default_params()
    options.n_ctx = options.n_batch = options.n_ubatch = 64
    options.n_threads = options.n_threads_batch = int(os.environ["OMP_NUM_THREADS"])
    context = llama.llama_init_from_model(model, options)
    token, memory = (llama.llama_token * 1)(inputs[0].item()), llama.llama_get_memory(context)
    batch, words = llama.llama_batch_get_one(token, 1), llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(model))

    def run(kept: object = (quiet, token)) -> Array:
        llama.llama_memory_clear(memory, False)
        if llama.llama_decode(context, batch):
            raise RuntimeError("llama.cpp could not decode")
        return np.ctypeslib.as_array(llama.llama_get_logits(context), (1, 1, words))

    return run


class Peer(NamedTuple):
    module: str
    file: str  # with a workload's fields in braces
    load: Callable[[Any, str, list[Array], bool], Run]


OURS, LIBTORCH, ONNXRUNTIME, OPENVINO = "slimtensor", "libtorch", "onnxruntime", "OpenVINO"
DYNAMIC = "onnxruntime int8"
LLAMA_CPP = {"int8": "llama.cpp Q8_0", "int4": "llama.cpp Q4_0"}
PRECISIONS = ["bfloat16", "int8", "int4"]  # each names slimtensor at that precision
RUNTIMES = {
    OURS: Peer("slimtensor", "{package}.pt2", _slimtensor),
    LIBTORCH: Peer("torch", "{stock}.pt2", _libtorch),
    ONNXRUNTIME: Peer("onnxruntime", "{onnx}.onnx", _onnxruntime),
    OPENVINO: Peer("openvino", "{onnx}.onnx", _openvino),
    DYNAMIC: Peer("onnxruntime", "{onnx}.int8.onnx", _onnxruntime),
    **{name: Peer("llama_cpp", f"smollm2.{name[-4:]}.gguf", _llama_cpp) for name in LLAMA_CPP.values()},
    **{
        name: Peer("slimtensor", "{package}.pt2", functools.partial(_slimtensor, precision=name)) for name in PRECISIONS
    },
}
PEERS = [OURS, LIBTORCH, ONNXRUNTIME]  # which run every workload
OTHERS = [LIBTORCH, ONNXRUNTIME]
