"""Forks, threads, files that change, and limits."""

import os
import shutil
import threading

import numpy as np
import pytest
from support.cases import assert_close, basic, recorded, stock
from support.helpers import run_python

import slimtensor as st

X = np.ones((2, 1024), np.float32)


def test_a_child_is_not_left_a_lock_that_another_thread_held():
    code = """
        import os, signal, threading, time
        x, statuses = np.ones((64, 1024), np.float32), []

        def busy(clone):
            clone(x), st.manual_seed(0), st.register_op("tests::any", None), clone.clone().close(), clone(x[:1])

        for attempt in range(40):
            model = st.load(sys.argv[1], precision="int8")
            thread = threading.Thread(target=busy, args=(model.clone(),))
            thread.start()
            time.sleep(0.0004 * attempt)
            if not (pid := os.fork()):
                signal.alarm(20)
                model(x), st.manual_seed(0), st.register_op("tests::any", None), model(x[:1])
                os._exit(0)
            statuses.append(os.waitpid(pid, 0)[1])
            thread.join()
        print(set(statuses))
    """
    assert run_python(code, stock.wide.path) == "{0}"


def test_a_call_during_which_its_file_is_overwritten_is_right_or_an_error(tmp_path):
    code = """
        import shutil, threading, time
        x, outcomes = np.ones((2, 1024), np.float32), set()
        for attempt in range(8):
            model = st.load(shutil.copy(*sys.argv[1:]))
            right, copying = model(x[:1])[0], threading.Timer(0.001 * attempt, shutil.copy, sys.argv[1:])
            copying.start()
            while copying.is_alive():
                try:
                    outcomes.add(np.array_equal(model(x[:1])[0], right))
                except st.RunError as error:
                    outcomes.add("overwritten" in str(error))
        print(outcomes)
    """
    assert run_python(code, stock.wide.path, tmp_path) == "{True}"


def test_an_update_outlasts_a_touch_and_the_same_bytes_again(tmp_path):
    with st.load(path := shutil.copy(stock.wide.path, tmp_path)) as model:
        model.update_weights({"a.weight": model.weights["a.weight"] * 2})
        expected = model(X)[0]
        os.utime(path)
        assert_close(model(X)[0], expected, 1e-5)
        shutil.copy(stock.wide.path, path)
        assert_close(model(X)[0], expected, 1e-5)
        assert_close(model.weights["a.weight"], 2 * stock.wide().module.a.weight.detach().numpy(), 0)


def test_models_that_share_state_take_turns():
    models = st.load_all(recorded.writer_and_reader.path)
    x = np.ones((4, 64), np.float32)

    def write():
        for _ in range(3000):
            models["write"](x)

    thread = threading.Thread(target=write)
    thread.start()
    while thread.is_alive():  # every row of the memory grows alike, so a call that saw half a write would show it
        seen = models["read"](x)
        assert (seen == seen[0, 0]).all()


def test_no_memory_is_one_error():
    code = """
        import resource
        st.set_num_threads(1)
        st.load(sys.argv[1]).close()
        found = set()
        for spare in range(0, 80, 2):
            used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
            resource.setrlimit(resource.RLIMIT_AS, (used + (spare << 20), -1))
            try:
                st.load(sys.argv[1]).close()
            except Exception as error:
                found.add(type(error).__name__)
            resource.setrlimit(resource.RLIMIT_AS, (-1, -1))
        print(found)
    """
    assert run_python(code, stock.wide.path) == "{'OutOfMemoryError'}"


def test_unpack_keeps_the_folder_that_exists(cli, tmp_path):
    (folder := tmp_path / "private").mkdir(0o700)
    before = folder.stat()
    cli("unpack", basic.mlp.path, folder)
    assert (folder.stat().st_ino, folder.stat().st_mode) == (before.st_ino, before.st_mode)
    assert not [path for path in (*folder.iterdir(), *tmp_path.iterdir()) if path.name.startswith(".")]
    st.load(folder).close()


@pytest.mark.parametrize("name", ["out.npz", "out.npy"])
def test_an_output_that_cannot_be_written_leaves_the_old_file(name, tmp_path):
    np.save(tmp_path / "x.npy", *basic.mlp().arrays())
    (tmp_path / name).write_bytes(b"old")
    code = """
        import resource
        from slimtensor._cli import arrays, main
        write = arrays.write
        arrays.write = lambda *given: (resource.setrlimit(resource.RLIMIT_FSIZE, (50, -1)), write(*given))
        print(main(sys.argv[1:]))
    """
    assert run_python(code, "run", basic.mlp.path, tmp_path / "x.npy", "-o", tmp_path / name) == "1"
    assert ((tmp_path / name).read_bytes(), sorted(os.listdir(tmp_path))) == (b"old", [name, "x.npy"])
