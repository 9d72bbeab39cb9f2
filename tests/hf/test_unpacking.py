"""`slimtensor unpack` on the folder that hf.export() wrote."""

import numpy as np
import pytest
from support.cases import chat
from support.cases.chat import PROMPTS, folder_of

import slimtensor as st
from slimtensor import hf

SOUNDS = list(np.random.default_rng(0).standard_normal((2, 80, 40), np.float32))


@pytest.mark.parametrize("name", ["llama", "t5", "whisper"])
@pytest.mark.parametrize("precision", [None, "int8"])
def test_the_unpacked_folder_generates_the_same(cli, name, precision, tmp_path):
    folder, inputs = folder_of(getattr(chat, name), tmp_path / "exported"), SOUNDS if name == "whisper" else PROMPTS
    (folder / "tokenizer.json").write_text("{}")
    (folder / "model.safetensors").touch()
    files = cli.json("unpack", folder, tmp_path / "small", *["--precision", precision] * bool(precision))["files"]
    assert "tokenizer.json" in files
    assert "model.safetensors" not in files
    with hf.Generator(folder, precision=precision) as whole, hf.Generator(tmp_path / "small") as small:
        assert small.generate_all(inputs, max_new_tokens=20) == whole.generate_all(inputs, max_new_tokens=20)
        cache = small._scheduler._engine._cache.array
        assert cache.shape[1] * (2 if precision else 1) == int(small.metadata["page_size"])


@pytest.mark.parametrize("name", ["llama", "t5", "whisper"])
def test_a_matrix_is_stored_only_rounded_even_if_it_is_an_embedding_too(cli, name, tmp_path):
    cli("unpack", folder_of(getattr(chat, name), tmp_path / "exported"), tmp_path / "small", "--precision", "int8")
    lines = (tmp_path / "small/manifest.txt").read_text().splitlines()
    assert {line.split()[3] for line in lines if line.startswith("rounded ")} == {"alone"}
    source = chat.generating(name).state_dict()
    for model in st.load_all(tmp_path / "small").values():
        with model:
            for weight in source.keys() & model.weights.keys():
                wanted = source[weight].numpy()
                assert np.linalg.norm(model.weights[weight] - wanted) <= 0.02 * np.linalg.norm(wanted)
