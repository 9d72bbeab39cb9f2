"""Loaders of a model for each runtime. A call gives a sequence of results."""

import functools
from typing import Any

from bench.harness.worker import Array, Bind, Run, threads


def slimtensor(st: Any, path: str, precision: str | None = None) -> Bind:
    model = st.load(path, precision=precision)
    return lambda inputs: functools.partial(model.run, inputs)


def libtorch(torch: Any, path: str) -> Bind:
    """The C++ runner on ready-made tensors: aoti_load_package() adds Inductor's import, and Python to each call."""
    runner = torch._C._aoti.AOTIModelPackageLoader(path, "model", False, 1, -1)
    return lambda inputs: functools.partial(runner.run, [torch.from_numpy(array) for array in inputs])


def onnxruntime(ort: Any, path: str) -> Bind:
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads()
    session = ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    names = [argument.name for argument in session.get_inputs()]
    return lambda inputs: functools.partial(session.run, None, dict(zip(names, inputs, strict=True)))


def openvino_options(hint: str, exact: bool) -> dict[str, object]:
    """Unless it is to be exact, it picks the precision of its float layers itself."""
    precision = {"INFERENCE_PRECISION_HINT": "f32"} if exact else {}
    return {"PERFORMANCE_HINT": hint, "INFERENCE_NUM_THREADS": threads(), **precision}


def openvino(ov: Any, path: str, exact: bool = False) -> Bind:
    """It compiles the model for the inputs' very shapes, which is faster than leaving them dynamic."""

    @functools.cache
    def request_for(*shapes: tuple[int, ...]) -> Any:
        core = ov.Core()
        model = core.read_model(path)
        model.reshape({index: ov.PartialShape(list(shape)) for index, shape in enumerate(shapes)})
        return core.compile_model(model, "CPU", openvino_options("LATENCY", exact)).create_infer_request()

    def bind(inputs: list[Array]) -> Run:
        request = request_for(*(array.shape for array in inputs))
        return lambda: request.infer(inputs, share_inputs=True, share_outputs=True).to_tuple()

    return bind


def _counts(program: Any) -> Bind:
    (plan,) = program.execution_plan
    constants = sum(len(buffer.storage) for buffer in program.constant_buffer)
    return lambda _: lambda: [(len(plan.values), len(plan.chains[0].instructions), constants)]


def slimtensor_pte(pte: Any, path: str) -> Bind:
    return _counts(pte.PTEFile.open(path).program)


def executorch_pte(serialization: Any, path: str) -> Bind:
    with open(path, "rb") as file:
        return _counts(serialization.deserialize_pte_binary(file.read()).program)
