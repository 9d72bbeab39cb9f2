"""Single operators outside the products, beside libtorch's shims on the same operands."""

import sys
from functools import partial
from typing import Any

import torch

from bench.harness.cache import ROOT
from bench.harness.report import Report, duration, gain, markdown
from bench.harness.timing import Options, least_times


def cases() -> dict[str, tuple[Any, ...]]:
    """Each shim's name and arguments."""

    def lstm(steps: int, batch: int, size: int) -> tuple[Any, ...]:
        weights = (*torch.randn(2, 4 * size, size) / size, *torch.randn(2, 4 * size))
        state = torch.zeros(2, 1, batch, size)
        options: tuple[Any, ...] = (False, [], 2, size, 1, True, False, False, False)
        return "cpu_mkldnn_rnn_layer", torch.randn(steps, batch, size), *weights, *state, *options

    def int_mm(rows: int) -> tuple[Any, ...]:
        a, b = (torch.randint(-100, 100, (count, 1024), dtype=torch.int8) for count in (rows, 1024))
        return "cpu__int_mm_out", torch.empty(rows, 1024, dtype=torch.int32), a, b.T

    def scatter_add(target: Any, index: Any) -> tuple[Any, ...]:
        return "cpu_scatter_reduce_two_out", target, target, 0, index, torch.randn(index.shape), "sum", True

    torch.manual_seed(0)
    image, window = torch.randn(4, 64, 112, 112), ([3, 3], [2, 2], [1, 1], [1, 1], False)
    bags = torch.randn(100_000, 64), torch.randint(100_000, [40_960]), torch.arange(0, 40_960, 20)
    return {
        "`_int_mm` of 1×1024 by 1024×1024": int_mm(1),
        "`_int_mm` of 64×1024 by 1024×1024": int_mm(64),
        "`randn` of a million": ("cpu_randn", [1 << 20], None, None, None, 0, None),
        "2,048 embedding bags of 20×64": ("cpu__embedding_bag_forward_only", *bags, False, 0, False, None, False, -1),
        "Scatter-add of 50,000 rows of 64": scatter_add(
            torch.zeros(10_000, 64), torch.randint(10_000, [50_000, 1]).expand(-1, 64)
        ),
        "Scatter-add of a million values": scatter_add(torch.zeros(10_000), torch.randint(10_000, [1 << 20])),
        "3×3 max pooling, contiguous": ("cpu_max_pool2d_with_indices", image, *window),
        "3×3 max pooling, channels-last": (
            "cpu_max_pool2d_with_indices",
            image.contiguous(memory_format=torch.channels_last),
            *window,
        ),
        "Top 50 of 1×150,000": ("cpu_topk", torch.randn(1, 150_000), 50, -1, True, True),
        "Top 5 of 1,024×1,000": ("cpu_topk", torch.randn(1024, 1000), 5, -1, True, True),
        "LSTM of 256, 100 steps": lstm(100, 1, 256),
        "LSTM of 256, 50 steps of 32": lstm(50, 32, 256),
    }


def run(options: Options, report: Report) -> None:
    sys.path.insert(0, str(ROOT / "tests"))
    from support import shims

    libraries, rows, gains = {"slimtensor": shims.SLIM, "libtorch": shims.LIBTORCH}, [], []
    for label, (name, *arguments) in cases().items():
        runs = {
            peer: partial(library.invoke, name, *(library.wrap(a) if torch.is_tensor(a) else a for a in arguments))
            for peer, library in libraries.items()
        }
        with torch.no_grad():
            ours, theirs = least_times(runs, options.rounds).values()
        gains.append(theirs / ours)
        rows.append([label, duration(ours), duration(theirs), gain(gains[-1])])
    report.add("operators", markdown(["Operator", *libraries, "Gain"], rows))
    report.at_least("Other operators beside libtorch, the least", 1, min(gains))
