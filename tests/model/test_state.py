"""Clones, resets, and models that share weights and state."""

import copy
import os
import pickle
import shutil
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.cases import assert_close, basic, cuda, loader, packaging, recorded
from support.cases import pte as programs
from support.cases import pte_edits as edits
from support.gpu import needs_cuda

import slimtensor as st
from slimtensor import pte
from slimtensor.abi import check, ffi, lib
from slimtensor.pte import schema
from slimtensor.pte.method import Method

HALVES = "prefill", "decode"


def steps(model, example, count=2):
    return [model(*example.arrays()) for _ in range(count)]


def eager_steps(make, count):
    example = make()
    return [example.eager(*example.arrays()) for _ in range(count)]


def accumulator(form):
    """How to load a method with state, and its case."""
    if form == "blob":
        return lambda: st.load(programs.sample("aoti.pte"), name="accumulate")
    file, weights = edits.with_entries("accumulate", programs.accumulate)
    return lambda: st.load(file, name="accumulate", weights=weights)


STATEFUL = {
    "pt2": lambda _: (lambda: st.load(basic.stateful.path), basic.stateful),
    "folder": lambda unpack: (lambda folder=unpack(basic.stateful.path): st.load(folder), basic.stateful),  # noqa: B008
    "blob": lambda _: (accumulator("blob"), lambda: programs.method(programs.accumulate)),
    "entries": lambda _: (accumulator("entries"), lambda: programs.method(programs.accumulate)),
    "cuda": lambda _: (lambda: st.load(cuda.stateful.path), cuda.stateful),
}


@pytest.fixture
def unpack(cli, tmp_path):
    def unpack(path, *options):
        cli("unpack", path, tmp_path / "made", *options)
        return tmp_path / "made"

    return unpack


@pytest.mark.parametrize("kind", [*list(STATEFUL)[:-1], pytest.param("cuda", marks=needs_cuda)])
def test_a_clone_goes_on_alone_from_the_present_state_and_a_reset_starts_again(kind, unpack):
    load, make = STATEFUL[kind](unpack)
    expected = eager_steps(make, 4)
    with load() as first:
        assert_close(steps(first, make()), expected[:2])
        clone = first.clone()
        assert_close(steps(first, make()), expected[2:])
        first.reset()
        assert_close(steps(first, make()), expected[:2])
    with clone:
        assert_close(steps(clone, make()), expected[2:])
        clone.reset()
        assert_close(steps(clone, make()), expected[:2])
    for action in first.clone, first.reset:
        with pytest.raises(st.RunError, match="is closed"):
            action()


@pytest.mark.parametrize(
    "case", [basic.lookup, packaging.appended, packaging.blob, packaging.pickled, packaging.folded, packaging.frozen]
)
def test_a_clone_needs_neither_its_original_nor_the_file(case, tmp_path):
    example, path = case(), shutil.copy(case.path, tmp_path)
    with st.load(path) as first:
        os.remove(path)
        second = first.clone()
    with second, second.clone() as third:
        assert_close(third(*example.arrays()), example.eager(*example.arrays()), 1e-3)


def test_a_clone_shares_weights_and_packed_copies_and_sees_updates():
    example = packaging.embedded()
    with st.load(packaging.embedded.path) as first:
        steps(first, example)
        before = st.memory_stats().allocated_bytes
        with first.clone() as second:
            steps(second, example)
            assert st.memory_stats().allocated_bytes - before <= sum(b.nbytes + 64 for b in example.module.buffers())
            assert pickle.dumps(second)
            for parameter in example.module.parameters():
                parameter.data.mul_(2)
            first.update_weights(dict(example.module.named_parameters()))
            assert_close(second(*example.arrays()), example.eager(*example.arrays()))
            with pytest.raises(st.UnsupportedError, match="have been updated"):
                pickle.dumps(second)


def test_a_reset_returns_to_the_state_that_was_given_at_load():
    with st.load(
        programs.sample("aoti.pte"), name="accumulate", weights={"total": np.ones((2, 3), np.float32)}
    ) as model:
        model(np.ones((2, 3), np.float32))
        model.reset()
        assert (model.weights["total"] == 1).all()


