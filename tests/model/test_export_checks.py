"""export() refuses what is wrong, and only that."""

import collections
import enum
import os
import types

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support.cases import Fn, assert_close, recorded, to_numpy
from torch import nn
from torch.export import Dim
from torch.utils._python_dispatch import TorchDispatchMode

import slimtensor as st
from slimtensor._export.comparing import Comparison
from slimtensor._export.eager import Eager
from slimtensor._export.example import Example

torch.manual_seed(0)
X = torch.randn(6, 50)
HIDDEN = torch.arange(50) > 4


def problem(right, compiled, x=X):
    """What the comparison says of a package that computes `compiled`."""
    module = Fn(lambda s, x: right(x))
    eager = Eager.of(module, Example((x,), {}), torch.export.export(module, (x,)))
    model = types.SimpleNamespace(run=lambda given: list(compiled(*given)), reset=lambda: None, weights={})
    try:
        Comparison({"m": model}, {"m": eager}).check_examples()
    except st.RunError as error:
        return str(error)
    return None


def levels(x):
    return (x * 40).round()


def as_bytes(x):
    return (x.abs() * 64).to(torch.uint8)


TIED = X.index_put((torch.tensor(0), torch.arange(2)), torch.tensor(9.0))
EDGES = X.where(X < 2, (X * 64).round() / 64)  # a few are just where a byte changes
WRONG = {
    "beside masks": (lambda x: [x.masked_fill(HIDDEN, -1e9)], lambda x: [(x + 0.1).masked_fill(HIDDEN, -1e9)], X),
    "on zeros": (lambda x: [x * 2], lambda x: [x * 3], X * 0),
    "on integer zeros": (lambda x: [x * 2], lambda x: [x * 3], X.long() * 0),
    "in one integer": (lambda x: [x.long()], lambda x: [x.long() + (x == x.max())], X),
    "beside a sample": (lambda x: [torch.rand_like(x), x * 2], lambda x: [x, x * 3], X),
    "in indices with no tie": (lambda x: x.topk(3), lambda x: [x.topk(3)[0], x.topk(4)[1][:, 1:]], X),
    "in eigenvalues": (lambda x: torch.linalg.eigh(x @ x.T), lambda x: torch.linalg.eigh(x @ x.T * 2), X),
    "beside a tie": (lambda x: [x.topk(5)[1]], lambda x: [(-x).topk(5)[1]], TIED),
    "in a row with no tie": (lambda x: [x.argmax(1)], lambda x: [x.argmax(1) + (torch.arange(6) == 3)], TIED),
    "beside what a tie selects": (lambda x: [X[0][x.argmax(1)]], lambda x: [X[0][x.argmax(1)] + 0.1], TIED),
    "where a tie changes the shape": (lambda x: [x[1, : 5 + x[0].argmax()]], lambda x: [-x[1, :5]], TIED),
    "by one in each byte": (lambda x: [as_bytes(x)], lambda x: [as_bytes(x) + 1], X),
    "in what was whole before its cast": (lambda x: [x.round().long()], lambda x: [x.round().long() - 1], X),
    "far, in a byte that may be off by one": (
        lambda x: [as_bytes(x)],
        lambda x: [as_bytes(x) + 9 * (x == x.max())],
        EDGES,
    ),
    "in tiny values": (lambda x: [x * 1e-4], lambda x: [x * 2e-4], X),
}
RIGHT = {
    "a rare sample": (lambda x: [torch.empty_like(x).bernoulli_(1e-9) + 1], lambda x: [x * 0 + 2], X),
    "ties": (lambda x: (x * 0).topk(5), lambda x: [x[:, :5] * 0, torch.arange(45, 50).expand(6, 5)], X),
    "signs": (lambda x: [torch.linalg.eigh(x @ x.T)[1]], lambda x: [-torch.linalg.eigh(x @ x.T)[1]], X),
    "a tie that changes the shape": (lambda x: [x[1, : 5 + x[0].argmax()]], lambda x: [x[1, :6]], TIED),
    "three that tie": (lambda x: [x.sort()[1]], lambda x: [(x + 1e-5 * X.roll(1)).sort()[1]], X.round()),
    "bytes": (lambda x: [as_bytes(x)], lambda x: [as_bytes(x + 1e-6 * X.sign())], EDGES),
    "bytes from bytes": (lambda x: [as_bytes(EDGES * x)], lambda x: [as_bytes(EDGES * x - 1e-6)], X.byte() * 0 + 1),
    "a threshold": (lambda x: [x > 0.5], lambda x: [x + 1e-6 > 0.5], X.where(X < 2, 0.4999999)),
    "rounding": (lambda x: [levels(x) % 2], lambda x: [levels(x * (1 + 3e-7)) % 2], (levels(X) + 0.5) / 40),
}


