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
from released.surface import surface
from support.cases import assert_close, basic, packaging

import slimtensor as st
from slimtensor.abi import check, ffi, lib

FIRST, LAST = Path(__file__).with_name("230f99f"), Path(__file__).with_name("f4979ac")


def old_folder(release, case, target):
    shutil.copytree(release / case.__name__, target)
    with zipfile.ZipFile(case.path) as package:
        entries = {name.rpartition(".wrapper")[2]: package.read(name) for name in package.namelist()}
    (target / "model.so").write_bytes(entries[".so"])
    if ".json" in entries:
        operators = json.loads((target / "operators.json").read_text())
        (target / "operators.json").write_text(json.dumps(operators | {"wrapper": entries[".json"].decode()}))
    manifest, weights = (target / "manifest.txt").read_text(), b""
    for offset, name in re.findall(r"^tensor (\d+) .* (\S+)$", manifest, re.MULTILINE):
        weights = weights.ljust(int(offset), b"\0") + case().module.state_dict()[name].numpy().tobytes()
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


@pytest.mark.parametrize(("release", "module"), [(FIRST, "origin"), (LAST, "loading")], ids=["230f99f", "f4979ac"])
@pytest.mark.parametrize("case", [basic.shapes, packaging.pickled, packaging.spectral], ids=lambda case: case.__name__)
def test_a_folder_and_the_pickles_of_models(release, module, case, tmp_path):
    example, folder = case(), old_folder(release, case, tmp_path / "folder")
    for path in folder, case.path:
        with pickle.loads(old_pickle(path, module)) as model:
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


def test_compact_weights(tmp_path):
    example, folder = packaging.embedded(), old_folder(LAST, packaging.embedded, tmp_path / "folder")
    with st.load(folder) as model:
        assert 1e-5 < abs(model(*example.arrays()) - example.eager(*example.arrays())).max() < 2e-2
        weight = example.module.get_parameter("m.0.weight").detach().numpy()
        assert 0 < abs(model.weights["m.0.weight"] - weight).max() < abs(weight).max() / 250


def test_a_record_of_version_1(tmp_path):
    example, path = basic.shapes(), shutil.copy(basic.shapes.path, tmp_path)
    with zipfile.ZipFile(path, "a") as package:
        library = next(name for name in package.namelist() if name.endswith(".so"))
        text = re.sub(r"\w+\.wrapper\.so", library.rpartition("/")[2], (LAST / "record.json").read_text())
        package.writestr(library.partition("data/")[0] + "extra/slimtensor.json", text)
    with st.load(path) as model:
        assert (model.inputs[1].name, model.inputs[1].shape[0]) == ("inputs_1", ("rows", 1, 50))
        assert_close(model(*example.arrays()), example.eager(*example.arrays()))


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
