"""hf.export(), on small models with random weights."""

import copy
import json

import pytest
import safetensors.torch
import torch
import transformers
from support.cases import assert_close, chat, to_numpy
from support.cases.chat import BERT

import slimtensor as st
from slimtensor import hf
from slimtensor.hf import _sentences, _sources, _writing
from slimtensor.hf._comparing import Reference, Uncompiled
from slimtensor.hf._engines import engine_for

WINDOW = {"sliding_window": 8, "head_dim": 16}
MIXED = {**WINDOW, "layer_types": ["sliding_attention", "full_attention"]}
SHARED = {**WINDOW, "layer_types": MIXED["layer_types"] * 2, "num_hidden_layers": 4, "num_kv_shared_layers": 2}
SHARED |= {"vocab_size_per_layer_input": 300, "hidden_size_per_layer_input": 8}
LATENT = {"kv_lora_rank": 16, "q_lora_rank": 16, "qk_rope_head_dim": 8, "qk_nope_head_dim": 8, "v_head_dim": 24}
DECODERS = {
    "qwen3": {"head_dim": 16},
    "granite": {"attention_multiplier": 0.1, "logits_scaling": 4.0},
    "gemma2": {**WINDOW, "attn_logit_softcapping": 2.0, "attn_implementation": "eager"},
    "gemma3_text": MIXED,
    "gemma3n_text": {**SHARED, "laurel_rank": 4, "activation_sparsity_pattern": [0.5, 0.0, 0.0, 0.0]},
    "gemma4_text": {**SHARED, "global_head_dim": 32},
    "phi3": WINDOW,
    "gpt2": {},
    "opt": {"ffn_dim": 64, "word_embed_proj_dim": 96},
    "mixtral": {"num_local_experts": 4},
    "gpt_oss": {**MIXED, "num_local_experts": 4},
    "llama4_text": {"attention_chunk_size": 8, "head_dim": 16, "intermediate_size_mlp": 64, "num_local_experts": 2},
    "deepseek_v3": {**LATENT, "num_key_value_heads": 6},
}
SIDE = {**chat.SIZES, **MIXED, "vocab_size": 99}
TRANSLATORS = {"umt5": {}, "marian": {}, "m2m_100": {}, "t5gemma": {"encoder": SIDE, "decoder": {**SIDE}}}


def state_of(model):
    """All that exporting might change."""
    parts = {name: {**vars(part), "config": None} for name, part in model.named_modules()}
    configs = [vars(part.config) for part in model.modules() if hasattr(part, "config")]
    return repr((parts, configs, vars(model.generation_config)))


@pytest.mark.parametrize("kind", [*DECODERS, *TRANSLATORS])
def test_an_architecture_runs_over_pages_and_is_left_as_it_was(kind):
    model = chat.small(kind, **DECODERS[kind]) if kind in DECODERS else chat.translator(kind, **TRANSLATORS[kind])
    with torch.no_grad():
        reference = Reference(model, 64, beyond_window=True)
        before = state_of(model)
        programs, facts, _ = _writing.decoder_programs(model, 64)
        assert "page_size" in facts
        reference.require_same(engine_for({name: Uncompiled(each, facts) for name, each in programs.items()}))
    assert state_of(model) == before


def test_a_comparison_finds_another_model():
    with torch.no_grad():
        programs, facts, _ = _writing.decoder_programs(chat.small("mistral", sliding_window=9), 64)
        reference = Reference(chat.small("mistral", sliding_window=8), 64, beyond_window=True)
        with pytest.raises(st.RunError, match="after 21 tokens"):
            reference.require_same(engine_for({"model": Uncompiled(programs["model"], facts)}))


def test_a_classifier_from_a_folder_takes_the_checkpoint_of_a_tuned_copy(cli, tmp_path):
    config = transformers.BertConfig(max_position_embeddings=40, initializer_range=0.3, **BERT)
    first, tuned = (transformers.BertForSequenceClassification(config).eval() for _ in range(2))
    first.save_pretrained(tmp_path / "first")
    tuned.save_pretrained(tmp_path / "tuned")
    assert sorted(cli.json("export", tmp_path / "first", tmp_path / "out")["files"]) == ["config.json", "model.pt2"]
    with st.load(tmp_path / "out", weights=tmp_path / "tuned") as model, torch.no_grad():
        for shape in (1, 1), (3, 40):
            inputs = {"input_ids": torch.randint(50, shape), "token_type_ids": torch.randint(2, shape)}
            inputs["attention_mask"] = torch.ones(shape, dtype=torch.int64)
            assert_close(model(**to_numpy(inputs)), to_numpy(dict(tuned(**inputs))))


