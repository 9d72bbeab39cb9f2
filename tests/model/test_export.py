"""export(), and what its record makes possible."""

import json
import os
import warnings
import zipfile

import numpy as np
import pytest
import safetensors.numpy
import torch
from support.cases import assert_close, recorded, to_numpy
from support.helpers import rezip, run_python
from torch.export import Dim
from torch.utils import _pytree as pytree

import slimtensor as st
from slimtensor.abi import check, ffi, lib

NAMES = ["batch.ids", "batch.column", "past", "eights", "image", "pair", "total"]


def arguments(n=4, past=7, k=4, width=10, pair=6):
    random = np.random.default_rng(0)

    def floats(*shape):
        return random.standard_normal(shape, np.float32)

    batch = {"ids": np.arange(n) % 50, "column": floats(n, 1)}
    return [2.0, batch, floats(past, 4), floats(8 * k), floats(2, 5, width, 3), floats(pair), floats(3)]


@pytest.fixture(params=["package", "folder"])
def source(request, cli, tmp_path):
    if request.param == "folder":
        cli("unpack", recorded.everything.path, tmp_path / "folder")
    return tmp_path / "folder" if request.param == "folder" else recorded.everything.path


def test_names_bounds_and_metadata(source):
    with st.load(source) as model:
        assert [spec.name for spec in model.inputs] == NAMES
        assert [spec.shape[0] for spec in model.inputs[:4]] == [("n", 0, None)] * 2 + [("past", 0, 99), ("8*k", 8, 800)]
        assert (model.inputs[4].shape[1], model.inputs[5].shape[0].min) == (("image_1", 1, None), 4)
        assert [spec.name for spec in model.outputs] == ["logits", "past", "rows.0", "rows.1", "image", "second"]
        assert model.outputs[0] == ("logits", np.float32, ("n", 50))
        assert (model.metadata["cutoff"], model.metadata["a key"]) == ("5.5", "=\n% é")


@pytest.mark.parametrize(
    "sizes", [{}, {"n": 100, "past": 99, "k": 100}, {"n": 1, "past": 0, "k": 1, "width": 1}, {"n": 0}]
)
def test_every_size_within_the_bounds_is_right(source, sizes):
    with st.load(source) as model, warnings.catch_warnings():
        warnings.simplefilter("error")
        given, expected = arguments(**sizes), recorded.everything().eager(*arguments(**sizes), mode="fast")
        assert_close(model(*given, mode="fast"), expected, 1e-3)
        assert_close(given[-1], arguments(**sizes)[-1] + 1)


@pytest.mark.parametrize(
    ("at", "value", "message"),
    [
        (0, 3.0, "argument 0 .* baked in as 2.0, got 3.0"),
        (3, np.ones(20, np.float32), r"input 3 \(eights\) .*float32\[8\*k\]"),
        (5, np.ones(1, np.float32), r"input 5 \(pair\) .* at least 4"),
        (5, np.ones(7, np.float32), r"expected \(?pair_0\)? % 2 == 0, got them with pair_0 = 7"),
    ],
)
def test_what_it_cannot_take_is_refused(source, at, value, message):
    given = arguments()
    given[at] = value
    with st.load(source) as model:
        with pytest.raises(st.InputError, match=message):
            model(*given, mode="fast")
        with pytest.raises(st.InputError, match="baked in as 'fast', got 'slow'"):
            model(*arguments(), mode="slow")


def test_inputs_may_be_given_by_name(cli, tmp_path):
    scale, batch, *rest = arguments()
    named = dict(reversed(list(zip(NAMES, [*batch.values(), *rest], strict=True))))
    expected = recorded.everything().eager(*arguments(), mode="fast")["logits"]
    np.savez(tmp_path / "in.npz", **named)
    cli("run", recorded.everything.path, tmp_path / "in.npz", "-o", tmp_path / "out.npz")
    assert_close(np.load(tmp_path / "out.npz")["output_0"], expected, 1e-3)
    with st.load(recorded.everything.path) as model:
        assert_close(model.run(named)[0], expected, 1e-3)
        keywords = {name: named[name] for name in NAMES[2:]}
        assert_close(model(scale, batch=batch, mode="fast", **keywords)["logits"], expected, 1e-3)
        with pytest.raises(st.InputError, match=r"takes the inputs \['batch.ids'"):
            model.run(keywords)


