"""load(..., cuda_graphs=True)."""

import contextlib
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from cudasim import control
from support.cases import assert_close, basic, cuda, cuda_graphs, cuda_ops, pte
from support.gpu import DEVICES, needs_cuda, needs_simulator, stall
from support.helpers import run_python
from torch.utils import _pytree as pytree

import slimtensor as st

pytestmark = [needs_cuda, pytest.mark.filterwarnings("error:.*runs without CUDA graphs")]
WARM_CALLS = 2  # one runs as usual, and one is captured


def on_gpu(tree, device="cuda"):
    return pytree.tree_map_only(np.ndarray, lambda array: st.asarray(array).to(device), tree)


def on_host(tree):
    return pytree.tree_map_only(st.Tensor, st.Tensor.numpy, tree)


@contextlib.contextmanager
def replaying(graphs=1):
    """On the simulator, the block must launch that many graphs, capture none, and do little else."""
    before = control.calls() if control.active() else None
    yield
    if before is not None:
        calls = control.calls() - before
        assert (calls["cudaGraphLaunch"], calls["cudaStreamBeginCapture"]) == (graphs, 0)
        queued = "cuLaunchKernel", "cudaMemcpy", "cudaMemset", "cublas"
        assert sum(count for name, count in calls.items() if name.startswith(queued)) <= 2 * graphs
        assert not [name for name in calls if "Synchronize" in name]


def warm(model, *inputs):
    for _ in range(WARM_CALLS):
        model(*on_gpu(inputs, model.device))
    return model


@pytest.mark.parametrize(
    ("case", "device"), [(cuda.mlp, device) for device in DEVICES] + [(cuda_ops.ordinary, "cuda:0")]
)
def test_a_warm_call_is_one_graph_and_its_results_last(case, device):
    example = case()
    calls = [[x * scale for x in example.arrays()] for scale in (0.5, -1)]
    with warm(st.load(case.path, device=device, cuda_graphs=True), *example.arrays()) as model:
        placed = on_gpu(calls, device)
        with replaying(2):
            results = [model(*inputs) for inputs in placed]
    assert_close(on_host(results), [example.eager(*inputs) for inputs in calls], 5e-3)


def test_a_folder(cli, tmp_path):
    cli("unpack", cuda.lookup.path, tmp_path / "made")
    with warm(st.load(tmp_path / "made", cuda_graphs=True), np.arange(3)) as model:
        ids = on_gpu(np.array([9, 2, 4]))
        with replaying():
            result = model(ids)
    assert_close(result.numpy(), cuda.lookup().eager(np.array([9, 2, 4])))


def test_an_executorch_program():
    pytest.importorskip("executorch")
    pytest.importorskip("executorch")  # a machine that only checks its GPU may lack it
    case = pte.method(pte.pair)
    with warm(st.load(pte.sample("cuda.pte"), name="pair", cuda_graphs=True), *case.arrays()) as model:
        before = control.active() and control.graph_launches()
        arrays = [-x for x in case.arrays()]
        assert_close(model(*arrays), case.eager(*arrays))
        assert not control.active() or control.graph_launches() == before + 1
    with pytest.raises(st.InputError, match="cuda_graphs is for a model on a GPU"):
        st.load(pte.sample("aoti.pte"), name="pair", cuda_graphs=True)


def test_state_and_changed_inputs_on_alternating_streams():
    example, streams = cuda.stateful(), [st.cuda.Stream(), st.cuda.Stream()]
    x, total = example.arrays()
    totals = on_gpu([total] * 5)
    with st.load(cuda.stateful.path, cuda_graphs=True) as model:
        results = []
        for index, each in enumerate(totals):
            with st.cuda.stream(streams[index % 2]):
                results.append(model(on_gpu(x), each))
        st.cuda.synchronize()
        expected = [example.eager(x, total) for _ in totals]
        assert_close(on_host(results), expected)
        assert_close(on_host(totals), [state for state, _ in expected])
        model(x, total)
        assert_close(total, example.eager(x, x)[0])


