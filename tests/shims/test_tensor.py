"""Tensor and its factories, against NumPy."""

import copy
import ctypes
import math
import pickle

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as some
from hypothesis.extra import numpy as some_numpy

import slimtensor as st

DTYPES = ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64", "complex64"]
SHAPES = some_numpy.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=4)


@some.composite
def arrays(draw, dtypes=DTYPES):
    """Small arrays with their dimensions in any order in memory, and gaps between elements."""
    shape, gap = draw(SHAPES), draw(some.integers(1, 2))
    flat = (np.arange(math.prod(shape) * gap) % 101).astype(draw(some.sampled_from(dtypes)))
    return flat[::gap].reshape(shape).transpose(draw(some.permutations(range(len(shape)))))


def assert_same(tensor, array):
    np.testing.assert_array_equal(tensor.numpy(), array, strict=True)
    assert (tensor.shape, tensor.ndim, tensor.size, tensor.dtype) == (array.shape, array.ndim, array.size, array.dtype)


def test_empty_is_contiguous_aligned_and_counted():
    before = st.memory_stats()
    tensor = st.empty((2, 3, 4), "int16")
    assert (tensor.stride, tensor.device, tensor.storage_offset, tensor.data_ptr % 64) == ((12, 4, 1), "cpu", 0, 0)
    assert tensor.owns_data and not tensor.read_only
    assert st.memory_stats().live_tensors == before.live_tensors + 1
    assert st.memory_stats().allocated_bytes >= before.allocated_bytes + 48
    assert st.empty(5).shape == (5,)
    assert st.empty_strided((2, 3), (1, 2)).numpy().flags.f_contiguous


@given(arrays(), some.data())
def test_indexing_selects_what_numpy_does(array, data):
    index = data.draw(some_numpy.basic_indices(array.shape, allow_newaxis=True))
    parts = index if isinstance(index, tuple) else (index,)
    assume(all((part.step or 1) > 0 for part in parts if isinstance(part, slice)))
    tensor = st.asarray(array)
    assert_same(tensor[index], np.asarray(array[index]))
    expected = array.copy()
    expected[index] = tensor[index] = 0
    assert_same(tensor, expected)


@given(arrays(), some.data())
def test_permute_reshape_and_copies(array, data):
    tensor, order = st.asarray(array), data.draw(some.permutations(range(array.ndim)))
    assert_same(tensor.permute(order), array.transpose(order))
    assert_same(tensor.reshape(array.shape[::-1]), array.reshape(array.shape[::-1]))
    assert_same(tensor.reshape(-1), array.reshape(-1))
    assert_same(tensor.contiguous(), array)
    assert tensor.contiguous().numpy().flags.c_contiguous
    for duplicate in (tensor.clone(), copy.deepcopy(tensor), pickle.loads(pickle.dumps(tensor))):
        assert_same(duplicate, array)
        assert not np.shares_memory(duplicate.numpy(), array)


@given(arrays(DTYPES[:-1]), some.sampled_from(DTYPES))
def test_to_and_copy_convert_and_broadcast(array, dtype):
    assert_same(st.asarray(array).to(dtype), array.astype(dtype))
    shape = (2, *(3 if size == 1 else size for size in array.shape))
    assert_same(st.empty(shape, dtype).copy_(array), np.broadcast_to(array, shape).astype(dtype))


def test_nothing_is_copied_without_need():
    tensor = st.empty((2, 3))
    same = tensor.to("cpu"), tensor.to("float32"), tensor.to("cpu", np.float32), tensor.contiguous(), tensor.reshape(6)
    assert {view.data_ptr for view in same} == {tensor.data_ptr}
    assert st.asarray(tensor) is tensor


def test_offsets_count_from_the_tensor_or_from_the_storage():
    tail = st.asarray(np.arange(10))[4:]
    assert tail.reinterpret((2,), (2,), 1).numpy().tolist() == [5, 7]
    assert tail.as_strided((2,), (2,), 1).numpy().tolist() == [1, 3]
    assert tail.as_strided((2,), (2,)).numpy().tolist() == [4, 6]


@pytest.mark.parametrize("value", [True, -(2**63), 2**64 - 1, 0.1, 1 - 2j])
def test_item_is_exact(value):
    item = st.asarray([[value]]).item()
    assert (item, type(item)) == (value, type(value))


@given(arrays())
def test_zeros_the_transpose_and_the_count_of_bytes(array):
    assert_same(st.zeros(array.shape, array.dtype), np.zeros_like(array))
    assert_same(st.asarray(array).T, array.T)
    assert st.asarray(array).nbytes == array.nbytes


