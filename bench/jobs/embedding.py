"""Embedding 256 texts of mixed length with MiniLM."""

from functools import partial
from pathlib import Path

from bench.harness.report import Report
from bench.harness.timing import Options, Runtime, Worker, median_times, relative_error, started
from bench.jobs import catalog, runtimes
from bench.jobs.catalog import MINILM, made
from bench.models.catalog import BFLOAT16, FLOAT32, INT8, NNCF, ONNXRUNTIME, OPENVINO, OPENVINO_DEFAULT, onnx_file

BATCH_SIZES = [2, 8, 32]


def fused_file() -> Path:
    return made("embedding.fused.onnx", "fused_embedder")


def by_precision() -> dict[str, dict[str, Runtime]]:
    """The peers of each of ours."""
    onnx, openvino = partial(onnx_file, "minilm"), runtimes.openvino_embedding

    def eager(dtype: str) -> Runtime:
        return Runtime("transformers", partial(runtimes.torch_embedding, dtype=dtype), lambda: MINILM)

    return {
        FLOAT32: {
            OPENVINO: Runtime("openvino", partial(openvino, exact=True), onnx),
            ONNXRUNTIME: Runtime("onnxruntime", runtimes.onnxruntime_embedding, fused_file),
            "PyTorch float32": eager("float32"),
        },
        BFLOAT16: {OPENVINO_DEFAULT: Runtime("openvino", openvino, onnx), "PyTorch bfloat16": eager("bfloat16")},
        INT8: {
            NNCF: Runtime("openvino", openvino, lambda: made("embedding.nncf.xml", "nncf_embedder", onnx())),
            "onnxruntime int8": Runtime(
                "onnxruntime",
                runtimes.onnxruntime_embedding,
                lambda: made("embedding.int8.onnx", "quantized_embedder", fused_file()),
            ),
        },
    }


def candidates() -> dict[str, Runtime]:
    found: dict[str, Runtime] = {}
    for ours, peers in by_precision().items():
        load = partial(runtimes.slimtensor_embedding, precision=catalog.precision_of(ours))
        found |= {ours: Runtime("slimtensor", load, partial(catalog.folder, MINILM)), **peers}
    return found


def best_batch_size(worker: Worker, texts: list[list[int]]) -> int:
    def seconds(size: int) -> float:
        worker.ask("call", (texts, size))
        return worker.burst(0)[0]

    return min(BATCH_SIZES, key=seconds)


def run(options: Options, report: Report) -> None:
    texts, expected = catalog.samples("embedding")
    with started(options.chosen(candidates()), (texts[:1], 1)) as workers:
        sizes = {name: best_batch_size(worker, texts) for name, worker in workers.items()}
        errors = {
            name: relative_error(workers[name].ask("call", (texts, size)), expected) for name, size in sizes.items()
        }
        seconds = median_times(workers, options.rounds)
    gains = catalog.gains_of(seconds, {peer: ours for ours, peers in by_precision().items() for peer in peers})
    lengths = [len(text) for text in texts]
    caption = f"The texts have {min(lengths)} to {max(lengths)} tokens, and {sum(lengths):,} in all."
    table = catalog.job_table(seconds, errors, gains, "Error", Batch={name: str(size) for name, size in sizes.items()})
    report.add("embedding", f"{caption}\n\n{table}")
    for ours in FLOAT32, INT8:
        if peer := min((peer for peer in by_precision()[ours] if peer in gains), key=gains.__getitem__, default=None):
            report.headline("Embed 256 texts, MiniLM", ours, peer, gains[peer])
