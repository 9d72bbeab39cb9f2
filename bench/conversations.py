"""What a conversation of hf.Generator costs. As a program, it holds some and prints their tokens and memory."""

import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from statistics import median

import numpy as np
from tokenizers import Tokenizer

import slimtensor as st
from bench.harness import BURST_SECONDS, Options, turns
from bench.packages import ROOT, SMOLLM2, chat_folder
from bench.peers import CAPACITY
from bench.report import Report, duration, markdown, megabytes
from bench.worker import Session
from examples.chat.chat import prompt_of
from slimtensor import hf

LARGE, SMALL, POSITION, TOKENS = CAPACITY, 128, 64, 64
SUBJECTS = ["tides", "bread", "volcanoes", "chess", "bees", "railways", "rainbows", "the piano"]


def prompts() -> list[list[int]]:
    folder = chat_folder(LARGE)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    asked = ([{"role": "user", "content": f"Write a long essay on {subject}."}] for subject in SUBJECTS)
    return [tokenizer.encode(prompt_of(folder, messages)).ids for messages in asked]


def converse(at_once: int) -> None:
    generator, questions = hf.Generator(chat_folder(LARGE)), prompts()
    system = next(at for at, ids in enumerate(zip(*questions, strict=False)) if len(set(ids)) > 1)
    generator.generate(questions[0][:system], max_new_tokens=0)

    def reply(ids: list[int]) -> list[int]:
        with generator.clone() as own:
            return list(own.generate(ids[system:], max_new_tokens=TOKENS, temperature=0))

    with ThreadPoolExecutor(at_once) as pool:
        replies = list(pool.map(reply, questions))
    print(json.dumps([replies, Session(lambda: None).memory()[0]]))


def held(at_once: int) -> tuple[list[list[int]], int]:
    command = [sys.executable, "-m", "bench.conversations", str(at_once)]
    replies, peak = json.loads(subprocess.check_output(command, cwd=ROOT))
    return replies, peak


def from_transformers() -> list[int]:
    import torch
    import transformers

    prompt = prompts()[0]
    model = transformers.AutoModelForCausalLM.from_pretrained(SMOLLM2, dtype=torch.float32)
    tokens = model.generate(torch.tensor([prompt]), do_sample=False, max_new_tokens=TOKENS)
    return list(tokens[0, len(prompt) :].tolist())


def token_times(models: dict[int, st.Model], rounds: int) -> dict[int, float]:
    times: dict[int, list[float]] = {capacity: [] for capacity in models}
    for model in models.values():
        model(np.arange(100, 100 + POSITION)[None])
    for capacity in turns(models, rounds, "a token"):
        end = time.perf_counter() + BURST_SECONDS
        while time.perf_counter() < end:
            models[capacity].update_weights({"kv_cache.length": np.array([POSITION])})
            start = time.perf_counter()
            models[capacity](np.array([[100]]))
            times[capacity].append(time.perf_counter() - start)
    return {capacity: median(found) for capacity, found in times.items()}


def clone_time(model: st.Model) -> float:
    start = time.perf_counter()
    with model.clone():
        return time.perf_counter() - start


def run(options: Options, report: Report) -> None:
    folders = {capacity: chat_folder(capacity) for capacity in (SMALL, LARGE)}
    (alone, one), (together, all_eight) = held(1), held(len(SUBJECTS))
    with ExitStack() as stack:
        models = {size: stack.enter_context(st.load(folder / "model.pt2")) for size, folder in folders.items()}
        seconds = token_times(models, options.rounds)
        clones = {size: median(clone_time(model) for _ in range(options.rounds)) for size, model in models.items()}
        weights = models[LARGE].weights
        state = sum(weights[name].nbytes for name in weights if name.startswith(("kv_cache.keys", "kv_cache.values")))
    rows = [
        [f"A token at position {POSITION}", *(duration(seconds[size]) for size in folders)],
        ["`clone()`", *(duration(clones[size]) for size in folders)],
        ["The cache", megabytes(state * SMALL / LARGE), megabytes(state)],
        ["Peak memory, one conversation at a time", "", megabytes(one)],
        ["Peak memory, eight at once", "", megabytes(all_eight)],
    ]
    report.add("conversations", markdown(["Measure", *(f"Cache of {size:,}" for size in folders)], rows))
    more = (len(SUBJECTS) - 1) * state
    report.at_most("Memory of eight conversations less their caches, beside one", 1.15, (all_eight - more) / one, "×")
    report.at_most("A token with the large cache, beside the small", 1.2, seconds[LARGE] / seconds[SMALL], "×")
    for measure, ours, theirs in [
        ("Tokens of eight conversations, beside each alone", together, alone),
        (f"{TOKENS} greedy tokens, beside transformers", alone[:1], [from_transformers()]),
    ]:
        same = ours == theirs and all(len(reply) == TOKENS for reply in ours)
        report.target(measure, "the same", "the same" if same else "others", same)


if __name__ == "__main__":
    converse(int(sys.argv[1]))
