"""What a release offered is still there, and what it wrote still opens. Each folder here is of one release's commit.

Its models are as `slimtensor unpack` wrote them, less what came out of the package or depends on the processor.
"""

import base64
import hashlib
import json
import pickle
import re
import shutil
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from released.surface import surface
from support.cases import assert_close, basic, chat, loader, packaging, recorded
from support.helpers import rezip

import slimtensor as st
from slimtensor import hf
from slimtensor.abi import check, ffi, lib

FIRST, SECOND, LAST = (Path(__file__).with_name(commit) for commit in ("230f99f", "f4979ac", "abcf5a3"))


def old_folder(release, case, target):
    shutil.copytree(release / case.__name__, target)
    with zipfile.ZipFile(case.path) as package:
        entries = {name.rpartition(".wrapper")[2]: package.read(name) for name in package.namelist()}
        libraries = [package.read(name) for name in package.namelist() if name.endswith(".so")]
    for at, library in enumerate(libraries):
        (target / (f"{at}.model.so" if len(libraries) > 1 else "model.so")).write_bytes(library)
    if ".json" in entries and (target / "operators.json").exists():
        operators = json.loads((target / "operators.json").read_text())
        (target / "operators.json").write_text(json.dumps(operators | {"wrapper": entries[".json"].decode()}))
    manifest, weights, example = (target / "manifest.txt").read_text(), b"", case()
    module = (next(iter(example.values())) if isinstance(example, dict) else example).module
    for offset, name in dict(re.findall(r"^tensor (\d+) .* (\S+)$", manifest, re.MULTILINE)).items():
        weights = weights.ljust(int(offset), b"\0") + module.state_dict()[name].numpy().tobytes()
        (target / "weights.bin").write_bytes(weights)

    def summed(line):
        data = (target / line[2]).read_bytes()
        return f"file {line[1]} {len(data)} {zlib.crc32(data)} {line[2]}"

    (target / "manifest.txt").write_text(re.sub(r"file (\w+) \d+ \d+ (.*)", summed, manifest))
    return target


def old_pickle(path, module, *options):
    """Of a model, on a machine where its files are copies."""
    files = [path]
    if path.is_dir():
        names = re.findall(r"file \w+ \d+ \d+ (.*)", (path / "manifest.txt").read_text())
        files = [path / name for name in ("manifest.txt", *names)]
    digest = hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
    arguments = pickle.dumps(([str(path)], None, None, 1, [(0, 0, 0)], digest, *options), protocol=0)
    return f"cslimtensor.{module}\nreload\n".encode() + arguments.removesuffix(b".") + b"R."


def test_the_names_arguments_symbols_structs_and_flags_that_the_last_manual_shows():
    assert sorted(set((LAST / "surface.txt").read_text().splitlines()) - set(surface())) == []


@pytest.mark.parametrize("release", [FIRST, SECOND, LAST], ids=lambda release: release.name)
@pytest.mark.parametrize("case", [basic.shapes, packaging.pickled, packaging.spectral], ids=lambda case: case.__name__)
def test_a_folder_and_the_pickles_of_models(release, case, tmp_path):
    example, folder = case(), old_folder(release, case, tmp_path / "folder")
    for path in folder, case.path:
        with pickle.loads(old_pickle(path, "origin" if release is FIRST else "loading")) as model:
            rounded = "precision int8" in (folder / "manifest.txt").read_text() and path is folder
            assert_close(model(*example.arrays()), example.eager(*example.arrays()), 2e-2 if rounded else 1e-3)


def test_a_pickle_with_bounds_and_a_precision():
    with st.load(basic.shapes.path) as model:
        name = model.inputs[1].shape[0].name
    options = {"bounds": {name: (1, 80)}, "precision": "bfloat16", "cuda_graphs": False}
    arrays = basic.shapes().arrays()
    with pickle.loads(old_pickle(basic.shapes.path, "loading", options)) as model:
        assert model.inputs[1].shape[0].max == 80
        with st.load(basic.shapes.path, precision="bfloat16") as rounded:
            assert_close(model(*arrays), rounded(*arrays), 0)


def test_a_pickle_with_state():
    state = pickle.dumps({"memory": np.ones((64, 64), np.float32)}, protocol=0)
    state = state.replace(b"p1\n", b"p1\ncslimtensor.tensor\nasarray\n(", 1).removesuffix(b"s.") + b"tRsb."
    options = {"bounds": {}, "precision": None, "cuda_graphs": False, "keep_float": ()}
    with pickle.loads(old_pickle(basic.stateful.path, "loading", options).removesuffix(b".") + state) as model:
        assert (model(np.ones((8, 64), np.float32), np.zeros((8, 64), np.float32))[0] == 64).all()


