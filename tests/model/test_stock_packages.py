"""What a stock package leaves unsaid is worked out, refused, or warned of; never guessed in silence."""

import io
import json
import os
import re
import shutil
import warnings
import zipfile

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch
from support.cases import assert_close, basic, loader, packaging, to_numpy
from support.helpers import rezip, run_python, saved_and_read

import slimtensor as st
from slimtensor._core.native import result_of
from slimtensor._core.pytree import Tree, flat_tuple
from slimtensor._runner.call_spec import CallSpec
from slimtensor.abi import check, ffi, lib

SCALE, NUMBER, X, PASSED, EIGHTS, PAST, PERMUTED, IMAGE, IDS = range(9)


def arguments(**changes):
    given = list(loader.doubtful().arrays())
    given[SCALE] = None  # it was baked in
    given[PERMUTED] = loader.doubtful().args[PERMUTED].numpy()
    for name, value in changes.items():
        given[globals()[name.upper()]] = value
    return given


def ones(*shape):
    return np.ones(shape, np.float32)


def size_name(model, argument, dim=0):
    return model.inputs[argument - 1].shape[dim].name


def agrees(model, given):
    assert_close(model(*given), loader.doubtful().eager(2.0, *given[1:]))


def without_asserts(case, path):
    """As from torch 2.12 or earlier, or with size_asserts off."""
    return rezip(case.path, path, ".cpp", lambda text: re.sub(rb'.*, "input".*', b"", text))


@pytest.fixture(scope="module")
def model():
    with st.load(loader.doubtful.path) as model:
        for _ in range(2):  # it packs its weights, which would look like a leak of the first test
            model(*arguments())
        yield model


@pytest.fixture(autouse=True)
def no_warnings():
    with warnings.catch_warnings():
        warnings.filterwarnings("error", module="test_stock|tests")
        yield


def test_more_threads_than_the_exporter_had():
    code = """
        image = np.random.default_rng(0).random((3, 224, 224), np.float32)
        model = st.load(sys.argv[1])
        shapes = [[s if isinstance(s, int) else max(s.min, 8) for s in spec.shape] for spec in model.inputs]
        given = [np.ones(shape, spec.dtype) for shape, spec in zip(shapes, model.inputs)]
        given[6] = image
        for threads in 1, 3, 16 * len(__import__("os").sched_getaffinity(0)):
            st.set_num_threads(threads)
            print(abs(model.run(given)[6] - image.mean()) < 1e-5)
    """
    assert run_python(code, loader.doubtful.path).split() == ["True"] * 3


@pytest.mark.parametrize("asserts", [True, False])
def test_sizes_that_nothing_asserts(asserts, tmp_path):
    path = loader.doubtful.path if asserts else without_asserts(loader.doubtful, tmp_path / "old.pt2")
    with st.load(path) as model:
        with pytest.raises(st.InputError, match="input 2 of"):
            model(*arguments(passed=ones(9, 3)))
        with pytest.raises(st.InputError, match=r"input 3 .*expected float32\[8\*s\d+\]"):
            model(*arguments(eights=ones(20)))
        assert not asserts or model(*arguments(eights=ones(8)))[3].tolist() == [8]


def test_strides_that_are_not_recorded(tmp_path):
    with st.load(without_asserts(loader.doubtful, tmp_path / "old.pt2")) as model:
        with pytest.raises(st.InputError, match=r"input 5 .* the example may have had this array's.*export\(\)"):
            model(*arguments())
        with pytest.raises(st.InputError, match=r"only a guess\. Export it"):
            model(*arguments(permuted=ones(2, 8, 10, 3)))


def test_a_usual_guess_is_kept_unless_the_caller_gives_reason_for_doubt():
    rule = "slimtensor-manifest 2\ninput float32 cpu unwritten\n"
    rule += "dim ? 1 9 ? @0.1,@0.2,*\nguessed-stride\ndim ? 1 9 ? @0.2\nguessed-stride\ndim ? 1 9 ? 1\n"

    def checked(array):
        given, result = st.asarray(array), ffi.new("AtenTensorHandle*")
        rules = ffi.gc(
            result_of("SlimInputRules*", lib.slim_input_rules_create, rule.encode()), lib.slim_input_rules_delete
        )
        check(lib.slim_input_rules_check(rules, [given.handle], 1, result))
        return st.Tensor.from_handle(result[0]).stride

    assert checked(ones(2, 3, 4)) == checked(ones(4, 3, 2).T) == checked(ones(2, 6, 4)[:, ::2]) == (12, 4, 1)
    with pytest.raises(st.InputError, match=r"may have had this array's, \[4, 8, 1\]"):
        checked(ones(3, 2, 4).swapaxes(0, 1))


