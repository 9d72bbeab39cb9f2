"""A caller captures slimtensor's work in a graph of their own."""

import contextlib

import numpy as np
import pytest
import torch
from cudasim import control
from support.cases import assert_close, cuda, cuda_graphs, cuda_ops
from support.gpu import CallersGraph, needs_cuda, needs_simulator, upload

import slimtensor as st
from slimtensor._ops.calling import call_op

pytestmark = needs_cuda


@pytest.fixture
def graph():
    with contextlib.closing(CallersGraph()) as made:
        yield made


def on_gpu(arrays):
    return [st.asarray(array).to("cuda") for array in arrays]


def scribble(stream):
    """Overwrites whatever the cache will give to the stream, and keeps it."""
    with st.cuda.stream(stream):
        sizes = [size for size in (128, 256, 384, 512, 1024, 2048, 4096) for _ in range(8)]
        return [st.empty(size, device="cuda").copy_(np.full(size, 7, np.float32)) for size in sizes]


@pytest.mark.parametrize(
    ("case", "options"),
    [(cuda.mlp, {}), (cuda.mlp, {"instances": 2}), (cuda.mlp, {"cuda_graphs": True}), (cuda_ops.ordinary, {})],
)
def test_a_warm_call_is_replayed_on_new_values(graph, case, options):
    example = case()
    inputs = on_gpu(example.arrays())
    borrowed = [st.from_dlpack(x) for x in inputs]  # which a call holds, behind an event
    with st.load(case.path, **options) as model:
        for _ in range(1 + 2 * bool(options)):
            model.run(borrowed)
        with graph.capture():
            for _ in range(1 + 2 * bool(options)):
                results = model.run(borrowed)
        st.empty_cache()
        others = scribble(graph.stream)
        arrays = [x[::-1].copy() for x in example.arrays()]
        for x, array in zip(inputs, arrays, strict=True):
            x.copy_(array)
        graph.replay()
        expected = torch.utils._pytree.tree_leaves(example.eager(*arrays))
        assert_close([result.numpy() for result in results], expected, 5e-3)
        assert all((other.numpy() == 7).all() for other in others)
        if options:
            assert_close([model.run(arrays)[0] for _ in range(3)], expected * 3)


def test_state_advances_with_each_replay_and_not_with_the_capture(graph):
    example = cuda.stateful()
    x, total = example.arrays()
    inputs = on_gpu([x, total])
    with st.load(cuda.stateful.path) as model:
        model(*inputs)
        with graph.capture():
            result, _ = model(*inputs)
        graph.replay()
        graph.replay()
        expected = [example.eager(x, total)[0] for _ in range(3)]
        assert_close([result.numpy(), inputs[1].numpy()], [expected[-1], sum(expected)])


def test_an_operand_that_the_caller_drops_stays_with_the_graph(graph):
    with st.cuda.stream(graph.stream):
        source = upload(torch.arange(128.0))
        source.to("int32")
    with graph.capture():
        result = source.to("int32")
    del source
    others = scribble(graph.stream)
    graph.replay()
    assert (result.numpy().tolist(), len(others)) == (list(range(128)), 56)


@needs_simulator
def test_its_memory_goes_when_the_graph_does():
    source = upload(torch.ones(8))
    source.to("int8")
    st.empty_cache()
    before = control.live()
    with contextlib.closing(CallersGraph()) as graph:
        with graph.capture():
            source.to("int8")
        st.empty_cache()
        assert control.live().bytes > before.bytes
    del graph
    st.empty_cache()
    assert control.live() == before


@pytest.mark.parametrize(
    ("case", "reason"), [(cuda_graphs.noisy, "draws random numbers"), (cuda_graphs.counting, "on the host")]
)
def test_what_a_graph_would_get_wrong_is_refused_and_leaves_the_capture_sound(graph, case, reason):
    (x,) = on_gpu(case().arrays())
    with st.load(case.path) as model:
        model(x)
        with graph.capture():
            with pytest.raises(st.UnsupportedError, match=f"cannot capture this call, because it .*{reason}"):
                model(x)
            with pytest.raises(st.UnsupportedError, match="cannot capture this call"):
                x.numpy()
            with pytest.raises(st.UnsupportedError, match="cannot capture this call"):
                call_op("aten::exponential", x)  # which the host serves
            result = x.clone()
        graph.replay()
        assert_close(result.numpy(), case().arrays()[0])
