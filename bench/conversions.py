"""`python -m bench.conversions FOLDER/FILE` makes a peer's model: NAME.int8.xml, NAME.float32.ct2 or NAME.TYPE.gguf."""

import ctypes
import sys
import tempfile
from pathlib import Path

from bench.harness import inputs_of
from bench.packages import EXPORTED_MODELS, HF_MODELS, SMOLLM2, exported


def quantize_openvino(name: str, target: Path) -> None:
    """With NNCF, calibrated on the example. The weights go into a second file, beside the target."""
    import nncf
    import openvino

    model = openvino.Core().read_model(exported(f"{name}.onnx"))
    attends = any(node.get_type_name() == "Softmax" for node in model.get_ops())
    inputs = inputs_of(next(workload for workload in EXPORTED_MODELS if workload.onnx == name))
    examples = nncf.Dataset([{port.any_name: array for port, array in zip(model.inputs, inputs, strict=True)}])
    kind = nncf.ModelType.TRANSFORMER if attends else None
    openvino.save_model(nncf.quantize(model, examples, model_type=kind, subset_size=1), target, compress_to_fp16=False)


def write_gguf(target: Path) -> None:
    """In float32 and with no tokenizer."""
    import gguf

    from bench.zoo import pretrained

    model = pretrained("AutoModelForCausalLM", SMOLLM2)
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


def quantize_gguf(kind: str, target: Path) -> None:
    """With llama.cpp's own tool and its defaults."""
    import llama_cpp

    options = llama_cpp.llama_model_quantize_default_params()
    options.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{kind}")
    if llama_cpp.llama_model_quantize(bytes(exported("smollm2.F32.gguf")), bytes(target), ctypes.byref(options)):
        sys.exit("llama.cpp could not quantize the model")


def convert_for_ctranslate2(name: str, target: Path) -> None:
    """In float32, which it rounds as it loads."""
    from ctranslate2.converters import TransformersConverter

    TransformersConverter(HF_MODELS[name]).convert(str(target))


def convert(target: Path) -> None:
    name, kind, suffix = target.name.split(".")
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        partial = Path(folder, target.name)
        if suffix == "xml":
            quantize_openvino(name, partial)
            partial.with_suffix(".bin").rename(target.with_suffix(".bin"))
        elif suffix == "ct2":
            convert_for_ctranslate2(name, partial)
        elif kind == "F32":
            write_gguf(partial)
        else:
            quantize_gguf(kind, partial)
        partial.rename(target)


if __name__ == "__main__":
    convert(Path(sys.argv[1]))