def test_bounds_replace_the_recorded_ones(model):
    given = arguments(x=ones(100, 1), passed=ones(100, 3))
    name = size_name(model, X)
    with pytest.raises(st.InputError, match=rf'{name} at most 24, got .* bounds={{"{name}": \(1, None\)}}'):
        model(*given)
    with st.load(loader.doubtful.path, bounds={name: (2, None), size_name(model, EIGHTS)[2:]: (2, 3)}) as wider:
        assert [wider.inputs[at - 1].shape[0][1:] for at in (X, PASSED, EIGHTS)] == [(2, None), (2, None), (16, 24)]
        given[EIGHTS] = ones(24)
        agrees(wider, given)
        with pytest.raises(st.InputError, match=r"at least 2, got [^.]*$"):  # and no advice to lift it
            wider(*arguments(x=ones(1, 1), passed=ones(1, 3)))


def test_a_size_of_1_is_refused_but_for_a_batch_and_bounds_may_name_its_axis(model, cli, tmp_path):
    given = arguments(permuted=ones(2, 3, 1, 10).transpose(0, 2, 3, 1))
    with pytest.raises(st.InputError, match=r"at least 2, got .* bounds="):
        model(*given)
    cli("unpack", loader.doubtful.path, tmp_path / "f", "--bounds", "5[1]=1:9")
    for source, bounds in (loader.doubtful.path, {(PERMUTED - 1, -3): (1, 9)}), (tmp_path / "f", None):
        with st.load(source, bounds=bounds) as narrower:
            assert narrower.inputs[PERMUTED - 1].shape[1][1:] == (1, 9)
            agrees(narrower, given)


def test_a_baked_argument_is_left_out_and_a_value_for_it_refused(model):
    assert_close(model(*arguments()[1:]), model(*arguments()), 0)
    with pytest.raises(st.InputError, match=r"argument 0 .* 2\.0 cannot be checked\. Leave it out"):
        model(*arguments(scale=2.0))


@pytest.mark.parametrize(
    ("bounds", "message"),
    [
        ({"absent": (1, 2)}, "no dynamic size named 'absent' to bound; it has 's"),
        ({"n": 3}, "bounds must be"),
        ({"n": (-1, 2)}, "from 0 up"),
    ],
)
def test_wrong_bounds(bounds, message):
    with pytest.raises(st.InputError, match=message):
        st.load(loader.doubtful.path, bounds=bounds)


def test_an_empty_past(model):
    with st.load(loader.doubtful.path, bounds={size_name(model, PAST): (0, 99)}) as emptier:
        agrees(emptier, arguments(past=ones(0, 16)))


def test_a_size_of_0_that_the_code_cannot_take_is_an_error_and_no_signal():
    code = """
        import faulthandler
        faulthandler.enable()
        names = [spec.shape[0].name for spec in st.load(sys.argv[1]).inputs]
        model = st.load(sys.argv[1], bounds=dict.fromkeys(names, (0, None)))
        for rows, parts in (0, 5), (3, 0), (0, 5), (3, 5):
            try:
                print(model(np.ones((rows, 4), "f"), np.ones(parts, "f"), np.ones(12, "f"))[0].tolist())
            except st.RunError as error:
                print(error)
    """
    expected = [
        "reads an element of an empty",
        "divides an integer by zero",
        "reads an element",
        "[4.0, 4.0, 4.0, 4.0]",
    ]
    for line, part in zip(run_python(code, loader.needs_elements.path).splitlines(), expected, strict=True):
        assert part in line


def test_inspect_says_what_is_not_checked(cli):
    (report,) = cli.json("inspect", loader.doubtful.path)["models"]
    notes = " ".join(report["notes"])
    assert "-march=native" in notes
    assert report["needs"].keys() >= {"GLIBC", "GLIBCXX"}
    assert report["metadata"]["cutoff"] == "5.5"
    assert "cutoff = 5.5" in cli("inspect", loader.doubtful.path)


def test_inspect_and_load_agree(cli, tmp_path):
    newer = rezip(
        basic.mlp.path, tmp_path / "newer.pt2", ".so", lambda data: data.replace(b"\0GLIBC_2.14\0", b"\0GLIBC_2.99\0")
    )
    for path, cause in (basic.changes_parameter.path, "changes a Parameter"), (newer, "GLIBC_2.99"):
        (report,) = cli.json("inspect", path)["models"]
        assert not report["runnable"]
        assert cause in report["problems"][0]
        with pytest.raises(st.UnsupportedError, match=cause):
            st.load(path)


@pytest.mark.parametrize("number", [np.float32(5), np.array(5, np.float32), torch.tensor(5.0)])
def test_a_scalar_after_a_baked_argument(model, number):
    assert float(model(*arguments(number=number))[0]) == 10


