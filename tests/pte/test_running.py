"""Running the methods of a .pte on the CPU, against eager mode."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from support.cases import assert_close
from support.cases import pte as cases
from support.cases import pte_edits as edits
from support.cases.pte import method, sample
from support.cases.pte_edits import tensor
from support.helpers import mapped_models, open_descriptors, run_python

import slimtensor as st
from slimtensor import pte
from slimtensor.pte import payload
from slimtensor.pte import schema as s


def load(name, source=None, **options):
    if source is not None:
        options.setdefault("weights", sample("aoti.ptd"))
    return st.load(sample("aoti.pte") if source is None else source, name=name, **options)


@pytest.mark.parametrize("form", ["path", "bytes", "bundle", "object"])
def test_a_method_is_a_model(form):
    case, path = method(cases.pair), sample("aoti.pte")
    source = {"path": None, "bytes": path.read_bytes(), "bundle": sample("aoti.bpte"), "object": pte.PTEFile.open(path)}
    with load("pair", source[form], instances=2) as model:
        assert (model.device, list(map(str, model.inputs))) == ("cpu", ["float32[2, 8]", "float32[2, 4]"])
        assert_close(model(*case.arrays()), case.eager(*case.arrays()))
        torch.testing.assert_close(model(*case.args), case.module(*case.args))
        with pytest.raises(st.InputError, match=r"input 1 of .*:pair: expected float32\[2, 4\], got float32\[2, 8\]"):
            model(case.arrays()[0], case.arrays()[0])


def test_running_needs_no_torch_and_leaves_nothing():
    code = """
        with st.load(sys.argv[1], name="accumulate") as model:
            print(model(np.ones((2, 3), np.float32)).shape, [name for name in sys.modules if "torch" in name])
    """
    assert run_python(code, sample("aoti.pte")) == "(2, 3) []"
    before = mapped_models(), open_descriptors()
    model = load("pair")
    model.close()
    model.close()
    assert (mapped_models(), open_descriptors()) == before
    with pytest.raises(st.RunError, match="is closed"):
        model(*method(cases.pair).arrays())


def test_state_is_kept_for_each_load():
    case = method(cases.accumulate)
    with load("accumulate") as model, load("accumulate") as other:
        expected = [case.eager(*case.arrays()) for _ in range(3)]
        assert_close([model(*case.arrays()) for _ in range(3)], expected)
        assert_close(other(*case.arrays()), expected[0])
    with pytest.raises(st.UnsupportedError, match="cannot have 2 instances"):
        load("accumulate", instances=2)


def test_dynamic_shapes_and_dim_order():
    case, random = method(cases.dynamic), np.random.default_rng(0)

    def inputs(*shape):
        return random.normal(size=shape).astype("f4"), random.normal(size=(shape[0], 1, 1)).astype("f4")

    with load("dynamic") as model:
        assert (model.inputs[0].shape, model.inputs[0].stride) == ((st.Dim("?", 1, 16), 4, 2, 5), (40, 1, 20, 4))
        for arrays in inputs(2, 4, 2, 5), inputs(16, 4, 2, 5), [x.numpy() for x in case.args]:
            assert_close(model(*arrays), case.eager(*arrays))
        wrong = {"at most 16": inputs(17, 4, 2, 5), r"got float32\[3, 3": inputs(3, 3, 2, 5)}
        for message, arrays in wrong.items():
            with pytest.raises(st.InputError, match=message):
                model(*arrays)


@pytest.mark.parametrize(("first", "second"), [(9, 2), (2, 9), (1, 2), (2, 1)])
def test_dynamic_sizes_must_agree(first, second):
    with load("dynamic") as model:
        with pytest.raises(st.InputError, match=f"expected size {second}=={first}"):
            model(np.ones((first, 4, 2, 5)), np.ones((second, 1, 1)))
        arrays = np.ones((first, 4, 2, 5), "f4"), np.ones((first, 1, 1), "f4")
        assert_close(model(*arrays), method(cases.dynamic).eager(*arrays))


def test_a_changed_input_reaches_the_caller():
    x = np.float16([[1, 9], [2, 9], [3, 9], [4, 9]])
    with load("mutate") as model:
        assert model(x[:, 0], 3).tolist() == [6, 9, 12, 15]
        assert [result.tolist() for result in model.run([x[:, 0]])] == [[9, 12, 15, 18]]
        assert x.T.tolist() == [[3, 4, 5, 6], [9, 9, 9, 9]]
        for unreachable in np.ones(4, np.float32), np.broadcast_to(np.float16(1), 4):
            with pytest.raises(st.InputError, match="since the model changes it"):
                model(unreachable, 3)
        for wrong in np.ones(5, np.float16), np.ones(4, np.int16), np.ones((4, 1), np.float16):
            with pytest.raises(st.InputError, match=r"input 0 of aoti.pte:mutate: expected float16\[4\], got"):
                model(wrong, 3)


@pytest.mark.parametrize("file", ["aoti.pte", "portable.pte"])
def test_constant_methods(file):
    def call(name):
        with st.load(sample(file), name=name) as model:
            return model()

    assert [call("get_length"), call("get_name"), call("get_mix")] == [128, "tiny", (0.5, True)]
    with st.load(sample(file), name="get_table") as model:
        model()[...] = -1
        assert model().tolist() == cases.CONSTANTS["get_table"].tolist()


def test_constants_honour_their_dim_order():
    data = np.arange(6, dtype=np.float32)
    external = s.ExtraTensorInfo(fully_qualified_name="w", location=s.TensorDataLocation.EXTERNAL)
    values = [tensor(2, 3, dim_order=[1, 0], data_buffer_idx=1), tensor(2, 3, extra_tensor_info=external)]
    file = edits.program(edits.plan(values, [], [0, 1], []), constants=[data.tobytes()])
    entry = pte.DataEntry(data.tobytes(), pte.TensorLayout(s.ScalarType.FLOAT, [2, 3], [1, 0]))
    with st.load(file, weights=pte.PTDFile({"w": entry})) as model:
        assert [(x.tolist(), x.strides) for x in model()] == [([[0, 2, 4], [1, 3, 5]], s) for s in ((4, 8), (12, 4))]
    entry.layout.sizes = [3, 2]
    with pytest.raises(st.InputError, match=r"'w' is float32\[3, 2\], but must be float32\[2, 3\]"):
        st.load(file, weights=pte.PTDFile({"w": entry}))


def two_calls(stateful):
    """pair(x, pair(x, y).sum), where y is an input, or is state that then takes the result."""
    y = tensor(2, 4, at=0, data_buffer_idx=int(stateful))
    values = [tensor(2, 8), y, tensor(2, 4), tensor(2), tensor(2, 4, at=64), tensor(2, 4), tensor(2), s.Bool(False)]
    calls = [s.DelegateCall(0, [0, 1, 2, 3]), s.KernelCall(0, [2, 4, 4]), s.DelegateCall(0, [0, 4, 5, 6])]
    calls += [s.KernelCall(1, [1, 5, 7, 1])] * stateful
    operators = [edits.H2D, s.Operator("aten::copy_")]
    file = edits.with_method("pair", edits.plan(values, [0] if stateful else [0, 1], [5, 1], calls, operators))
    file.mutable_data = [s.Buffer(b""), s.Buffer(np.full(8, 2, np.float32).tobytes())]
    return file


def test_several_delegates_from_several_threads():
    case = method(cases.pair)
    calls = [(x * scale, y) for x, y in [case.arrays()] for scale in range(40)]
    with load(None, two_calls(False), instances=3) as model, ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda call: model(*call), calls))
        assert_close(model(*(x.astype(np.float64) for x in calls[1])), results[1])
    assert_close(results, [(case.eager(x, case.eager(x, y)["sum"])["sum"], y) for x, y in calls])
    assert not np.shares_memory(results[0][1], calls[0][1])


def test_weights_are_replaced_in_every_delegate():
    case = method(cases.pair)
    x, y = case.arrays()
    with load(None, two_calls(False)) as model:
        for factor in 2, -3:
            weight = case.module.layers[0].weight.detach().mul_(factor).numpy()
            model.update_weights({"layers.0.weight": weight})
            assert_close(model.weights["layers.0.weight"], weight)
            assert_close(model(x, y)[0], case.eager(x, case.eager(x, y)["sum"])["sum"])
        with pytest.raises(st.InputError, match="no weight named 'absent'"):
            model.update_weights({"absent": weight})


def test_state_in_planned_memory():
    case, state = method(cases.pair), np.full((2, 4), 2, np.float32)
    x = case.arrays()[0]
    with load(None, two_calls(True)) as model:
        for result in [model(x) for _ in range(3)]:
            state = case.eager(x, case.eager(x, state)["sum"])["sum"]
            assert_close(result, (state, state))
    with pytest.raises(st.UnsupportedError, match="keeps state in value 1"):
        load(None, two_calls(True), instances=2)


@pytest.mark.parametrize("form", ["empty", "entries", "variants"])
def test_the_other_payload_formats(form):
    if form == "empty":
        file = pte.PTEFile.open(sample("aoti.pte"))
        library, blob = pte.method_meta(file, "pair").keys
        file.named_data["pair_so_blob"] = file.named_data.pop(library)
        weights = pte.PTDFile({"pair_weights_blob": pte.PTDFile.open(sample("aoti.ptd")).named_data[blob]})
        edits.set_payload(file, "pair", b"")
    else:
        file, weights = edits.with_entries("pair", cases.pair, form == "variants")
    case = method(cases.pair)
    with load("pair", bytes(pte.serialize_pte_binary(file)), weights=weights) as model:
        assert_close(model(*case.arrays()), case.eager(*case.arrays()))


def test_a_moved_map_shares_storage_by_key():
    file, weights = edits.with_entries("accumulate", cases.accumulate)
    case, data = method(cases.accumulate), pte.NamedDataMap(weights)
    expected = [case.eager(*case.arrays()) for _ in range(2)]
    for given, wanted in (data.to("cpu"), expected), (data, expected[:1] * 2):
        with load("accumulate", file, weights=given) as first, load("accumulate", file, weights=given) as second:
            assert_close([first(*case.arrays()), second(*case.arrays())], wanted)


def test_all_methods_at_once():
    models = pte.load_methods(sample("aoti.pte"))
    assert (len(models), models["get_length"]()) == (8, 128)


def test_a_damaged_payload_is_refused():
    file, weights = edits.with_entries("accumulate", cases.accumulate)
    whole = bytes(payload.data_of(file, file.method("accumulate").delegates[0]))
    for length in range(9, len(whole)):
        with pytest.raises(st.FormatError, match="its data ends at byte"):
            payload.parse(memoryview(whole[:length]), "accumulate")
    edits.set_payload(file, "accumulate", whole[:-8] + (1000).to_bytes(8, "little"))
    with pytest.raises(st.FormatError, match=r"the weight 'total': .* outside a buffer of 88 bytes"):
        load("accumulate", file, weights=weights)
    weights.named_data["key:scale"].data = b"short"
    with pytest.raises(st.FormatError, match="has 76 bytes, but the named data 'key:scale' has 5"):
        load("accumulate", file, weights=weights)


def test_a_damaged_library_is_not_run():
    file = pte.PTEFile.open(sample("aoti.pte"))
    entry = file.named_data[pte.method_meta(file, "pair").keys[0]]
    entry.data = bytearray(entry.data)
    entry.data[len(entry.data) // 2] ^= 1
    with pytest.raises(st.FormatError, match=r"the library '\w+_so_blob' is damaged"):
        load("pair", file)


def test_the_variant_suits_the_gpu():
    variants = [(80, 0, 0, "a"), (86, 0, 0, "b"), (100, 0, 0, "c"), (80, 80, 1, "ptx")]
    found = payload.parse(memoryview(edits.entries_payload(variants, [])), "forward")
    assert [found.library_for(sm) for sm in (80, 86, 89, 90, 100, 120)] == ["a", "b", "b", "ptx", "c", "ptx"]
    with pytest.raises(st.UnsupportedError, match="sm_100, sm_80, and the GPU is sm_75"):
        found.library_for(75)


def test_weights_are_looked_for_beside_the_program(tmp_path):
    path = shutil.copy(sample("aoti.pte"), tmp_path / "m.pte")
    (tmp_path / "a_damaged.ptd").write_bytes(b"junk")
    with pytest.raises(st.InputError, match=r"lacks '\w+_weights_blob', which m.pte:pair needs; give its .ptd"):
        st.load(path, name="pair")
    shutil.copy(sample("aoti.ptd"), tmp_path / "aoti_cpu_blob.ptd")
    case = method(cases.pair)
    with st.load(path, name="pair") as model:
        assert_close(model(*case.arrays()), case.eager(*case.arrays()))
    with pytest.raises(st.InputError, match="lacks"):
        st.load(path, name="pair", weights=[sample("external.ptd")])


def test_what_cannot_run_is_named():
    with pytest.raises(st.UnsupportedError, match=r"portable.pte:pair: .* needs .*aten::addmm.out, aten::relu.out"):
        st.load(sample("portable.pte"), name="pair")
    other = edits.plan([], [], [], [s.DelegateCall(0, [])], delegates=[edits.delegate("XnnpackBackend")])
    with pytest.raises(st.UnsupportedError, match="needs XnnpackBackend"):
        st.load(edits.program(other, [b"graph"]))
    for name, message in (None, "name a method"), ("nope", "there is no method 'nope'"):
        with pytest.raises(st.InputError, match=f"{message}; the program has 'accumulate', 'dynamic'"):
            load(name)
    with pytest.raises(st.DeviceError, match="compiled for cpu, and cannot run on cuda"):
        load("pair", device="cuda")
    with pytest.raises(st.FormatError, match=r"it is a \.ptd file"):
        st.load(sample("aoti.ptd"))


def test_a_size_of_1_has_the_rule_of_a_stock_package():
    case, ones = method(cases.second), lambda *shape: np.ones(shape, np.float32)
    with st.load(sample("second.pte")) as model:
        assert_close(model(*case.arrays()), case.eager(*case.arrays()))
        with pytest.raises(st.InputError, match=r"dimension 1 at least 2.* bounds=\{\(1, 1\): \(1, 64\)\}"):
            model(ones(2, 4), ones(4, 1))
        with pytest.raises(st.InputError, match="goes out of bounds where the first size of input 0 is 1"):
            model(ones(1, 4), ones(4, 2))
    with st.load(sample("second.pte"), bounds={(1, 1): (1, 64)}) as model:
        assert model.inputs[1].shape[1] == ("?", 1, 64)


def test_its_kernels_get_only_the_threads_that_any_has_room_for(cli, tmp_path):
    cli("unpack", sample("second.pte"), tmp_path)
    assert "\nteam 2 \n" in (tmp_path / "manifest.txt").read_text()


@pytest.mark.parametrize("padding", [0, 9 << 20], ids=["small", "large"])
def test_writing_an_open_file_to_its_own_path_works_or_is_an_error(padding, tmp_path):
    file = pte.PTEFile.open(sample("aoti.pte"))
    file.named_data["padding"] = pte.DataEntry(bytes(padding))
    file.save(tmp_path / "m.pte")
    code = """
        file = st.pte.PTEFile.open(sys.argv[1])
        before = st.pte.serialize_pte_binary(file)
        whole = bytes(before)
        for serialize in lambda: st.pte.serialize_pte_binary(file), lambda: before:
            try:
                with open(sys.argv[1], "wb") as out:
                    serialize().write_to(out)
                print(open(sys.argv[1], "rb").read() == whole == bytes(serialize()))
            except st.FormatError as error:
                print("save() can replace" in str(error) and "refused")
    """
    assert run_python(code, tmp_path / "m.pte").split() == ["refused" if padding else "True"] * 2
