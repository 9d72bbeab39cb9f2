"""Embedding 256 texts of mixed length with MiniLM."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from bench.harness.report import Report
from bench.harness.timing import Options, Runtime, relative_error
from bench.jobs import catalog, runtimes
from bench.jobs.catalog import MINILM, made
from bench.jobs.race import Job, race
from bench.models.catalog import BFLOAT16, FLOAT32, INT8, NNCF, ONNXRUNTIME, OPENVINO, OPENVINO_DEFAULT, openvino_file


def fused_file() -> Path:
    return made("embedding.fused.onnx", "fused_embedder")


def run(options: Options, report: Report) -> None:
    def eager(dtype: str) -> Runtime:
        return Runtime("transformers", partial(runtimes.torch_embedding, dtype=dtype), lambda: MINILM)

    def openvino(file: Callable[[], Path], exact: bool = False) -> Runtime:
        return Runtime("openvino", partial(runtimes.openvino_embedding, exact=exact), file)

    converted, onnxruntime = (
        partial(openvino_file, "minilm"),
        partial(Runtime, "onnxruntime", runtimes.onnxruntime_embedding),
    )
    peers = {
        FLOAT32: {
            OPENVINO: openvino(converted, exact=True),
            ONNXRUNTIME: onnxruntime(fused_file),
            "PyTorch float32": eager("float32"),
        },
        BFLOAT16: {OPENVINO_DEFAULT: openvino(converted), "PyTorch bfloat16": eager("bfloat16")},
        INT8: {
            NNCF: openvino(lambda: made("embedding.nncf.xml", "nncf_embedder", converted())),
            "onnxruntime int8": onnxruntime(lambda: made("embedding.int8.onnx", "quantized_embedder", fused_file())),
        },
    }
    every: dict[str, Runtime] = {}
    for ours, theirs in peers.items():
        load = partial(runtimes.slimtensor_embedding, precision=catalog.precision_of(ours))
        every |= {ours: Runtime("slimtensor", load, partial(catalog.folder, MINILM)), **theirs}
    rivals = {peer: ours for ours, theirs in peers.items() for peer in theirs}
    job = Job("embedding", "Embed 256 texts, MiniLM", every, rivals, {}, "Error", [FLOAT32, INT8])
    texts, expected = catalog.samples("embedding")
    race(job, texts, partial(relative_error, expected=expected), options, report)