def test_a_mask_serves_as_integers():
    given = list(basic.shapes().arrays())
    given[3] = np.array([True, False, True])
    with st.load(basic.shapes.path) as model:
        assert model(*given)[2].tolist() == [2, 1, 2]


def test_keywords_and_keys_name_inputs_and_outputs():
    with st.load(basic.nested.path) as model:
        assert [spec.name for spec in model.outputs[:3]] == ["y", "parts.0", "parts.1"]
        # It does not record whether the first or the last argument was baked in, so any name could be a neighbour's.
        assert {spec.name for spec in model.inputs} == {None}
    keywords = Tree(dict, ("mask", "extra"), (Tree(None), Tree(dict, ("b",), (Tree(None),))))
    assert CallSpec(flat_tuple(1), keywords, Tree(None), range(3)).input_names() == [None, "mask", "extra.b"]
    with st.load(basic.mlp.path) as model:
        assert [spec.name for spec in (*model.inputs, *model.outputs)] == [None, None]
        with pytest.raises(st.InputError, match="has no name"):
            model.run({"x": ones(8, 16)})


# ---- Checkpoints


def checkpoint():
    example = loader.doubtful()
    for weight in example.module.parameters():
        weight.data.normal_()
    return example, to_numpy(dict(example.module.state_dict()))


def test_the_other_name_of_a_tied_weight_is_an_error(model, tmp_path):
    _, weights = checkpoint()
    (kept,) = {"embed.weight", "head.weight"} & set(model.weights)
    (other,) = {"embed.weight", "head.weight"} - {kept}
    safetensors.numpy.save_file({name: weights[name] for name in weights.keys() - {kept}}, tmp_path / "w.safetensors")
    with pytest.raises(st.InputError, match=f"leaves '{kept}' unset, and has '{other}'"):
        st.load(loader.doubtful.path, weights=tmp_path / "w.safetensors")