def test_calls_on_two_streams_do_not_share_the_graphs_memory_at_once():
    (x,), first, second = cuda.mlp().arrays(), st.cuda.Stream(), st.cuda.Stream()
    with warm(st.load(cuda.mlp.path, cuda_graphs=True), x) as model:
        inputs, results = on_gpu([x, -x]), []
        stall(first)
        for stream, each in zip((first, second), inputs, strict=True):
            with st.cuda.stream(stream):
                results.append(model(each))
        second.synchronize()
        first.synchronize()
        assert_close(on_host(results), [cuda.mlp().eager(x), cuda.mlp().eager(-x)])


def test_reset_keeps_the_graph_and_a_clone_has_its_own():
    x, total = cuda.stateful().arrays()
    example = cuda.stateful()
    expected = [example.eager(x, total)[0] for _ in range(WARM_CALLS + 3)]
    with warm(st.load(cuda.stateful.path, cuda_graphs=True), x, total) as model:
        clone = warm(model.clone(), x, total)
        model.reset()
        inputs = on_gpu([x, total])
        with replaying(2):
            results = [model(*inputs)[0], clone(*inputs)[0]]
    assert_close(on_host(results), [expected[0], expected[2 * WARM_CALLS]])
    with clone:
        assert_close(clone(x, total.copy())[0], example.eager(x, total)[0])


def test_update_weights_reaches_a_model_and_its_clone():
    example, ids = cuda.lookup(), np.arange(4)
    with warm(st.load(cuda.lookup.path, cuda_graphs=True), ids) as model, warm(model.clone(), ids) as clone:
        example.module.embed.weight.data = torch.randn(16, 32)
        model.update_weights({"embed.weight": example.module.embed.weight.data.numpy()})
        for each in (model, clone) * 3:
            assert_close(each(ids), example.eager(ids))


def test_a_large_input_is_changed_in_place_until_it_moves():
    example = cuda_graphs.step()
    x, cache = example.arrays()
    caches, expected = on_gpu([cache, cache]), [torch.zeros(cache.shape) for _ in range(2)]
    with st.load(cuda_graphs.step.path, cuda_graphs=True) as model, torch.no_grad():
        for index, which in enumerate([0, 0, 0, 1, 0, 1]):
            before = control.active() and control.blocks()["batch_copy"]
            results = model(on_gpu(x), caches[which])
            wanted = example.module(torch.from_numpy(x), expected[which])
            assert_close(on_host(results), tuple(tensor.numpy() for tensor in wanted))
            assert results[0].data_ptr == results[1].data_ptr
            if control.active():
                assert (control.blocks()["batch_copy"] - before > 32) == (index >= 3)
    assert_close(on_host(caches), [tensor.numpy() for tensor in expected])


def test_inputs_that_overlap_are_treated_as_with_no_graph():
    x, total = cuda.stateful().arrays()
    found = []
    for graphs in False, True:
        with warm(st.load(cuda.stateful.path, cuda_graphs=graphs), x, total) as model:
            both = on_gpu(x)
            found.append(on_host([model(both, both), both]))
    assert_close(*found)


@needs_simulator
def test_the_cache_is_bounded_and_does_not_thrash():
    example = cuda.lookup()
    with st.load(cuda.lookup.path, cuda_graphs=True) as model:
        warm(model, np.arange(1))  # loads the copying kernel
    st.empty_cache()
    before, calls = control.live(), control.calls()
    with st.load(cuda.lookup.path, cuda_graphs=True) as model:
        for count in [*range(1, 19)] * 3 + [18] * 8:
            assert_close(model(np.arange(count) % 16), example.eager(np.arange(count) % 16))
        assert (control.calls() - calls)["cudaStreamBeginCapture"] == 17
        assert control.live().graphs - before.graphs == 16
        ids = on_gpu(np.zeros(18, np.int64))
        with replaying():
            model(ids)
        del ids
    st.empty_cache()
    assert control.live() == before