def test_c_is_told_names_and_metadata(cli, tmp_path):
    cli("unpack", recorded.everything.path, tmp_path / "m")
    made, text, info = ffi.new("SlimModel**"), ffi.new("const char**"), ffi.new("SlimOutputInfo*")
    check(lib.slim_model_open(os.fsencode(tmp_path / "m"), 1, -1, made))
    model = ffi.gc(made[0], lib.slim_model_delete)

    def asked(function, *args):
        check(function(model, *args, text))
        return ffi.string(text[0]).decode() if text[0] else None

    assert [asked(lib.slim_model_input_name, at) for at in range(7)] == NAMES
    assert [asked(lib.slim_model_metadata, key) for key in (b"cutoff", b"a key", b"absent")] == ["5.5", "=\n% é", None]
    check(lib.slim_model_output(model, 0, info))
    assert (ffi.string(info.name), info.dim, asked(lib.slim_model_output_size, 0, 0)) == (b"logits", 2, "n")


@pytest.mark.parametrize("name", ["embed.weight", "head.weight"])
def test_either_name_of_a_tied_weight_sets_it(name, tmp_path):
    example = recorded.everything()
    values = example.module.embed.weight.data.normal_().numpy()
    safetensors.numpy.save_file({name: values}, tmp_path / "w.safetensors")
    with st.load(recorded.everything.path, weights=tmp_path / "w.safetensors") as model:
        assert_close(model(*arguments(), mode="fast"), example.eager(*arguments(), mode="fast"), 1e-3)
        with pytest.raises(st.InputError, match="one tied weight, but were given different values"):
            model.update_weights({"embed.weight": values, "head.weight": values + 1})


def test_it_is_portable_and_libtorch_loads_it(cli):
    (report,) = cli.json("inspect", recorded.everything.path)["models"]
    assert (report["isa"], report["notes"]) == (["AVX2", "x86-64-v3"], [])
    example = recorded.everything()
    with torch.no_grad():
        results = torch._inductor.aoti_load_package(str(recorded.everything.path))(*example.args, **example.kwargs)
    assert_close(to_numpy(results), recorded.everything().eager(*recorded.everything().arrays(), mode="fast"), 1e-3)


@pytest.mark.parametrize(
    ("edit", "error", "message"),
    [
        (lambda fields: {**fields, "version": 3}, st.UnsupportedError, "needs a newer slimtensor"),
        (
            lambda fields: {**fields, "libraries": dict.fromkeys(fields["libraries"], 3)},
            st.FormatError,
            "slimtensor.json",
        ),
    ],
)
def test_a_record_that_is_not_understood_is_refused(edit, error, message, tmp_path):
    path = rezip(
        recorded.everything.path, tmp_path / "m.pt2", "slimtensor.json", lambda text: json.dumps(edit(json.loads(text)))
    )
    with pytest.raises(error, match=message):
        st.load(path)


def test_the_second_version_of_the_record_has_these_fields():
    with zipfile.ZipFile(recorded.everything.path) as archive:
        fields = json.loads(archive.read("archive/extra/slimtensor.json"))
    (record,) = fields["libraries"].values()
    assert (fields["version"], list(record)) == (2, ["manifest", "call", "weights", "holds_weights", "multiplied"])
    assert ["count", "count", "float32", [16], [1], True, False] in record["weights"]


@pytest.mark.parametrize("case", [recorded.fused, recorded.awkward, recorded.int4], ids=lambda case: case.__name__)
def test_a_package_needs_none_of_its_source(case, cli, tmp_path):
    bare, arrays = rezip(case.path, tmp_path / case.path.name, ".cpp", lambda _: None), case().arrays()
    assert cli.json("inspect", bare)["models"] == cli.json("inspect", case.path)["models"]
    options = ["--precision", "int8"] * (case is recorded.fused)
    cli("unpack", bare, tmp_path / "bare", *options), cli("unpack", case.path, tmp_path / "whole", *options)
    assert (tmp_path / "bare/manifest.txt").read_text() == (tmp_path / "whole/manifest.txt").read_text()
    with st.load(bare) as model:
        assert_close(model.run(arrays)[0], pytree.tree_leaves(case().eager(*arrays))[0], 3e-2)