@pytest.mark.parametrize("mend", ["reset", "update"])
def test_state_that_a_failed_call_left_is_refused_until_it_is_mended(mend):
    example = recorded.fragile()
    x, ids, *rest = example.arrays()
    with st.load(recorded.fragile.path) as model, model.clone() as other:
        with pytest.raises(st.InputError):
            model(x[:1], ids, *rest)  # which runs nothing
        model(x, ids, *rest)
        with pytest.raises(st.RunError, match="index out of bounds"):
            model(x, ids + 9, *rest)
        with pytest.raises(st.RunError, match="in part; reset it"):
            pickle.dumps(model)
        model.update_weights({"seen": np.zeros(16, np.float32), "head.bias": example.module.head.bias.detach()})
        for refused in lambda: model(x, ids, *rest), model.clone:
            with pytest.raises(st.RunError, match="may have changed its state 'total' in part; reset it"):
                refused()
        model.reset() if mend == "reset" else model.update_weights({"total": np.zeros(16, np.float32)})
        assert_close([model(x, ids, *rest), other(x, ids, *rest)], [example.eager(x, ids, *rest)] * 2)


def test_state_that_a_failed_call_left_is_refused_to_all_who_share_it():
    models, (x, ids) = st.load_all(recorded.fragile_pair.path), recorded.fragile().arrays()[:2]
    with pytest.raises(st.RunError, match="index out of bounds"):
        models["add"](ids + 9)
    with pytest.raises(st.RunError, match="in part; reset it"):
        models["read"](x)
    models["read"].reset()
    assert_close(models["add"](ids), recorded.fragile_pair()["add"].eager(ids))


def take_turns(models, cases):
    for name in *HALVES, *HALVES, "decode":
        assert_close(models[name](*cases[name].arrays()), cases[name].eager(*cases[name].arrays()), 1e-3)


@pytest.mark.parametrize("unpacked", [False, True])
def test_prefill_and_decode_share_their_cache(unpacked, unpack):
    source = unpack(loader.prefill_and_decode.path, "--all") if unpacked else loader.prefill_and_decode.path
    cases, models = loader.prefill_and_decode(), st.load_all(source)
    take_turns(models, cases)
    clones, twins = st.clone_all(models), copy.deepcopy(cases)
    take_turns(models, cases)
    take_turns(clones, twins)
    models["decode"].update_weights({"shared.cache": np.zeros((32, 64), np.float32)})
    cases["decode"].module.shared.cache.zero_()
    take_turns(models, cases)
    clones["decode"].reset()
    take_turns(clones, loader.prefill_and_decode())
    for name in HALVES:
        with pytest.raises(st.InputError, match=rf"{name}.* shares state with .* load_all\(\).* own_state"):
            st.load(source, name=name)
        st.load(source, name=name, own_state=True).close()


def test_a_weight_of_two_models_is_held_once():
    def held(models):
        for name in *models, *models:
            models[name](*loader.prefill_and_decode()[name].arrays())
        return st.memory_stats().allocated_bytes

    alone = held({"prefill": st.load(loader.prefill_and_decode.path, name="prefill", own_state=True)})
    first_steps = 32 * 4  # each model keeps the values that reset() restores, unless they are zeros
    assert held(st.load_all(loader.prefill_and_decode.path)) == alone + first_steps


def test_c_loads_and_clones_the_models_of_a_folder_together(unpack):
    folder, found = unpack(loader.prefill_and_decode.path, "--all"), {}
    take = ffi.callback(
        "void(void*, const char*, SlimModel*)", lambda _, name, model: found.update({ffi.string(name): model})
    )
    path = ffi.new("char[]", os.fsencode(folder))
    source = ffi.new("SlimModelSource*", {"struct_size": ffi.sizeof("SlimModelSource"), "folder": path})
    check(lib.slim_model_create_all(source, take, ffi.NULL))
    clones = ffi.new("SlimModel*[2]")
    check(lib.slim_model_clone_all([found[b"prefill"], found[b"decode"]], 2, clones))

    def total(model):
        result = ffi.new("AtenTensorHandle*")
        check(lib.slim_model_read_weight(model, b"shared.steps", result))
        return st.Tensor.from_handle(result[0]).numpy()[0]

    x, out = st.asarray(np.ones((32, 64), np.float32)), ffi.new("AtenTensorHandle*")
    check(lib.slim_model_run(clones[0], [x.handle], 1, out, 1))
    lib.slim_tensor_delete(out[0])
    assert [total(model) for model in (*clones, *found.values())] == [4, 4, 3, 3]
    check(lib.slim_model_reset(clones[1]))
    assert total(clones[0]) == 3
    assert lib.slim_model_open(os.fsencode(folder), 1, -1, clones + 0) != 0
    assert b"'prefill', 'decode'" in ffi.string(lib.slim_last_error())
    for model in (*clones, *found.values()):
        lib.slim_model_delete(model)


