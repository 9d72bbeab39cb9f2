"""Random chains of tensor operations, on both devices and on owned and borrowed memory, beside the same in CuPy."""

import math
import random

import numpy as np
import pytest
from support.gpu import needs_cuda
from support.real_cupy import cupy as cp

import slimtensor as st

pytestmark = needs_cuda
# CuPy compiles a kernel for each pair of dtypes and each rank, so both are few.
DTYPES, RANK = ["uint8", "float16", "float32", "int64"], 3


class Pair:
    """A tensor and CuPy's array of the same values and layout, and the whole memory that each is a view of."""

    def __init__(self, tensor, array, whole=None):
        self.tensor, self.array, self.whole = tensor, array, whole or (tensor, array)

    def view(self, tensor, array):
        assert tensor.size == 0 or tensor.data_ptr - self.whole[0].data_ptr == array.data.ptr - self.whole[1].data.ptr
        steps = zip(tensor.shape, tensor.stride, array.strides, strict=True)
        assert tensor.size == 0 or all(size == 1 or ours * array.itemsize == theirs for size, ours, theirs in steps)
        return Pair(tensor, array, self.whole)

    def check(self):
        for tensor, array in (self.tensor, self.array), self.whole:
            assert (tensor.size, tensor.ndim, tensor.nbytes) == (array.size, array.ndim, array.nbytes)
            np.testing.assert_array_equal(tensor.numpy(), array.get(), strict=True)


def make(draw, shape=None):
    shape = (
        shape if shape is not None else [draw.choice([0, 1, 2, 3, 3, 5, 17, 17]) for _ in range(draw.randint(0, RANK))]
    )
    dtype, device = draw.choice(DTYPES), draw.choice(["cpu", "cuda:0"])
    values = np.array([draw.randrange(100) for _ in range(math.prod(shape))], dtype).reshape(shape)
    owner = values.copy() if device == "cpu" else cp.asarray(values)
    address = owner.ctypes.data if device == "cpu" else owner.data.ptr
    makers = {
        "empty": lambda: st.empty(shape, dtype, device).copy_(values),
        "zeros": lambda: st.zeros(shape, dtype, device),
        "asarray": lambda: st.asarray(owner),
        "from_dlpack": lambda: st.from_dlpack(owner),
        "from_blob": lambda: st.from_blob(address, shape, None, dtype, device, owner),
    }
    tensor = makers[way := draw.choice(list(makers))]()
    assert tensor.device == device and (tensor.owns_data == (way in ("empty", "zeros")) or not tensor.size)
    return Pair(tensor, cp.zeros(shape, dtype) if way == "zeros" else cp.asarray(values))


def index(draw, pair):
    def part(size):
        ends = [draw.choice([None, None, draw.randint(-size - 1, size + 1)]) for _ in range(2)]
        return draw.randrange(-size, size) if size and draw.random() < 0.2 else slice(*ends, draw.choice([1, 1, 2, 3]))

    parts = [part(size) for size in pair.array.shape]
    cut = draw.randint(0, len(parts))
    chosen = draw.choice([(*parts[:cut], ...), (..., *parts[cut:]), (*parts, None) if len(parts) < RANK else (*parts,)])
    return pair.view(pair.tensor[chosen], pair.array[chosen])


def permute(draw, pair):
    order = draw.sample(range(pair.array.ndim), pair.array.ndim)
    pair.view(pair.tensor.T, pair.array.T).check()
    return pair.view(pair.tensor.permute(order), pair.array.transpose(order))


def as_strided(draw, pair):
    tensor, array = pair.tensor, pair.array
    shape, steps = [(size + 1) // 2 for size in array.shape], [2 * step for step in tensor.stride]
    theirs = cp.lib.stride_tricks.as_strided(array, shape, [step * array.itemsize for step in steps])
    return pair.view(draw.choice([tensor.as_strided, tensor.reinterpret])(shape, steps), theirs)


def reshape(draw, pair):
    """Of a copy, as the two may differ in when a view will do."""
    shape = draw.choice([[pair.array.size], pair.array.shape[::-1], [-1, 1]])
    return Pair(pair.tensor.reshape(shape).clone().contiguous(), pair.array.reshape(shape).copy())


def convert(draw, pair):
    dtype, device = draw.choice(DTYPES), draw.choice(["cpu", 0])
    tensor = draw.choice([lambda: pair.tensor.to(device, dtype), lambda: pair.tensor.to(dtype).to(device)])()
    return Pair(tensor.contiguous().clone(), pair.array.astype(dtype, order="C"))


def copy(draw, pair):
    shape = [draw.choice([size, size, 1]) for size in pair.array.shape][draw.randint(0, 1) :]
    source = make(draw, shape[::-1])
    pair.tensor.copy_(source.tensor.T if draw.random() < 0.5 else source.array.T)
    cp.copyto(pair.array, source.array.T, casting="unsafe")
    return pair


def fill(draw, pair):
    pair.tensor[...] = pair.array[...] = draw.choice([0, 7, True])
    return pair


def item(draw, pair):
    if pair.array.size:
        at = tuple(draw.randrange(size) for size in pair.array.shape)
        ours, theirs = pair.tensor[at].item(), pair.array[at].item()
        assert (ours, type(ours)) == (theirs, type(theirs))
    return pair


@pytest.mark.parametrize("seed", range(10))
def test_chains_of_operations(seed):
    draw = random.Random(seed)
    for _ in range(25):
        pair = make(draw)
        for operation in draw.choices([index, index, permute, as_strided, reshape, convert, copy, fill, item], k=6):
            pair = operation(draw, pair)
            pair.check()