@pytest.mark.parametrize("form", ["model.safetensors.index.json", ""])
def test_a_sharded_checkpoint(model, form, tmp_path):
    example, weights = checkpoint()
    places = {name: f"part-{at % 2}.safetensors" for at, name in enumerate(model.weights)}
    for file in set(places.values()):
        safetensors.numpy.save_file({name: weights[name] for name in places if places[name] == file}, tmp_path / file)
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    with st.load(loader.doubtful.path, weights=tmp_path / form) as tuned:
        assert_close(tuned(*arguments()), example.eager(2.0, *arguments()[1:]), 1e-3)


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e4m3fnuz])
@pytest.mark.parametrize(
    ("suffix", "shape"), [("_scale", ()), ("_scale", (16, 1)), ("_scale", (16,)), ("_scale_inv", (2, 4)), (None, ())]
)
def test_an_fp8_checkpoint(dtype, suffix, shape, tmp_path):
    small, scales = torch.randn(16, 16).to(dtype), torch.rand(shape) + 1 if suffix else torch.tensor(1.0)
    safetensors.torch.save_file(
        {"mix.weight": small, **({f"mix.weight{suffix}": scales} if suffix else {})}, tmp_path / "w.safetensors"
    )
    blocks = scales.reshape(shape[0] if shape else 1, -1)
    expected = small.float() * torch.kron(blocks, torch.ones(16 // blocks.shape[0], 16 // blocks.shape[1]))
    with st.load(loader.doubtful.path, weights=tmp_path / "w.safetensors") as model:
        assert_close(model.weights["mix.weight"], expected.numpy(), 0)


@pytest.mark.parametrize(
    ("rename", "advice"), [("module.{}".format, "'module.'; remove it"), (lambda name: name[4:], "'mix.'; add it")]
)
def test_names_that_differ_by_a_prefix(rename, advice, tmp_path):
    _, weights = checkpoint()
    safetensors.numpy.save_file(
        {rename(name): weights[name] for name in ("mix.weight", "mix.bias")}, tmp_path / "w.safetensors"
    )
    with pytest.raises(st.InputError, match=f"only by the prefix {advice}"):
        st.load(loader.doubtful.path, weights=tmp_path / "w.safetensors")


@pytest.mark.parametrize("kind", [torch.nn.Parameter, torch.clone])
def test_a_saved_weight_may_have_attributes(kind):
    weight = kind(torch.arange(6.0))
    weight._is_hf_initialized, weight.notes = True, [0.5, "text", None]
    assert saved_and_read(weight).numpy().tolist() == list(range(6))


# ---- Files as people have them


def backslashed(tmp_path):
    with zipfile.ZipFile(packaging.pickled.path) as old, zipfile.ZipFile(tmp_path / "m.pt2", "w") as new:
        for name in old.namelist():
            new.writestr(name.replace("/", "\\"), old.read(name))
    return tmp_path / "m.pt2"


def unzipped(tmp_path):
    shutil.unpack_archive(packaging.pickled.path, tmp_path, "zip")
    return tmp_path


@pytest.mark.parametrize(
    "source",
    [
        backslashed,
        unzipped,
        lambda folder: unzipped(folder) / "pickled",
        lambda _: io.BytesIO(packaging.pickled.path.read_bytes()),
        lambda _: packaging.pickled.path.open("rb"),
    ],
)
def test_other_forms_of_a_package(source, tmp_path):
    example, given = packaging.pickled(), source(tmp_path)
    with st.load(given) as model:
        assert_close(model(*example.arrays()), example.eager(*example.arrays()))
    getattr(given, "close", int)()


def test_a_manifest_from_windows(cli, tmp_path):
    cli("unpack", packaging.pickled.path, tmp_path / "m")
    manifest, example = tmp_path / "m/manifest.txt", packaging.pickled()
    manifest.write_bytes(b"\xef\xbb\xbf" + manifest.read_bytes().replace(b"\n", b"\r\n"))
    with st.load(tmp_path / "m") as model:
        assert_close(model(*example.arrays()), example.eager(*example.arrays()))


def test_the_true_cause_is_named(tmp_path):
    for entry, cause in ("m/data/aotinductor/model/CMakeLists.txt", "package_cpp_only"), ("models/m.pt2", "unzip it"):
        with zipfile.ZipFile(tmp_path / "m.zip", "w") as archive:
            archive.writestr(entry, "")
        with pytest.raises(st.FormatError, match=cause):
            st.load(tmp_path / "m.zip")
    for name in "w.safetensors", "model.safetensors.index.json":
        (tmp_path / name).write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n")
        with pytest.raises(st.FormatError, match="git lfs pull"):
            st.load(basic.mlp.path, weights=tmp_path / name)


def test_a_touched_file_is_still_the_same(tmp_path):
    path, ids = shutil.copy(basic.lookup.path, tmp_path), np.arange(4)
    with st.load(path) as model:
        expected = model(ids)
        os.utime(path, (0, 0))
        assert_close(model(ids), expected, 0)


def test_a_daemon_may_close_every_descriptor():
    code = """
        import os
        first, ids = st.load(sys.argv[1]), np.arange(4)
        expected = first(ids)
        os.closerange(3, 256)
        own = [os.open(os.devnull, os.O_RDONLY) for _ in range(8)]
        second = st.load(sys.argv[2])
        print(second(np.ones(second.inputs[0].shape, "f")).shape[-1:] != expected.shape[-1:])
        print((first(ids) == expected).all())
        first.close(), second.close()
        print(all(os.fstat(fd) for fd in own))
    """
    assert run_python(code, basic.lookup.path, basic.mlp.path).split() == ["True"] * 3


def test_an_npy_file_is_one(cli, tmp_path):
    (x,) = basic.mlp().arrays()
    np.save(tmp_path / "x.npy", x)
    cli("run", basic.mlp.path, tmp_path / "x.npy", "-o", tmp_path / "out.npy")
    assert_close(np.load(tmp_path / "out.npy"), basic.mlp().eager(x))


# ---- Tensors and Python's numbers


@pytest.mark.parametrize("value", [300, -129, 128.0, float("nan"), [1, 2, 300]])
def test_a_number_that_does_not_fit_is_refused(value):
    tensor = st.asarray(np.zeros(3, np.int8))
    with pytest.raises(st.InputError, match="does not fit in int8"):
        tensor[:] = value
    with pytest.raises(st.InputError, match="does not fit in int8"):
        st.asarray(value, "int8")
    assert not tensor.numpy().any()


def test_a_tensor_is_its_number():
    assert (int(st.asarray(np.array(55, np.int8))), float(st.asarray(1.5)), complex(st.asarray(2j))) == (55, 1.5, 2j)
    assert float(st.asarray(np.array(2.5, ml_dtypes.bfloat16))) == 2.5
    assert range(9)[st.asarray(3)] == 3
    with pytest.raises(st.InputError, match="one element"):
        int(st.asarray(np.frombuffer(b"12", np.uint8)))


def test_an_fft_whose_layout_depends_on_the_release_of_torch_is_refused():
    examples = packaging.unrecorded_transforms()
    (x,) = examples["agreed"].arrays()
    for name, model in st.load_all(packaging.unrecorded_transforms.path).items():
        with model:
            if name == "agreed":
                assert_close(model.run([x]), list(examples[name].eager(x)))
            else:
                with pytest.raises(st.UnsupportedError, match=r"differs between releases.*torch 2\.13"):
                    model(x)
