"""Matrix products on a GPU, against float64 arithmetic on the CPU."""

import math
import random
import threading

import pytest
import torch
from cudasim import control
from support.gpu import DEVICES, call, download, needs_cuda, needs_simulator, upload
from support.operands import FLOATS, assert_rounded_from, strided, values

import slimtensor as st

pytestmark = needs_cuda


@pytest.mark.parametrize("dtype", FLOATS)
def test_products_of_any_sizes_and_strides(dtype):
    rng = random.Random(0)
    for _ in range(60):
        batch = rng.choice([[], [], [1], [3], [0]])
        m, n, k = (rng.choice([0, 1, 1, 2, 7, 16, 33]) for _ in range(3))
        a, b, out = (strided(rng, [*batch, *shape], dtype) for shape in [(m, k), (k, n), (m, n)])
        if rng.random() < 0.3 and b.numel():
            b = b.narrow(rng.randrange(b.dim()), 0, 1).expand(b.shape)
        exact = a.double() @ b.double()
        out.fill_(math.nan)
        if rng.random() < 0.4:
            call("cuda_bmm_out" if batch else "cuda_mm_out", out, a, b)
        else:
            addend = strided(rng, rng.choice([[], [n], [m, 1], out.shape]), dtype)
            beta, alpha = rng.choice([1, 0, -0.5]), rng.choice([1, 2, 0])
            exact = alpha * exact + beta * addend.double()
            call(
                "cuda_baddbmm_out" if batch else "cuda_addmm_out",
                out,
                addend if beta else addend * math.nan,
                a,
                b,
                beta,
                alpha,
            )
        assert_rounded_from(out, exact, k)


def test_an_output_that_is_an_operand():
    x = values(random.Random(0), [9, 9], torch.float64)
    out = upload(x)
    call("cuda_addmm_out", out, out, upload(x), upload(x), 2, 1)
    call("cuda_mm_out", out, out, upload(x))
    torch.testing.assert_close(download(out), (2 * x + x @ x) @ x)


@pytest.mark.parametrize(("dtype", "count"), [(torch.float16, 4096), (torch.bfloat16, 1024)])
def test_halves_are_summed_in_float32(dtype, count):
    out = torch.empty(8, 8, dtype=dtype)
    call("cuda_mm_out", out, torch.ones(8, count, dtype=dtype), torch.ones(count, 8, dtype=dtype))
    assert (out == count).all()


def test_tf32_only_when_asked_for():
    x, out = torch.full((128, 128), 1 + 2**-13), torch.empty(128, 128)
    st.cuda.allow_tf32(True)
    try:
        call("cuda_mm_out", out, x, torch.eye(128))
    finally:
        st.cuda.allow_tf32(False)
    assert (out == 1).all() or not control.active()  # a real cuBLAS is free to keep all the digits
    call("cuda_mm_out", out, x, torch.eye(128))
    assert torch.equal(out, x)


@needs_simulator
def test_transposed_padded_and_shared_operands_are_not_copied():
    a, b, out = (upload(torch.ones(3, 20, 24)[:, 1:9, 2:10]) for _ in range(3))
    shared = upload(torch.ones(8, 8).expand(3, 8, 8))
    before = control.launches(), control.calls()["cudaMemcpyAsync"]
    for left, right, result in (a, b, out), (a.permute([0, 2, 1]), shared, out), (a, b, out.permute([0, 2, 1])):
        call("cuda_bmm_out", result, left, right)
    assert (control.launches(), control.calls()["cudaMemcpyAsync"]) == before
    assert (download(out) == 8).all()


def test_threads_devices_and_streams():
    results = []

    def work(device, scale):
        with st.cuda.stream(st.cuda.Stream(device)):
            out = torch.empty(5, 5)
            call("cuda_mm_out", out, torch.eye(5) * scale, torch.ones(5, 5), device=device)
            results.append(bool((out == scale).all()))

    def run_all():
        for device in DEVICES:
            threads = [threading.Thread(target=work, args=(device, scale)) for scale in (2, 3)]
            for step in "start", "join":
                for thread in threads:
                    getattr(thread, step)()

    before = control.live().cublas_handles if control.active() else 0
    for _ in range(6):
        run_all()
    assert results == [True] * 12 * len(DEVICES)
    if control.active():  # ended threads hand their handles on
        assert control.live().cublas_handles - before <= 4 * len(DEVICES)


def test_bad_products():
    x = torch.ones(2, 2)
    with pytest.raises(st.UnsupportedError, match="int32"):
        call("cuda_mm_out", x.int(), x.int(), x.int())
    with pytest.raises(st.InputError, match="cannot multiply"):
        call("cuda_mm_out", x, x, torch.ones(3, 2))
    with pytest.raises(st.InputError, match="on cpu"):
        call("cuda_mm_out", x, x, st.empty((2, 2)))
    whole = upload(torch.ones(8))
    with pytest.raises(st.InputError, match="multiple of its element size"):
        call("cuda_mm_out", x, x, st.from_blob(whole.data_ptr + 2, (2, 2), device="cuda:0", owner=whole))