@pytest.mark.parametrize("name", WRONG)
def test_a_package_that_is_wrong(name):
    assert "differs from eager mode's" in problem(*WRONG[name])


@pytest.mark.parametrize("name", RIGHT)
def test_a_package_that_is_right(name):
    assert problem(*RIGHT[name]) is None


def test_a_package_that_writes_over_a_weight():
    weights = {"w": np.ones(3)}
    model = types.SimpleNamespace(run=lambda x: weights["w"].fill(0) or x, reset=lambda: None, weights=weights)
    comparison = Comparison({"m": model}, {"m": Eager(Fn(lambda s, x: [x]), Example((X,), {}))})
    comparison.check_weights()
    comparison.check_examples()
    with pytest.raises(st.RunError, match=r"writes over its weights \['w'\]"):
        comparison.check_weights()


def test_a_package_that_is_wrong_only_above_the_examples_size(tmp_path):
    def forward(s, x):
        return x * (torch.arange(x.shape[0]) < 40) if torch.compiler.is_exporting() else x * 1

    with pytest.raises(st.RunError, match=r"wrong with the sizes \{'n': 64\}"):
        st.export(Fn(forward), (torch.randn(4),), tmp_path / "m.pt2", dynamic_shapes=(({0: Dim("n")},),))


def test_an_awkward_model_exports_and_keeps_the_least_sizes_that_were_asked_for():
    example = recorded.awkward()
    given = torch.full((1,), 3.0), torch.ones(0), torch.ones(1), *example.args[3:]
    with st.load(recorded.awkward.path) as model:
        assert [spec.shape[0].min for spec in model.inputs[:3]] == [1, 0, 1]
        joined, means, _, (values, indices), _ = model(*given)
        assert_close(to_numpy([joined, means]), to_numpy([given[0], given[3].mean(1)]))
        assert (values.shape, indices.dtype) == ((32, 1), torch.int64)
        with pytest.raises(st.InputError, match=r"tokens at most 64, got [^.]*$"):
            model(torch.ones(65), torch.ones(0), torch.ones(65), *given[3:])


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.position, self.seen, self.table = 0, [], nn.Parameter(torch.randn(64, 50))

    def forward(self, x):
        self.position += 1
        self.seen.append(1)
        return x + self.table[self.position - 1]


class Scaling(nn.Module):
    def forward(self, x):
        return x * 2 if self.training else x


@pytest.mark.parametrize(
    ("module", "args", "options", "message"),
    [
        (Counting().eval(), (X,), {}, "keeps state in position, seen"),
        (nn.Sequential(nn.Linear(50, 4), nn.Dropout(0.1)), (X * 0,), {}, r"eval\(\)"),
        (nn.BatchNorm1d(50), (X,), {}, r"eval\(\)"),
        (Scaling(), (X,), {}, r"eval\(\)"),
        (Fn(lambda s, x, n: x[:n]), (X, 3), {"dynamic_shapes": ((None, Dim.DYNAMIC),)}, "0-d tensor"),
        (Fn(lambda s, x, way: x * way.value), (X, enum.Enum("Way", "up down").down), {}, "cannot record its value"),
        (Fn(lambda s, batch: batch["x"]), (collections.UserDict(x=X),), {}, r"kwargs=dict\(batch\)"),
        (Fn(lambda s, x: (x, types.SimpleNamespace(keys=x))), (X,), {}, "returns a SimpleNamespace.*use_cache=False"),
    ],
)
def test_what_no_package_could_stand_for_is_refused_with_the_way_out(module, args, options, message, tmp_path):
    before = repr(vars(module)), repr(module.state_dict())
    with pytest.raises(st.SlimTensorError, match=message):
        st.export(module, args, tmp_path / "m.pt2", **options)
    assert (repr(vars(module)), repr(module.state_dict())) == before
    assert not os.listdir(tmp_path)


def stored(x, at):
    cache, pages = torch.zeros(2, 16 * 32), torch.tensor([[1]])
    torch.ops.slimtensor.store_in_pages(cache, x[:, None, :16], x[:, None, 16:32], pages, at * 0, at, 0, 16 * 32)
    return cache


