"""Loaders of each job for each runtime. Tokens are made beforehand, and a reply is a list of them."""

import functools
import json
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from bench.harness.worker import Array, Bind, Run, threads
from bench.models.runtimes import onnxruntime, openvino_options

BATCH = 8  # texts to embed at once; on two cores most peers are slower with 2 or 32
TOKENS = 64  # of a conversation's reply, and at most of a translation
CAPACITY = 2048  # of the chat model
CHAT: dict[str, Any] = {"max_new_tokens": TOKENS, "eos_token_id": None}
TRANSLATION = {"max_new_tokens": TOKENS, "early_stopping": True}
Batches = Iterator[tuple[Array, Array]]  # of ids and masks


def padded(texts: list[list[int]]) -> tuple[Array, Array]:
    """The ids and the mask."""
    mask = np.arange(max(map(len, texts))) < np.array([len(text) for text in texts])[:, None]
    ids = np.zeros(mask.shape, np.int64)
    ids[mask] = np.concatenate(texts)
    return ids, mask.astype(np.int64)


def _embedding(embed: Callable[[Batches], list[Array]]) -> Bind:
    """Texts of like length go together, so that there is little padding."""

    def run(texts: list[list[int]]) -> Array:
        order = np.argsort([-len(text) for text in texts], kind="stable")
        batches = (padded([texts[index] for index in order[at : at + BATCH]]) for at in range(0, len(texts), BATCH))
        return np.asarray(np.concatenate(embed(batches))[np.argsort(order)])

    return lambda texts: functools.partial(run, texts)


def _pooled(hidden: Array, mask: Array) -> Array:
    sums = (mask[:, None].astype(np.float32) @ hidden)[:, 0]
    return np.asarray(sums / np.linalg.norm(sums, axis=1, keepdims=True))


def slimtensor_embedding(st: Any, path: str, precision: str | None) -> Bind:
    model = st.load(path, precision=precision)
    return _embedding(lambda batches: [model(ids, mask)["sentence_embedding"] for ids, mask in batches])


def torch_embedding(transformers: Any, name: str, dtype: str) -> Bind:
    import torch

    model = transformers.AutoModel.from_pretrained(name, dtype=dtype).eval()

    def embed(ids: Array, mask: Array) -> Array:
        with torch.inference_mode():
            return _pooled(model(torch.from_numpy(ids), torch.from_numpy(mask))[0].float().numpy(), mask)

    return _embedding(lambda batches: [embed(*batch) for batch in batches])


def onnxruntime_embedding(ort: Any, path: str) -> Bind:
    bind = onnxruntime(ort, path)
    return _embedding(lambda batches: [_pooled(bind([ids, mask, ids * 0])()[0], mask) for ids, mask in batches])


def openvino_embedding(ov: Any, path: str, exact: bool = False) -> Bind:
    """Set for throughput, so that it works on several batches at once."""
    queue = ov.AsyncInferQueue(ov.Core().compile_model(path, "CPU", openvino_options("THROUGHPUT", exact)))
    found: dict[int, Array] = {}
    queue.set_callback(lambda request, index: found.update({index: request.get_output_tensor(1).data.copy()}))

    def embed(batches: Batches) -> list[Array]:
        found.clear()
        for index, batch in enumerate(batches):
            queue.start_async(list(batch), index)
        queue.wait_all()
        return [found[index] for index in range(len(found))]

    return _embedding(embed)


def slimtensor_replies(hf: Any, path: str, precision: str | None, **settings: Any) -> Bind:
    generator = hf.Generator(path, precision=precision)
    return lambda inputs: functools.partial(generator.generate_all, inputs, **settings)


def slimtensor_threads(hf: Any, path: str, precision: str | None) -> Bind:
    generator = hf.Generator(path, precision=precision)

    def bind(prompts: list[list[int]]) -> Run:
        pool = ThreadPoolExecutor(len(prompts))
        return lambda: list(pool.map(lambda ids: list(generator.clone().generate(ids, **CHAT)), prompts))

    return bind


def _steps(read: Callable[[list[int], int], Array]) -> Bind:
    """For some runs of one conversation's tokens, each with its position. The last is timed, and gives its logits."""

    def bind(steps: list[tuple[list[int], int]]) -> Run:
        for step in steps[:-1]:
            read(*step)
        return functools.partial(read, *steps[-1])

    return bind


