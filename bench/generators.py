"""Whole jobs of generation on each runtime, for bench.peers. Each gives its replies' ids, one after another."""

import functools
import json
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]
Run = Callable[[], Array]
TOKENS = 64  # of a conversation's reply, and at most of a translation
CAPACITY = 2048  # of the chat model
CHAT = {"max_new_tokens": TOKENS, "eos_token_id": None}
TRANSLATION = {"max_new_tokens": TOKENS, "early_stopping": True}


def _together(hf: Any, path: str, inputs: list[Array], _: bool, precision: str | None, **settings: Any) -> Run:
    generator = hf.Generator(path, precision=precision)
    return lambda: np.hstack(generator.generate_all(inputs, **settings))


def _on_threads(hf: Any, path: str, inputs: list[Array], _: bool, precision: str | None) -> Run:
    generator, pool = hf.Generator(path, precision=precision), ThreadPoolExecutor(len(inputs))
    return lambda: np.hstack(list(pool.map(lambda ids: list(generator.clone().generate(ids, **CHAT)), inputs)))


def open_llama_cpp(llama: Any, path: str, conversations: int = 1) -> tuple[Any, int]:
    """A context with a cache as long as the package's, and the size of the vocabulary."""
    llama.quiet = llama.llama_log_callback(lambda *_: None)  # which must outlive the context
    llama.llama_log_set(llama.quiet, None)
    llama.llama_backend_init()
    model = llama.llama_model_load_from_file(path.encode(), llama.llama_model_default_params())
    options = llama.llama_context_default_params()
    options.n_ctx = options.n_batch = CAPACITY
    options.n_seq_max = conversations
    options.n_threads = options.n_threads_batch = int(os.environ["OMP_NUM_THREADS"])
    return llama.llama_init_from_model(model, options), llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(model))


def _llama_cpp_batch(llama: Any, path: str, inputs: list[Array], _: bool) -> Run:
    (context, words), batch = open_llama_cpp(llama, path, len(inputs)), llama.llama_batch_init(CAPACITY, 0, 1)

    def step(rows: list[list[int]], start: int) -> list[list[int]]:
        entries = [(row, at, token) for row, ids in enumerate(rows) for at, token in enumerate(ids)]
        for index, (row, at, token) in enumerate(entries):
            batch.token[index], batch.pos[index], batch.logits[index] = token, start + at, at == len(rows[row]) - 1
            batch.n_seq_id[index], batch.seq_id[index][0] = 1, row
        batch.n_tokens = len(entries)
        if llama.llama_decode(context, batch):
            raise RuntimeError("llama.cpp could not decode")
        logits = np.ctypeslib.as_array(llama.llama_get_logits(context), (len(rows), words))
        return [[int(token)] for token in logits.argmax(1)]

    def run() -> Array:
        llama.llama_memory_clear(llama.llama_get_memory(context), False)
        steps = [step([ids.tolist() for ids in inputs], 0)]
        while len(steps) < TOKENS:
            steps.append(step(steps[-1], len(inputs[0]) + len(steps) - 1))
        return np.hstack(steps).ravel()

    return run


def _ctranslate2_options(precision: str | None) -> dict[str, Any]:
    return {"compute_type": precision or "float32", "intra_threads": int(os.environ["OMP_NUM_THREADS"])}


def _ctranslate2_text(ct2: Any, path: str, inputs: list[Array], _: bool, precision: str | None, beams: int) -> Run:
    translator = ct2.Translator(path, **_ctranslate2_options(precision))
    words = json.loads(Path(path, "shared_vocabulary.json").read_bytes())
    ids, texts = {word: at for at, word in enumerate(words)}, [[words[at] for at in text] for text in inputs]

    def run() -> Array:
        results = translator.translate_batch(texts, beam_size=beams, max_decoding_length=TOKENS, return_end_token=True)
        return np.array([ids[word] for result in results for word in result.hypotheses[0]])

    return run


def _ctranslate2_speech(ct2: Any, path: str, inputs: list[Array], _: bool, precision: str | None) -> Run:
    whisper, features = ct2.models.Whisper(path, **_ctranslate2_options(precision)), inputs[0][None]
    prompt = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
    run = functools.partial(whisper.generate, ct2.StorageView.from_array(features), [prompt], beam_size=1)
    return lambda _kept=features: np.array(run()[0].sequences_ids[0])  # type: ignore[misc]


def _runtimes(precision: str | None) -> dict[tuple[str, str], tuple[str, str, Callable[..., Run]]]:
    """By job and runtime: a module, a file and a function that loads it."""
    ours, chat, gguf = "slimtensor.hf", f"smollm2-{CAPACITY}", f"smollm2.{'Q8_0' if precision else 'F32'}.gguf"

    def given(load: Callable[..., Run], **more: Any) -> Callable[..., Run]:
        return functools.partial(load, precision=precision, **more)

    found = {
        ("chat", "slimtensor"): (ours, chat, given(_together, **CHAT)),
        ("chat", "threads"): (ours, chat, given(_on_threads)),
        ("chat", "llama.cpp"): ("llama_cpp", gguf, _llama_cpp_batch),
        ("speech", "slimtensor"): (ours, "whisper-tiny", given(_together, language="en")),
        ("speech", "CTranslate2"): ("ctranslate2", "whisper-tiny.float32.ct2", given(_ctranslate2_speech)),
    }
    for job, beams in ("translation", 1), ("beams", 4):
        found[job, "slimtensor"] = ours, "t5-small", given(_together, num_beams=beams, **TRANSLATION)
        found[job, "CTranslate2"] = "ctranslate2", "t5-small.float32.ct2", given(_ctranslate2_text, beams=beams)
    return found


GENERATORS = {
    f"{job} on {runtime} in {precision or 'float32'}": entry
    for precision in (None, "int8")
    for (job, runtime), entry in _runtimes(precision).items()
}
