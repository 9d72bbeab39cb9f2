"""The stages of `make gpu-check`."""

import asyncio
import io
import sys
from pathlib import Path

from bench.gpu import check as gpu_check
from bench.gpu.check import Stage


def test_every_file_of_cuda_tests_has_a_process_of_its_own():
    commands = [command for stage in gpu_check.stages().values() for command in stage.commands]
    listed = [[part for part in command if part.endswith(".py")] for command in commands]
    files = [[f"tests/cuda/{path.name}"] for path in gpu_check.ROOT.glob("tests/cuda/test_*.py")]
    assert sorted(filter(None, listed)) == sorted(files)


def is_running(pid):
    status = Path(f"/proc/{pid}/stat")
    return status.exists() and status.read_text().split()[2] != "Z"


def test_the_deadline_stops_a_stage_with_its_children_and_keeps_what_it_printed(tmp_path):
    stages = {
        "failing": Stage("Failing", [[sys.executable, "-c", "exit(3)"], ["no-such-program"]]),
        "right": Stage("Right", [["true"]]),
        "slow": Stage(
            "Slow", [["sh", "-c", f"printf 'so far'; sleep 60 & echo $! > {tmp_path}/pid; wait"]], alone=True
        ),
        "late": Stage("Late", [["true"]], alone=True),
    }
    check = gpu_check.Check(report := io.StringIO())
    asyncio.run(check.run(stages, seconds=2))
    assert check.failed == ["failing", "slow", "late"]
    parts = "so far", "Stopped at the deadline", "status 3", "not on the PATH", "the time was up"
    assert all(part in report.getvalue() for part in parts)
    assert not is_running((tmp_path / "pid").read_text().strip())
