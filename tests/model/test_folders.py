"""Unpacked folders, and models as pickles."""

import collections
import contextlib
import os
import pickle
import random
import shutil

import numpy as np
import pytest
import safetensors.numpy
from support.cases import assert_close, basic, cuda, packaging, pte, to_numpy
from support.gpu import needs_cuda
from support.helpers import FUZZ_SCALE, open_descriptors, rezip, run_python

import slimtensor as st
from slimtensor._formats.folder import writing
from slimtensor._runner.manifest import Manifest
from slimtensor.abi import check, ffi, lib


@pytest.fixture
def unpack(cli, tmp_path):
    def unpack(path, *options):
        cli("unpack", path, tmp_path / "made", *options)
        return (tmp_path / "made").rename(tmp_path / "moved")

    return unpack


def open_from_c(folder):
    model = ffi.new("SlimModel**")
    check(lib.slim_model_open(os.fsencode(folder), 0, -1, model))
    return ffi.gc(model[0], lib.slim_model_delete)


CASES = [basic.nested, basic.shapes, basic.lookup, packaging.appended, packaging.blob, packaging.pickled]


@pytest.mark.parametrize("case", [*CASES, packaging.folded, packaging.spectral])
def test_a_folder_is_the_package(unpack, case):
    example = case()
    args, kwargs = example.arrays(), to_numpy(example.kwargs)
    with st.load(unpack(case.path)) as folder, st.load(case.path) as package:
        tensors = [None if isinstance(each, int) else each for each in args]
        assert_close(folder(*tensors, **kwargs), example.eager(*args, **kwargs), 1e-3)
        assert folder.inputs == package.inputs
        assert folder._runner.manifest == package._runner.manifest
        assert_close(dict(folder.weights), dict(package.weights), 0)


@needs_cuda
def test_cubins_on_cuda(unpack):
    example = cuda.lookup()
    with st.load(unpack(cuda.lookup.path)) as model:
        assert_close(model(*example.arrays()), example.eager(*example.arrays()))


@pytest.mark.parametrize(
    ("file", "make"),
    [
        ("aoti.pte", pte.pair),
        ("aoti.bpte", pte.pair),
        ("aoti.pte", pte.dynamic),
        pytest.param("cuda.pte", pte.pair, marks=needs_cuda),
    ],
)
def test_a_method_that_is_one_delegate(unpack, file, make):
    example = pte.method(make)
    with st.load(unpack(pte.sample(file), "--name", make.__name__)) as model:
        assert_close(model(*example.arrays()), example.eager(*example.arrays()))


def test_other_methods_are_refused(cli, tmp_path):
    assert "more than one delegate call" in cli.error("unpack", pte.sample("aoti.pte"), tmp_path, "--name", "mutate")
    assert "but this needs aten::" in cli.error("unpack", pte.sample("portable.pte"), tmp_path, "--name", "pair")


def test_custom_operators_keep_their_layouts(cli, unpack):
    example, folder = packaging.custom(), unpack(packaging.custom.path)
    assert "C programs cannot open it" in cli.err
    with pytest.raises(st.UnsupportedError, match=r"lacks: tests::bump, tests::mix.* from Python"):
        open_from_c(folder)
    with pytest.raises(st.UnsupportedError, match="tests::bump, tests::mix"):
        st.load(folder)
    st.register_op("tests::mix", lambda parts, bias, rows, scale, how: sum(parts) * scale + rows)
    st.register_op("tests::bump", lambda counter, step: np.copyto(counter, counter + step))
    try:
        with st.load(folder) as model:
            assert_close(model(*example.arrays()), example.eager(*example.arrays()))
    finally:
        st.register_op("tests::mix", None)
        st.register_op("tests::bump", None)


def test_names_and_weights(cli, unpack, tmp_path):
    assert "['first', 'second']" in cli.error("unpack", packaging.two_models.path, tmp_path / "no")
    folder = unpack(packaging.two_models.path, "--name", "second")
    with st.load(folder, name="second", weights={"scale": np.zeros((8, 12), np.float32)}) as model:
        assert not model(np.ones((8, 6))).any()
    with pytest.raises(st.InputError, match="got 'first'"):
        st.load(folder, name="first")


def test_weights_that_a_package_lacks(cli, unpack, tmp_path):
    bare = rezip(packaging.pickled.path, tmp_path / "bare.pt2", "weights_config.json", lambda data: None)
    assert "were not given" in cli.error("unpack", bare, tmp_path / "a" / "b")
    assert os.listdir(tmp_path) == ["bare.pt2"]
    assert "it lacks weights" in cli("inspect", bare)
    example = packaging.pickled()
    safetensors.numpy.save_file({k: v.numpy() for k, v in example.module.state_dict().items()}, tmp_path / "w")
    assert cli.json("inspect", bare, "--weights", tmp_path / "w")["models"][0]["runnable"]
    with st.load(unpack(bare, "--weights", tmp_path / "w")) as model:
        assert_close(model(*example.arrays()), example.eager(*example.arrays()))


def test_nothing_is_overwritten(cli, tmp_path):
    (tmp_path / "mine").write_text("kept")
    for target in tmp_path, tmp_path / "mine":
        assert "is not an empty folder" in cli.error("unpack", basic.mlp.path, target)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["kept"]


