"""Whole jobs on hf.Generator: translation and speech beside CTranslate2, and eight conversations beside llama.cpp."""

import re
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bench.harness.report import Report, megabytes
from bench.harness.timing import Options, Runtime, Worker, median_times, started
from bench.jobs import catalog, runtimes
from bench.jobs.catalog import SMOLLM2, T5, WHISPER, precision_of
from bench.models.catalog import FLOAT32, INT8
from examples.chat.chat import open_tokenizer

Replies = list[list[int]]
LEAST_ON_THREADS = 0.85  # of the rate of generate_all()
MOST_ERROR = 0.5  # beyond which a runtime is not doing the same job


class Job(NamedTuple):
    block: str
    title: str
    runtimes: dict[str, Runtime]
    peers: dict[str, str]  # for each of ours
    least_gains: tuple[float, float]  # in float32 and in int8
    measure: str  # of the error


def generator(
    model: str, ours: str, load: Callable[..., Any] = runtimes.slimtensor_replies, **settings: Any
) -> Runtime:
    return Runtime(
        "slimtensor.hf", partial(load, precision=precision_of(ours), **settings), partial(catalog.folder, model)
    )


def edit_distance(found: Sequence[object], expected: Sequence[object]) -> int:
    row = list(range(len(expected) + 1))
    for item in found:
        above, row = row, [row[0] + 1]
        for index, other in enumerate(expected):
            row.append(min(row[-1] + 1, above[index + 1] + 1, above[index] + (item != other)))
    return row[-1]


def race(
    job: Job, inputs: Any, error_of: Callable[[Replies], float], options: Options, report: Report
) -> dict[str, float]:
    """Reports the job, and gives the seconds."""
    with started(options.chosen(job.runtimes), inputs) as workers:
        seconds = median_times(workers, options.rounds)
        peaks = {name: megabytes(worker.ask("memory")[0]) for name, worker in workers.items()}
    errors = {name: error_of(worker.result) for name, worker in workers.items()}
    if max(errors.values(), default=0) > MOST_ERROR:
        sys.exit(f"{job.title}: the replies are too far from the expected ones: {errors}")
    gains = catalog.gains_of(seconds, {peer: ours for ours, peer in job.peers.items()})
    report.add(job.block, catalog.job_table(seconds, errors, gains, job.measure, Memory=peaks))
    for (ours, peer), least in zip(job.peers.items(), job.least_gains, strict=True):
        if peer in gains:
            report.at_least(f"{job.title}, beside {peer}", least, gains[peer])
            if job.block != "beams":
                report.headline(job.title, ours, peer, gains[peer])
    return seconds


def beside_ctranslate2(
    model: str, load: Callable[..., Any], **settings: Any
) -> tuple[dict[str, Runtime], dict[str, str]]:
    """A job's runtimes and peers."""
    peers, found = {FLOAT32: "CTranslate2 float32", INT8: "CTranslate2 int8"}, {}
    for ours, peer in peers.items():
        found[ours] = generator(model, ours, **settings)
        theirs = partial(load, precision=precision_of(ours))
        found[peer] = Runtime("ctranslate2", theirs, partial(catalog.ctranslate2_folder, model))
    return found, peers


def run_translation(options: Options, report: Report) -> None:
    def error_of(expected: Replies, replies: Replies) -> float:
        return sum(map(edit_distance, replies, expected)) / sum(map(len, expected))

    sentences, expected = catalog.samples("translation")
    for beams, block, title in (1, "translation", ""), (4, "beams", " with 4 beams"):
        load = partial(runtimes.ctranslate2_translation, num_beams=beams)
        both = beside_ctranslate2(T5, load, num_beams=beams, **runtimes.TRANSLATION)
        job = Job(block, f"Translate 16 sentences{title}, t5-small", *both, (1.5, 1.5), "Tokens changed")
        race(job, sentences, partial(error_of, expected[beams]), options, report)


def run_speech(options: Options, report: Report) -> None:
    features, transcript = catalog.samples("speech")

    def error_of(replies: Replies) -> float:
        text = open_tokenizer(catalog.folder(WHISPER)).decode(replies[0]).lower().replace("mr.", "mister")
        return edit_distance(re.findall("[a-z']+", text), transcript.split()) / len(transcript.split())

    both = beside_ctranslate2(WHISPER, runtimes.ctranslate2_speech, language="en")
    job = Job("speech", "Transcribe 25 seconds, whisper-tiny", *both, (1, 1), "Word error rate")
    race(job, [features], error_of, options, report)


def chat_job() -> Job:
    peers, found = {FLOAT32: "llama.cpp F32", INT8: "llama.cpp Q8_0"}, {}
    for ours, peer in peers.items():
        found[ours] = generator(SMOLLM2, ours, **runtimes.CHAT)
        found[f"{ours}, eight threads"] = generator(SMOLLM2, ours, runtimes.slimtensor_threads)
        found[peer] = Runtime("llama_cpp", runtimes.llama_cpp_replies, partial(catalog.gguf_file, peer.split()[-1]))
    return Job("chat", "Serve eight conversations, SmolLM2-135M", found, peers, (1.5, 2.5), "Tokens changed")


def run_chat(options: Options, report: Report) -> None:
    prompts, job = [ids[:32] for ids in catalog.samples("chat")[0][:8]], chat_job()
    with Worker(Runtime("transformers", runtimes.transformers_judge, lambda: SMOLLM2), [[0]]) as judge:

        def error_of(replies: Replies) -> float:
            best = judge.ask("call", np.hstack([prompts, replies])[:, :-1])
            return float(np.mean(best[:, -runtimes.TOKENS :] != replies))

        seconds = race(job, prompts, error_of, options, report)
    for name, share in catalog.gains_of(seconds, {ours: f"{ours}, eight threads" for ours in job.peers}).items():
        report.at_least(f"Eight threads beside `generate_all`, {name}", LEAST_ON_THREADS, share)