def test_ctypes_passes_tensors_handles_and_addresses():
    lib, values, made = ctypes.CDLL(st.library_path()), (ctypes.c_float * 3)(1, 2, 3), ctypes.c_void_p()
    pointers = values, ctypes.addressof(values), ctypes.cast(values, ctypes.c_void_p), ctypes.pointer(values)
    for pointer in pointers:
        st.abi.check(lib.aoti_torch_clone(st.from_blob(pointer, [3]), ctypes.byref(made)))
        assert st.Tensor.from_handle(made if pointer is values else made.value).numpy().tolist() == [1, 2, 3]


def test_a_handle_outlives_its_tensor():
    handle, value = st.asarray(np.float32(3)).handle, st.abi.ffi.new("float*")
    others = [st.zeros(1) for _ in range(4)]
    st.abi.check(st.abi.lib.aoti_torch_item_float32(handle, value))
    assert value[0] == 3 and others


def test_python_protocols():
    tensor = st.asarray([[0, 1], [2, 3]])
    assert [[element.item() for element in row] for row in tensor] == [[0, 1], [2, 3]]
    assert (len(tensor), bool(tensor[0, 0]), bool(tensor[0, 1])) == (2, False, True)
    assert repr(tensor[:, 1]) == "Tensor([1, 3], shape=(2,), stride=(2,), dtype=int64, device='cpu')"
    assert len(repr(st.asarray(np.zeros((100, 100))))) < 500


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda t: st.Tensor(), TypeError, "empty"),
        (lambda t: st.empty((2, -1)), st.InputError, "-1"),
        (lambda t: st.empty((2.5,)), st.InputError, "integers"),
        (lambda t: st.empty((2**40, 2**40)), st.InputError, "overflow"),
        (lambda t: st.empty(2**70), st.InputError, "overflow"),
        (lambda t: st.empty(2**59), st.OutOfMemoryError, "bytes"),
        (lambda t: st.empty((1,) * 65), st.InputError, "64"),
        (lambda t: st.empty(1, "float33"), st.InputError, "float33"),
        (lambda t: st.empty(1, "U3"), st.InputError, "dtype"),
        (lambda t: st.empty(1, device="tpu"), st.DeviceError, "tpu"),
        (lambda t: st.empty_strided((2, 3), (1,)), st.InputError, "differ in length"),
        (lambda t: st.from_blob("here", (1,)), st.InputError, "address"),
        (lambda t: st.from_blob(0, (1,)), st.InputError, "null"),
        (lambda t: st.asarray([[1], [2, 3]]), st.InputError, "not an array"),
        (lambda t: st.asarray(None), st.InputError, "numbers"),
        (lambda t: st.Tensor.from_handle(t.handle), st.InputError, "nothing owns"),
        (lambda t: st.set_num_threads(1.5), st.InputError, "1.5"),
        (lambda t: t.as_strided((7,), (1,)), st.InputError, "storage"),
        (lambda t: t.as_strided((1,), (1,), 0.5), st.InputError, "integer"),
        (lambda t: t.reinterpret((1,), (1,), "1"), st.InputError, "integer"),
        (lambda t: t.permute(0, 0), st.InputError, "0, 0"),
        (lambda t: t.reshape(4), st.InputError, "4"),
        (lambda t: t.copy_(np.zeros(2)), st.InputError, r"2, 3"),
        (lambda t: t.item(), st.InputError, "one element"),
        (lambda t: len(t[0, 0]), TypeError, "0-d"),
        (lambda t: t[2], IndexError, "out of range"),
        (lambda t: t[0, 0, 0], IndexError, "too many"),
        (lambda t: t[::-1], st.InputError, "positive"),
        (lambda t: t[0.5:], st.InputError, "integers"),
        (lambda t: t[::"2"], st.InputError, "integers"),
        (lambda t: t[[0, 1]], st.InputError, "list"),
        (lambda t: t[::0], st.InputError, "positive"),
        (lambda t: t[2**70], IndexError, "out of range"),
        (lambda t: t[..., 0, ...], IndexError, "too many"),
        (lambda t: t[(None,) * 63], st.InputError, "64"),
        (lambda t: t[(None,) * 200], IndexError, "too many"),
        (lambda t: t.reinterpret((1,), (1,), 2**63), st.InputError, "overflow"),
        (lambda t: st.Tensor.from_handle(ctypes.c_void_p()), st.InputError, "null"),
        (lambda t: st.from_blob(-1, (1,)), st.InputError, "address"),
        (lambda t: st.empty(1, device=-1), st.DeviceError, "cuda:-1"),
        (lambda t: st.empty(1, device=True), st.DeviceError, "True"),
        (lambda t: t[True], st.InputError, "bool"),
    ],
)
def test_bad_input_names_its_cause(call, error, message):
    with pytest.raises(error, match=message):
        call(st.empty((2, 3)))
