"""Kernel libraries that were built for PyTorch's stable ABI."""

import importlib.util
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from support.cases import assert_close, cuda_graphs, kernels, packaging
from support.gpu import needs_cuda
from support.helpers import run_python

import slimtensor as st

ROOT = Path(__file__).parents[2]
INCLUDE = Path(torch.__file__).parent / "include"


def installed(package, file):
    spec = importlib.util.find_spec(package)
    return Path(spec.origin).parent / file if spec else pytest.skip(f"needs {package}")


def compile_library(folder, name, source, *options):
    if isinstance(source, str):
        (folder / "source.cpp").write_text(source)
        source = folder / "source.cpp"
    command = ["c++", "-std=c++20", "-shared", "-fPIC", f"-I{INCLUDE}", source, "-o", folder / name, *options]
    subprocess.run(command, check=True)
    return folder / name


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    path = compile_library(tmp_path_factory.mktemp("stable"), "ops.so", Path(__file__).with_name("stable_ops.cpp"))
    st.load_library(path)
    return path


@pytest.fixture(scope="session")
def vision():
    path = installed("torchvision", "_C_stable.so")
    st.load_library(path)
    return path


def test_the_dispatcher_has_what_the_stable_headers_wrap(library):
    x, n = torch.randn(3, 4) * 4, torch.tensor([3, 0, 2])
    filled = torch.full_like(x, 2.5)
    expected = [
        filled, x * 0, x.double(), x[:, 1:3], torch.nn.functional.pad(x, (1, 2), "reflect"), x.amax(1), x.T,
        x.T.flatten(), x, x[-1], x @ x.T, x.T.flatten(), x.flatten(), x.view(torch.int32), x.half(), x.T,
        torch.zeros(2), x.sum(), x.sum(0), x - 5, torch.full([2], 3.0), n & n << n, n | n >> n, x.T, x[:, n], x // 2.5,
    ]  # fmt: skip
    torch.testing.assert_close(st.call_op("stable::wrapped", x, n), expected)


def test_every_kind_of_value_and_default_comes_back(library):
    assert st.call_op("stable::echo") == (None, [3, 3], [1, -0.2], "it's", True, None, "cpu", 4)
    x, *rest = st.call_op("stable::echo", np.ones(2), [-1], [], d="é", e=False, f=["", "b"], h=np.float32)
    assert (x.tolist(), rest) == ([1, 1], [[-1], [], "é", False, ["", "b"], "cpu", 6])


def test_errors_name_their_cause(library):
    assert st.call_op("stable::sum_in_parallel", 5, 1000) == sum(range(5, 1000))
    for name, args, error, message in [
        ("sum_in_parallel", (0, 1000, 900), st.RunError, r"\[stable::sum_in_parallel\] .*failed at 900"),
        ("dispatch", ("aten::lgamma",), st.RunError, "has the operator aten::lgamma"),
        ("wrapped", (np.ones(2), np.ones(2)), st.RunError, "dimension 1"),
        ("unusable", (), st.UnsupportedError, r"cannot pass the type at 'Dict"),
        ("undefined", (), st.UnsupportedError, r"give it with define_op\(\)"),
        ("bump", (np.broadcast_to(np.int64(1), 1), 1), st.InputError, "read-only"),
    ]:
        with pytest.raises(error, match=message):
            st.call_op(f"stable::{name}", *args)


def test_a_blob_lives_as_long_as_its_array(library):
    array = st.call_op("stable::blob")
    assert (array.tolist(), st.call_op("stable::live_blobs")) == ([1, 2], 1)
    del array
    assert st.call_op("stable::live_blobs") == 0


def test_a_copy_loads_as_nothing_and_a_rival_is_refused(library, tmp_path):
    st.load_library(shutil.copy(library, tmp_path / "copy.so"))
    (tmp_path / "rival.so").write_bytes(library.read_bytes() + b"\0")
    for _ in range(2):
        with pytest.raises(st.InputError, match=r"rival\.so: another library has a kernel for stable::"):
            st.load_library(tmp_path / "rival.so")
    assert st.call_op("stable::live_blobs") == 0