def test_programs_that_share_state_need_neither_their_source_nor_its_readers(tmp_path):
    bare, cases = (
        rezip(recorded.writer_and_reader.path, tmp_path / "m.pt2", ".cpp", lambda _: None),
        recorded.writer_and_reader(),
    )
    code = """
        models, x = st.load_all(sys.argv[1]), np.ones((4, 64), "f")
        print(models["write"](x), models["read"](x).sum(), sum("_formats.stock" in name for name in sys.modules))
    """
    x = np.ones((4, 64), np.float32)
    expected = [float(cases["write"].eager(x)), cases["read"].eager(x).sum(), 0]
    assert list(map(float, run_python(code, bare).split())) == pytest.approx(expected, rel=1e-4)


def test_the_layout_of_a_python_operators_result_is_recorded_where_the_code_asserts_none(request):
    for name, function in {
        "mix": lambda parts, _, rows, scale, how: sum(parts) * scale + rows,
        "bump": np.ndarray.__iadd__,
    }.items():
        st.register_op(f"tests::{name}", function)
        request.addfinalizer(lambda name=name: st.register_op(f"tests::{name}", None))
    example = recorded.unasserted()
    with st.load(recorded.unasserted.path) as model:
        assert_close(model(*example.arrays()), example.eager(*example.arrays()))


def test_a_draw_of_a_dynamic_size_and_a_missing_argument():
    with st.load(recorded.pictures.path) as model:
        drawn = model(*recorded.pictures().arrays()[:2], np.zeros((1, 4, 40, 24), np.float32))["drawn"]
        assert (drawn.shape, abs(drawn.std() - 1) < 0.1) == ((1, 4, 40, 24), True)
    with st.load(recorded.everything.path) as model, pytest.raises(st.InputError, match="argument 'total' is missing"):
        model(**dict(zip(["batch", *NAMES[2:-1]], arguments()[1:-1], strict=True)), mode="fast")


def test_an_input_that_inductor_sums_into_is_left_as_it_was():
    example = recorded.quantized()
    image, other = example.arrays()
    with st.load(recorded.quantized.path) as model:
        assert_close(model(image, given := other.copy()), example.eager(image, other), 2e-2)
    assert (given == other).all()


def test_a_full_disk_is_an_error_and_leaves_nothing(tmp_path):
    """A limit on the size of files stands for the disk, and a large file for what the compiler made."""
    (tmp_path / "made.so").write_bytes(bytes(100_000))
    code = """
        import resource, torch
        from slimtensor._export import compiling, writing
        writing.compile_program = lambda *_: compiling.Compiled([sys.argv[1] + "/made.so"], None, False, {})
        resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, -1))
        try:
            st.export(torch.nn.ReLU(), (torch.ones(2),), sys.argv[1] + "/m.pt2", check=False)
        except OSError as error:
            print(error)
    """
    assert run_python(code, tmp_path) == f"[Errno 27] File too large: '{tmp_path}/m.pt2'"
    assert os.listdir(tmp_path) == ["made.so"]


def test_a_model_that_is_compiled_wrongly_for_one_row_is_not_written(tmp_path):
    class Branching(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("calls", torch.zeros(9))

        def forward(self, x):
            self.calls.add_(1)
            return x * 2 if x.shape[0] > 1 else x

    module, dynamic = Branching(), {"x": {0: Dim("rows", min=1)}}
    with pytest.raises(st.RunError, match=r'wrong with rows = 1: output 0 differs .* Dim\("rows", min=2\)'):
        st.export(module, (torch.ones(3),), tmp_path / "m.pt2", dynamic_shapes=dynamic, cpu="x86-64-v2")
    assert not os.listdir(tmp_path)
    assert not module.calls.any()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"path": "m.zip"}, "must end in .pt2"),
        ({"cpu": "pentium"}, "cpu must be one of"),
        ({"args": torch.ones(2)}, r"as \(x,\)"),
        ({"module": torch.relu}, "torch.nn.Module"),
        ({"metadata": {"sizes": [1]}}, "strings or numbers"),
        ({"inductor_configs": {"cpp.march": "native"}}, "as cpu="),
    ],
)
def test_wrong_arguments(changes, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(st.InputError, match=message):
        st.export(**{"module": torch.nn.ReLU(), "args": (torch.ones(2),), "path": "m.pt2", **changes})
    assert not os.listdir(tmp_path)


def test_it_says_that_it_needs_torch():
    code = "try:\n    st.export(None, (), 'm.pt2')\nexcept st.UnsupportedError as error:\n    print(error)"
    assert "needs torch" in run_python(code, first="import sys; sys.modules['torch'] = None")