def test_weights_that_c_gives_a_load_replace_the_models_own_or_are_refused(unpack):
    path, model = ffi.new("char[]", os.fsencode(unpack(recorded.fragile.path))), ffi.new("SlimModel**")
    values, result = st.asarray(np.arange(16, dtype=np.float32)), ffi.new("AtenTensorHandle*")

    def create(name):
        weights = ffi.new("SlimNamedTensor[]", [(text := ffi.new("char[]", name), values.handle)])
        fields = {"struct_size": ffi.sizeof("SlimModelSource"), "folder": path, "weights": weights, "num_weights": 1}
        check(lib.slim_model_create(ffi.new("SlimModelSource*", fields), model))
        return text

    with pytest.raises(st.InputError, match="no weight named 'totals'"):
        create(b"totals")
    for name in map(create, [b"total", b"head.bias"]):
        check(lib.slim_model_reset(model[0]))
        check(lib.slim_model_read_weight(model[0], name, result))
        lib.slim_model_delete(model[0])
        assert st.Tensor.from_handle(result[0]).numpy().tolist() == list(range(16))


def test_no_sharer_sees_half_an_update():
    example = packaging.embedded()
    versions = [
        {name: np.full(value.shape, fill, np.float32) for name, value in example.module.named_parameters()}
        for fill in (0.1, 0.2)
    ]
    with st.load(packaging.embedded.path) as first, ThreadPoolExecutor(3) as pool:
        allowed = [first.update_weights(version) or first(*example.arrays()).tobytes() for version in versions]

        def watch():
            return {first.clone()(*example.arrays()).tobytes() for _ in range(60)}

        watchers = [pool.submit(watch) for _ in range(3)]
        while not all(watcher.done() for watcher in watchers):
            first.update_weights(versions[0])
            versions.reverse()
        assert set().union(*(watcher.result() for watcher in watchers)) <= set(allowed)


# ---- ExecuTorch


def twice(file, name):
    """The program with a method that is there a second time, as "again"."""
    plan = copy.copy(file.method(name))
    plan.name = "again"
    file.program.execution_plan.append(plan)
    return file


@pytest.mark.parametrize("form", ["blob", "entries"])
def test_methods_share_state_also_after_an_update(form):
    if form == "blob":
        file, weights = pte.PTEFile.open(programs.sample("aoti.pte")), programs.sample("aoti.ptd")
    else:
        file, weights = edits.with_entries("accumulate", programs.accumulate)
    file.program.execution_plan[:] = [file.method("accumulate")]
    models, x = st.load_all(twice(file, "accumulate"), weights=weights), np.ones((2, 3), np.float32)
    models["accumulate"].update_weights({"total": 0 * x})
    for name in "accumulate", "again", "accumulate":
        models[name](x)
    assert (models["again"].weights["total"] == 3).all()
    with pytest.raises(st.InputError, match="shares state with again"):
        st.load(file, name="accumulate", weights=weights)


def counter():
    """A method with no delegate, which returns its state and then replaces it."""
    named = schema.ExtraTensorInfo(fully_qualified_name="last")
    values = [edits.tensor(2), edits.tensor(2, at=64, extra_tensor_info=named), False, edits.tensor(2), edits.tensor(2)]
    values[2] = schema.Bool(False)
    calls = [schema.KernelCall(0, [1, 3, 3]), schema.KernelCall(1, [1, 0, 2, 4])]
    return edits.program(edits.plan(values, [0], [3], calls, [edits.D2H, schema.Operator("aten::copy_")]))