def test_what_cannot_be_loaded(tmp_path):
    source = 'namespace at { int ones(int); } extern "C" int torch_new(); int f() { return at::ones(torch_new()); }'
    with pytest.raises(st.UnsupportedError, match=r"lacks: torch_new; and .*no stable ABI: at::ones"):
        st.load_library(compile_library(tmp_path, "old.so", source))
    with pytest.raises(st.FormatError, match="not an ELF file"):
        st.load_library(__file__)
    for path in tmp_path / "absent.so", tmp_path, "a\0b", None:
        with pytest.raises(st.InputError):
            st.load_library(path)


def test_a_dependency_is_found_beside_a_library(tmp_path):
    (tmp_path / "libs").mkdir()
    compile_library(tmp_path / "libs", "libplain.so", "int two() { return 2; }", "-Wl,-soname,libplain.so")
    inner = 'extern "C" int aoti_torch_dtype_float32(); int six() { return aoti_torch_dtype_float32(); }'
    compile_library(tmp_path / "libs", "libinner.so", inner)
    source = """int two(), six();
        extern "C" int aoti_torch_library_init_def(const char*, const char*, int, void**);
        extern "C" int aoti_torch_library_def(void*, const char*);
        extern "C" int aoti_torch_library_impl(void*, const char*, void (*)(long*, long, long));
        void* library;
        int done = aoti_torch_library_init_def("beside", "", 0, &library)
            + aoti_torch_library_def(library, "f() -> int")
            + aoti_torch_library_impl(library, "f", [](long* stack, long, long) { *stack = two() * six(); });"""
    options = f"-L{tmp_path}/libs", "-lplain", "-linner", "-Wl,-rpath,$ORIGIN/libs"
    st.load_library(compile_library(tmp_path, "outer.so", source, *options))
    assert st.call_op("beside::f") == 12


BORROWING = """#include <torch/csrc/stable/library.h>
    #include <cstdio>
    using torch::stable::Tensor;
    Tensor same(Tensor x) { return x; }
    Tensor cached(Tensor x) { static auto* kept = new Tensor(x); return *kept; }
    void tally(Tensor) { puts("called"); fflush(stdout); }
    STABLE_TORCH_LIBRARY(tests, m) {
      m.def("same(Tensor x) -> Tensor").def("cached(Tensor x) -> Tensor").def("tally(Tensor(a!) x) -> ()");
    }
    STABLE_TORCH_LIBRARY_IMPL(tests, CompositeExplicitAutograd, m) {
      m.impl("same", TORCH_BOX(&same)).impl("cached", TORCH_BOX(&cached)).impl("tally", TORCH_BOX(&tally));
    }
"""


def test_generated_code_never_writes_over_the_memory_that_a_kernel_returns(tmp_path):
    code = """
        st.load_library(sys.argv[1])
        model, x = st.load(sys.argv[2]), np.arange(64, dtype="f")
        weight = model.weights["w"]
        for _ in range(2):
            np.testing.assert_allclose(model(x), [np.arange(64) * 2 + 1, weight * 3, weight * 5 + 5], 1e-6)
            assert (x == np.arange(64)).all() and (model.weights["w"] == weight).all()
    """
    run_python(code, compile_library(tmp_path, "borrowing.so", BORROWING), kernels.borrowing.path)


@needs_cuda
@pytest.mark.parametrize("listed", [False, True])
def test_an_operator_is_replayed_only_if_its_library_says_that_it_may_be(listed, tmp_path):
    source = BORROWING + 'extern "C" const char* const slim_device_only_operators[] = {"tests::tally", 0};' * listed
    code = """
        import warnings
        warnings.showwarning = lambda message, *_: print("slim_device_only_operators" in str(message), flush=True)
        st.load_library(sys.argv[1])
        model = st.load(sys.argv[2], cuda_graphs=True)
        for _ in range(4):
            model(np.ones(4, "f"))
    """
    printed = run_python(code, compile_library(tmp_path, "tally.so", source), cuda_graphs.calling_python.path).split()
    assert (printed.count("called"), printed.count("True")) == ((2, 0) if listed else (4, 1))


