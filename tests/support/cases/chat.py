"""Small transformers models with random weights, and what hf.export() makes of them."""

import functools
import json
import shutil
import tempfile
from pathlib import Path

import torch

from support.cases import Case, case

SIZES = {"hidden_size": 96, "intermediate_size": 128, "num_attention_heads": 6, "num_key_value_heads": 2}
SIZES |= {"vocab_size": 300, "num_hidden_layers": 2, "initializer_range": 0.2}
TOKENS = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": None}
SIDE = {"layers": 1, "attention_heads": 4, "ffn_dim": 48}
SIDES = {f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in SIDE.items()}
BERT = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32, "vocab_size": 50}
PROMPTS = [[5, 17, 33, 8, 41, 17, 60], [9], list(range(4, 27)), [70, 71, 12]]


def small(kind, **settings):
    import transformers

    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **{**SIZES, **TOKENS, **settings})
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def translator(kind, **settings):
    import transformers

    torch.manual_seed(0)
    if kind.endswith("t5"):
        sizes = {"d_kv": 16, "d_ff": 32, "num_layers": 1, "num_heads": 2, "initializer_factor": 3.0}
        settings = {"d_model": 32, "decoder_start_token_id": 0, **sizes, **settings}
    elif kind != "t5gemma":
        settings = {"d_model": 32, "init_std": 0.3, "pad_token_id": 1, **SIDES, **settings}
    config = transformers.AutoConfig.for_model(kind, vocab_size=99, **settings)
    return transformers.AutoModelForSeq2SeqLM.from_config(config).eval()


def listener():
    """A Whisper whose window has 40 frames. Its tokens from 99 on are timestamps."""
    import transformers

    torch.manual_seed(0)
    ids = {"pad_token_id": 89, "bos_token_id": 89, "eos_token_id": 89, "decoder_start_token_id": 90}
    sizes = {"vocab_size": 120, "d_model": 32, "max_source_positions": 20, "max_target_positions": 64, "init_std": 0.3}
    config = transformers.WhisperConfig(**sizes, **SIDES, **ids, begin_suppress_tokens=None)
    model = transformers.WhisperForConditionalGeneration(config)
    model.generation_config = transformers.GenerationConfig(
        **ids,
        lang_to_id={"<|en|>": 91, "<|de|>": 92, "<|fr|>": 93},
        task_to_id={"translate": 94, "transcribe": 95},
        no_timestamps_token_id=98,
        max_initial_timestamp_index=5,
        is_multilingual=True,
        max_length=64,
        suppress_tokens=list(range(90, 99)),
    )
    return model.eval()


def generating(name):
    """The model of the case of that name."""
    name = name.removesuffix("_over_buffers")
    if name == "llama":
        return small("llama", tie_word_embeddings=True)
    return listener() if name == "whisper" else small(name) if name == "doge" else translator(name)


def finder():
    import transformers

    torch.manual_seed(0)
    sizes = {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1], "out_indices": [2]}
    backbone = transformers.ResNetConfig(**sizes, layer_type="basic")
    config = transformers.DetrConfig(backbone_config=backbone, d_model=32, num_queries=5, init_std=0.2, **SIDES)
    return transformers.DetrForObjectDetection(config).eval()


def bert(seed=0):
    import transformers

    torch.manual_seed(seed)
    return transformers.BertModel(transformers.BertConfig(max_position_embeddings=40, initializer_range=0.3, **BERT))


def save_sentence_model(model, folder, **pooling):
    """As sentence-transformers does, with a dense layer and normalisation. Returns what follows the pooling."""
    import safetensors.torch

    model.save_pretrained(folder)
    torch.manual_seed(1)
    dense, kinds = torch.nn.Linear(32, 12), ["Transformer", "Pooling", "Dense", "Normalize"]
    listed = [{"path": kind * (kind != kinds[0]), "type": f"sentence_transformers.models.{kind}"} for kind in kinds]
    layer = {"in_features": 32, "out_features": 12, "activation_function": "torch.nn.modules.activation.Tanh"}
    for name, content in {"modules.json": listed, "Pooling/config.json": pooling, "Dense/config.json": layer}.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(content))
    weights = {f"linear.{name}": values for name, values in dense.state_dict().items()}
    safetensors.torch.save_file(weights, folder / "Dense/model.safetensors")
    return lambda pooled: torch.nn.functional.normalize(dense(pooled).tanh())


def reply_of(model, prompt, **settings):
    ids = torch.tensor([prompt])
    made = model.generate(ids, attention_mask=torch.ones_like(ids), **settings)[0].tolist()
    return made[1 if model.config.is_encoder_decoder else len(prompt) :]


def folder_of(made, folder, **settings):
    """Makes `folder` one that hf.export() could have written, with these generation settings."""
    folder.mkdir(exist_ok=True)
    (folder / "model.pt2").unlink(missing_ok=True)
    (folder / "model.pt2").symlink_to(made.path)
    (stored := folder / "generation_config.json").write_text("{}")
    for file in made.path.parent.glob("*.json"):
        shutil.copy(file, folder)
    stored.write_text(json.dumps(json.loads(stored.read_text()) | settings))
    return folder


def exporting(model, **options):
    from slimtensor import hf

    return functools.partial(hf.export, model, **{"capacity": 64, **options})


@case
def llama():
    return exporting(generating("llama"), capacity=640)


@case
def doge():
    return exporting(generating("doge"))


@case
def bart():
    return exporting(generating("bart"))


@case
def t5():
    return exporting(generating("t5"))


@case
def whisper():
    return exporting(generating("whisper"))


@case
def detector():
    return exporting(finder())


@case
def embedder():
    def export(folder):
        with tempfile.TemporaryDirectory() as source:
            save_sentence_model(bert(), Path(source), pooling_mode_mean_tokens=True)
            return exporting(source)(folder)

    return export


def conversation(device, made, **configs):
    (module, args, dynamic), metadata = made.programs["model"], {"task": "text-generation", **made.facts}
    record = {"dynamic_shapes": dynamic, "metadata": metadata, "inductor_configs": configs}
    return Case(module, args, device=device, record=record)


@case
def on_cpu():
    """Over buffers, as release 0.2 exported every model."""
    from slimtensor.hf._decoders import Decoder

    with torch.no_grad():
        return conversation("cpu", Decoder(small("llama"), 96).over_buffers())


@case
def bart_over_buffers():
    """As release 0.2 exported every encoder and decoder."""
    from slimtensor.hf import _decoders, _writing

    def export(folder):
        model = generating("bart")
        made = _decoders.Decoder(model, 64).over_buffers()
        _writing._compile(model, made, folder / "model.pt2", {"metadata": {"task": "text2text-generation"}})
        model.generation_config.to_json_file(folder / "generation_config.json")
        return folder

    return export


@case
def on_cuda():
    from slimtensor.hf._operators import shims
    from slimtensor.hf._writing import decoder_programs

    with torch.no_grad():
        return conversation("cuda", decoder_programs(small("llama"), 96), **shims("cuda"))