def slimtensor_steps(st: Any, path: str, precision: str | None) -> Bind:
    """Calls the package itself, with a cache as Generator's: float16 where there is a precision."""
    model, pages = st.load(path, precision=precision), np.arange(CAPACITY // 16)[None]
    cache = np.zeros((pages.size, int(model.metadata["page_size"]) // (2 if precision else 1)), np.float32)

    def read(ids: list[int], position: int) -> Array:
        places = np.arange(position, position + len(ids))
        return np.asarray(model.run([np.array(ids), places, places * 0, np.array([len(ids) - 1]), pages, cache])[0][0])

    return _steps(read)


def _llama_cpp(llama: Any, path: str, conversations: int) -> Callable[[list[list[int]], int], Array]:
    """Its C interface: reads each conversation's tokens from a position on, in one batch, and gives the logits."""
    llama.quiet = llama.llama_log_callback(lambda *_: None)  # which must outlive the context
    llama.llama_log_set(llama.quiet, None)
    llama.llama_backend_init()
    model = llama.llama_model_load_from_file(path.encode(), llama.llama_model_default_params())
    options = llama.llama_context_default_params()
    options.n_ctx = options.n_batch = CAPACITY
    options.n_seq_max, options.n_threads, options.n_threads_batch = conversations, threads(), threads()
    context, batch = llama.llama_init_from_model(model, options), llama.llama_batch_init(CAPACITY, 0, 1)
    words = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(model))

    def read(rows: list[list[int]], position: int) -> Array:
        llama.llama_memory_seq_rm(llama.llama_get_memory(context), -1, position, -1)
        entries = [(row, at, token) for row, ids in enumerate(rows) for at, token in enumerate(ids)]
        for index, (row, at, token) in enumerate(entries):
            batch.token[index], batch.pos[index], batch.logits[index] = token, position + at, at == len(rows[row]) - 1
            batch.n_seq_id[index], batch.seq_id[index][0] = 1, row
        batch.n_tokens = len(entries)
        if llama.llama_decode(context, batch):
            raise RuntimeError("llama.cpp could not decode")
        return np.ctypeslib.as_array(llama.llama_get_logits(context), (len(rows), words))

    return read


def llama_cpp_steps(llama: Any, path: str) -> Bind:
    read = _llama_cpp(llama, path, 1)
    return _steps(lambda ids, position: np.asarray(read([ids], position)[0]))


def llama_cpp_replies(llama: Any, path: str) -> Bind:
    """For prompts of one length."""

    def bind(prompts: list[list[int]]) -> Run:
        read = _llama_cpp(llama, path, len(prompts))

        def run() -> Any:
            steps = [read(prompts, 0).argmax(1)]
            for position in range(len(prompts[0]), len(prompts[0]) + TOKENS - 1):
                steps.append(read(steps[-1][:, None].tolist(), position).argmax(1))
            return np.transpose(steps).tolist()

        return run

    return bind


def ctranslate2_translation(ct2: Any, path: str, precision: str | None, num_beams: int) -> Bind:
    """Each thread takes a part of the batch, which is faster than sharing each operator."""
    translator = ct2.Translator(path, compute_type=precision or "float32", inter_threads=threads(), intra_threads=1)
    words = json.loads(Path(path, "shared_vocabulary.json").read_bytes())
    ids = {word: at for at, word in enumerate(words)}

    def run(sentences: list[list[int]]) -> list[list[int]]:
        texts = [[words[at] for at in sentence] for sentence in sentences]
        part = -(-len(texts) // threads())
        found = translator.translate_batch(
            texts, max_batch_size=part, beam_size=num_beams, max_decoding_length=TOKENS, return_end_token=True
        )
        return [[ids[word] for word in result.hypotheses[0]] for result in found]

    return lambda sentences: functools.partial(run, sentences)


def ctranslate2_speech(ct2: Any, path: str, precision: str | None) -> Bind:
    whisper = ct2.models.Whisper(path, compute_type=precision or "float32", intra_threads=threads())
    prompt = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]

    def run(features: Array) -> Any:
        return whisper.generate(ct2.StorageView.from_array(features), [prompt], beam_size=1)[0].sequences_ids

    return lambda inputs: functools.partial(run, inputs[0][None])


def transformers_judge(transformers: Any, name: str) -> Bind:
    """For whole conversations, gives the token that the float32 model finds most likely after each of their own."""
    import torch

    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()
    return lambda rows: torch.no_grad()(lambda: model(torch.tensor(rows)).logits.argmax(-1))
