"""Makes the jobs' inputs and each runtime's files, for harness.cache. A maker's first argument is its target."""

import ctypes
import pickle
import re
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from bench.harness import corpus
from bench.jobs import runtimes
from bench.jobs.catalog import MINILM, SMOLLM2, T5
from bench.models.exporting import quantize_openvino
from bench.models.zoo import pretrained

MINILM_ONNX = "Xenova/all-MiniLM-L6-v2"  # whose attention onnxruntime's optimizer knows, unlike that from torch.onnx


def tokens(model: str, texts: list[str], **options: object) -> Any:
    return transformers.AutoTokenizer.from_pretrained(model)(texts, **options).input_ids


def embedding_samples(target: Path) -> None:
    """The texts, cut at 256 tokens as sentence-transformers cuts them, and eager PyTorch's vectors."""
    texts = tokens(MINILM, corpus.paragraphs(calibrating=False), truncation=True, max_length=256)
    target.write_bytes(pickle.dumps((texts, runtimes.torch_embedding(transformers, MINILM, "float32")(texts)())))


def translation_samples(target: Path) -> None:
    """Sixteen sentences of 6 to 16 plain words, and transformers' translations by the number of beams."""
    every = (each for text in corpus.paragraphs(calibrating=False) for each in re.split(r"(?<=\.) ", text))
    plain = [each for each in every if re.fullmatch(r"[A-Z][a-z]*(,? [a-z]+){5,15}\.", each)][:16]
    sentences = tokens(T5, [f"translate English to German: {each}" for each in plain])
    model = pretrained(T5, "AutoModelForSeq2SeqLM")
    expected = {
        beams: [
            model.generate(torch.tensor([ids]), num_beams=beams, **runtimes.TRANSLATION)[0, 1:].tolist()
            for ids in sentences
        ]
        for beams in (1, 4)
    }
    target.write_bytes(pickle.dumps((sentences, expected)))


def speech_samples(target: Path) -> None:
    """The features of the recording, and what it says."""
    recording = np.concatenate(corpus.utterances(calibrating=False))
    features = transformers.WhisperFeatureExtractor()(recording, sampling_rate=corpus.RATE).input_features[0]
    target.write_bytes(pickle.dumps((np.ascontiguousarray(features), corpus.transcript())))


def chat_samples(target: Path) -> None:
    """Paragraphs of at least 64 tokens, and transformers' logits after each of the first four's first 64."""
    texts = [ids for ids in tokens(SMOLLM2, corpus.paragraphs(calibrating=False)) if len(ids) >= 64]
    with torch.no_grad():
        logits = pretrained(SMOLLM2, "AutoModelForCausalLM")(torch.tensor([ids[:64] for ids in texts[:4]])).logits
    target.write_bytes(pickle.dumps((texts, logits.numpy())))


def export(target: Path, model: str) -> None:
    from slimtensor import hf

    hf.export(model, target, capacity=runtimes.CAPACITY)


def nncf_embedder(target: Path, exact: str) -> None:
    texts = sorted(tokens(MINILM, corpus.paragraphs(calibrating=True), truncation=True, max_length=256), key=len)
    quantize_openvino(target, exact, [runtimes.padded(texts[at : at + 4]) for at in range(0, len(texts), 4)])


def fused_embedder(target: Path) -> None:
    """By onnxruntime's optimizer for transformers."""
    from huggingface_hub import hf_hub_download
    from onnxruntime.transformers.optimizer import optimize_model

    optimize_model(hf_hub_download(MINILM_ONNX, "onnx/model.onnx"), "bert").save_model_to_file(str(target))


def quantized_embedder(target: Path, fused: str) -> None:
    """Dynamic int8, which onnxruntime's manual advises for transformers."""
    import onnx
    from onnxruntime.quantization import quantize_dynamic

    quantize_dynamic(fused, target, per_channel=True, extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT})


def ctranslate2_folder(target: Path, model: str) -> None:
    """In float32, which it rounds as it loads."""
    from ctranslate2.converters import TransformersConverter

    TransformersConverter(model).convert(str(target))


def gguf_file(target: Path) -> None:
    """SmolLM2 in float32 and with no tokenizer."""
    import gguf

    model = pretrained(SMOLLM2, "AutoModelForCausalLM")
    config, writer = model.config, gguf.GGUFWriter(target, "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, parameter in model.named_parameters():
        weight = parameter.detach()
        if "q_proj" in name or "k_proj" in name:  # its rotation pairs neighbours, and not the halves of a head
            weight = weight.unflatten(0, (-1, 2, config.head_dim // 2)).transpose(1, 2).flatten(0, 2)
        writer.add_tensor(str(names.get_name(name, try_suffixes=[".weight"])), weight.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def quantized_gguf_file(target: Path, exact: str, kind: str) -> None:
    """With llama.cpp's own tool and its defaults."""
    import llama_cpp

    options = llama_cpp.llama_model_quantize_default_params()
    options.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{kind}")
    if llama_cpp.llama_model_quantize(exact.encode(), bytes(target), ctypes.byref(options)):
        sys.exit("llama.cpp could not quantize the model")
