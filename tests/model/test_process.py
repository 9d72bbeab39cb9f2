"""Forks, threads, files that change, and limits."""

import os
import re
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest
from support.cases import assert_close, basic, recorded, stock
from support.helpers import run_python

import slimtensor as st
from slimtensor._core import native, profiling
from slimtensor._formats.pt2.package import Package
from slimtensor._runner import checking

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
        import pathlib, shutil, threading, time
        x, outcomes = np.ones((1, 1024), np.float32), set()
        other = (np.frombuffer(open(sys.argv[1], "rb").read(), np.uint8) ^ 1).tobytes()

        def outcome():
            try:
                return np.array_equal(model(x)[0], right)
            except st.RunError as error:
                return "overwritten" if "overwritten" in str(error) else str(error)

        for attempt in range(8):
            model = st.load(path := pathlib.Path(shutil.copy(*sys.argv[1:])))
            right, writing = model(x)[0], threading.Timer(0.001 * attempt, path.write_bytes, [other])
            outcomes.add(outcome())
            writing.start()
            while writing.is_alive():
                outcomes.add(outcome())
            assert outcome() == "overwritten"
        print(outcomes - {"overwritten"})
    """
    assert run_python(code, stock.wide.path, tmp_path) == "{True}"


def test_a_large_weight_that_programs_share_is_read_in_the_file(tmp_path):
    cases, path = recorded.large_pair(), Path(shutil.copy(recorded.large_pair.path, tmp_path))
    ids, before = cases["add"].arrays(), st.memory_stats().allocated_bytes
    models, others = st.load_all(path), st.load_all(path)
    for name in "add", "read", "add", "read":
        assert_close(models[name](*ids), cases[name].eager(*ids))
    assert st.memory_stats().allocated_bytes - before < 1 << 20
    models["add"].update_weights({"shared.table.weight": np.zeros((2100, 1024), np.float32)})
    assert_close(models["read"](*ids), cases["add"].module.shared.total[:2].numpy())
    assert_close(others["read"](*ids), cases["add"].module.shared.table.weight.detach().numpy()[ids[0]])
    path.write_bytes((np.fromfile(path, np.uint8) ^ 1).tobytes())
    with pytest.raises(st.RunError, match="overwritten"):
        others["read"](*ids)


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


def test_an_integer_division_that_traps_is_an_error():
    code = """
        import faulthandler
        model, least = st.load(sys.argv[1]), np.iinfo(np.int64).min
        faulthandler.enable()
        before = st.memory_stats()[:2]
        for a, b in (7, np.arange(50) - 9), (least, -1), (-(2**31), -1), (7, 2**32), (7, -2):
            given = np.ones((4, 16), "f"), [1, 2], np.full(50, a), np.broadcast_to(b, 50), np.ones((1, 16), "f")
            try:
                print(model(*given)[1][0])
            except st.RunError as error:
                print(error)
            model.reset()
            assert st.memory_stats()[:2] == before
    """
    *errors, quotient = run_python(code, recorded.fragile.path).splitlines()
    assert (["divides an integer by zero" in error for error in errors], quotient) == ([True] * 4, "-3")


@pytest.mark.parametrize("fault", ["ctypes.string_at(8)", "ctypes.CDLL(None).div(1, 0)"])
def test_a_fault_that_is_not_the_models_goes_to_the_handler_before(fault):
    code = f"""
        import ctypes, faulthandler, os
        faulthandler.enable(sys.stdout)
        model = st.load(sys.argv[1])
        model(np.ones((4, 16), "f"), [1, 2], np.ones(50, int), np.ones(50, int), np.ones((0, 16), "f"))
        if not os.fork():
            {fault}
            os._exit(0)
        print(os.WIFSIGNALED(os.wait()[1]))
    """
    printed = run_python(code, recorded.fragile.path)
    assert (printed.count("Fatal Python error"), printed.endswith("True")) == (1, True)


def test_an_empty_input_takes_few_addresses():
    code = """
        import resource
        model, x = st.load(sys.argv[1]), np.ones((4, 16), "f")
        call = lambda past: model(x, [1, 2], np.ones(50, int), np.ones(50, int), past)[-1].shape
        call(x)
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + (16 << 20), -1))
        print(call(x[:0]))
    """
    assert run_python(code, recorded.fragile.path) == "(4, 16)"


@pytest.mark.parametrize("asking", ["weights", "describing", "imports", "profile"])
def test_an_interrupt_inside_a_callback_reaches_the_caller(asking, monkeypatch):
    def interrupt(pointer):
        monkeypatch.undo()
        raise KeyboardInterrupt

    with st.load(basic.mlp.path) as model, Package(basic.mlp.path) as package:
        parts, names = package.parts("model"), list(model.weights)

        def profiled():
            with profiling.profile():
                model(*basic.mlp().arrays())

        module, ask = {
            "weights": (native, lambda: model.weights),
            "describing": (native, lambda: st.load(recorded.fused.path)),
            "imports": (checking, lambda: checking.check_library(parts)),
            "profile": (profiling, profiled),
        }[asking]
        monkeypatch.setattr(module, "text_of", interrupt)
        with pytest.raises(KeyboardInterrupt):
            ask()
        assert list(model.weights) == names


def test_every_callback_keeps_what_it_raises():
    sources = {path: path.read_text() for path in Path(st.__file__).parent.rglob("*.py")}
    assert [path.name for path, text in sources.items() if re.search(r"def_extern|ffi\.callback", text)] == [
        "native.py"
    ]
