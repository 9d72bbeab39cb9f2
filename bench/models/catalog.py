"""Which models are timed, and the ways to run one. To add a model, write its function in zoo.py and list it here."""

import pickle
from functools import partial
from pathlib import Path
from typing import Any

from bench.harness.cache import cached, cpu_info
from bench.harness.timing import Runtime
from bench.harness.worker import Array
from bench.models import runtimes

# Each is timed as export() writes it, beside the engines.
TITLES = {
    "minilm": "MiniLM, 2×16 tokens",
    "bert_base": "BERT-base, 2×128 tokens",
    "distilbert": "DistilBERT, 1×384 tokens",
    "distilgpt2": "distilgpt2, 1×8 tokens",
    "whisper_tiny_encoder": "whisper-tiny's encoder, 30 s",
    "vit": "ViT-S/16, 224×224",
    "resnet50": "ResNet-50, 224×224",
    "resnet18": "ResNet-18, four of 160×160",
    "mobilenet_v2": "MobileNetV2, 224×224",
    "detector": "Detector with random weights, 640×640",
}
STOCK_MODELS = ["minilm", "distilgpt2", "whisper_tiny_encoder", "resnet50"]  # also as stock packages, beside libtorch
PT2E_MODEL = "resnet50"  # also as torchao quantizes it
OVERHEAD_MODEL = "mlp"  # only as a stock package

FLOAT32, BFLOAT16, INT8 = "slimtensor float32", "slimtensor bfloat16", "slimtensor int8"
ONNXRUNTIME, OPENVINO = "onnxruntime float32", "OpenVINO float32"
HAS_BFLOAT16 = "avx512_bf16" in cpu_info("flags")  # the dot product, which decides OpenVINO's default
OPENVINO_DEFAULT, NNCF = f"OpenVINO default {'bfloat16' if HAS_BFLOAT16 else 'float32'}", "OpenVINO NNCF int8"
STOCK, LIBTORCH = "slimtensor stock float32", "libtorch float32"
PT2E, LIBTORCH_PT2E = "slimtensor PT2E", "libtorch PT2E"
EXPORTING = "bench.models.exporting"


def made(model: str, suffix: str, maker: str, *more: Path) -> Path:
    return cached(f"{model}.{suffix}", f"{EXPORTING}:{maker}", model, *more)


def openvino_file(model: str) -> Path:
    return made(model, "openvino.xml", "openvino_model")


def nncf_file(model: str) -> Path:
    return made(model, "openvino-int8.xml", "nncf_model", openvino_file(model))


def samples(model: str) -> tuple[list[list[Array]], list[Array]]:
    """Several calls' inputs, of which the first is timed, and eager PyTorch's first result for each."""
    found: Any = pickle.loads(made(model, "samples.pickle", "samples").read_bytes())
    return found[0], found[1]


def runtimes_of(model: str) -> dict[str, Runtime]:
    found: dict[str, Runtime] = {}
    if model in TITLES:
        package, onnx = partial(made, model, "pt2", "package"), partial(made, model, "onnx", "onnx")
        converted = partial(openvino_file, model)
        found |= {
            FLOAT32: Runtime("slimtensor", runtimes.slimtensor, package),
            ONNXRUNTIME: Runtime("onnxruntime", runtimes.onnxruntime, onnx),
            OPENVINO: Runtime("openvino", partial(runtimes.openvino, exact=True), converted),
            BFLOAT16: Runtime("slimtensor", partial(runtimes.slimtensor, precision="bfloat16"), package),
            OPENVINO_DEFAULT: Runtime("openvino", runtimes.openvino, converted),
            INT8: Runtime("slimtensor", partial(runtimes.slimtensor, precision="int8"), package),
            NNCF: Runtime("openvino", runtimes.openvino, partial(nncf_file, model)),
        }
    for kind, models, ours, theirs in [
        ("stock", [*STOCK_MODELS, OVERHEAD_MODEL], STOCK, LIBTORCH),
        ("pt2e", [PT2E_MODEL], PT2E, LIBTORCH_PT2E),
    ]:
        if model in models:
            package = partial(made, model, f"{kind}.pt2", f"{kind}_package")
            found[ours] = Runtime("slimtensor", runtimes.slimtensor, package)
            found[theirs] = Runtime("torch", runtimes.libtorch, package)
    return found
