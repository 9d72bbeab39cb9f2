"""hf.export(), on small models with random weights."""

import pytest
import torch
import transformers
from support.cases import assert_close, chat, to_numpy

import slimtensor as st
from slimtensor import hf
from slimtensor.hf import _programs, _sources

WINDOW = {"sliding_window": 8}
ARCHITECTURES = {
    "qwen3": {"head_dim": 16},
    "granite": {"attention_multiplier": 0.1, "logits_scaling": 4.0},
    "gemma2": {"head_dim": 16, **WINDOW},
    "gemma3_text": {"head_dim": 16, "layer_types": ["sliding_attention", "full_attention"], **WINDOW},
    "phi3": WINDOW,
    "gpt2": {},
    "mixtral": {"num_local_experts": 4},
}
BERT = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32, "vocab_size": 50}


@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_the_adapted_model_gives_the_logits_of_the_untouched_one(kind):
    model = chat.small(kind, **ARCHITECTURES[kind])
    with torch.no_grad():
        module, ids = _programs.causal(model, 32).module, _programs.tokens(model, 1, 14)
        got = [module(ids[:, start:end])["logits"] for start, end in ((0, 1), (1, 13), (13, 14))]
        assert_close(torch.stack(got, 1).numpy(), model(ids).logits[:, [0, 12, 13]].numpy())
    assert not hasattr(model, "kv_cache")
    assert model.config._attn_implementation != "slimtensor"


def test_an_encoder_and_decoder_give_the_tokens_of_transformers(tmp_path):
    torch.manual_seed(0)
    sizes = {"d_model": 32, "d_kv": 16, "d_ff": 32, "num_layers": 1, "num_heads": 2, "vocab_size": 99}
    config = transformers.T5Config(decoder_start_token_id=0, initializer_factor=3.0, **sizes)
    model = transformers.T5ForConditionalGeneration(config)
    hf.export(model, tmp_path / "new/t5", capacity=32)
    assert model.training
    with hf.Generator(tmp_path / "new/t5") as generator:
        for ids in [5], list(range(3, 23)):
            wanted = (
                model.eval().generate(torch.tensor([ids]), max_new_tokens=12, repetition_penalty=9.0)[0, 1:].tolist()
            )
            assert list(generator.generate(ids, max_new_tokens=12, repetition_penalty=9.0)) == wanted


def test_a_classifier_from_a_folder_takes_the_checkpoint_of_a_tuned_copy(cli, tmp_path):
    config = transformers.BertConfig(max_position_embeddings=40, initializer_range=0.3, **BERT)
    first, tuned = (transformers.BertForSequenceClassification(config).eval() for _ in range(2))
    first.save_pretrained(tmp_path / "first")
    tuned.save_pretrained(tmp_path / "tuned")
    assert sorted(cli.json("export", tmp_path / "first", tmp_path / "out")["files"]) == ["config.json", "model.pt2"]
    with st.load(tmp_path / "out/model.pt2", weights=tmp_path / "tuned") as model, torch.no_grad():
        for shape in (1, 1), (3, 40):
            inputs = {"input_ids": torch.randint(50, shape), "token_type_ids": torch.randint(2, shape)}
            inputs["attention_mask"] = torch.ones(shape, dtype=torch.int64)
            assert_close(model(**to_numpy(inputs)), to_numpy(dict(tuned(**inputs))))


def test_the_names_that_saving_gives_are_known(tmp_path):
    import safetensors.torch

    model = transformers.ViTForImageClassification(transformers.ViTConfig(image_size=16, **BERT))
    model.save_pretrained(tmp_path)
    saved, own = safetensors.torch.load_file(tmp_path / "model.safetensors"), model.state_dict()
    aliases = _sources.saved_names(model)
    assert aliases
    assert all(torch.equal(own[aliases.get(name, name)], values) for name, values in saved.items())


def test_what_cannot_be_exported_is_refused_and_leaves_nothing(tmp_path):
    transformers.BertModel(transformers.BertConfig(**BERT)).save_pretrained(base := tmp_path / "base")
    for model, options, error, message in (
        (chat.small("mamba"), {}, st.UnsupportedError, "MambaForCausalLM: its state is not a cache"),
        (chat.small("llama"), {"task": "embeddings"}, st.InputError, "is for text-generation"),
        (base, {"task": "text-classification"}, st.InputError, "lacks .*classifier.bias"),
        (base, {"task": "chat"}, st.InputError, "the task must be one of"),
        (tmp_path, {}, st.InputError, "cannot load"),
    ):
        with pytest.raises(error, match=message):
            hf.export(model, tmp_path / "out", **options)
    assert list(tmp_path.iterdir()) == [base]
