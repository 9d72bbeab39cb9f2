"""slimtensor doctor --check."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
from cudasim import control
from support.gpu import needs_cuda, needs_simulator, needs_sm80, without_driver
from support.helpers import run_python

import slimtensor as st
from bench.gpu import resources
from slimtensor._checks import comparing, samples, suite
from slimtensor._core import operators

ROOT = Path(__file__).parents[2]


@needs_sm80
def test_every_cuda_kernel_and_fast_path_is_checked_and_agrees_with_no_torch():
    code = "from slimtensor._cli import main; main(['doctor', '--check', '--json']); assert 'torch' not in sys.modules"
    checks = json.loads(run_python(code))["checks"]
    assert [each for each in checks if each["problem"]] == []
    wanted = {row.name for row in operators.rows() if row.served["cuda"] == "native"}
    wanted |= {f"{name} {state}" for name in st.cuda.fast_paths() for state in ("on", "off")}
    assert wanted <= {each["name"] for each in checks if each["cases"]}


@needs_simulator
@needs_sm80
@pytest.mark.skipif(not (ROOT / "cuda/kernels").exists(), reason="a bundle has no sources")
def test_it_launches_every_kernel_on_a_large_gpu_and_stays_within_each_tensor():
    code = """
        from cudasim import control
        from slimtensor._cli import main
        control.set_multiprocessors(132)
        assert main(["doctor", "--check"]) == 0
        print(*control.kernels())
    """
    launched = run_python(code, env={"SLIMTENSOR_CUDA_CACHE": "0"}).splitlines()[-1].split()
    assert set(launched) == {usage.kernel for usage in resources.read(ROOT / "build/native")}


@needs_simulator
@needs_sm80
def test_a_fast_paths_samples_take_it():
    launched = {}
    for check in suite.checks("cuda:0"):
        if check.name.endswith((" on", " off")) and not check.name.startswith("skip_masked"):  # which is one kernel
            control.reset()
            suite.run(check)
            launched[check.name] = control.blocks()
    for name in {name.split()[0] for name in launched}:
        assert launched[f"{name} on"] != launched[f"{name} off"], name


@needs_cuda
def test_failures_are_rows_of_the_table_and_the_exit_status(cli, monkeypatch):
    x = np.ones((2, 2), np.float32)
    made = [
        suite.Check("operator", "right", [lambda: comparing.compare("aten::abs", samples.given(x), "cuda:0")]),
        suite.Check("operator", "wrong", [lambda: comparing.distance(x, x + 0.001)]),
        suite.Check("operator", "broken", [lambda: st.empty(1, device="cuda:63")]),
        suite.Check("operator", "new", []),
    ]
    monkeypatch.setattr(suite, "checks", lambda device: made)
    assert cli.run("doctor", "--check") == 1
    results = "ok", "differs from the CPU", "there is no cuda:63", "has no check", "", "1 of 4 checks passed"
    assert all(result in line for result, line in zip(results, cli.out.splitlines()[-6:], strict=True))


@pytest.mark.parametrize(
    ("actual", "expected"),
    [([1.0, math.nan], [1.0, 2.0]), ([1.0, 2.0], [1.0, math.inf]), ([1, 2], [1, 3]), ([1.0], [1.0, 1.0]), ([1], [1.0])],
)
def test_what_is_never_close(actual, expected):
    assert comparing.distance(np.array(actual), np.array(expected)) == math.inf


def test_with_no_driver_it_is_an_error(tmp_path):
    code = "from slimtensor._cli import main; print(main(['doctor', '--check']))"
    assert run_python(code, env=without_driver(tmp_path)) == "1"
