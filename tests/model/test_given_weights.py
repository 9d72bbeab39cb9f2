"""A weight that the caller gives takes effect, or the call fails."""

import copy
import pickle

import numpy as np
import pytest
import safetensors.torch
import torch
from support.cases import assert_close, basic, packaging, recorded, stock
from torch.utils import _pytree as pytree

import slimtensor as st
from slimtensor._runner.options import Options, Sources
from slimtensor.abi import check, ffi, lib

pytestmark = pytest.mark.filterwarnings("error")


def tuned(case):
    example = case()
    for values in example.module.state_dict().values():
        values *= 2 if values.dtype == torch.int64 else 1.25
    return example


def saved(weights, folder):
    safetensors.torch.save_file(
        {name: values.clone() for name, values in weights.items()}, folder / "model.safetensors"
    )
    return folder


def assert_as(model, example, tolerance=1e-3):
    assert_close(model(*example.arrays()), example.eager(*example.arrays()), tolerance)


def test_an_exported_model_takes_its_whole_checkpoint_and_its_state_dict(tmp_path):
    example = tuned(recorded.fused)
    with st.load(recorded.fused.path, weights=saved(example.module.state_dict(), tmp_path)) as model:
        assert_as(model, example)
        with model.clone() as clone:
            model.update_weights(recorded.fused().module.state_dict())
            assert_as(clone, recorded.fused())
            model.update_weights({"stem.1.running_var": example.module.stem[1].running_var})
            example = recorded.fused()
            example.module.stem[1].running_var *= 1.25
            assert_as(clone, example)


@pytest.mark.parametrize("case", [recorded.fused, stock.batches], ids=["exported", "stock"])
def test_other_names_are_called_that(case, tmp_path):
    weights = {name.replace(".", "_"): values for name, values in case().module.state_dict().items()}
    with pytest.raises(st.InputError, match="other names") as caught:
        st.load(case.path, weights=saved(weights, tmp_path))
    assert "tied" not in str(caught.value)


def test_a_stock_package_refuses_what_may_be_baked_in_and_ignores_what_cannot_matter(tmp_path):
    example = tuned(stock.batches)
    weights = example.module.state_dict()
    with pytest.raises(st.InputError, match=r"may have baked 'm\.3\.bias' into"):
        st.load(stock.batches.path, weights=saved(weights, tmp_path))
    weights.pop("m.3.bias").copy_(stock.batches().module.m[3].bias.detach())
    with st.load(stock.batches.path, weights=saved(weights | {"pooler": torch.ones(7, 7)}, tmp_path)) as model:
        assert_as(model, example)


@pytest.mark.parametrize("case", [packaging.frozen, stock.autotuned], ids=["frozen", "autotuned"])
def test_a_folded_weight_is_refused_and_those_that_remain_can_be_written_back(case, tmp_path):
    with st.load(case.path) as model:
        with pytest.raises(st.InputError, match=r"may have folded|other names"):
            model.update_weights(saved(tuned(case).module.state_dict(), tmp_path))
        model.update_weights(dict(model.weights))
        assert_as(model, case())


def test_a_buffer_that_is_only_read_is_not_state():
    with st.load(stock.second_row.path) as model, model.clone() as clone:
        model.update_weights({"cx": (new := model.weights["cx"] * 2)})
        model.reset()
        assert_close([model.weights["cx"], clone.weights["cx"]], [new, new], 0)


@pytest.mark.parametrize(
    "case", [recorded.fused, stock.wide, packaging.appended, packaging.blob], ids=lambda c: c.__name__
)
@pytest.mark.parametrize("options", [(), ("--precision", "bfloat16")], ids=["float", "rounded"])
def test_unpack_ships_new_weights(case, options, cli, tmp_path):
    example = tuned(case)
    cli("unpack", case.path, tmp_path / "f", "--weights", saved(example.module.state_dict(), tmp_path), *options)
    with st.load(tmp_path / "f") as model:
        assert_as(model, example, 5e-2 if options else 1e-3)


def test_a_large_checkpoint_is_read_in_place(tmp_path):
    example, before = tuned(stock.wide), st.memory_stats().allocated_bytes
    with st.load(stock.wide.path, weights=saved(example.module.state_dict(), tmp_path)) as model:
        assert st.memory_stats().allocated_bytes - before < 1 << 20
        assert_as(model, example)
        (tmp_path / "model.safetensors").write_bytes(b"")
        with pytest.raises(st.RunError, match="overwritten"):
            model(*example.arrays())


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_has_the_present_state(duplicate):
    with st.load(basic.stateful.path) as model:
        first, size = model(*basic.stateful().arrays()), len(pickle.dumps(st.load(basic.stateful.path)))
        assert size < 1000 < len(pickle.dumps(model))
        with duplicate(model) as twin:
            assert_close(twin(*basic.stateful().arrays()), model(*basic.stateful().arrays()), 0)
            twin.reset()
            assert_close(twin(*basic.stateful().arrays()), first, 0)


