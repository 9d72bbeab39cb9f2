"""What kernels share from one operator to the next, and whole networks at a precision."""

import re
import zipfile

import numpy as np
import pytest
import torch
from support.cases import assert_close, to_numpy
from support.cases.precision import separable, shared_input
from support.operands import has_pairs

import slimtensor as st

IMAGES = np.random.default_rng(0).standard_normal((3, 3, 61, 45), np.float32)
ERRORS = {None: 1e-5, "bfloat16": 0.015, "int8": 0.05}


def error_of(result, expected):
    return np.linalg.norm(result - expected) / np.linalg.norm(expected)


@pytest.fixture
def threads():
    before = st.get_num_threads()
    yield st.set_num_threads
    st.set_num_threads(before)


def test_what_export_marks_and_drops_and_that_libtorch_runs_it():
    with zipfile.ZipFile(separable.path) as package:
        code, kernels = (
            package.read(next(name for name in package.namelist() if name.endswith(end))).decode()
            for end in ("wrapper.cpp", "kernel.cpp")
        )
    assert code.count('"chained"') == 8  # two in each of three blocks, and one in each of the last two
    assert re.search(r"flash_attention_for_cpu\(.*, 0, nullptr, ", code)
    assert {"omp parallel" in kernel for kernel in kernels.split('extern "C"')[1:]} == {False, True}
    with torch.no_grad():
        theirs = torch._inductor.aoti_load_package(str(separable.path))(torch.from_numpy(IMAGES))
    assert_close(to_numpy(theirs), separable().eager(IMAGES), 1e-3)


@pytest.mark.parametrize("precision", ERRORS)
def test_strips_give_what_whole_layers_give(precision, threads):
    """With 40 threads no layer has enough lines to be put off."""
    expected, found = separable().eager(IMAGES), []
    with st.load(separable.path, precision=precision) as model:
        for count, images in (40, IMAGES), (1, IMAGES), (2, IMAGES), (3, IMAGES[1:2]), (4, IMAGES[:2]):
            threads(count)
            results = model(images)
            found.append(results[0][min(len(images) - 1, 1)].copy())
            for result, exact in zip(results, expected, strict=True):
                assert error_of(result, exact[1:2] if len(images) == 1 else exact[: len(images)]) < ERRORS[precision]
    for other in found[1:]:
        assert_close(other, found[0], 0 if precision == "bfloat16" else 1e-4)


@pytest.mark.parametrize("precision", ["bfloat16", "int8", "int4"])
@pytest.mark.parametrize("rows", [20, 700])
def test_an_input_that_is_rounded_once_gives_what_a_row_gives_alone(precision, rows):
    x = np.random.default_rng(0).standard_normal((rows, 96), np.float32)
    with st.load(shared_input.path, precision=precision) as model:
        together = [np.array(result) for result in model(x)]
        for at in 0, rows - 1:
            assert_close(list(model(x[at : at + 1])), [result[at : at + 1] for result in together], 0)


@pytest.mark.parametrize("precision", ["bfloat16", "int8", "int4"])
@pytest.mark.parametrize("rows", [17, 95, 250])
def test_threads_that_round_an_input_together_give_what_one_gives(precision, rows, threads):
    """Each call has new values, so a piece that was left out or read too early would show."""
    random = np.random.default_rng(0)
    with st.load(shared_input.path, precision=precision) as model:
        for count in [2, 3, 9] * 4:
            x = random.standard_normal((rows, 96), np.float32)
            threads(count)
            together = [np.array(result) for result in model(x)]
            threads(1)
            assert_close(together, list(model(x)), 0)


@pytest.mark.parametrize("precision", ["bfloat16", "int8"])
def test_keep_float_can_leave_attention_out(precision):
    def error(**options):
        with st.load(separable.path, precision=precision, **options) as model:
            features, _, attended = model(IMAGES)
            tokens = torch.from_numpy(np.array(features)).flatten(2).mT[:, None]
            return error_of(
                attended, torch.nn.functional.scaled_dot_product_attention(tokens * 2, tokens, tokens).numpy()
            )

    assert error(keep_float=["attention"]) < 1e-5
    assert (error() > 1e-4) == (precision == "int8" or has_pairs())


@pytest.mark.parametrize("precision", ["bfloat16", "int8"])
def test_a_folder_stores_convolutions_rounded(precision, cli, tmp_path):
    cli("unpack", separable.path, tmp_path / "small", "--precision", precision)
    assert re.search(r"rounded \d+ plain alone residual.2.0.weight", (tmp_path / "small" / "manifest.txt").read_text())
    example = separable()
    with st.load(separable.path, precision=precision) as loaded, st.load(tmp_path / "small") as model:
        assert_close(model(IMAGES), loaded(IMAGES), 0)
        for name in "residual.2.0.weight", "mix.0.weight":
            assert 1e-4 < error_of(model.weights[name], example.module.get_parameter(name).detach().numpy()) < 0.01
        example.module.mix[1].weight.data *= -2  # a batch norm's, which is applied after the rounding
        example.module.residual[2][0].weight.data *= 0.5
        changed = "mix.1.weight", "residual.2.0.weight"
        model.update_weights({name: example.module.get_parameter(name).detach().numpy() for name in changed})
        assert error_of(model(IMAGES)[0], example.eager(IMAGES)[0]) < ERRORS[precision]
