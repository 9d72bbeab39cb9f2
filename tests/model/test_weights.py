"""Every way of packaging weights, and reading, giving and updating them."""

import io
import os
import pickle
import threading
import zipfile

import numpy as np
import pytest
import torch
from support.cases import assert_close, basic, packaging, to_numpy
from support.helpers import rezip, saved_and_read, write_safetensors

import slimtensor as st

PACKAGINGS = [packaging.embedded, packaging.appended, packaging.blob, packaging.pickled]


def retrained(case):
    """The case with other weights, and those."""
    example = case()
    weights = {name: torch.randn_like(value) for name, value in example.module.state_dict().items()}
    example.module.load_state_dict(weights)
    return example, to_numpy(weights)


def assert_behaves_as(model, example):
    assert_close(model(*example.arrays()), example.eager(*example.arrays()))


@pytest.fixture
def weightless(tmp_path):
    return rezip(packaging.pickled.path, tmp_path / "bare.pt2", "weights_config.json", lambda data: None)


@pytest.mark.parametrize("case", [*PACKAGINGS, packaging.folded])
def test_weights_are_read_and_updated(case):
    changed, weights = retrained(case)
    with st.load(case.path) as model:
        assert_behaves_as(model, case())  # which packs them
        assert_close(dict(sorted(model.weights.items())), dict(sorted(to_numpy(case().module.state_dict()).items())))
        model.update_weights({name: np.asfortranarray(value) for name, value in weights.items()})
        assert_behaves_as(model, changed)


@pytest.mark.parametrize("case", PACKAGINGS)
def test_some_weights_given_at_load(case):
    example = case()
    example.module.scale.zero_()
    given = {"scale": np.zeros((8, 12), np.float32)}
    with st.load(case.path, weights=given) as model:
        given["scale"] += 1  # the model has a copy
        assert_behaves_as(model, example)


def test_several_models():
    for name, example in packaging.two_models().items():
        with st.load(packaging.two_models.path, name=name) as model:
            assert_behaves_as(model, example)
    with pytest.raises(st.InputError, match=r"\['first', 'second'\]; got None"):
        st.load(packaging.two_models.path)


def test_weights_from_safetensors_files(weightless, tmp_path):
    example, weights = retrained(packaging.pickled)
    first = write_safetensors(tmp_path / "1.safetensors", {"scale": weights.pop("scale"), "unused": np.ones(99, "f")})
    second = write_safetensors(tmp_path / "2.safetensors", weights)
    with st.load(weightless, weights=[first, second]) as model:
        assert_behaves_as(model, example)
    with pytest.raises(st.InputError, match="not given: 'scale'"):
        st.load(weightless, weights=second)
    with pytest.raises(st.InputError, match="an earlier file has too"):
        st.load(weightless, weights=[second, second])
    for size in (3, 20, -1):
        first.write_bytes(second.read_bytes()[:size])
        with pytest.raises(st.FormatError, match=r"1\.safetensors is not a sound"):
            st.load(weightless, weights=first)


def test_missing_weights_are_named(weightless, tmp_path):
    for path in (weightless, rezip(packaging.blob.path, tmp_path / "m.pt2", ".blob", lambda data: None)):
        with pytest.raises(st.InputError, match=r"not given: 'm.0.weight', 'm.0.bias', 'm.2.weight'"):
            st.load(path)
    with pytest.raises(st.FormatError, match="blob of weights has 100 bytes"):
        st.load(rezip(packaging.blob.path, tmp_path / "m.pt2", ".blob", lambda data: data[:100]))


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"absent": np.zeros(1)}, "no weight named 'absent'"),
        ({"scale": np.zeros((12, 8), np.float32)}, r"'scale' is float32\[8, 12\], got float32\[12, 8\]"),
        ({"scale": np.zeros((8, 12))}, r"'scale' is float32\[8, 12\], got float64\[8, 12\]"),
        ({"scale": "ones"}, "the weight 'scale'"),
    ],
)
def test_a_wrong_weight_changes_nothing(wrong, message):
    with st.load(packaging.embedded.path) as model:
        with pytest.raises(st.InputError, match=message):
            model.update_weights({"m.0.bias": np.ones(32, np.float32), **wrong})
        assert_behaves_as(model, packaging.embedded())
    with pytest.raises(st.InputError, match=message):
        st.load(packaging.pickled.path, weights=wrong)


def test_state_can_be_read_and_reset():
    example = basic.stateful()
    x, total = example.arrays()
    with st.load(basic.stateful.path) as model:
        initial = dict(model.weights)
        first = model(x, total)
        assert_close(model.weights["memory"], first[1])
        model.update_weights(initial)
        assert_close(model(x, total), first)


def test_no_call_sees_half_an_update():
    old, (new, weights) = packaging.embedded(), retrained(packaging.embedded)
    (x,) = old.arrays()
    versions = [to_numpy(old.module.state_dict()), weights]
    results, done = [], threading.Event()

    def call():
        while not done.is_set() or len(results) < 100:
            results.append(model(x))

    with st.load(packaging.embedded.path, instances=2) as model:
        threads = [threading.Thread(target=call) for _ in range(2)]
        for thread in threads:
            thread.start()
        for step in range(200):
            model.update_weights(versions[step % 2])
        done.set()
        for thread in threads:
            thread.join()
    distances = np.abs(np.stack(results)[:, None] - np.stack([old.eager(x), new.eager(x)])).max((2, 3))
    assert distances.min(1).max() < 1e-3
    results.clear()


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize("protocol", [2, 4])
def test_a_pickle_cannot_run_code(protocol, tmp_path):
    def poison(saved):
        attack = pickle.dumps(Payload(str(tmp_path / "ran")), protocol)
        return rezip(io.BytesIO(saved), io.BytesIO(), "data.pkl", lambda old: attack, zipfile.ZIP_STORED).getvalue()

    with pytest.raises(st.FormatError, match=r"weight_0 is refused: .* which a plain tensor does not need"):
        st.load(rezip(packaging.pickled.path, tmp_path / "m.pt2", "weight_0", poison))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.int64, torch.bool, torch.float8_e4m3fn, torch.uint16])
def test_saved_tensors_of_other_dtypes(dtype):
    tensor = torch.arange(6).to(dtype)
    read = torch.from_dlpack(saved_and_read(tensor))
    assert read.dtype == dtype
    assert torch.equal(read.float(), tensor.float())
