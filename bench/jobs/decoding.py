"""Single steps of one conversation with SmolLM2 at each precision, beside llama.cpp."""

from functools import partial

import numpy as np

from bench.harness.report import Report, duration, gain, markdown, megabytes
from bench.harness.timing import Options, Runtime, Worker, median_times, started
from bench.harness.worker import Array
from bench.jobs import catalog, runtimes
from bench.jobs.race import gains_of
from bench.models.catalog import BFLOAT16, FLOAT32, INT8

INT4 = "slimtensor int4"
RIVALS = {"llama.cpp Q8_0": INT8, "llama.cpp Q4_0": INT4}
# How many tokens are in the cache already, and how many a call takes.
STEPS = {"A first token": (0, 1), "A prompt of 512": (0, 512), "A token after 1,536": (1536, 1)}
MOST_DIVERGENCE = {INT8: 0.01, INT4: 0.35}
MOST_INT8_MEGABYTES = 250


def candidates() -> dict[str, Runtime]:
    found, folder = {}, partial(catalog.folder, catalog.SMOLLM2)
    for ours in FLOAT32, BFLOAT16, INT8, INT4:
        found[ours] = Runtime(
            "slimtensor", partial(runtimes.slimtensor_steps, precision=catalog.precision_of(ours)), folder
        )
    for peer in RIVALS:
        found[peer] = Runtime("llama_cpp", runtimes.llama_cpp_steps, partial(catalog.gguf_file, peer.split()[-1]))
    return found


def log_softmax(logits: Array) -> Array:
    shifted = logits.astype(np.float64) - logits.max(-1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(-1, keepdims=True)))


def divergence(worker: Worker, texts: list[list[int]], expected: Array) -> float:
    """The mean KL divergence from the expected logits, with the texts read a token at a time."""
    rows, length, _ = expected.shape
    logits = [[worker.ask("call", [([token], at)]) for at, token in enumerate(ids[:length])] for ids in texts[:rows]]
    exact = log_softmax(expected)
    return float((np.exp(exact) * (exact - log_softmax(np.array(logits)))).sum(-1).mean())


def run(options: Options, report: Report) -> None:
    texts, expected = catalog.samples("chat")
    tokens = [token for ids in texts for token in ids]
    with started(options.chosen(candidates()), [(tokens[:1], 0)]) as workers:
        peaks = {name: worker.ask("memory")[0] for name, worker in workers.items()}
        cells = {name: [megabytes(peak)] for name, peak in peaks.items()}
        for step, (past, count) in STEPS.items():
            for worker in workers.values():
                worker.ask("call", [(tokens[:past], 0)] * bool(past) + [(tokens[past : past + count], past)])
            seconds = median_times(workers, options.half_rounds)
            gains = gains_of(seconds, RIVALS)
            for name, row in cells.items():
                row.append(duration(seconds[name]) + (f" ({gain(gains[name])})" if name in gains else ""))
            for peer, ratio in gains.items():
                report.at_least(f"{step}, {RIVALS[peer]} beside {peer}", 1, ratio)
        divergences = {name: divergence(worker, texts, expected) for name, worker in workers.items()}
    rows = [[name, *row, f"{abs(divergences[name]):.4f}"] for name, row in cells.items()]
    report.add("decoding", markdown(["Runtime", "Memory", *STEPS, "KL divergence"], rows))
    for name in filter(divergences.__contains__, MOST_DIVERGENCE):
        report.at_most(f"SmolLM2's KL divergence, {name}", MOST_DIVERGENCE[name], divergences[name])
    if INT8 in peaks:
        report.at_most(f"SmolLM2's peak memory, {INT8}", MOST_INT8_MEGABYTES, peaks[INT8] / 1e6, " MB")