def test_threads_that_capture_replay_and_wait_at_once():
    example = cuda.lookup()
    expected = {count: example.eager(np.arange(count)) for count in range(1, 7)}

    def work(count):
        with st.cuda.stream(st.cuda.Stream()):
            for _ in range(5):
                assert_close(model(np.arange(count)), expected[count])
                st.cuda.synchronize()

    with st.load(cuda.lookup.path, cuda_graphs=True, instances=3) as model, ThreadPoolExecutor(3) as pool:
        list(pool.map(work, [*expected] * 2))


@needs_simulator
def test_a_changed_switch_and_a_profile_are_not_hidden_by_a_graph():
    x, cache = on_gpu(cuda_graphs.step().arrays())
    with st.load(cuda_graphs.step.path, cuda_graphs=True) as model:

        def graphs_in_a_call():
            before = control.graph_launches()
            model(x, cache)
            return control.graph_launches() - before

        assert [graphs_in_a_call(), graphs_in_a_call()] == [0, 1]
        st.cuda.allow_tf32(False)
        assert [graphs_in_a_call(), graphs_in_a_call()] == [0, 1]
        assert st.abi.lib.slim_profile_start() == 0
        profiled = graphs_in_a_call()
        assert st.abi.lib.slim_profile_stop(st.abi.ffi.NULL, st.abi.ffi.NULL) == 0
        assert [profiled, graphs_in_a_call()] == [0, 1]


def calls_without_graphs(case, reason):
    with st.load(case.path, cuda_graphs=True) as model, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        results = [model(*case().arrays()) for _ in range(4)]
    assert [str(warning.message) for warning in caught] == [
        f"{case.path.name} runs without CUDA graphs, because it {reason}"
    ]
    return results


def test_random_numbers_are_not_frozen():
    results = calls_without_graphs(cuda_graphs.noisy, "draws random numbers, which a graph would repeat")
    assert len({result.tobytes() for result in results}) == len(results)


def test_a_model_that_waits_for_a_result_says_so():
    results = calls_without_graphs(cuda_graphs.counting, "reads a result of the GPU on the host")
    assert results[-1].tolist() == [[1], [3]]


def test_an_operator_in_python_runs_on_every_call(request):
    seen = []
    request.addfinalizer(lambda: st.register_op("tests::tally", None))
    st.register_op("tests::tally", lambda x: seen.append(x.shape))
    calls_without_graphs(cuda_graphs.calling_python, "calls tests::tally in Python")
    assert len(seen) == 4


@needs_simulator
@pytest.mark.parametrize("failing", ["allocation", "cudaStreamBeginCapture", "cudaGraphInstantiateWithFlags"])
def test_a_capture_that_fails_loses_no_call(failing, request):
    request.addfinalizer(control.reset)
    example = cuda.stateful()
    x, total = example.arrays()
    inputs, graphs = on_gpu([x, total]), control.live().graphs
    with st.load(cuda.stateful.path, cuda_graphs=True) as model:
        model(*inputs)
        with pytest.warns(match="could not be captured"):
            for _ in range(6):
                control.fail_call(failing, 1, control.OUT_OF_MEMORY if failing == "allocation" else 999)
                result = model(*inputs)[0]
        assert_close(result.numpy(), [example.eager(x, total)[0] for _ in range(7)][-1])
        assert control.live().graphs == graphs


def test_a_device_assert_in_a_graph(complaints):
    complaints.allow("index out of bounds")
    code = """
        with st.load(sys.argv[1], cuda_graphs=True) as model:
            try:
                for last in 1, 2, 3, 99:
                    model(np.array([1, last]))
            except st.DeviceError as error:
                print(last, error)
    """
    printed = run_python(code, cuda.lookup.path)
    assert printed.startswith("99") and "the process must restart" in printed


def test_a_model_on_the_cpu_is_refused():
    with pytest.raises(st.InputError, match="cuda_graphs is for a model on a GPU"):
        st.load(basic.mlp.path, cuda_graphs=True)
