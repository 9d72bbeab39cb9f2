"""The size of the wheel in dist/."""

import sys

from bench.harness import Options
from bench.packages import ROOT
from bench.report import Report, megabytes

MOST_BYTES = 10_000_000


def run(options: Options, report: Report) -> None:
    wheels = list(ROOT.glob("dist/slimtensor-*.whl"))
    if not wheels:
        sys.exit("dist/ has no wheel to measure. `make wheel` builds one.")
    size = max(wheel.stat().st_size for wheel in wheels)
    report.target("Size of the wheel", f"at most {MOST_BYTES // 10**6} MB", megabytes(size), size <= MOST_BYTES)
