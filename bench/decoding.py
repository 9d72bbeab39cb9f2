"""The chat example's SmolLM2 at each precision, beside llama.cpp."""

import sys

import numpy as np
from tokenizers import Tokenizer

import slimtensor as st
from bench.generators import CAPACITY
from bench.harness import Options, race
from bench.packages import REAL_MODELS, chat_folder
from bench.peers import CHAT, LLAMA_CPP, PRECISIONS, Array, reader
from bench.report import Report, duration, gain, markdown, megabytes

WORKLOAD = REAL_MODELS[4]
TOKENS = 60
# How many tokens are in the cache already, and how many a call takes.
STEPS = {"A first token": (0, 1), "A prompt of 512": (0, 512), "A token after 1,536": (1536, 1)}
PASSAGES = [
    "The ferry left the harbour a little after dawn, when the water was still grey and the gulls had not yet begun to "
    "quarrel. Most of the passengers went below to drink coffee, but an old woman stayed at the rail and watched the "
    "town grow small behind her. She had lived there for sixty years, and did not expect to see it again.",
    "Bread rises because yeast feeds on the sugars in flour and gives off a gas, which the dough traps in thousands of "
    "tiny bubbles. Kneading matters because it stretches the proteins into a net that is strong enough to hold them. "
    "If the kitchen is cold the process takes longer, but many bakers think that the loaf tastes better for it.",
    "When the railway reached the valley, the price of land doubled within a year. Farmers who had always sold their "
    "milk in the nearest village could now send it to the city overnight, and their children began to follow it. By "
    "the end of the century the school had closed, and the station was the only building with a light on at night.",
]
MOST_DIVERGENCE = {"int8": 0.01, "int4": 0.35}


def log_probabilities(precision: str | None, passages: list[list[int]]) -> Array:
    """Of the next token, after each of the passages' own."""
    found = []
    with st.load(chat_folder(CAPACITY), precision=precision) as model:
        read = reader(model, precision is not None)
        for tokens in passages:
            found += [read(np.array([token]), position)[0] for position, token in enumerate(tokens[:TOKENS])]
    logits = np.array(found, np.float64)
    logits -= logits.max(1, keepdims=True)
    return np.asarray(logits - np.log(np.exp(logits).sum(1, keepdims=True)))


def divergences(passages: list[list[int]]) -> dict[str, float]:
    exact = log_probabilities(None, passages)
    return {p: float((np.exp(exact) * (exact - log_probabilities(p, passages))).sum(1).mean()) for p in PRECISIONS}


def run(options: Options, report: Report) -> None:
    if WORKLOAD not in options.workloads:
        return
    tokenizer = Tokenizer.from_file(str(chat_folder(CAPACITY) / "tokenizer.json"))
    passages = [tokenizer.encode(text).ids for text in PASSAGES]
    cells: dict[str, list[str]] = {name: [] for name in [*CHAT.values(), *LLAMA_CPP.values()]}
    peers = {CHAT[precision]: theirs for precision, theirs in LLAMA_CPP.items()}
    for step, counts in STEPS.items():
        tokens = np.resize(np.concatenate(passages), (1, sum(counts)))
        inputs = [part for part in np.split(tokens, counts[:1], 1) if part.size]
        seconds, peaks, errors = race(WORKLOAD, cells, options.rounds, inputs)
        if not errors[LLAMA_CPP["int8"]] < 0.2:
            sys.exit(f"llama.cpp does not run the same model: {errors}")
        gains = {ours: seconds[theirs] / seconds[ours] for ours, theirs in peers.items()}
        for name, row in cells.items():
            row.append(duration(seconds[name]) + (f" ({gain(gains[name])})" if name in gains else ""))
            row += [megabytes(peaks[name])] * (sum(counts) == 1)
        if sum(counts) == 1:
            report.at_most("Peak memory at int8", 250, peaks[CHAT["int8"]] / 1e6, " MB")
        for ours, theirs in peers.items():
            report.at_least(f"{step}, {ours} beside {theirs}", 1, gains[ours])
    divergence = divergences(passages)
    for precision, found in divergence.items():
        cells[CHAT[precision]].append(f"{found:.4f}")
    first, *later = STEPS
    header = ["Weights", first, "Its peak memory", *later, "KL divergence"]
    report.add("decoding", markdown(header, ([name, *row, ""][: len(header)] for name, row in cells.items())))
    for precision, most in MOST_DIVERGENCE.items():
        report.at_most(f"KL divergence at {precision}", most, divergence[precision])