@pytest.mark.parametrize("failure", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_failure_leaves_nothing(cli, tmp_path, monkeypatch, failure):
    def fail(*arguments):
        raise failure

    monkeypatch.setattr(writing._Writer, "json", fail)
    assert cli.run("unpack", basic.mlp.path, tmp_path / "new") != 0
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize("load", [st.load, open_from_c])
@pytest.mark.parametrize(
    ("name", "edit", "error", "message"),
    [
        ("manifest.txt", lambda data: data.replace(b" 4\n", b" 5\nnew line\n", 1), st.UnsupportedError, "newer slimt"),
        ("manifest.txt", lambda data: data[: data.rindex(b"\ndim") + 1], st.FormatError, "truncated"),
        ("manifest.txt", lambda data: data.replace(b" model.so", b" ../model.so"), st.FormatError, "not the name"),
        ("manifest.txt", lambda data: data.replace(b"tensor 0 ", b"tensor 640000 "), st.FormatError, "the weight '"),
        ("model.so", lambda data: data[:-1], st.FormatError, r"model.so has \d+ bytes, and should have"),
        ("weights.bin", lambda data: data[::-1], st.FormatError, "weights.bin is damaged"),
        ("weights.bin", lambda data: None, st.FormatError, "weights.bin: No such file"),
    ],
)
def test_damage_is_named(unpack, load, name, edit, error, message):
    path = unpack(packaging.pickled.path) / name
    data, descriptors = edit(path.read_bytes()), open_descriptors()
    path.unlink() if data is None else path.write_bytes(data)
    with pytest.raises(error, match=message):
        load(path.parent)
    assert open_descriptors() == descriptors


@pytest.mark.parametrize("name", ["manifest.txt", "call.json"])
def test_changed_bytes_give_the_right_result_or_an_error(unpack, name):
    """Each that loads is run."""
    path, draw, outcomes = unpack(packaging.pickled.path) / name, random.Random(0), collections.Counter()
    original, arrays = path.read_bytes(), packaging.pickled().arrays()
    expected = packaging.pickled().eager(*arrays)
    for _ in range(150 * FUZZ_SCALE):
        at = draw.randrange(len(original))
        path.write_bytes(original[:at] + draw.choice([b"", b" ", b"\n", b"-", b"9" * 20, b"\xff"]) + original[at + 1 :])
        with contextlib.suppress(st.SlimTensorError):
            open_from_c(path.parent)
        try:
            with st.load(path.parent) as model:
                assert_close(model.run(arrays), [expected], 1e-3)
            outcomes["right"] += 1
        except st.SlimTensorError:
            outcomes["refused"] += 1
    assert (outcomes["right"] > 0, outcomes["refused"] > 50) == (True, True)


def test_c_is_told_each_inputs_dtype_and_sizes(unpack):
    model, info, size = open_from_c(unpack(basic.shapes.path)), ffi.new("SlimInputInfo*"), ffi.new("SlimSizeInfo*")

    def bounds(index, dimension):
        check(lib.slim_model_input_size(model, index, dimension, size))
        return size.min, size.max

    check(lib.slim_model_input(model, 3, info))
    assert (info.dtype, info.dim) == (lib.aoti_torch_dtype_int32(), 1)
    assert [bounds(1, 0), bounds(1, 1), bounds(2, 0)] == [(1, 50), (4, 4), (3, 2**63 - 1)]
    for index, dimension in (5, 0), (0, 2), (0, -1):
        with pytest.raises(st.InputError, match="got index"):
            bounds(index, dimension)


def test_a_manifest_of_the_first_version_is_read():
    """It does not say how many threads its kernels have room for, so they get the number that all have room for."""
    text = "slimtensor-manifest 1\nname a b\ndevice cpu\noutputs 1\nsymbol n 0 @0.0,2,/\ninput int8 cpu any\n"
    text += "dim 2*n 2 8 2,$0,* 1\nweight written w\n"
    assert Manifest.read(text).text() == text.replace("manifest 1", "manifest 4") + "team 2 \n"


def test_a_pickle_is_a_reference(unpack, tmp_path, monkeypatch):
    example = packaging.two_models()["second"]
    shutil.copy(packaging.two_models.path, tmp_path / "two.pt2")
    safetensors.numpy.save_file({"scale": 2 * example.module.scale.numpy()}, tmp_path / "w.safetensors")
    monkeypatch.chdir(tmp_path)
    for source in "two.pt2", unpack("two.pt2", "--name", "second").name:
        with st.load(source, name="second", weights="w.safetensors", instances=2) as model:
            (tmp_path / "pickle").write_bytes(pickle.dumps((model, example.arrays())))
        assert (tmp_path / "pickle").stat().st_size < 2000
        code = "import os, pickle; os.chdir('/'); m, args = pickle.load(open(sys.argv[1], 'rb')); print(m(*args).sum())"
        expected = 2 * example.eager(*example.arrays()).sum()
        assert float(run_python(code, tmp_path / "pickle")) == pytest.approx(expected, rel=1e-4)


def test_a_method_pickles():
    example = pte.method(pte.pair)
    with st.load(pte.sample("aoti.pte"), name="pair") as model, pickle.loads(pickle.dumps(model)) as twin:
        assert_close(twin(*example.arrays()), example.eager(*example.arrays()))


def test_a_pickle_never_becomes_another_model(tmp_path):
    path, zeros = tmp_path / "model.pt2", {"scale": np.zeros((8, 12), np.float32)}
    shutil.copy(packaging.embedded.path, path)
    loaded, updated = st.load(path), st.load(path)
    updated.update_weights(zeros)
    refused = {"it came from": st.load(path.read_bytes()), "weights came": st.load(path, weights=zeros)}
    data = pickle.dumps(loaded)
    os.replace(shutil.copy(path, tmp_path / "copy"), path)
    pickle.loads(data).close()
    os.replace(shutil.copy(basic.mlp.path, tmp_path / "other"), path)
    with pytest.raises(st.FormatError, match="has changed since it was pickled"):
        pickle.loads(data)
    for reason, model in {**refused, "updated": updated, "files have changed": loaded}.items():
        with model, pytest.raises(st.UnsupportedError, match=reason):
            pickle.dumps(model)
