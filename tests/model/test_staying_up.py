"""Bad calls, threads, forks, exits and failed allocations."""

import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest
import torch
from cudasim import control
from support.cases import assert_close, basic, cuda, packaging
from support.gpu import needs_simulator
from support.helpers import run_python

import slimtensor as st
from slimtensor._core.staging import staging
from slimtensor.abi import check, ffi, lib


@pytest.fixture
def threads():
    before = st.get_num_threads()
    yield st.set_num_threads
    st.set_num_threads(before)


@pytest.mark.parametrize("count", [1, 2, 5])
@pytest.mark.parametrize(("size", "bad"), [(1, [0]), (512, [0]), (512, [511]), (512, range(512))])
def test_an_index_out_of_range_is_an_error_and_the_next_call_is_right(threads, count, size, bad, capfd):
    threads(count)
    ids = np.arange(size)
    wrong = ids.copy()
    wrong[list(bad)] = 9000
    with st.load(basic.lookup.path) as model:
        capfd.readouterr()
        with pytest.raises(st.RunError, match=r"lookup\.pt2: index out of bounds: .* of size 9000$"):
            model(wrong)
        assert capfd.readouterr().err == ""
        assert_close(model(ids), basic.lookup().eager(ids))


def test_other_users_of_openmp_are_unaffected(threads):
    before = torch.get_num_threads()
    threads(before + 1)
    with st.load(basic.lookup.path) as model, pytest.raises(st.RunError):
        model(np.full(512, -9001))
    assert torch.get_num_threads() == before
    assert torch.ones(1 << 20).exp().log().round().sum() == 1 << 20


def test_an_empty_batch_is_an_error():
    with st.load(basic.lookup.path) as model, pytest.raises(st.InputError, match="at least 1"):
        model(np.arange(0))


@pytest.mark.parametrize("instances", [1, 3, 8])
def test_eight_threads_get_right_results_while_some_calls_fail(instances):
    example = basic.lookup()

    def call(step):
        if step % 4 == 0:
            with pytest.raises(st.RunError):
                model(np.full(300, 9000))
        return model(np.arange(1 + step))

    with st.load(basic.lookup.path, instances=instances) as model, ThreadPoolExecutor(8) as pool:
        results = list(pool.map(call, range(96)))
    assert_close(results, [example.eager(np.arange(1 + step)) for step in range(96)])


@pytest.fixture
def gated():
    """A model whose calls run gate() from inside, and a function that calls it."""
    models = []

    def load(gate, **options):
        st.register_op("tests::bump", lambda counter, step: gate() and None)
        st.register_op("tests::mix", lambda parts, *args, **kwargs: parts[0])
        models.append(st.load(packaging.custom.path, **options))
        return models[-1], lambda *_: models[-1](*packaging.custom().arrays())

    yield load
    for name in ("tests::bump", "tests::mix"):
        st.register_op(name, None)
    for model in models:
        model.close()


def test_calls_run_at_once_up_to_instances(gated):
    together, inside, most = threading.Barrier(4, timeout=60), [], []

    def gate():
        inside.append(1)
        place = together.wait()
        most.append(len(inside))
        inside.pop()
        if place == 0:
            raise KeyError

    _, call = gated(gate, instances=4)
    with ThreadPoolExecutor(8) as pool:
        failures = [future.exception() for future in [pool.submit(call) for _ in range(16)]]
    assert [type(failure) for failure in failures if failure] == [KeyError] * 4
    assert max(most) == 4
    failures.clear()


def test_close_waits_for_a_running_call(gated):
    entered, go_on = threading.Event(), threading.Event()
    model, call = gated(lambda: (entered.set(), go_on.wait(60)))
    with ThreadPoolExecutor(2) as pool:
        running = pool.submit(call)
        entered.wait(60)
        closing = pool.submit(model.close)
        waiting = wait([closing], 0.2).not_done
        go_on.set()
        assert waiting
        assert len(running.result()) == 3
        closing.result()
    with pytest.raises(st.RunError, match="is closed"):
        call()


def test_a_model_with_state_keeps_one_state():
    x, total = np.ones((8, 64), np.float32), np.zeros((8, 64), np.float32)
    with st.load(basic.stateful.path) as model, ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: model(x, total.copy()) and None, range(64)))
        assert_close(model.weights["memory"], basic.stateful().module.memory.numpy() + 64 * 8, 1e-3)


FORK = """
    import os, threading, warnings
    warnings.simplefilter("ignore", DeprecationWarning)

    def in_child(action):
        if os.fork() == 0:
            try:
                print(action(), flush=True)
            except st.RunError as error:
                print(error, flush=True)
            os._exit(0)
        assert os.wait()[1] == 0
"""