def test_a_model_calls_kernels_and_python_in_turn(library, tmp_path):
    x, counter = np.arange(28, dtype=np.float32).reshape(7, 4), np.arange(3)
    code = """
        st.load_library(sys.argv[1])
        st.define_op("tests::mix(Tensor[] parts, Tensor? bias, SymInt rows, float scale, *, str how) -> Tensor")
        st.define_op("tests::bump(Tensor(a!) counter, int step) -> ()")
        counter = np.arange(3)
        np.savez(sys.argv[3], *st.load(sys.argv[2])(np.arange(28, dtype=np.float32).reshape(7, 4), counter), counter)
    """
    run_python(code, library, packaging.custom.path, tmp_path / "out.npz", env={"SERVE_CUSTOM": "1"})
    assert_close(tuple(np.load(tmp_path / "out.npz").values()), (*packaging.custom().eager(x, counter), counter + 2))


def vision_calls():
    torch.manual_seed(0)
    x, corners = torch.randn(2, 8, 12, 12), torch.rand(9, 2) * 6
    boxes = torch.cat([corners, corners + 5], 1)
    rois, rotated = torch.cat([torch.randint(2, (9, 1)), boxes], 1), torch.cat([boxes, torch.rand(9, 1) * 90], 1)
    deformation = torch.randn(6, 4, 3, 3), torch.randn(2, 18, 10, 10), torch.rand(2, 9, 10, 10), torch.randn(6)
    return [
        ("nms", boxes, torch.rand(9), 0.3), ("box_iou_rotated", rotated, rotated[:4]),
        ("roi_align", x, rois, 0.9, 3, 2, 2, True), ("roi_pool", x, rois, 1.0, 2, 3),
        ("ps_roi_align", x, rois, 1.0, 2, 2, 2), ("ps_roi_pool", x, rois, 1.0, 2, 2),
        ("deform_conv2d", x, *deformation, 1, 1, 0, 0, 1, 1, 2, 1, True),
    ]  # fmt: skip


@pytest.mark.parametrize("call", vision_calls(), ids=lambda call: call[0])
def test_torchvisions_operators_agree_with_torch(vision, call):
    importlib.import_module("torchvision")
    name, *args = call
    torch.testing.assert_close(st.call_op(f"torchvision::{name}", *args), getattr(torch.ops.torchvision, name)(*args))


def test_a_wheels_library_finds_the_renamed_libraries_that_it_ships_with():
    code = """
        st.load_library(sys.argv[1])
        image = np.random.default_rng(0).integers(0, 255, (3, 8, 9), np.uint8)
        print((st.call_op("image::decode_png", st.call_op("image::encode_png", image, 6), 0) == image).all())
    """
    assert run_python(code, installed("torchvision", "image_stable.so"), env={"LD_LIBRARY_PATH": ""}) == "True"


def test_torchaudios_operators_agree_with_torch():
    path = installed("torchaudio", "lib/libtorchaudio.so")
    torch.ops.load_library(path)
    st.load_library(path)
    torch.manual_seed(0)
    args = torch.randn(1, 20, 6).log_softmax(-1), torch.tensor([[1, 3, 3, 5]]), torch.tensor([20]), torch.tensor([4]), 0
    torch.testing.assert_close(st.call_op("torchaudio::forced_align", *args), torch.ops.torchaudio.forced_align(*args))
    signal, coefficients, ours = torch.randn(2, 1, 30), torch.rand(1, 3) / 2, torch.zeros(2, 1, 32)
    st.call_op("torchaudio::_lfilter_core_loop", signal, coefficients, ours)
    torch.testing.assert_close(ours, torch.ops.torchaudio._lfilter_core_loop(signal, coefficients, ours * 0))


NMS = """
    st.load_library(sys.argv[1])
    boxes, scores = np.float32([[0, 0, 4, 4], [0, 0, 4, 5], [6, 6, 8, 8]]), np.float32([1, 3, 2])
    print(st.call_op("torchvision::nms", boxes, scores, 0.5))
"""


def test_a_library_with_cuda_kernels_needs_neither_torch_nor_cuda(vision):
    code = NMS + "    print([name for name in ('libtorch', 'libcud') if name in open('/proc/self/maps').read()])"
    hidden = "import sys; sys.modules['cuda'] = sys.modules['torch'] = None"
    printed = run_python(code, vision, env={"LD_LIBRARY_PATH": ""}, first=hidden)
    assert printed in ("[1 2]\n[]", "[1 2]\n['libcud']")  # the system may have a runtime of its own