def test_state_outside_delegates_is_shared_cloned_and_reset():
    def swap(model, value):
        return model(np.full(2, value, np.float32))[0][0]

    models = st.load_all(twice(counter(), "forward"))
    assert [swap(models["forward"], 1), swap(models["again"], 2)] == [0, 1]
    clones = st.clone_all(models)
    assert [swap(clones["again"], 3), swap(clones["forward"], 4), swap(models["forward"], 5)] == [2, 3, 2]
    clones["again"].reset()
    assert [swap(clones["forward"], 6), swap(models["again"], 7)] == [0, 5]


def test_a_method_that_fails_between_its_steps_is_refused_until_a_reset(monkeypatch):
    file, x = counter(), np.ones(2, np.float32)
    instructions = file.method("forward").chains[0].instructions
    instructions.append(instructions[0])
    models, execute, steps_left = st.load_all(twice(file, "forward")), Method._execute, [None, None]

    def fail_the_last(*arguments):
        steps_left.pop()
        return execute(*arguments)

    with monkeypatch.context() as patch, pytest.raises(IndexError):
        patch.setattr(Method, "_execute", fail_the_last)
        models["forward"](x)
    for model in models.values():
        with pytest.raises(st.RunError, match="in part; reset it"):
            model(x)
    models["forward"].reset()
    assert [model(x * 2)[0][0] for model in models.values()] == [2, 2]


def test_a_method_that_cannot_run_does_not_keep_the_others_from_loading():
    file = twice(counter(), "forward")
    file.method("again").operators = [edits.D2H, schema.Operator("aten::mul", "out")]
    with pytest.warns(match="again is left out: .*aten::mul"):
        assert list(pte.load_methods(file)) == ["forward"]


def test_an_off_graph_cache_is_named_and_no_file_is_asked_for():
    file, weights = edits.with_entries("accumulate", programs.accumulate)
    (data,) = (file.program.backend_delegate_data[item.processed.index] for item in file.method("accumulate").delegates)
    name = b"__et_offgraph_kv_layer_0_k"
    data.data = bytes(data.data).replace(b"\5\0\0\0total", bytes([len(name), 0, 0, 0]) + name)
    with pytest.raises(st.UnsupportedError, match="off-graph key-value cache") as error:
        st.load(file, name="accumulate", weights=weights)
    assert ".ptd" not in str(error.value)


def test_another_scalar_than_the_recorded_one_is_refused():
    with st.load(programs.sample("aoti.pte"), name="mutate") as model:
        assert model(np.zeros(4, np.float16), np.int64(3)).tolist() == [3] * 4
        with pytest.raises(st.InputError, match="baked in as 3, got 4"):
            model(np.zeros(4, np.float16), 4)


def test_a_neighbours_weights_are_refused(tmp_path):
    file, weights = edits.with_entries("accumulate", programs.accumulate)
    file.program.execution_plan[:] = [file.method("accumulate")]
    (tmp_path / "m.pte").write_bytes(bytes(pte.serialize_pte_binary(file)))
    (tmp_path / "other.ptd").write_bytes(bytes(pte.serialize_ptd_binary(weights)))
    with pytest.raises(st.InputError, match=r"m\.ptd is missing\. other\.ptd .* may be another program's"):
        st.load(tmp_path / "m.pte")
    st.load(tmp_path / "m.pte", weights=tmp_path / "other.ptd").close()
    for name in "aoti_cuda_blob.ptd", "m.ptd":
        (tmp_path / "other.ptd").rename(tmp_path / name)
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            st.load(tmp_path / "m.pte").close()
        (tmp_path / name).rename(tmp_path / "other.ptd")
    for entry in weights.named_data.values():
        entry.data = bytes(len(entry.data))
    (tmp_path / "third.ptd").write_bytes(bytes(pte.serialize_ptd_binary(weights)))
    with pytest.raises(st.InputError, match=r"different data in other\.ptd and in third\.ptd"):
        st.load(tmp_path / "m.pte")


def test_the_instruction_set_of_a_programs_library_is_checked(cli):
    (report,) = cli.json("inspect", programs.sample("aoti.pte"), "--name", "pair")["models"]
    assert report["isa"] == {"avx512": ["AVX512"], "avx2": ["AVX2"]}.get(
        os.environ.get("SLIMTENSOR_CPU_ISA") or ffi.string(lib.slim_cpu_isa()).decode().partition("_")[0], []
    )