@pytest.mark.parametrize(
    "write",
    [
        lambda x, at: torch.zeros(9, 50).index_put_((at,), x), lambda x, at: torch.zeros(9, 50).index_copy(0, at, x),
        lambda x, at: torch.zeros(9, 50).scatter(0, at[:, None].expand(-1, 7), x), stored,
    ],
)  # fmt: skip
def test_made_up_indices_that_collide_excuse_only_what_depends_on_the_order_of_writes(write):
    import slimtensor.hf._operators  # noqa: F401

    def problem(compiled, *tensors):
        model = types.SimpleNamespace(run=lambda given: compiled(*given), reset=lambda: None, weights={})
        return Comparison({"m": model}, {"m": eager}).run([("m", tensors)]).problem

    at, module = torch.arange(6), Fn(lambda s, x, at: (write(x, at) + 1, x * 2))
    eager = Eager.of(module, Example((X, at), {}), torch.export.export(module, (X, at)))
    assert not problem(lambda x, at: [write(x.flip(0), at) + 1, x * 2], X, at * 0)
    assert "output 1" in problem(lambda x, at: [write(x, at) + 1, x], X, at * 0)
    assert "output 0" in problem(lambda x, at: [write(x.flip(0), at) + 1, x * 2], X, at + 1)
    assert "output 0" in problem(lambda x, at: [write(x, at), x * 2], X[:1].repeat(6, 1), at * 0)


class Device(TorchDispatchMode):
    """As a GPU, it is lost once an operator has refused its operands. Copies to the CPU are not on it."""

    def __init__(self):
        super().__init__()
        self.on_host = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        try:
            result = func(*args, **kwargs or {})
        except (IndexError, RuntimeError):
            if not any(args[0] is copy for copy in self.on_host):
                pytest.fail(f"a device-side assert in {func}")
            raise
        self.on_host += [result] * (func is torch.ops.aten._to_copy.default or func is torch.ops.aten.to.device)
        return result


@pytest.mark.parametrize(
    "forward",
    [
        lambda x, at: x[at], lambda x, at: x.index_select(0, at), lambda x, at: F.embedding(at, x),
        lambda x, at: x[:, 0].gather(0, at), lambda x, at: x.index_add_(0, at, x[:1].expand(2, -1) + 1),
        lambda x, at: F.cross_entropy(x.T[:2], at), lambda x, at: torch._assert_async((at < len(x)).all()) or x,
    ],
)  # fmt: skip
def test_an_index_beyond_a_smaller_size_does_not_reach_a_gpu(forward, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    at = torch.tensor([1, 5])
    model = types.SimpleNamespace(run=lambda given: [forward(*given)], reset=lambda: None, weights={})
    comparison = Comparison({"m": model}, {"m": Eager(Fn(lambda s, *both: forward(*both)), Example((X, at), {}))})
    with Device():
        assert comparison.run([("m", [X[:2], at])]) == (False, None, False)
        assert comparison.run([("m", [X[:2], at * 0])]) == (True, None, False)


def test_programs_in_one_package_share_their_weights_and_state():
    cases = recorded.writer_and_reader()
    models = st.load_all(recorded.writer_and_reader.path)
    assert models["read"].inputs[0].shape[0] == ("n", 1, None)
    for name in "write", "read", "write", "read":
        assert_close(models[name](*cases[name].arrays()), cases[name].eager(*cases[name].arrays()), 1e-3)
    models["write"].update_weights({"shared.linear.bias": torch.zeros(64)})
    assert not models["read"].weights["shared.linear.bias"].any()
    with pytest.raises(st.InputError, match="shares state with write"):
        st.load(recorded.writer_and_reader.path, name="read")


@pytest.mark.parametrize(
    ("programs", "message"), [({}, "a mapping"), ({"a/b": 1}, "name"), ({"a": nn.ReLU()}, "is a ReLU")]
)
def test_wrong_programs(programs, message, tmp_path):
    with pytest.raises(st.InputError, match=message):
        st.export_all(programs, tmp_path / "m.pt2")


def test_a_module_that_was_exported_before_is_not_taken_for_one_that_trains():
    from slimtensor._export import tracing, writing

    module = torch.export.export(nn.Sequential(nn.Linear(50, 2), nn.Dropout()).eval(), (X,)).module()
    assert not writing._eager(tracing.trace(module, (X,), None, None)).random
    assert module.training
