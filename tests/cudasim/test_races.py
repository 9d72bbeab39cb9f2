"""Each kernel here passes with its barrier, and is stopped without it."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import slimtensor as st

from . import control
from . import harness as h
from .harness import error_of, ptx

SHARED = ".shared .align 16 .b32 s[64];"
OWN_WORD = "mov.u32 %r1, s; mad.lo.u32 %r1, %t, 4, %r1;"
WRITE, READ = "@%p0 st.shared.u32 [s], 5;", "@%p1 ld.shared.u32 %r0, [s];"
COPY = "@%p0 cp.async.ca.shared.global [s], [%a0], 4;"


def outcome(gpu, body, blocks=1):
    """Why the kernel was stopped, if it was."""
    code = error_of(gpu.run, gpu.kernel(ptx(body)), np.zeros(128, np.int64), block=(64, 1, 1), grid=(blocks, 1, 1))
    assert code in (0, h.LAUNCH_FAILED)
    return control.last_report() if code else ""


@pytest.mark.parametrize(
    ("threads", "barrier", "orders"),
    [
        *((pair, "bar.sync 0;", True) for pair in [(0, 1), (0, 63), (63, 0)]),
        *((pair, "", False) for pair in [(0, 1), (0, 63), (63, 0)]),
        ((0, 1), "bar.warp.sync -1;", True),
        ((0, 63), "bar.warp.sync -1;", False),
        ((5, 5), "", True),
    ],
)
@pytest.mark.parametrize(
    ("first", "second"),
    [
        (WRITE, READ),
        (READ.replace("%p1", "%p0"), WRITE.replace("%p0", "%p1")),
        (WRITE, "@%p1 st.shared.u8 [s+1], 6;"),
        (COPY + "cp.async.wait_all;", READ),
        (READ.replace("%p1", "%p0"), COPY.replace("%p0", "%p1") + "cp.async.wait_all;"),
    ],
)
def test_two_threads_in_shared_memory(gpu, first, second, threads, barrier, orders):
    chosen = "setp.eq.u32 %p0, %t, {}; setp.eq.u32 %p1, %t, {};".format(*threads)
    found = outcome(gpu, f"{SHARED} {chosen} {first} {barrier} {second}")
    assert not found if orders else re.search("race: .* in shared memory", found)


@pytest.mark.parametrize(
    "body",
    [
        "st.shared.u32 [s], 5; ld.shared.u32 %r0, [s];",  # all store one value
        "mov.u32 %r1, s; add.u32 %r1, %r1, %t; ld.shared.u8 %r0, [%r1]; st.shared.u8 [%r1], %t;",  # a byte each
        "atom.shared.add.u32 %r0, [s], 1;",
        "mov.u32 %r0, %ctaid.x; red.global.add.u32 [%a0], %r0;",
        "st.global.u32 [%a0], 5; ld.global.u32 %r0, [%a0];",
        "mov.u32 %r0, %ctaid.x; cvt.u64.u32 %d0, %r0; add.u64 %d0, %d0, %a0; ld.global.u8 %r1, [%d0];"
        "st.global.u8 [%d0], 7;",
    ],
)
def test_what_is_no_race(gpu, body):
    assert not outcome(gpu, SHARED + body, blocks=3)


@pytest.mark.parametrize(
    ("first", "second"),
    [("st.global.u32 [%a0], 5", "ld.global.u32 %r0, [%a0]"), ("ld.global.u32 %r0, [%a0]", "st.global.u32 [%a0], 5"),
     ("st.global.u32 [%a0], 5", "st.global.u32 [%a0], 6")],
)  # fmt: skip
def test_two_blocks_in_global_memory(gpu, first, second):
    body = f"mov.u32 %r1, %ctaid.x; setp.eq.u32 %p0, %r1, 0; @%p0 {first}; bar.sync 0; @!%p0 {second};"
    assert re.search("race: .* in global memory", outcome(gpu, body, blocks=2))


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("setp.lt.u32 %p0, %t, 16; @!%p0 bra END; bar.sync 0; END:", "only part of a warp"),
        ("setp.lt.u32 %p0, %t, 16; @%p0 bra A; bar.sync 0; bra END; A: bar.sync 0; END:", "only part of a warp"),
        ("setp.lt.u32 %p0, %t, 32; @!%p0 bra END; bar.sync 0; END:", None),
        ("setp.lt.u32 %p0, %t, 16; @!%p0 bra END; barrier.sync 0; END:", None),
        (f"{OWN_WORD} cp.async.ca.shared.global [%r1], [%a0], 4; cp.async.commit_group;", "copy pending"),
        (f"{OWN_WORD} cp.async.ca.shared.global [%r1], [%a0], 4; cp.async.wait_all;", None),
    ],
)
def test_barriers_and_copies_that_are_left(gpu, body, reason):
    found = outcome(gpu, SHARED + body)
    assert reason in found if reason else not found


def test_a_barrier_that_is_removed_from_a_kernel_of_ours_is_missed(gpu, tmp_path):
    """In a copy of the package, whose transposing kernel has spaces in its place."""
    shutil.copytree(Path(st.__file__).parent, tmp_path / "slimtensor")
    library = tmp_path / "slimtensor/lib/libslimtensor.so"
    pattern = re.compile(rb"(\.entry transpose_4\(.*?)(bar\.sync\s+0;)", re.DOTALL)
    library.write_bytes(pattern.sub(lambda found: found[1] + b" " * len(found[2]), library.read_bytes()))
    code = "import slimtensor as st; st.zeros((64, 64), device='cuda').T.contiguous().numpy()"
    run = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert re.search("race: .* of transpose_4", run.stderr)
