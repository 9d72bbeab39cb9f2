"""Packages that call the CUDA operators, and the compiler's report on the kernels."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from cudasim import control
from support.cases import assert_close, cuda, cuda_ops
from support.gpu import DEVICES, CallersGraph, needs_cuda, needs_simulator, needs_sm80
from support.helpers import run_python

import slimtensor as st
from bench.gpu import resources

ROOT = Path(__file__).parents[2]


@needs_cuda
@pytest.mark.parametrize("device", DEVICES)
def test_an_ordinary_package(device):
    example = cuda_ops.ordinary()
    with st.load(cuda_ops.ordinary.path, device=device) as model, st.cuda.stream(st.cuda.Stream(device)):
        assert_close(model(*example.arrays()), example.eager(*example.arrays()), 2e-3)


@needs_simulator
def test_its_steady_state_neither_allocates_nor_waits():
    inputs = [st.asarray(array).to("cuda") for array in cuda_ops.ordinary().arrays()]
    with st.load(cuda_ops.ordinary.path) as model:
        model(*inputs)
        before = control.calls()
        model(*inputs)
        made = control.calls() - before
    assert made["cublasGemmEx"] and made["cublasGemmStridedBatchedEx"]
    assert not [name for name in made if any(word in name for word in ("alloc", "Synchronize", "cublasCreate"))]


@needs_sm80
@pytest.mark.parametrize("cuda_graphs", [False, True])
@pytest.mark.skipif(torch.__version__ < "2.14", reason="torch 2.11 has no shim for _grouped_mm")
def test_a_package_of_pooled_complex_and_quantized_layers(cuda_graphs):
    example = cuda_ops.layers()
    with st.load(cuda_ops.layers.path, cuda_graphs=cuda_graphs) as model:
        for scale in range(1, 5):
            image, *rest = example.arrays()
            (turned, product), expected = model(image * scale, *rest), example.eager(image * scale, *rest)
            assert_close(turned, expected[0])
            assert_close(product, expected[1], 3e-2)


@needs_cuda
def test_a_package_with_an_object_from_nvcc():
    x = torch.arange(8.0).numpy()
    for _ in range(2):  # its kernels are registered at each load
        with st.load(cuda_ops.with_nvcc_object.path) as model:
            assert_close(model(x), (x + 1) * 3)


@needs_simulator
def test_without_cublas_only_packages_that_need_it_are_refused(tmp_path, monkeypatch):
    simulator = next(Path(p) for p in os.environ["LD_LIBRARY_PATH"].split(":") if (Path(p) / "libcuda.so.1").exists())
    for name in "libcuda.so.1", "libcudart.so.13":
        shutil.copy(simulator / name, tmp_path)
    code = f"""
import slimtensor as st
from slimtensor.abi import ffi, lib
lib.slim_cuda_set_library_finder(ffi.NULL)
st.load({str(cuda.mlp.path)!r})
try:
    st.load({str(cuda_ops.ordinary.path)!r})
except st.DeviceError as error:
    print(error)
else:
    print("found")
"""
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    printed = run_python(code)
    if printed.strip() == "found":
        pytest.skip("this system has a cuBLAS of its own")
    assert "cuBLAS" in printed and "[cu13]" in printed


@needs_cuda
def test_transforms_of_many_shapes_stay_on_the_gpu_and_free_their_plans():
    def transform(length):
        x = np.random.default_rng(length).normal(size=(2, length)).astype(np.complex64)
        return st.call_op("aten::_fft_c2c", st.asarray(x).to("cuda"), [1], 0, True), np.fft.fft(x)

    before = control.calls() if control.active() else None
    for found, expected in [transform(length) for length in range(2, 102)]:
        np.testing.assert_allclose(found.numpy(), expected, atol=1e-4)
    if control.active():
        calls = control.calls() - before
        assert calls["cufftExecC2C"] == 100 and calls["cufftCreate"] - calls["cufftDestroy"] <= 64


@needs_cuda
def test_a_graph_keeps_the_plan_of_its_transform():
    values = np.arange(12).reshape(2, 6).astype(np.complex64)
    x, graph = st.asarray(values).to("cuda"), CallersGraph()
    st.call_op("aten::_fft_c2c", x, [1], 0, True)
    st.cuda.synchronize()
    with graph.capture():
        result = st.call_op("aten::_fft_c2c", x, [1], 0, True)
    for length in range(200, 270):
        st.call_op("aten::_fft_c2c", st.zeros((1, length), "complex64", "cuda"), [1], 0, True)
    st.cuda.synchronize()
    graph.replay()
    np.testing.assert_allclose(result.numpy(), np.fft.fft(values), atol=1e-4)
    graph.close()


@pytest.mark.skipif(not (ROOT / "cuda/kernels").exists(), reason="a bundle has no sources")
def test_no_kernel_spills_and_all_are_documented():
    usages = resources.read(ROOT / "build/native")
    assert {usage.file for usage in usages} == {path.stem for path in ROOT.glob("cuda/kernels/*.cu")}
    assert not [usage for usage in usages if usage.spilled or not usage.registers]
    page = (ROOT / "docs/internals/cuda-work.md").read_text()
    rows = [line.split(" | ") for line in page.partition(resources.HEADER)[2].splitlines()[2:]]
    assert {usage.kernel for usage in usages} <= {row[1].strip("`") for row in rows}
    assert {row[-2] for row in rows} == {"0"}


def test_a_spill_is_read_from_the_report():
    report = """ptxas info    : Compiling entry function 'k' for 'sm_90'
    8 bytes stack frame, 4 bytes spill stores, 12 bytes spill loads
ptxas info    : Used 40 registers, used 1 barriers, 96 bytes smem, 416 bytes cmem[0]"""
    assert resources.parse("f", report) == [("f", "k", 90, 40, 16, 96)]
