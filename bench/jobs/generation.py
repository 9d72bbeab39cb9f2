"""Whole jobs on hf.Generator: translation and speech beside CTranslate2, and eight conversations beside llama.cpp."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from bench.harness.report import Report
from bench.harness.timing import Options, Runtime, Worker
from bench.jobs import catalog, runtimes
from bench.jobs.catalog import SMOLLM2, T5, WHISPER, precision_of
from bench.jobs.race import Job, gains_of, race
from bench.models.catalog import FLOAT32, INT8
from examples.chat.chat import open_tokenizer

Replies = list[list[int]]
BOTH = [FLOAT32, INT8]
LEAST_ON_THREADS = 0.85  # of the rate of generate_all()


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


def beside_ctranslate2(
    model: str, load: Callable[..., Any], **settings: Any
) -> tuple[dict[str, Runtime], dict[str, str]]:
    """A job's runtimes and rivals."""
    rivals, found = {"CTranslate2 float32": FLOAT32, "CTranslate2 int8": INT8}, {}
    for peer, ours in rivals.items():
        found[ours] = generator(model, ours, **settings)
        theirs = partial(load, precision=precision_of(ours))
        found[peer] = Runtime("ctranslate2", theirs, partial(catalog.ctranslate2_folder, model))
    return found, rivals


def run_translation(options: Options, report: Report) -> None:
    def error_of(expected: Replies, replies: Replies) -> float:
        return sum(map(edit_distance, replies, expected)) / sum(map(len, expected))

    sentences, expected = catalog.samples("translation")
    for beams, block, title, headlines in (1, "translation", "", BOTH), (4, "beams", " with 4 beams", []):
        load = partial(runtimes.ctranslate2_translation, num_beams=beams)
        both = beside_ctranslate2(T5, load, num_beams=beams, **runtimes.TRANSLATION)
        job = Job(
            block,
            f"Translate 16 sentences{title}, t5-small",
            *both,
            dict.fromkeys(BOTH, 1.5),
            "Tokens changed",
            headlines,
        )
        race(job, sentences, partial(error_of, expected[beams]), options, report)


def run_speech(options: Options, report: Report) -> None:
    features, transcript = catalog.samples("speech")

    def error_of(replies: Replies) -> float:
        text = open_tokenizer(catalog.folder(WHISPER)).decode(replies[0]).lower().replace("mr.", "mister")
        return edit_distance(re.findall("[a-z']+", text), transcript.split()) / len(transcript.split())

    both = beside_ctranslate2(WHISPER, runtimes.ctranslate2_speech, language="en")
    job = Job("speech", "Transcribe 25 seconds, whisper-tiny", *both, dict.fromkeys(BOTH, 1), "Word error rate", BOTH)
    race(job, [features], error_of, options, report)


def chat_job() -> Job:
    rivals, found = {"llama.cpp F32": FLOAT32, "llama.cpp Q8_0": INT8}, {}
    for peer, ours in rivals.items():
        found[ours] = generator(SMOLLM2, ours, **runtimes.CHAT)
        found[f"{ours}, eight threads"] = generator(SMOLLM2, ours, runtimes.slimtensor_threads)
        found[peer] = Runtime("llama_cpp", runtimes.llama_cpp_replies, partial(catalog.gguf_file, peer.split()[-1]))
    least = {FLOAT32: 1.5, INT8: 2.5}
    return Job("chat", "Serve eight conversations, SmolLM2-135M", found, rivals, least, "Tokens changed", BOTH)


def run_chat(options: Options, report: Report) -> None:
    prompts, job = [ids[:32] for ids in catalog.samples("chat")[0][:8]], chat_job()
    with Worker(Runtime("transformers", runtimes.transformers_judge, lambda: SMOLLM2), [[0]]) as judge:

        def error_of(replies: Replies) -> float:
            best = judge.ask("call", np.hstack([prompts, replies])[:, :-1])
            return float(np.mean(best[:, -runtimes.TOKENS :] != replies))

        seconds = race(job, prompts, error_of, options, report)
    for name, share in gains_of(seconds, {ours: f"{ours}, eight threads" for ours in job.least_gains}).items():
        report.at_least(f"Eight threads beside `generate_all`, {name}", LEAST_ON_THREADS, share)
