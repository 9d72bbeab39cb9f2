"""The batches that a stock package takes beyond those that it records, and its unusual forms."""

import json

import numpy as np
import pytest
from support.cases import assert_close, recorded, stock

import slimtensor as st


def rows(*counts, shape=(4,)):
    return [np.random.default_rng(n).standard_normal((n, *shape), np.float32) for n in counts]


@pytest.mark.parametrize("counts", [(20, 3, 15), (1, 1, 1), (64, 17, 2)])
def test_a_bound_that_only_chose_a_convolution_is_lifted(counts):
    with st.load(stock.batches.path) as model:
        given = rows(*counts, shape=(4, 8, 8))
        for _ in range(2):
            assert_close(model(*given), stock.batches().eager(*given), 1e-3)


def test_a_bound_that_may_guard_a_table_stays():
    with st.load(stock.batches.path) as model, pytest.raises(st.InputError, match=r"input 2 .* at most 15"):
        model(*rows(2, 20, 41, shape=(4, 8, 8)))


@pytest.mark.parametrize("counts", [(1, 2, 2), (2, 1, 2)])
def test_a_batch_of_one_that_goes_out_of_bounds_is_refused_and_changes_nothing(counts):
    with st.load(stock.second_row.path) as model:
        for _ in range(2):
            with pytest.raises(st.InputError, match=rf"out of bounds .* bounds={{\({counts.index(1)}, 0\)"):
                model(*rows(*counts))
        assert not model.weights["calls"].any()


def test_the_trial_of_a_batch_of_one_counts_as_one_call():
    with st.load(stock.second_row.path) as model:
        results = []
        for _ in range(2):
            st.manual_seed(0)
            results.append([model(*rows(2, 2, 1)), model(*rows(2, 2, 1))])
        assert_close(*results, 0)
        assert model.weights["calls"][0] == 4


def test_the_minimal_interface():
    example = stock.on_the_stack()
    (x,) = example.arrays()
    with st.load(stock.on_the_stack.path) as model:
        assert_close([model(x), model(-x)], [example.eager(x), example.eager(-x)])
        with pytest.raises(st.InputError, match=r"expected float32\[4, 16\]"):
            model(x[:2])


def test_bench_names_layers_and_generated_kernels_and_writes_a_trace(cli, tmp_path):
    report = cli.json("bench", stock.batches.path, "--runs", 2, "--trace", tmp_path / "trace.json")
    assert any("cpp_fused" in row["name"] for row in report["operators"])
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert sum(event["name"] == "aoti_torch_cpu_convolution" for event in events) == 2 * 6
    layers = {row["weight"]: row for row in cli.json("bench", recorded.fused.path, "--runs", 1)["layers"]}
    stem = layers["stem.0.weight"]
    assert (stem["inputs"][0], stem["output"]) == ([8, 3, 12, 12], [8, 32, 12, 12])
    assert stem["gflops"] * stem["ms"] * 1e6 == pytest.approx(2 * 8 * 32 * 12 * 12 * 27)


def test_bench_makes_inputs_that_satisfy_the_guards(cli):
    x, past, mask = (each["shape"][0] for each in cli.json("bench", recorded.awkward.path, "--runs", 1)["inputs"][:3])
    assert mask == x + past
