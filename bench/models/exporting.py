"""Makes the files of the zoo's models, for harness.cache. Each function's first argument is the path to write."""

import pickle
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from bench.harness.worker import Array
from bench.models import zoo

MEASURED, CALIBRATING = 8, 64  # numbers of inputs


def case_of(model: str) -> zoo.Case:
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    case: zoo.Case = getattr(zoo, model)()
    case.module.eval()
    return case


def traced(case: zoo.Case) -> Any:
    return torch.export.export(case.module, case.samples(1)[0], dynamic_shapes=case.dynamic_shapes)


def samples(target: Path, model: str) -> None:
    """The inputs that are measured, and the first result of eager PyTorch for each."""
    case = case_of(model)
    calls = case.samples(MEASURED)
    results = [case.module(*inputs) for inputs in calls]
    expected = [(result[0] if isinstance(result, tuple) else result).numpy() for result in results]
    target.write_bytes(pickle.dumps(([[tensor.numpy() for tensor in inputs] for inputs in calls], expected)))


def package(target: Path, model: str) -> None:
    import slimtensor

    slimtensor.export(traced(case_of(model)), None, target)


def stock_package(target: Path, model: str) -> None:
    torch._inductor.aoti_compile_and_package(traced(case_of(model)), package_path=str(target))


def pt2e_package(target: Path, model: str) -> None:
    """torchao's static int8 for x86."""
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e
    from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86

    case, quantizer = case_of(model), x86.X86InductorQuantizer()
    quantizer.set_global(x86.get_default_x86_inductor_quantization_config())
    module = traced(case).module()
    module.graph.eliminate_dead_code()  # on which the quantizer fails
    observed = prepare_pt2e(module, quantizer)
    for inputs in case.samples(CALIBRATING, calibrating=True):
        observed(*inputs)
    program = traced(case._replace(module=convert_pt2e(observed)))
    torch._inductor.aoti_compile_and_package(program, package_path=str(target), inductor_configs={"freezing": True})


def onnx(target: Path, model: str) -> None:
    torch.onnx.export(traced(case_of(model)), f=str(target), external_data=False, verbose=False)


def openvino_model(target: Path, model: str) -> None:
    """By its own converter, whose models are up to a fifth faster than those that it reads from ONNX."""
    import openvino

    openvino.save_model(openvino.convert_model(traced(case_of(model))), target, compress_to_fp16=False)


def quantize_openvino(target: Path, exact: str, calls: Sequence[Sequence[Array]]) -> None:
    """With NNCF's defaults, and for a transformer its setting for those."""
    import nncf
    import openvino

    model = openvino.Core().read_model(exact)
    attends = any(node.get_type_name() in ("Softmax", "ScaledDotProductAttention") for node in model.get_ops())
    kind = nncf.ModelType.TRANSFORMER if attends else None
    quantized = nncf.quantize(model, nncf.Dataset(calls), model_type=kind, subset_size=len(calls))
    openvino.save_model(quantized, target, compress_to_fp16=False)


def nncf_model(target: Path, model: str, exact: str) -> None:
    calls = case_of(model).samples(CALIBRATING, calibrating=True)
    quantize_openvino(target, exact, [[tensor.numpy() for tensor in inputs] for inputs in calls])


def pte(target: Path) -> None:
    """100 MB, in 100 linear layers."""
    from executorch.exir import to_edge

    layers = torch.nn.Sequential(*(torch.nn.Linear(500, 500) for _ in range(100))).eval()
    with target.open("wb") as file:
        to_edge(torch.export.export(layers, (torch.ones(1, 500),))).to_executorch().write_to_file(file)