def test_a_forked_child_runs_its_parents_model():
    code = f"""{FORK}
    model, ids = st.load(sys.argv[1]), np.arange(2000)
    expected = model(ids)
    for _ in range(2):
        in_child(lambda: np.array_equal(model(ids), expected) and np.array_equal(st.load(sys.argv[1])(ids), expected))
        print(np.array_equal(model(ids), expected), flush=True)
    """
    assert run_python(code, basic.lookup.path, env={"OMP_NUM_THREADS": "2"}).split() == ["True"] * 4


def test_a_child_forked_during_a_call_gets_an_error():
    code = f"""{FORK}
    entered, go_on = threading.Event(), threading.Event()
    st.register_op("tests::bump", lambda *args: (entered.set(), go_on.wait()) and None)
    st.register_op("tests::mix", lambda parts, *args, **kwargs: parts[0])
    model, args = st.load(sys.argv[1]), (np.ones((5, 4), "f"), np.arange(3))
    threading.Thread(target=model, args=args).start()
    entered.wait()
    in_child(lambda: model(*args))
    go_on.set()
    """
    assert "when this process was forked; load it again" in run_python(code, packaging.custom.path)


def test_the_interpreter_exits_cleanly_with_everything_alive():
    code = """
        import threading, torch
        model, source = st.load(sys.argv[1]), np.arange(600)
        result = model(st.asarray(source))
        consumers = [torch.from_dlpack(result), np.from_dlpack(result), result.__dlpack__(), memoryview(result)]
        consumers += [torch.from_dlpack(st.asarray(source)), st.asarray(torch.ones(3)), consumers]
        called = threading.Event()

        def keep_calling():
            while True:
                model(source)
                called.set()

        threading.Thread(target=keep_calling, daemon=True).start()
        called.wait()
        print("done")
    """
    assert run_python(code, basic.lookup.path) == "done"


def test_models_with_one_file_name_never_mix_and_outlive_their_files(tmp_path):
    path, cases, models = tmp_path / "model.pt2", [basic.lookup, basic.mlp, packaging.appended] * 2, []
    for index, case in enumerate(cases):
        os.replace(shutil.copy(case.path, tmp_path / "new"), path)
        models.append(st.load(path))
        if index == 2:  # so that the later ones get the descriptors of closed ones
            models = [model.close() for model in models]
    path.unlink()
    for model, case in zip(models[3:], cases[3:], strict=True):
        with model:
            assert_close(model(*case().arrays()), case().eager(*case().arrays()))


def test_nothing_is_written_so_a_kill_leaves_nothing(tmp_path):
    code = """
        import os
        def written_files():
            links = [f"/proc/self/fd/{fd}" for fd in range(3, 64)]
            return [os.readlink(link) for link in links if os.path.exists(link) and os.lstat(link).st_mode & 0o200]

        def audit(event, args):
            if event == "open" and not isinstance(args[0], int) and args[2] & (os.O_WRONLY | os.O_RDWR):
                opened.append(args[0])

        os.chdir(sys.argv[1])
        opened = []
        sys.addaudithook(audit)
        models = [st.load(path) for path in sys.argv[2:]]
        models[0](np.arange(4))
        print(opened, {name.split()[0] for name in written_files()})
    """
    places = dict.fromkeys(["HOME", "TMPDIR", "XDG_CACHE_HOME"], str(tmp_path)) | {"PYTHONDONTWRITEBYTECODE": "1"}
    paths = [case.path for case in (basic.lookup, packaging.pickled, packaging.appended, packaging.blob)]
    assert run_python(code, tmp_path, *paths, env=places) == "[] set()"
    assert not list(tmp_path.iterdir())


def test_memory_stays_flat_over_100000_calls_and_500_loads():
    code = """
        import contextlib, os
        x, ids, damaged = np.ones((8, 16), "f"), np.array([9000]), open(sys.argv[1], "rb").read()[:-9]

        def cycle(loads, calls):
            for step in range(loads):
                with st.load(sys.argv[1 + (step % 10 == 0)]) as model:
                    for call in range(calls if step % 10 else 20):
                        with contextlib.suppress(st.InputError, st.RunError):
                            model(ids if step % 10 == 0 else x if call % 50 else x[1:])
                with contextlib.suppress(st.FormatError):
                    st.load(damaged) if step % 10 == 0 else None
            maps, resident = len(open("/proc/self/maps").readlines()), int(open("/proc/self/statm").read().split()[1])
            return st.memory_stats()[:2], len(os.listdir("/proc/self/fd")), maps, resident * os.sysconf("SC_PAGESIZE")

        before, after = cycle(50, 100), cycle(500, 225)
        assert after[:2] == before[:2] and after[2] <= before[2] + 4, (before, after)
        assert after[3] < before[3] + (2 << 20), (before, after)
    """
    assert run_python(code, basic.mlp.path, basic.lookup.path, env={"OMP_NUM_THREADS": "1"}) == ""


