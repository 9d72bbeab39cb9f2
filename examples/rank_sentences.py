"""Rank sentences by their similarity to a query. Needs slimtensor and tokenizers 0.23, and no torch."""

import argparse
import importlib.util
import sys
import time
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

import slimtensor as st

QUERY = "How can I make my program start faster?"
SENTENCES = [
    "The bread needs another ten minutes in the oven.",
    "Importing fewer libraries cuts an application's launch time.",
    "The sprinter was quick off the blocks.",
    "A profiler shows where your code spends its time.",
    "Rain is expected on Thursday.",
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where `slimtensor export` wrote the model")
    parser.add_argument("query", nargs="?", default=QUERY)
    parser.add_argument("sentences", nargs="*", default=SENTENCES)
    options = parser.parse_args()
    for name in ("model.pt2", "tokenizer.json"):
        if not (options.folder / name).is_file():
            parser.error(f"{options.folder} has no {name}: run `make demo`")

    tokenizer = Tokenizer.from_file(str(options.folder / "tokenizer.json"))
    tokenizer.enable_padding()
    tokenizer.enable_truncation(512)
    encoded = tokenizer.encode_batch([options.query, *options.sentences])
    ids, mask = np.array([text.ids for text in encoded]), np.array([text.attention_mask for text in encoded])

    start = time.perf_counter()
    with st.load(options.folder / "model.pt2") as model:
        loaded = time.perf_counter()
        hidden = model(ids, mask, np.zeros_like(ids))["last_hidden_state"]
        done = time.perf_counter()
    vectors = (hidden * mask[..., None]).sum(1)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)

    print(f"\n{options.query}")
    for score, sentence in sorted(zip(vectors[1:] @ vectors[0], options.sentences, strict=True), reverse=True):
        print(f"  {score:5.2f}  {sentence}")
    print(f"\nLoaded in {(loaded - start) * 1e3:.0f} ms; embedded {len(ids)} texts in {(done - loaded) * 1e3:.0f} ms.")
    print(
        f"torch is {'installed but unused' if importlib.util.find_spec('torch') else 'not installed'} in {sys.prefix}"
    )


if __name__ == "__main__":
    try:
        main()
    except st.SlimTensorError as error:
        sys.exit(f"{type(error).__name__}: {error}")
