"""How the weights of matrix products are held."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from support.cases import assert_close
from support.cases.precision import quantized, tied
from support.operands import has_pairs

import slimtensor as st

IDS = np.arange(200)
# The most error in the 2-norm, and the share of the bytes.
PRECISIONS = {"bfloat16": (0.003, 1 / 2), "int8": (0.015, 17 / 64), "int4": (0.1, 9 / 64)}
WEIGHT_BYTES = 4 * 500 * (1003 + 2 * 2001)


def resident_bytes(path):
    """Of this process's mappings of a file."""
    total, inside = 0, False
    for line in Path("/proc/self/smaps").read_text().splitlines():
        key, *fields = line.split()
        if not key.endswith(":"):
            inside = fields[-1] == str(path)
        elif inside and key == "Rss:":
            total += int(fields[0]) * 1024
    return total


def test_a_mapped_weight_that_prefill_and_decode_use_is_held_once():
    before = st.memory_stats().allocated_bytes
    with st.load(tied.path) as model:
        plain = model(IDS[:1]).copy()
        assert resident_bytes(tied.path) > 0.9 * WEIGHT_BYTES
        assert_close(model(IDS), tied().eager(IDS), 1e-3)
        np.testing.assert_array_equal(model(IDS[:1]), plain)
        assert_close(plain, tied().eager(IDS[:1]), 1e-3)
        assert resident_bytes(tied.path) + st.memory_stats().allocated_bytes - before < 1.4 * WEIGHT_BYTES


def error_of(result, expected):
    return np.linalg.norm(result - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("precision", PRECISIONS)
def test_a_precision_costs_little_and_gives_the_pages_back(precision):
    (most_error, share), before = PRECISIONS[precision], st.memory_stats().allocated_bytes
    exact = precision == "bfloat16" and not has_pairs()  # the weights fit it, and activations are then not rounded
    least, most = (0, 1e-6) if exact else (most_error / 100, most_error)
    with st.load(tied.path, precision=precision) as model:
        for ids in IDS[:1], IDS[:9]:
            assert least <= error_of(model(ids), tied().eager(ids)) < most
        assert st.memory_stats().allocated_bytes - before == pytest.approx(share * WEIGHT_BYTES, rel=0.05)
        assert resident_bytes(tied.path) < 0.3 * WEIGHT_BYTES
        np.testing.assert_array_equal(model.weights["down"], tied().module.down.detach())


def test_clones_pickles_and_updates_keep_the_precision():
    case = tied()
    with st.load(tied.path, precision="int4") as model, model.clone() as twin, st.load(tied.path) as plain:
        rounded = model(IDS).copy()
        held = st.memory_stats().allocated_bytes
        np.testing.assert_array_equal(twin(IDS), rounded)
        assert st.memory_stats().allocated_bytes == held
        with pickle.loads(pickle.dumps(model)) as restored:
            np.testing.assert_array_equal(restored(IDS), rounded)
        assert error_of(plain(IDS), case.eager(IDS)) < 1e-6
        case.module.down.data *= -3
        model.update_weights({"down": case.module.down.detach().numpy()})
        assert 0.01 < error_of(twin(IDS), case.eager(IDS)) < 0.2


@pytest.mark.parametrize("precision", PRECISIONS)
def test_a_folder_stores_the_small_weights(precision, cli, tmp_path):
    folder, (most_error, share), case = tmp_path / "small", PRECISIONS[precision], tied()
    files = cli.json("unpack", tied.path, folder, "--precision", precision)["files"]
    assert files["weights.compact"] == pytest.approx(share * WEIGHT_BYTES, rel=0.05)
    assert files["model.so"] < tied.path.stat().st_size - 0.79 * WEIGHT_BYTES
    cli("inspect", folder)
    with st.load(tied.path, precision=precision) as loaded:
        expected = loaded(IDS).copy()
    before = st.memory_stats().allocated_bytes
    with st.load(folder) as model, model.clone() as twin:
        np.testing.assert_array_equal(twin(IDS), expected)
        assert st.memory_stats().allocated_bytes - before < 0.25 * WEIGHT_BYTES  # only the embedding may be copied
        for name in "down", "up.weight":
            assert error_of(model.weights[name], case.module.get_parameter(name).detach().numpy()) < most_error
        case.module.down.data *= -2
        model.update_weights({"down": case.module.down.detach().numpy()})
        assert error_of(model(IDS), case.eager(IDS)) < 2 * most_error
    with pytest.raises(st.InputError, match=f"unpacked with the precision {precision}"):
        st.load(folder, precision="int8" if precision == "int4" else "int4")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("\ngap ", "\ngap 9", "gap"),
        ("\nrounded 0 ", "\nrounded 64000000 ", "beyond the end"),
        ("alone down", "alone sideways", "the model lacks"),
        ("plain alone", "plain lonely", "lonely"),
    ],
)
def test_a_damaged_folder_is_refused(old, new, message, cli, tmp_path):
    cli("unpack", tied.path, tmp_path / "small", "--precision", "int4")
    manifest = tmp_path / "small" / "manifest.txt"
    manifest.write_text(manifest.read_text().replace(old, new, 1))
    with pytest.raises(st.FormatError, match=message):
        st.load(tmp_path / "small")


def test_verify_and_bench_show_the_cost_and_the_gain(cli, tmp_path):
    np.save(tmp_path / "ids.npy", IDS)
    arguments = tied.path, tmp_path / "ids.npy", "--precision", "int8"
    with st.load(tied.path, precision="int8") as model:
        errors = pytest.approx([error_of(model(IDS), tied().eager(IDS))], rel=0.01)
    assert cli.json("verify", *arguments)["relative_errors"] == errors
    assert cli.run("verify", *arguments, "--atol", "1e-3") == 1
    report = cli.json("bench", *arguments, "--runs", "3")
    assert report["relative_errors"] == errors
    assert report["gain"] > 0
    assert "times as fast as exported" in cli("bench", *arguments, "--runs", "1")


def test_a_package_that_torchao_quantized_follows_eager_mode_and_leaves_its_inputs_be():
    case = quantized()
    inputs = case.arrays()
    with st.load(quantized.path) as model:
        for _ in range(2):
            assert_close(model(*inputs), case.eager(*case.arrays()), 2e-3)
    np.testing.assert_equal(inputs, case.arrays())