def test_a_precision_reaches_convolutions_and_each_image_has_its_own_scale():
    images = np.random.default_rng(0).standard_normal((3, 3, 12, 12), np.float32)
    with st.load(recorded.fused.path) as exact, st.load(recorded.fused.path, precision="int8") as model:
        features = model(images)[1]
        assert 1e-4 < np.abs(features - exact(images)[1]).max() / np.abs(features).max() < 0.03
        images[1], images[2, 0, 0, 0] = images[1] * 1000, np.nan
        assert_close(model(images)[1][0], features[0], 0)
        assert np.isnan(model(images)[1][2, 0])
        with st.load(recorded.fused.path, precision="int8", keep_float=["block.*"]) as kept:
            assert_close(kept(images[:1])[1], exact(images[:1])[1], 0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"precision": "int8", "keep_float": "*"}, "int8 reaches no weight"),
        ({"precision": "bfloat16", "keep_float": ["*.weight"]}, "bfloat16 reaches no weight"),
        ({"precision": "int8", "keep_float": ["haed.*"]}, r"no weight of .* matches 'haed\.\*'"),
        ({"keep_float": [3]}, "must be patterns"),
    ],
)
def test_a_precision_that_would_do_nothing_is_refused(options, message):
    with pytest.raises(st.InputError, match=message):
        st.load(recorded.fused.path, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (Options(precision="int8", keep_float=("wieght",)), "matches 'wieght'"),
        (Options(precision="int8", keep_float=("*",)), "int8 reaches no weight"),
        (Options(bounds={"rows": (1, 2)}), "no dynamic size named 'rows'"),
    ],
)
def test_c_is_refused_the_same(options, message, cli, tmp_path):
    cli("unpack", recorded.fused.path, tmp_path)
    (sources := Sources()).add(options, None, False, folder=sources.text(str(tmp_path)))
    with pytest.raises(st.InputError, match=message):
        check(lib.slim_model_create(sources.pointer(), ffi.new("SlimModel**")))


def test_a_precision_is_said_to_reach_just_the_weights_that_it_changes(cli):
    """The image comes channels-last and is pooled. One convolution has groups, and one weight is a left operand."""
    arrays, weights = recorded.pictures().arrays(), dict(recorded.pictures().module.named_parameters())
    with st.load(recorded.pictures.path) as model:
        exact, changing = model(*arrays), []
    for name in (name for name in weights if weights[name].dim() > 1):
        try:
            model = st.load(recorded.pictures.path, precision="int8", keep_float=list(weights.keys() - {name}))
        except st.InputError:
            continue
        with model:
            assert any(not np.array_equal(got, exact[key]) for key, got in model(*arrays).items() if key != "drawn")
        changing.append(name)
    assert {"body.0.weight", "head.weight", "boxes.weight"} <= set(changing)
    assert f"int8 reaches {len(changing)} of its" in cli("inspect", recorded.pictures.path)


def test_verify_goes_by_the_names_of_outputs(cli, tmp_path):
    changes = cli.json("verify", recorded.pictures.path, "--precision", "int8")["changes"]
    assert [change["name"] for change in changes if "kl_divergence" in change] == ["logits"]
    example = recorded.everything()
    np.savez(tmp_path / "in.npz", *pytree.tree_leaves(example.arrays()[1:]))
    results = example.eager(*example.arrays(), mode="fast")
    results |= dict(zip(("rows.0", "rows.1"), results.pop("rows"), strict=True))
    np.savez(tmp_path / "out.npz", **dict(sorted(results.items())))
    cli("verify", recorded.everything.path, tmp_path / "in.npz", "--expected", tmp_path / "out.npz", "--atol", "1e-3")


def test_the_commands_say_what_a_precision_reaches_and_changes(cli, tmp_path):
    assert "int8 reaches 4 of its" in cli("inspect", recorded.fused.path)
    options = "--precision", "int8", "--keep-float", "block.*"
    assert "int8 reaches 2 of its" in cli("unpack", recorded.fused.path, tmp_path / "f", *options)
    with st.load(tmp_path / "f") as folder, st.load(recorded.fused.path) as exact:
        assert_close(folder(*recorded.fused().arrays())[1], exact(*recorded.fused().arrays())[1], 0)
    scores, features = cli.json("verify", recorded.fused.path, *options)["changes"]
    assert (features["name"], features["kl_divergence"], features["top1_agreement"]) == ("output 1", 0, 1)
    assert 0 < scores["kl_divergence"] < 1e-3


def test_a_precision_reaches_weights_that_the_model_folds():
    example = packaging.folded()
    with st.load(packaging.folded.path, precision="int4") as model:
        assert 1e-4 < np.abs(model(*example.arrays()) - example.eager(*example.arrays())).max() < 2


def test_the_layout_of_int4_weights_is_the_manifests(cli, tmp_path, monkeypatch):
    example = recorded.int4()
    cli("unpack", recorded.int4.path, tmp_path / "f")
    monkeypatch.setenv("ATEN_CPU_CAPABILITY", "default")  # as on a processor with another layout
    for source in recorded.int4.path, tmp_path / "f":
        with st.load(source) as model:
            assert_as(model, example, 5e-2)
