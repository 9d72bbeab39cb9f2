"""Arguments and results of a Model."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support.cases import assert_close, basic, edges, to_numpy

import slimtensor as st
from slimtensor._core import pytree


@pytest.mark.parametrize("case", [basic.mlp, basic.shapes, basic.lookup, basic.vision_transformer])
def test_results_are_those_of_eager_mode(case):
    example = case()
    with st.load(case.path) as model:
        for _ in range(2):
            assert_close(model(*example.arrays()), example.eager(*example.arrays()), 1e-3)


def test_the_first_call_packs_nothing_and_gives_the_same_bits():
    ids = np.arange(7)
    with st.load(basic.lookup.path) as model:
        before = st.memory_stats().allocated_bytes
        first = model(ids).copy()
        assert st.memory_stats().allocated_bytes == before
        np.testing.assert_array_equal(model(ids), first)
        assert st.memory_stats().allocated_bytes > before


def test_nesting_is_that_of_the_module():
    example = basic.nested()
    args, kwargs = example.arrays(), to_numpy(example.kwargs)
    reordered = {"extra": dict(sorted(kwargs["extra"].items())), "scale": kwargs["scale"]}
    with st.load(basic.nested.path) as model:
        results = model(*args[1:], **reordered)
        flat = model.run([args[1], *args[2], kwargs["scale"], *kwargs["extra"].values()])
    assert_close(results, example.eager(*args, **kwargs))
    assert_close(flat, [results["y"], *results["parts"], results["same"], results["view"]])
    assert not np.shares_memory(results["same"], args[1])
    assert not np.shares_memory(results["view"], args[1])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda a, k: (a[:2], k), r"takes \(_, _, _, \*, scale, extra\).*; argument 2 is missing"),
        (lambda a, k: (a, {"scale": k["scale"]}), "argument 'extra' is missing"),
        (lambda a, k: (a, {**k, "other": 1}), "got 3 by position, scale=, extra=, other=$"),
        (lambda a, k: ((*a[:2], a[2][:1]), k), r"args of nested.pt2\[2\]: expected a tuple of 2, got 1"),
        (lambda a, k: (a, {**k, "extra": {"a": a[1]}}), r"\['extra'\]: expected the keys \['b', 'a'\], got \['a'\]"),
        (lambda a, k: (a, {**k, "extra": {**k["extra"], "c": 1}}), r"expected the keys \['b', 'a'\]"),
        (lambda a, k: ((a[1], *a[1:]), k), "was not a tensor at export"),
        (lambda a, k: ((None, None, a[2]), k), r"input 0 of nested.pt2: expected float32\[2, 3\].*NoneType"),
    ],
)
def test_wrong_nesting_is_named(change, message):
    example = basic.nested()
    args, kwargs = change(example.arrays(), to_numpy(example.kwargs))
    with st.load(basic.nested.path) as model, pytest.raises(st.InputError, match=message):
        model(*args, **kwargs)


def test_classes_of_the_exporter_become_records():
    leaf = {"type": None, "context": None, "children_spec": []}
    node = {"type": "app.Output", "context": json.dumps([["logits", "state"], ["loss"]]), "children_spec": [leaf] * 2}
    tree = pytree.parse(json.dumps([1, node]))
    record = tree.build(iter([1, 2]))
    assert (record.logits, record["state"], record[0]) == (1, 2, 1)
    assert list(tree.flatten(SimpleNamespace(state=4, logits=3), "x")) == [3, 4]


@pytest.mark.parametrize(
    ("convert", "kind"),
    [
        (np.array, np.ndarray),
        (np.ndarray.tolist, np.ndarray),
        (st.asarray, st.Tensor),
        (lambda x: torch.tensor(x, requires_grad=True), torch.Tensor),
    ],
)
def test_results_are_the_kind_that_went_in(convert, kind):
    (x,) = basic.mlp().arrays()
    with st.load(basic.mlp.path) as model:
        result = model(convert(x))
    assert type(result) is kind
    assert_close(np.from_dlpack(result), basic.mlp().eager(x))


def test_results_outlive_later_calls_and_the_model():
    (x,) = basic.mlp().arrays()
    with st.load(basic.mlp.path) as model:
        first = model(x)
        model(-x)
    assert_close(first, basic.mlp().eager(x))
    assert first.flags.writeable


def test_a_buffer_that_changes_is_never_served_stale():
    example = basic.stateful()
    x, total = example.arrays()
    results, expected = [], []
    with st.load(basic.stateful.path) as model:
        for _ in range(3):
            results.append(model(x, total))
            expected.append(example.eager(x, total))
    assert_close(results, expected, 1e-3)
    assert_close(total, sum(y for y, _ in expected), 1e-3)


def test_empty_and_0_d_inputs_and_a_division_by_zero():
    x, _, empty = edges.integers().arrays()
    with st.load(edges.integers.path) as model:
        with pytest.raises(st.RunError, match="ZeroDivisionError"):
            model(x, 0, empty)
        assert_close(model(x, 3, empty), edges.integers().eager(x, np.array(3), empty))


def test_run_wants_a_list():
    with st.load(basic.mlp.path) as model, pytest.raises(st.InputError, match="takes a list of arrays, got ndarray"):
        model.run(np.zeros((1, 8, 16), np.float32))
