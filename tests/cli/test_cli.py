"""The slimtensor command. test_folders.py has unpack, and test_examples.py has config."""

import fcntl
import os
import pty
import re
import struct
import subprocess
import sys
import termios
import types

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
from support.cases import assert_close, basic, cuda, packaging
from support.cases.pte import sample
from support.gpu import needs_cuda
from support.helpers import rezip, run_python
from support.installation import ROOT

import slimtensor as st
from slimtensor._cli import arrays
from slimtensor._cli.bench import REST
from slimtensor._cli.running import arrays_for
from slimtensor._core import profiling


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_inspect_a_package(cli):
    (model,) = cli.json("inspect", basic.shapes.path)["models"]
    assert (model["device"], model["outputs"], model["runnable"]) == ("cpu", 4, True)
    assert [(spec["dtype"], len(spec["shape"])) for spec in model["inputs"]][2:4] == [("float32", 2), ("int32", 1)]
    assert model["weights"] == [{"name": "w", "dtype": "float32", "shape": [4, 4]}]
    assert model["operators"] == {"aoti_torch_cpu_mm_out": "native"}
    assert re.search(r"input 1 +float32\[(s\d+), 4\] with 1 <= \1 <= 50", cli("inspect", basic.shapes.path))
    assert [m["name"] for m in cli.json("inspect", packaging.two_models.path)["models"]] == ["first", "second"]
    cli("unpack", basic.shapes.path, "folder")
    assert cli.json("inspect", "folder")["models"] == [model]
    imported = subprocess.check_output(["nm", "-D", "--undefined-only", "folder/model.so"], text=True)
    assert model["shims"] == sorted(re.findall(r" U (aoti_torch_\w+)", imported))


@pytest.mark.parametrize(
    ("suffix", "old", "new", "problem"),
    [
        (".wrapper.so", b"cpu_addmm_out", b"cpu_addzz_out", "lacks: aoti_torch_cpu_addzz_out"),
        ("_metadata.json", b'"AOTI_CPU_ISA": "', b'"AOTI_CPU_ISA": "FUTURE ', "FUTURE, which this CPU lacks"),
        ("_metadata.json", b'"linux"', b'"win32"', "compiled for win32"),
    ],
)
def test_inspect_says_what_a_load_would(cli, suffix, old, new, problem):
    rezip(basic.mlp.path, "edited.pt2", suffix, lambda data: data.replace(old, new))
    assert re.search(f"runs here +no: .*{problem}", cli("inspect", "edited.pt2"))
    with pytest.raises(st.UnsupportedError, match=problem):
        st.load("edited.pt2")


def test_inspect_tells_python_operators_from_missing_ones(cli):
    (model,) = cli.json("inspect", packaging.custom.path)["models"]
    assert (model["operators"]["tests::mix"], model["runnable"]) == ("missing", False)
    (model,) = cli.json("inspect", packaging.spectral.path)["models"]
    assert "python" in model["operators"].values()
    assert model["runnable"]


def test_inspect_and_unpack_open_no_library_of_the_file():
    def opened(*arguments):
        command = [sys.executable, "-m", "slimtensor", *arguments]
        env = {**os.environ, "PYTHONPATH": str(ROOT), "LD_DEBUG": "files"}
        return (
            "file=/proc/self/fd/" in subprocess.run(command, env=env, capture_output=True, text=True, check=True).stderr
        )

    assert opened("bench", basic.mlp.path, "--runs", "1")
    assert not opened("inspect", basic.mlp.path)
    assert not opened("inspect", sample("aoti.bpte"))
    assert not opened("unpack", sample("aoti.pte"), "folder", "--name", "pair")