@pytest.mark.parametrize("release", [SECOND, LAST], ids=lambda release: release.name)
def test_compact_weights(release, tmp_path):
    example, folder = packaging.embedded(), old_folder(release, packaging.embedded, tmp_path / "folder")
    with st.load(folder) as model:
        assert 1e-5 < abs(model(*example.arrays()) - example.eager(*example.arrays())).max() < 2e-2
        weight = example.module.get_parameter("m.0.weight").detach().numpy()
        assert 0 < abs(model.weights["m.0.weight"] - weight).max() < abs(weight).max() / 250


def test_a_record_of_version_1(tmp_path):
    example, path = basic.shapes(), shutil.copy(basic.shapes.path, tmp_path)
    with zipfile.ZipFile(path, "a") as package:
        library = next(name for name in package.namelist() if name.endswith(".so"))
        text = re.sub(r"\w+\.wrapper\.so", library.rpartition("/")[2], (SECOND / "record.json").read_text())
        package.writestr(library.partition("data/")[0] + "extra/slimtensor.json", text)
    with st.load(path) as model:
        assert (model.inputs[1].name, model.inputs[1].shape[0]) == ("inputs_1", ("rows", 1, 50))
        assert_close(model(*example.arrays()), example.eager(*example.arrays()))


def old_package(case, target):
    """With the record that the release wrote, in which each library goes by its model's name."""
    with zipfile.ZipFile(case.path) as package:
        libraries = {name.split("/")[-2]: name.split("/")[-1] for name in package.namelist() if name.endswith(".so")}
    record = json.loads((LAST / f"{case.__name__}.record.json").read_text())
    record["libraries"] = {libraries[name]: fields for name, fields in record["libraries"].items()}
    return rezip(case.path, target, "slimtensor.json", lambda _: json.dumps(record))


def test_a_package_with_folded_batch_norms(tmp_path):
    example, path = recorded.fused(), old_package(recorded.fused, tmp_path / "m.pt2")
    with st.load(path) as model, st.load(path, precision="int8", keep_float=["head.*"]) as rounded:
        assert model.inputs[0].shape[0] == ("batch", 1, 64)
        assert_close(model(*example.arrays()), example.eager(*example.arrays()), 1e-3)
        assert 0 < abs(rounded(*example.arrays())[0] - model(*example.arrays())[0]).max() < 0.05


@pytest.mark.parametrize(
    ("case", "make"), [(recorded.writer_and_reader, "package"), (loader.prefill_and_decode, "folder")]
)
def test_models_that_share_state(case, make, tmp_path):
    path = old_package(case, tmp_path / "m.pt2") if make == "package" else old_folder(LAST, case, tmp_path / "folder")
    cases, models = case(), st.load_all(path)
    for name in [*cases] * 2:
        assert_close(models[name](*cases[name].arrays()), cases[name].eager(*cases[name].arrays()), 1e-3)
    with pytest.raises(st.InputError, match="shares state with"):
        st.load(path, name=name)


def test_a_folder_from_hf_export(tmp_path):
    old_package(chat.on_cpu, tmp_path / "model.pt2")
    shutil.copy(LAST / "generation_config.json", tmp_path)
    expected = chat.small("llama").generate(torch.tensor([[7, 8, 9]]), max_new_tokens=6)[0, 3:].tolist()
    with hf.Generator(tmp_path) as generator:
        assert list(generator.generate([7, 8, 9], max_new_tokens=6)) == expected


def test_a_c_program_opens_an_old_folder(tmp_path):
    path = ffi.new("char[]", bytes(old_folder(FIRST, packaging.pickled, tmp_path / "folder")))
    source = ffi.new(
        "SlimModelSource*", {"struct_size": ffi.sizeof("SlimModelSource"), "folder": path, "device_index": -1}
    )
    model, result, example = ffi.new("SlimModel**"), ffi.new("AtenTensorHandle*"), packaging.pickled()
    check(lib.slim_model_create(source, model))
    given = st.asarray(example.arrays()[0])
    check(lib.slim_model_run(model[0], [given.handle], 1, result, 1))
    lib.slim_model_delete(model[0])
    assert_close(st.Tensor.from_handle(result[0]).numpy(), example.eager(*example.arrays()))


def test_a_pickled_tensor_and_executorchs_files():
    stored = {kind: base64.b64decode(text) for kind, text in json.loads((FIRST / "bytes.json").read_text()).items()}
    tensor = pickle.loads(stored["tensor"])
    assert (tensor.dtype.name, tensor.numpy().astype(np.float32).tolist()) == ("bfloat16", [[1, 2.5]])
    assert bytes(st.pte.deserialize_ptd_binary(stored["ptd"]).named_data["w"].data) == b"beside"
    for file in st.pte.deserialize_pte_binary(stored["pte"]), st.pte.deserialize_bpte_binary(stored["bpte"]).pte_file():
        assert (file.program.execution_plan[0].name, bytes(file.named_data["w"].data)) == ("forward", b"inside")