def whole_life(case, arrays):
    with st.load(case.path) as model:
        result = model(*arrays)
        model.update_weights(dict(model.weights))
    return result


def fail_each_in_turn(case, fail_nth):
    """fail_nth(n) arranges the failure, and returns a function that ends it and says whether it was reached."""
    example = case()
    expected = example.eager(*example.arrays())
    for nth in range(1, 1000):
        st.empty_cache()
        finish = fail_nth(nth)
        try:
            assert_close(whole_life(case, example.arrays()), expected, 1e-3)
        except st.OutOfMemoryError:
            assert finish()
        else:
            if not finish():
                return nth
    raise AssertionError("the allocations never end")


@pytest.mark.parametrize("case", [basic.vision_transformer, packaging.pickled, packaging.folded])
def test_failing_every_tensor_allocation_in_turn_leaks_nothing(case):
    blocks, left = {}, [0]

    @ffi.callback("void*(void*, size_t, int32_t)")
    def allocate(context, nbytes, index):
        left[0] -= 1
        if left[0] in (0, -1):  # and its second try
            return ffi.NULL
        block = ffi.new("char[]", nbytes + 64)
        address = -(-int(ffi.cast("uintptr_t", block)) // 64) * 64
        blocks[address] = block
        return ffi.cast("void*", address)

    @ffi.callback("void(void*, void*, size_t, int32_t)")
    def deallocate(context, data, nbytes, index):
        del blocks[int(ffi.cast("uintptr_t", data))]

    def fail_nth(nth):
        assert not blocks
        left[0] = nth
        return lambda: left[0] <= 0

    allocator = {"struct_size": ffi.sizeof("SlimAllocator"), "allocate": allocate, "deallocate": deallocate}
    check(lib.slim_register_allocator(0, ffi.new("SlimAllocator*", allocator)))
    try:
        assert fail_each_in_turn(case, fail_nth) > 5
    finally:
        check(lib.slim_register_allocator(0, ffi.NULL))


@needs_simulator
@pytest.mark.parametrize("case", [cuda.mlp, cuda.lookup])
def test_running_out_of_cuda_memory_at_every_step_leaks_nothing(case):
    whole_life(case, case().arrays())
    st.empty_cache()
    before = control.live()

    def fail_nth(nth):
        assert control.live() == before
        control.reset()
        control.fail_allocation(nth)
        return lambda: control.allocations() >= nth

    assert fail_each_in_turn(case, fail_nth) >= 2  # the weights and the call's tensors come from one pool
    for room in range(0, 3 << 20, 1 << 19):  # so that the second try fails too
        st.empty_cache()
        control.set_memory_limit(control.live_bytes(0) + room)
        try:
            whole_life(case, case().arrays())
        except st.OutOfMemoryError:
            assert room <= 2 << 20
    control.reset()
    st.empty_cache()
    assert control.live() == before


@needs_simulator
def test_failing_every_cuda_call_in_turn_leaks_no_memory():
    arrays = cuda.lookup().arrays()
    whole_life(cuda.lookup, arrays)
    st.empty_cache()
    control.reset()
    before = control.live()
    whole_life(cuda.lookup, arrays)
    releases = ("Free", "Destroy", "Unload", "GetLastError", "GetError", "GetDevice")
    calls = {name: count for name, count in control.calls().items() if not any(word in name for word in releases)}
    failures = 0
    for name, count in calls.items():
        for nth in range(1, min(count, 12) + 1):
            control.fail_call(name, nth)
            try:
                whole_life(cuda.lookup, arrays)
            except st.DeviceError:
                failures += 1
            control.reset()
            st.cuda.synchronize()
            st.empty_cache()
            assert control.live() == before, (name, nth)
    assert failures > 10


def test_what_a_killed_writer_left_is_removed_by_the_next(tmp_path):
    abandoned, other = tmp_path / f".slimtensor-{'0' * 16}", tmp_path / ".slimtensor-notes"
    (abandoned / "new").mkdir(parents=True)
    other.mkdir()
    with staging(str(tmp_path)) as in_use:
        for folder in tmp_path.iterdir():
            os.utime(folder, (0, 0))
        with staging(str(tmp_path)):
            assert not abandoned.exists()
            assert os.path.exists(os.path.dirname(in_use))
    assert list(tmp_path.iterdir()) == [other]
