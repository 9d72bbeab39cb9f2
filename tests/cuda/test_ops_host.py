"""The operators that serve a GPU with the CPU's kernel, and the layouts that other rare ones give there."""

import random

import pytest
import torch
from support import shims
from support.gpu import DEVICES, call, needs_cuda, upload
from support.gpu_meta import assert_cuda_layout
from support.operands import assert_same, values
from torch.utils import _pytree as pytree

import slimtensor as st
from slimtensor._core import operators
from slimtensor._core.profiling import profile

pytestmark = needs_cuda
CUDA = object()  # stands for a device's type and index
OPTIONS = (None, None, CUDA, None)


def samples(x):
    """Arguments for each shim, around a float32[3, 4, 5]."""
    rng = random.Random(0)
    matrix, line, mask = x[0], x.flatten().sort().values, x > 0
    like, size = (x, None, None, None, None, None), [2, 3]
    return {
        "pow_Tensor_Tensor": (x.abs(), matrix),
        "pow_Tensor_Scalar": (x, 2),
        "pow_Scalar": (2, x),
        "_addmm_activation": (matrix[:, 0], matrix, matrix.T, 1, 2, True),
        "index_reduce": (x, 0, torch.tensor([1, 1, 0]), x, "amax", True),
        "masked_select": (x, mask),
        "masked_scatter": (x, mask, line),
        "kthvalue": (x, 2, 1, False),
        "searchsorted_Tensor": (line, x, False, True, None, None),
        "searchsorted_Scalar": (line, 0.5, True, False, None, None),
        "bucketize_Tensor": (x, line, False, False),
        "cumprod": (x, 1, None),
        "_fft_c2c": (torch.complex(x, x * x), [0, 2], 1, True),
        "_fft_r2c": (x, [2, 1], 0, True),
        "hann_window": (8, *OPTIONS),
        "grid_sampler_3d": (x[None, None], x[None, None, ..., :3], 0, 0, False),
        "logcumsumexp": (x, 1),
        "cummax": (x, 1),
        "cummin": (x, 2),
        "randn": (size, *OPTIONS),
        "randn_generator": (size, None, *OPTIONS),
        "randn_like": like,
        "randn_like_generator": (*like, None),
        "randperm": (9, torch.int64, *OPTIONS[1:]),
        "uniform": (x, -1, 2, None),
        "normal_functional": (x, 1, 2, None),
        "exponential": (x, 2, None),
        "bernoulli__float": (x, 0.5, None),
        "bernoulli__Tensor": (x, values(rng, [5], torch.float32).sigmoid(), None),
        "native_dropout": (x, 0.5, True),
    }


def in_c(row, args, device):
    """A device is two arguments."""
    places = [argument.name == "device" for argument in torch._C.parse_schema(row.schema).arguments]
    pairs = (
        ((device, -1) if a is CUDA else (None, -1)) if is_device else (a,)
        for a, is_device in zip(args, places, strict=True)
    )
    return [item for pair in pairs for item in pair]


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1)])
@pytest.mark.parametrize("shim", samples(torch.ones(3, 4, 5)))
def test_it_gives_the_cpus_values_in_cudas_layout(shim, order):
    row, results = operators.named(f"aoti_torch_cuda_{shim}"), []
    for device, run in enumerate([shims.call, call]):
        x = torch.empty_permuted([3, 4, 5], order).copy_(values(random.Random(0), [3, 4, 5], torch.float32))
        args = samples(x)[shim]
        st.manual_seed(0)
        given = run(f"{['cpu', 'cuda'][device]}_{shim}", *in_c(row, args, device))
        results.append((*(pytree.tree_leaves(given) if given is not None else []), x))
    torch.testing.assert_close(*results, **({"rtol": 0, "atol": 0} if row.served["cuda"] == "host" else {}))
    # No fake tensor can tell the size of the first, and an older torch's have other layouts for transforms.
    if not row.writes and shim != "masked_select" and not ("fft" in shim and torch.__version__ < "2.14"):
        name, _, overload = row.name.removeprefix("aten::").partition(".")
        operator = getattr(getattr(torch.ops.aten, name), overload or "default")
        names = [argument.name for argument in operator._schema.arguments]

        def by_name(*fakes):
            return operator(**{n: "cuda" if a is CUDA else a for n, a in zip(names, fakes, strict=True)})

        assert_cuda_layout(results[1][:-1], by_name, *args)


def test_every_such_shim_has_a_sample():
    with_shims = {row.shim for row in operators.rows() if hasattr(shims.lib, f"aoti_torch_cuda_{row.shim}")}
    on_host = {row.shim for row in operators.rows() if row.served["cuda"] == "host"}
    assert on_host & with_shims <= samples(torch.ones(3, 4, 5)).keys()


def test_the_result_is_on_the_operands_device():
    x = upload(torch.ones(3), DEVICES[-1])
    assert shims.SLIM.invoke("cuda_exponential", x.handle, 1, None).get("device_index") == len(DEVICES) - 1


def test_a_failure_leaves_the_operand_as_it_was():
    x = upload(torch.full([3], 7.0))
    with pytest.raises(st.InputError, match="probability"):
        call("cuda_bernoulli__Tensor", x, torch.tensor([0.5, 0.5, 2]), None)
    assert_same(torch.from_dlpack(x.to("cpu")), torch.full([3], 7.0))


def test_the_profile_marks_it():
    with profile() as totals:
        call("cuda_exponential", torch.ones(3), 1, None)
        call("cuda_cumsum", torch.ones(3), 0, None)
        shims.call("cpu_exponential", torch.ones(3), 1, None)
    assert totals.keys() == {
        "aoti_torch_cuda_exponential (host)",
        "aoti_torch_cuda_cumsum",
        "aoti_torch_cpu_exponential",
    }