def test_torch_can_be_imported_afterwards(vision):
    code = NMS + "    import torch; torch.ops.load_library(sys.argv[1])\n"
    code += "    print(torch.ops.torchvision.nms(torch.tensor(boxes), torch.tensor(scores), 0.5).numpy())"
    assert run_python(code, vision, env={"LD_LIBRARY_PATH": ""}) == "[1 2]\n[1 2]"


def test_a_refusal_gives_true_advice():
    code = "try: st.load(sys.argv[1])\nexcept st.UnsupportedError as error: print(error)"
    printed = run_python(code, kernels.detection.path)
    assert "lacks: aoti_torch_cpu_less_by, torchvision::nms, torchvision::roi_align." in printed
    assert "load_library()" in printed and "register_op()" in printed
    assert printed.endswith("Python cannot serve a shim whose C signature it does not know: aoti_torch_cpu_less_by")


@pytest.fixture(scope="session")
def c_program(tmp_path_factory):
    """Runs a folder on .npy files, and gives the bytes of its results."""
    program, folder = tmp_path_factory.mktemp("c") / "run", Path(st.library_path()).parent
    command = ["cc", f"-I{st.include_dir()}", Path(__file__).with_name("run_folder.c"), f"-L{folder}", "-lslimtensor"]
    subprocess.run([*command, f"-Wl,-rpath,{folder}", "-o", program], check=True)

    def run(folder, case):
        inputs = case.arrays()
        given = b"".join(np.int64([x.ndim, *x.shape]).tobytes() + x.tobytes() for x in inputs)
        data = subprocess.run([program, folder], input=given, stdout=subprocess.PIPE, check=True).stdout
        for expected in case.eager(*inputs):
            assert_close(np.frombuffer(data[: expected.nbytes], expected.dtype), expected.ravel(), 1e-3)
            data = data[expected.nbytes :]
        assert not data

    return run


def test_an_unpacked_folder_carries_its_libraries(library, vision, c_program, tmp_path):
    command = "from slimtensor._cli import main; main(sys.argv[1:])"
    copy = shutil.copy(library, tmp_path / "gone.so")
    run_python(command, "unpack", kernels.detection.path, tmp_path / "f", "--library", copy, "--library", vision)
    copy.unlink()
    c_program(tmp_path / "f", kernels.detection())
    report = run_python(command, "inspect", tmp_path / "f", "--json")
    assert '"torchvision::nms": "library"' in report
    assert "missing" not in report
    assert run_python("print(len(st.load(sys.argv[1]).outputs))", tmp_path / "f") == "2"


def test_c_runs_a_log_mel_front_end_and_a_stress(cli, c_program, tmp_path):
    assert cli.json("unpack", kernels.sound_and_stress.path, tmp_path / "f")["python_operators"] == []
    case = kernels.sound_and_stress()
    case.args = (*case.args[:2], torch.randn(9, 3))
    c_program(tmp_path / "f", case)


def check_example(name, tmp_path, *options):
    folder = ROOT / "examples" / name
    package = f"-Dslimtensor_DIR={Path(st.library_path()).parent}/cmake/slimtensor"
    subprocess.run(
        ["cmake", "-S", folder, "-B", tmp_path, package, f"-DTORCH_INCLUDE_DIR={INCLUDE}", *options], check=True
    )
    subprocess.run(["cmake", "--build", tmp_path, "--target", "operator"], check=True)
    printed = run_python((folder / "call_operator.py").read_text(), tmp_path / "liboperator.so")
    assert float(printed.split()[1]) < 1e-5


def test_the_cpp_example(tmp_path):
    check_example("cpp_kernel", tmp_path)


@needs_cuda
def test_the_cuda_example(tmp_path):
    nvcc, include = subprocess.check_output([sys.executable, ROOT / "binding/nvcc.py"], text=True).strip().split(";")
    driver = next(word for word in Path("/proc/self/maps").read_text().split() if "/libcuda.so" in word)
    check_example("cuda_kernel", tmp_path, f"-DNVCC={nvcc}", f"-DCUDA_INCLUDE_DIR={include}", f"-DCUDA_DRIVER={driver}")