def test_inspect_executorch_files(cli):
    methods = {model["name"]: model for model in cli.json("inspect", sample("aoti.bpte"))["models"]}
    assert all(model["runnable"] for model in methods.values())
    assert (methods["pair"]["test_cases"], methods["pair"]["inputs"][0]["shape"]) == (2, [2, 8])
    assert "aoti_torch_get_data_ptr" in methods["pair"]["shims"]
    assert "Int, which is fixed at 3" in cli("inspect", sample("aoti.pte"))
    assert re.search("runs here +no: .*aten::addmm", cli("inspect", sample("portable.pte"), "--name", "pair"))
    assert re.search(r"layers.0.weight +512 bytes +float32\[16, 8\]", cli("inspect", sample("external.ptd")))


def test_inspect_a_cuda_package_with_or_without_cuda(cli):
    for model in cli.json("inspect", cuda.lookup.path)["models"] + cli.json("inspect", sample("cuda.pte"))["models"]:
        assert model["device"].startswith("cuda")
        assert model["shims"]
        assert len(model["problems"]) == (not st.cuda.is_available())


def test_run_takes_each_kind_of_file(cli):
    example = basic.shapes()
    given = [np.ascontiguousarray(array) for array in example.arrays()]
    np.save("first.npy", given[0])
    np.savez("rest.npz", **dict(zip("zyxw", given[1:], strict=True)))
    safetensors.numpy.save_file({f"input_{8 + at}": array for at, array in enumerate(given)}, "all.safetensors")
    picked = ["all.safetensors:input_8", *(f"rest.npz:{name}" for name in "zyxw")]
    for inputs in ["first.npy", "rest.npz"], ["all.safetensors"], picked:
        report = cli.json("run", basic.shapes.path, "-o", "out.npz", *inputs)
        assert report["outputs"][2] == {"name": "output_2", "dtype": "int32", "shape": [3]}
        with np.load("out.npz") as results:
            assert_close(tuple(results.values()), example.eager(*given))
        os.remove("out.npz")


def test_names_decide_the_order_of_arrays():
    safetensors.numpy.save_file({"mask": np.zeros(1), "ids": np.ones(1)}, "named.safetensors")
    named = arrays.read("named.safetensors")
    for names, expected in (["mask", "ids"], [0, 1]), ([None, "mask"], [1, 0]):
        model = types.SimpleNamespace(inputs=[types.SimpleNamespace(name=name) for name in names])
        assert np.ravel(arrays_for(model.inputs, [named])).tolist() == expected
    with pytest.raises(st.InputError, match="keeps no order among its arrays ids, mask"):
        named.in_order()
    arrays.write("out", {"x": np.array([1.5], ml_dtypes.bfloat16)})
    assert_close(arrays.read("out")["x"], np.float32([1.5]), 0)


def test_verify_arrays(cli):
    example = basic.mlp()
    (x,), y = example.arrays(), example.eager(*example.arrays())
    np.savez("case.npz", output_0=y, x=x)
    assert "1 of 1 cases passed" in cli("verify", basic.mlp.path, "case.npz")
    y[0, 0] += 0.25
    np.save("wrong.npy", y)
    wrong = "verify", basic.mlp.path, "case.npz:x", "--expected", "wrong.npy"
    assert "not as expected" in cli.error(*wrong)
    assert "1 of 32 elements" in cli.out
    assert cli.json(*wrong, "--atol", "0.3")["stats"]["max_abs"] == pytest.approx(0.25, abs=1e-4)
    np.save("wrong.npy", y[1:])
    cli.error(*wrong, "--json")
    assert '"max_abs": null' in cli.out
    assert "nothing to compare" in cli.error("verify", basic.mlp.path, "case.npz:x")


def test_verify_a_bundle(cli):
    report = cli.json("verify", sample("aoti.bpte"))
    assert sorted(case["method"] for case in report["cases"] if case["passed"]) == ["accumulate"] * 2 + ["pair"] * 2
    assert "2 of 2 cases passed" in cli("verify", sample("aoti.bpte"), "--name", "pair")