def test_an_embedder_follows_its_modules_and_needs_only_the_ids(tmp_path):
    finish = chat.save_sentence_model(bert := chat.bert().eval(), tmp_path)
    ids, mask = torch.randint(50, (2, 9)), (torch.arange(9) < torch.tensor([[9], [4]])).long()
    with st.load(chat.embedder.path) as model, torch.no_grad():
        pooled = (bert(ids, mask)[0] * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
        assert_close(model(ids.numpy(), attention_mask=mask.numpy())["sentence_embedding"], finish(pooled).numpy())
        wanted = finish(bert(ids)[0].mean(1)).numpy()
        assert_close(model(input_ids=ids.tolist(), token_type_ids=None)["sentence_embedding"], wanted)
        assert_close(model.run({"input_ids": ids.numpy()})[-1], wanted)


@pytest.mark.parametrize(
    ("pooling", "pool"),
    [
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, lambda x: x[0]),
        ({"pooling_mode_lasttoken": True, "pooling_mode_mean_tokens": False}, lambda x: x[-1]),
        ({"pooling_mode": "max"}, lambda x: x.amax(0)),
        ({"pooling_mode": ["mean_sqrt_len_tokens"]}, lambda x: x.sum(0) / 3**0.5),
        ({"pooling_mode": "weightedmean"}, lambda x: (x[0] + 2 * x[1] + 3 * x[2]) / 6),
    ],
)
def test_each_pooling_leaves_out_the_padding(pooling, pool, tmp_path):
    finish, tokens = chat.save_sentence_model(chat.bert(), tmp_path, **pooling), torch.randn(1, 5, 32)
    got = _sentences.sentence_of(_sources.finder(str(tmp_path)))(tokens, torch.tensor([[1, 1, 1, 0, 0]]))
    torch.testing.assert_close(got, finish(pool(tokens[0, :3])[None]))


def test_the_task_of_an_embedder_is_found(tmp_path):
    chat.save_sentence_model(chat.small("qwen3", head_dim=16), tmp_path / "qwen", pooling_mode="lasttoken")
    transformers.T5EncoderModel(chat.translator("t5").config).save_pretrained(tmp_path / "t5")
    for name, kind in ("qwen", transformers.Qwen3Model), ("t5", transformers.T5EncoderModel):
        model, task = _sources.fetch(tmp_path / name, None, "cpu", "bfloat16")
        assert (type(model), task, model.dtype) == (kind, "embeddings", torch.bfloat16)


@pytest.mark.parametrize("shape", [(2, 160, 231), (1, 97, 33)])
def test_a_detector_takes_any_image(shape):
    images, mask = torch.randn(shape[0], 3, *shape[1:]), torch.ones(shape, dtype=torch.int64)
    mask[-1, :, shape[2] // 2 :] = 0
    with st.load(chat.detector.path) as model, torch.no_grad():
        for more in {}, {"pixel_mask": mask}:
            wanted = chat.finder()(images, **more).logits.numpy()
            assert_close(model(images.numpy(), **to_numpy(more))["logits"], wanted, 1e-3)


def test_the_names_that_saving_gives_are_known(tmp_path):
    model = transformers.ViTForImageClassification(transformers.ViTConfig(image_size=16, **BERT))
    model.save_pretrained(tmp_path)
    saved, own = safetensors.torch.load_file(tmp_path / "model.safetensors"), model.state_dict()
    aliases = _sources.saved_names(model)
    assert aliases
    assert all(torch.equal(own[aliases.get(name, name)], values) for name, values in saved.items())


def test_what_cannot_be_exported_is_refused_and_leaves_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(transformers.utils, "is_peft_available", lambda: False)
    (sources := tmp_path / "sources").mkdir()
    chat.bert().save_pretrained(base := sources / "base")
    chat.bert().save_pretrained(adapted := sources / "adapted")
    (adapted / "adapter_config.json").write_text("{}")
    transformers.Wav2Vec2Config(architectures=["Wav2Vec2ForCTC"]).save_pretrained(speech := sources / "speech")
    chat.save_sentence_model(chat.bert(), odd := sources / "odd")
    listed = json.loads((odd / "modules.json").read_text())
    (odd / "modules.json").write_text(json.dumps([*listed, {"path": "", "type": "custom.Whitening"}]))
    mamba = chat.small("mamba").train()
    before = copy.deepcopy(mamba.config.to_dict())
    for model, options, error, message in (
        (mamba, {}, st.UnsupportedError, r"MambaForCausalLM: its state is not a cache.*slimtensor.export\(\)"),
        (speech, {}, st.UnsupportedError, r"Wav2Vec2ForCTC is for none of the tasks.*slimtensor.export\(\)"),
        (adapted, {}, st.UnsupportedError, "has an adapter"),
        (odd, {}, st.UnsupportedError, "has a Whitening"),
        (chat.small("llama"), {"task": "embeddings"}, st.InputError, "is for text-generation"),
        (chat.small("llama"), {"dtype": "float16"}, st.InputError, "is left as it is"),
        (base, {"dtype": "int8"}, st.InputError, "the dtype must be"),
        (base, {"device": "cuda:99"}, st.DeviceError, "needs that GPU"),
        (base, {"task": "text-classification"}, st.InputError, "lacks .*classifier.bias"),
        (base, {"task": "chat"}, st.InputError, "the task must be one of"),
        (tmp_path, {}, st.InputError, "cannot load"),
    ):
        with pytest.raises(error, match=message):
            hf.export(model, tmp_path / "out", **options)
    assert list(tmp_path.iterdir()) == [sources]
    assert (mamba.training, mamba.config.to_dict()) == (True, before)
