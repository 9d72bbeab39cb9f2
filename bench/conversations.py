"""Whole jobs on hf.Generator: conversations beside llama.cpp, and translation and speech beside CTranslate2."""

import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import numpy as np

from bench.decoding import PASSAGES
from bench.generators import CAPACITY, Array
from bench.harness import Options, Worker, time_calls
from bench.packages import HF_MODELS, Workload, chat_folder, hf_folder
from bench.report import Report, duration, gain, markdown, megabytes
from examples.chat.chat import open_tokenizer
from examples.transcribe.transcribe import read_wav

SENTENCES = [
    "The museum is closed on Mondays.",
    "Could you tell me the way to the nearest station?",
    "We have not yet decided where to spend the summer holidays.",
    "The committee will publish its report at the end of next month.",
    "Please switch off the lights when you leave the office.",
    "Her grandfather repaired clocks in a small shop near the harbour.",
    "Prices rose more slowly this year than most economists had expected.",
    "If it rains tomorrow, the match will be played on Sunday instead.",
    "The children built a house of branches at the edge of the forest.",
    "This medicine should be taken twice a day with a glass of water.",
    "I would like to book a table for four people at eight o'clock.",
    "The new bridge will shorten the journey between the two cities by an hour.",
    "Nobody knew who had left the letter on the kitchen table.",
    "Our train was late, so we missed the beginning of the concert.",
    "Scientists have found a new kind of frog in the mountains.",
    "Thank you for your help.",
]
# Each job's name in the table, its peer, and the least gain on that in float32 and in int8.
JOBS = {
    "chat": ("SmolLM2, eight conversations of 32 + 64 tokens", "llama.cpp", 1.5, 2.5),
    "translation": ("t5-small, 16 sentences", "CTranslate2", 1.5, 1.5),
    "beams": ("The same with 4 beams", "CTranslate2", 1.5, 1.5),
    "speech": ("whisper-tiny, 25 seconds", "CTranslate2", 1, 1),
}
LEAST_ON_THREADS = 0.85


def speech(text: str, seconds: int) -> Array:
    if not shutil.which("espeak-ng"):
        sys.exit("The benchmark of speech needs the program espeak-ng, which makes its recording.")
    with tempfile.NamedTemporaryFile(suffix=".wav") as file:
        subprocess.run(["espeak-ng", "-v", "en-us", "-s", "150", "-w", file.name, text], check=True)
        return np.asarray(read_wav(file.name, 16000)[: 16000 * seconds], np.float32)


def inputs_of(job: str) -> list[Array]:
    if job == "chat":
        return list(np.resize(open_tokenizer(chat_folder(CAPACITY)).encode(" ".join(PASSAGES)).ids, (8, 32)))
    if job == "speech":
        from transformers import WhisperFeatureExtractor

        hf_folder("whisper-tiny", HF_MODELS["whisper-tiny"])
        return [WhisperFeatureExtractor()(speech(" ".join(PASSAGES), 25), sampling_rate=16000).input_features[0]]
    tokenizer = open_tokenizer(Path(hf_folder("t5-small", HF_MODELS["t5-small"])))
    return [np.array(tokenizer.encode(f"translate English to German: {text}").ids) for text in SENTENCES]


def run(options: Options, report: Report, jobs: tuple[str, ...] = tuple(JOBS)) -> None:
    rows = []
    for job in jobs:
        (title, peer, *least), inputs = JOBS[job], inputs_of(job)
        for precision, bound in zip(("float32", "int8"), least, strict=True):
            with ExitStack() as stack:
                workers = {
                    name: stack.enter_context(Worker(f"{job} on {name} in {precision}", Workload(job, "", ""), inputs))
                    for name in ["slimtensor", peer, *["threads"] * (job == "chat")]
                }
                seconds = {name: median(times) for name, times in time_calls(workers, options.rounds, job).items()}
                peak = workers["slimtensor"].ask("memory")[0]
            ours, theirs = (workers[name].results[0] for name in ("slimtensor", peer))
            if not 0.9 < len(ours) / len(theirs) < 1.1 or np.isin(ours, theirs).mean() < 0.7:
                sys.exit(f"{peer} gives other replies for {job} in {precision}: {theirs}, and not {ours}")
            ratio = seconds[peer] / seconds["slimtensor"]
            times = duration(seconds["slimtensor"]), f"{duration(seconds[peer])} on {peer}"
            rows.append([title, precision, *times, gain(ratio), megabytes(peak)])
            report.at_least(f"{title}, {precision}, beside {peer}", bound, ratio)
            if threads := seconds.get("threads"):
                share, name = seconds["slimtensor"] / threads, "The same from eight threads"
                rows.append([name, precision, duration(threads), "The row above", f"{share:.2f}×", ""])
                report.at_least(f"Eight threads, {precision}, beside `generate_all`", LEAST_ON_THREADS, share)
    report.add("conversations", markdown(["Job", "Weights", "slimtensor", "Peer", "Gain", "Peak memory"], rows))