def test_bench_profiles_each_operator(cli):
    report = cli.json("bench", basic.mlp.path, "--runs", "20")
    assert {row["name"]: row["calls"] for row in report["operators"]} == {"aoti_torch_cpu_addmm_out": 2, REST: None}
    assert sum(row["share"] for row in report["operators"]) == pytest.approx(1)
    assert report["runs"] == 20
    assert 0 < report["min_ms"] <= report["median_ms"] <= report["p90_ms"]
    assert re.search(r" 1 +\S*linalg_inv", cli("bench", packaging.spectral.path, "--seconds", "0"))


def test_bench_makes_inputs_that_fit(cli):
    symbol = cli.json("inspect", basic.shapes.path)["models"][0]["inputs"][1]["shape"][0]["name"]
    report = cli.json("bench", basic.shapes.path, "--runs", "1", "--size", f"{symbol}=5")
    assert [spec["shape"] for spec in report["inputs"]] == [[10, 4], [5, 4], [8, 4], [5], [2, 3]]
    assert "float32[8, 4, 2, 5]" in cli("bench", sample("aoti.pte"), "--name", "dynamic", "--runs", "1")
    assert "no dynamic size 'rows'" in cli.error("bench", basic.shapes.path, "--size", "rows=5")


@needs_cuda
def test_bench_and_doctor_on_cuda(cli):
    assert cli.json("bench", cuda.lookup.path, "--runs", "1")["device"] == "cuda:0"
    report = cli.json("doctor")["cuda"]
    assert report["available"]
    assert len(report["gpus"]) == st.cuda.device_count()
    assert all(map(os.path.isfile, report["libraries"].values()))


def test_nothing_is_timed_outside_a_profile():
    with st.load(basic.mlp.path) as model:
        with profiling.profile() as first:
            model(np.ones((8, 16)))
        model(np.ones((8, 16)))
        with profiling.profile() as second:
            pass
    assert ([calls for calls, _ in first.values()], second) == ([2], {})


def test_doctor(cli):
    report = cli.json("doctor")
    assert (report["cpu"]["threads"], report["library"]) == (st.get_num_threads(), st.library_path())
    assert (report["cuda"]["problem"] is None) == st.cuda.is_available()
    code = "from slimtensor._cli import main; main(['doctor'])"
    assert re.search("CPU path +portable", run_python(code, env={"SLIMTENSOR_CPU_ISA": "portable"}))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "required: COMMAND"),
        (["inspect", "absent.pt2"], "absent.pt2: No such file"),
        (["inspect", "text"], "text"),
        (["bench", "MLP", "--runs", "0"], "at least 1"),
        (["run", "MLP"], "takes 1 tensor, got 0"),
        (["run", "MLP", "short.npy"], "expected float32[8, 16], got float32[3]"),
        (["run", "MLP", "text"], "not a .npy, .npz or .safetensors file"),
        (["run", "MLP", "objects.npy"], "cannot read arrays from objects.npy"),
        (["run", "MLP", "short.npy:x"], "no array named 'x'"),
        (["run", "MLP", "--device", "cuda"], "cannot run on cuda"),
    ],
)
def test_errors_are_one_line(cli, tmp_path, arguments, message):
    (tmp_path / "text").write_text("two\nlines of text")
    np.save("short.npy", np.zeros(3, np.float32))
    np.save("objects.npy", np.array([{}]))
    assert message in cli.error(*(basic.mlp.path if word == "MLP" else word for word in arguments))


def test_a_terminal_gets_a_progress_bar():
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    command = [sys.executable, "-m", "slimtensor", "bench", basic.mlp.path, "--seconds", "0.8"]
    with open(ours, "rb", buffering=0) as screen, open(theirs, "wb") as terminal:
        subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=terminal, check=True)
        os.set_blocking(ours, False)
        assert b"timing: " in screen.read(4096)


def test_importing_slimtensor_imports_none_of_this():
    modules = run_python("print(*sys.modules)").split()
    assert not [
        name
        for name in modules
        if name.startswith(("tqdm", "argparse", "slimtensor._cli", "slimtensor._formats.folder"))
    ]
