"""Rank sentences by their similarity to a query. Needs slimtensor and tokenizers, and no torch."""

import argparse
import importlib.util
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import tokenizers

import slimtensor as st

MOST_TOKENS = 512
QUERY = "How can I make my program start faster?"
SENTENCES = [
    "The bread needs another ten minutes in the oven.",
    "Importing fewer libraries cuts an application's launch time.",
    "The sprinter was quick off the blocks.",
    "A profiler shows where your code spends its time.",
    "Rain is expected on Thursday.",
]


def encode(folder: Path, texts: list[str]) -> tuple[Any, Any]:
    """The ids and the mask."""
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    if hasattr(tokenizer, "compile"):  # from tokenizers 1.0 on
        tokenizer.padding, tokenizer.truncation = tokenizers.Padding(), tokenizers.Truncation(MOST_TOKENS)
        tokenizer = tokenizer.compile()
    else:
        tokenizer.enable_padding()
        tokenizer.enable_truncation(MOST_TOKENS)
    encoded = tokenizer.encode_batch(texts)
    return np.array([text.ids for text in encoded]), np.array([text.attention_mask for text in encoded])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where `slimtensor export` wrote the model")
    parser.add_argument("query", nargs="?", default=QUERY)
    parser.add_argument("sentences", nargs="*", default=SENTENCES)
    options = parser.parse_args()
    if not (options.folder / "tokenizer.json").is_file():
        parser.error(f"{options.folder} has no tokenizer.json: run `make demo`")

    ids, mask = encode(options.folder, [options.query, *options.sentences])
    start = time.perf_counter()
    with st.load(options.folder) as model:
        loaded = time.perf_counter()
        results = model(ids, mask)
        done = time.perf_counter()
    # Only a folder of sentence-transformers says how to pool. For another, this takes the tokens' mean.
    vectors = results.get("sentence_embedding", (results["last_hidden_state"] * mask[..., None]).sum(1))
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
