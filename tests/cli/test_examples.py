"""The C SDK and the examples, built and run against the installed wheel."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pytest
from support import manual
from support.cases import assert_close, basic, chat, cuda, loader, packaging, recorded
from support.cases.pte import sample
from support.gpu import needs_cuda
from support.installation import ROOT, run

import slimtensor as st

EXAMPLES = ROOT / "examples"


@pytest.fixture(scope="module")
def command(installed_bin):
    return lambda *arguments: run(installed_bin / "slimtensor", *arguments, cwd=installed_bin).strip()


@pytest.fixture(scope="module")
def build(command, tmp_path_factory):
    def build(name, *options):
        folder, strict = tmp_path_factory.mktemp(name), "-Wall -Wextra -Werror -pedantic"
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        env = {**os.environ, "PATH": path, "CFLAGS": strict, "CXXFLAGS": strict}
        package = f"-Dslimtensor_DIR={command('config', '--cmakedir')}"
        run("cmake", "-G", "Ninja", "-S", EXAMPLES / name, "-B", folder, package, *options, env=env)
        run("cmake", "--build", folder, env=env)
        return folder

    return build


@pytest.fixture(scope="module")
def run_model(build):
    return build("c_program") / "run_model"


def assert_prints_results_for_ones(text, source, size=4, **options):
    with st.load(source, **options) as model:
        ones = [np.ones([n if isinstance(n, int) else size for n in spec.shape], spec.dtype) for spec in model.inputs]
        expected = model.run(ones)
    lines = [line for line in text.splitlines() if line.startswith("output")]
    for line, array in zip(lines, expected, strict=True):
        kind, values = line.partition(": ")[2].removesuffix(" ...").split(" = ")
        assert kind == f"{array.dtype}{list(array.shape)}"
        np.testing.assert_allclose(np.float64(values.split()), array.ravel()[:8], rtol=1e-5)


@pytest.mark.parametrize("case", [basic.mlp, basic.nested, basic.lookup, packaging.blob, packaging.pickled])
def test_c_program(cli, run_model, case, tmp_path):
    cli("unpack", case.path, tmp_path)
    assert_prints_results_for_ones(run(run_model, tmp_path, "5"), case.path, 5)


def test_c_program_runs_a_method_of_a_pte(cli, run_model, tmp_path):
    cli("unpack", sample("aoti.pte"), tmp_path, "--name", "pair")
    assert_prints_results_for_ones(run(run_model, tmp_path), sample("aoti.pte"), name="pair")


@needs_cuda
def test_c_program_on_cuda(cli, run_model, tmp_path):
    cli("unpack", cuda.lookup.path, tmp_path)
    assert_prints_results_for_ones(run(run_model, tmp_path), cuda.lookup.path)


@pytest.mark.parametrize(
    ("case", "message"),
    [(basic.shapes, "input 1 of shapes.pt2: expected float32["), (packaging.custom, "serves these with NumPy: ")],
)
def test_c_program_is_told_why(cli, run_model, case, message, tmp_path):
    cli("unpack", case.path, tmp_path)
    done = subprocess.run([run_model, tmp_path], capture_output=True, text=True, check=False)
    assert done.returncode == 1
    assert message in done.stderr


def test_a_moved_folder_serves_a_program_with_no_python(command, tmp_path):
    first, moved = tmp_path / "first", tmp_path / "moved"
    command("unpack", basic.mlp.path, first)
    flags = [*shlex.split(command("config", "--cflags")), f"-L{first}", "-lslimtensor", "-Wl,-rpath,$ORIGIN"]
    run("cc", EXAMPLES / "c_program/run_model.c", *flags, "-o", first / "run_model")
    shutil.move(first, moved)
    libraries = run("ldd", moved / "run_model", env={"PATH": os.defpath})
    assert f"{moved}/libslimtensor.so" in libraries
    assert "libpython" not in libraries
    assert_prints_results_for_ones(run(moved / "run_model", moved, env={}), basic.mlp.path)


def test_flags_are_enough_to_build(command, tmp_path):
    flags = shlex.split(command("config", "--cflags", "--ldflags"))
    run("cc", "-std=c11", EXAMPLES / "c_program/run_model.c", *flags, "-o", tmp_path / "run_model")
    done = subprocess.run([tmp_path / "run_model", basic.mlp.path], capture_output=True, text=True, check=False)
    assert "make a folder from it with `slimtensor unpack`" in done.stderr


def test_cpp_classes(cli, command, tmp_path):
    folders = [tmp_path / name for name in ("recorded", "stock", "shared")]
    cli("unpack", recorded.everything.path, folders[0])
    cli("unpack", basic.mlp.path, folders[1])
    cli("unpack", loader.prefill_and_decode.path, folders[2], "--all")
    flags = "-std=c++17", "-Wall", "-Wextra", "-Werror", "-pedantic", "-fsanitize=address"
    linking = shlex.split(command("config", "--cflags", "--ldflags"))
    run("c++", *flags, Path(__file__).with_name("classes.cpp"), *linking, "-o", tmp_path / "classes")
    # GCC 12's leak checker misreads a library's thread-locals that happen to lie 16 bytes into a page, and crashes.
    environment = {**os.environ, "ASAN_OPTIONS": "intercept_tls_get_addr=0"}
    printed = np.float32(run(tmp_path / "classes", *folders, env=environment).split())
    assert_close(printed, basic.mlp().eager(np.ones((8, 16), np.float32)).ravel())


def test_cpp_program(cli, build, tmp_path):
    program = build("cpp_program") / "generate"
    for made, model in (chat.llama, chat.generating("llama")), (chat.on_cpu, chat.small("llama")):
        cli("unpack", made.path, tmp_path / made.__name__)
        printed = run(program, tmp_path / made.__name__, "20", "7", "8", "9").split()
        assert printed == list(map(str, chat.reply_of(model, [7, 8, 9], max_new_tokens=20)))


@pytest.mark.parametrize(("wanted", "found"), [("0.0.1", True), ("0.1", True), ("99", False)])
def test_cmake_takes_any_release_from_the_one_that_is_asked_for(command, wanted, found, tmp_path):
    lines = "cmake_minimum_required(VERSION 3.22)", "project(a C)", f"find_package(slimtensor {wanted} REQUIRED)"
    (tmp_path / "CMakeLists.txt").write_text("\n".join(lines))
    arguments = "-S", tmp_path, "-B", tmp_path / "build", f"-Dslimtensor_DIR={command('config', '--cmakedir')}"
    done = subprocess.run([Path(sys.executable).with_name("cmake"), *arguments], capture_output=True, check=False)
    assert (done.returncode == 0) == found


def test_cpp_kernel(build, installed_bin):
    library = build("cpp_kernel") / "librms_norm.so"
    printed = run(installed_bin / "python", "-I", EXAMPLES / "cpp_kernel/call_kernel.py", library)
    x = np.arange(12.0).reshape(4, 3).T
    np.testing.assert_allclose(json.loads(printed), x / np.sqrt(np.mean(x * x, 1, keepdims=True) + 1e-6), rtol=1e-5)


@needs_cuda
def test_cuda_kernel(build):
    nvcc, include = run(sys.executable, ROOT / "binding/nvcc.py").strip().split(";")
    driver = next(word for word in Path("/proc/self/maps").read_text().split() if "/libcuda.so" in word)
    folder = build("cuda_kernel", f"-DNVCC={nvcc}", f"-DCUDA_INCLUDE_DIR={include}", f"-DCUDA_DRIVER={driver}")
    values = 2 * np.arange(1000) + 0.5
    assert run(folder / "axpy", folder / "axpy.fatbin") == f"first 0.5, last {values[-1]}, sum {values.sum():.0f}\n"


def test_dask_workers(installed_bin, installed, tmp_path):
    """Dask comes from this environment, and slimtensor from the wheel, which is before it on the path."""
    pytest.importorskip("distributed")
    batches = np.random.default_rng(0).normal(size=(6, 8, 16)).astype(np.float32)
    np.save(tmp_path / "batches.npy", batches)
    site = installed("import sysconfig; print(sysconfig.get_path('platlib'))").strip()
    path = os.pathsep.join([site, sysconfig.get_path("platlib")])
    env = {**os.environ, "PYTHONPATH": path, "DASK_TEMPORARY_DIRECTORY": str(tmp_path)}
    arguments = EXAMPLES / "dask_batches.py", basic.mlp.path, "batches.npy", "out.npy"
    assert run(installed_bin / "python", *arguments, cwd=tmp_path, env=env, timeout=300) == "6 batches in 2 processes\n"
    assert_close(np.load(tmp_path / "out.npy"), basic.mlp().eager(batches))


@pytest.mark.parametrize("page", [page for page in manual.PAGES if manual.commands(page, run=True)], ids=manual.name_of)
def test_the_commands_of_a_page_run_in_order(page, installed_bin, tmp_path):
    script = "\n".join(manual.commands(page, run=True))
    manual.provide_files(script, tmp_path)
    for language, name in ("c", "main.c"), ("cpp", "main.cpp"), ("cmake", "CMakeLists.txt"):
        (tmp_path / name).write_text("".join(manual.samples(ROOT / "docs/c.md", language)))
    path = os.pathsep.join([str(installed_bin), str(Path(sys.executable).parent), os.environ["PATH"]])
    # A failure to the left of && would not stop the shell.
    printed = run("sh", "-ec", script.replace(" && ", "\n"), cwd=tmp_path, env={**os.environ, "PATH": path})
    found = [float(line) for line in printed.splitlines() if re.fullmatch(r"-?[\d.]+", line)]
    assert len(found) == len(re.findall(r"&& \S*/main", script))
    found += [np.load(path)["output_0"][0, 0] for path in tmp_path.glob("out.npz")]
    assert found == pytest.approx([basic.mlp().eager(manual.X)[0, 0]] * len(found), abs=1e-5)


@pytest.mark.parametrize(("language", "compiler", "suffix"), [("c", "cc", "c"), ("cpp", "c++", "c++")])
def test_the_manuals_fragments_of_c_compile(language, compiler, suffix):
    fragments = [code for page in manual.PAGES for code in manual.samples(page, language) if "int main(" not in code]
    for code in fragments:
        run(compiler, "-x", suffix, "-fsyntax-only", "-Wall", "-Werror", f"-I{st.include_dir()}", "-", input=code)
