"""python -m bench.gpu.work PAGE: count what the CUDA operators do on the simulator, and rewrite the table in PAGE."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from cudasim import control
from ml_dtypes import bfloat16

import slimtensor as st
from bench.harness.report import Report, markdown, megabytes, number
from bench.harness.timing import progress

PROCESSORS = 108  # an A100's
CACHE, FILLED, PROMPT = 2048, 205, 256


class Call(NamedTuple):
    label: str
    operator: str
    args: tuple[Any, ...]
    products: int  # the least multiply-adds
    unread: int = 0  # bytes of its operands that need not be read


def ones(*shape: int, dtype: Any = np.float16) -> Any:
    return np.ones(shape, dtype)


def convolution(
    side: int,
    channels: int,
    out: int,
    size: int,
    stride: int = 1,
    *,
    batch: int = 1,
    dtype: Any = np.float16,
    up: bool = False,
) -> Call:
    """Channels are last, as Inductor has them."""
    shapes = (batch, side, side, channels), (channels, size, size, out) if up else (out, size, size, channels)
    x, w = (ones(*shape, dtype=dtype).transpose(0, 3, 1, 2) for shape in shapes)
    label = f"{'transposed ' * up}{size}×{size}/{stride}, {batch}×{side}×{side}×{channels} → {out}"
    label += ", float32" * (dtype is np.float32)
    args = x, w, None, [stride] * 2, [(size - 1) // 2] * 2, [1, 1], up, [0, 0], 1
    skipped = x.nbytes - x.nbytes // stride**2 if size == 1 else 0
    return Call(label, "convolution", args, batch * (side if up else side // stride) ** 2 * w.size, skipped)


def resnet50() -> Iterator[Call]:
    """Each of its distinct layers, and three variations."""
    yield convolution(224, 3, 64, 7, 2)
    yield convolution(56, 64, 64, 1)
    for side, width in (56, 64), (28, 128), (14, 256), (7, 512):
        if side < 56:
            yield convolution(2 * side, 2 * width, width, 1)
            yield convolution(2 * side, width, width, 3, 2)
            yield convolution(2 * side, 2 * width, 4 * width, 1, 2)
        yield convolution(side, width, width, 3)
        yield convolution(side, width, 4 * width, 1)
        yield convolution(side, 4 * width, width, 1)
    yield convolution(7, 512, 512, 3, batch=8)
    yield convolution(28, 128, 128, 3, dtype=np.float32)
    yield convolution(28, 128, 64, 4, 2, up=True)


def linear(rows: int, depth: int, columns: int) -> Call:
    return Call(
        f"product {rows}×{depth}×{columns}", "mm", (ones(rows, depth), ones(columns, depth).T), rows * depth * columns
    )


def attention(label: str, heads: int, shared: int, queries: int, keys: int, bias: Any = None, visible: int = 0) -> Call:
    """It is causal if it has no bias."""
    q, k, v = (ones(1, count, rows, 64) for count, rows in [(heads, queries), (shared, keys), (shared, keys)])
    pairs = queries * (queries + 1) // 2 if bias is None else queries * visible
    unread = 0 if bias is None else 2 * k.nbytes * (keys - visible) // keys
    return Call(
        label,
        "_scaled_dot_product_efficient_attention",
        (q, k, v, bias, False, 0.0, bias is None),
        2 * heads * pairs * 64,
        unread,
    )


def bert() -> Iterator[Call]:
    yield from (linear(128, *shape) for shape in [(768, 768), (768, 3072), (3072, 768)])
    yield attention("attention, 12 heads of 128", 12, 12, 128, 128, ones(1, 1, 1, 128), 128)


def llama_prompt() -> Iterator[Call]:
    yield from (linear(PROMPT, *shape) for shape in [(2048, 2048), (2048, 8192)])
    yield attention(f"causal attention, 32 heads of {PROMPT}", 32, 8, PROMPT, PROMPT)
    yield attention(f"causal attention, 4 heads of {CACHE}", 4, 1, CACHE, CACHE)


def llama_step() -> Iterator[Call]:
    yield linear(1, 2048, 8192)
    yield Call(
        "the same with an int8 weight",
        "_weight_int8pack_mm",
        (ones(1, 2048), ones(8192, 2048, dtype=np.int8), ones(8192)),
        2048 * 8192,
    )
    mask = np.where(np.arange(CACHE) < FILLED, 0, -65504).astype(np.float16).reshape(1, 1, 1, CACHE)
    yield attention(f"attention, {FILLED} keys of {CACHE}", 32, 8, 1, CACHE, mask, FILLED)


def experts() -> Iterator[Call]:
    weights = ones(8, 1024, 512, dtype=bfloat16)
    for tokens, layout in (2048, "transposed"), (2048, "plain"), (16, "transposed"):
        ends = np.cumsum(np.random.default_rng(0).multinomial(tokens - 8, [1 / 8] * 8) + 1, dtype=np.int32)
        b = weights if layout == "plain" else weights.swapaxes(1, 2).copy().swapaxes(1, 2)
        yield Call(
            f"{tokens} rows among 8×1024×512, {layout}",
            "_grouped_mm",
            (ones(tokens, 1024, dtype=bfloat16), b, ends),
            tokens * weights[0].size,
        )


MODELS = {
    "ResNet-50": resnet50,
    "BERT-base": bert,
    "Llama prompt": llama_prompt,
    "Llama step": llama_step,
    "Experts": experts,
}


def counted(call: Call) -> list[str]:
    args = [st.asarray(arg).to("cuda") if isinstance(arg, np.ndarray) else arg for arg in call.args]
    st.cuda.synchronize()
    control.reset()
    control.set_multiprocessors(PROCESSORS)
    result = st.call_op(f"aten::{call.operator}", *args)
    st.cuda.synchronize()
    work, operations = control.work(), 2 * call.products
    tensors = [*args, result[0] if isinstance(result, tuple) else result]
    least = sum(each.numpy().nbytes for each in tensors if isinstance(each, st.Tensor)) - call.unread
    return [
        call.label,
        number(operations / 1e6),
        f"{work.tensor_operations / operations:.2f}×",
        f"{work.other_operations / operations:.2f}×",
        megabytes(least),
        f"{(work.global_read + work.global_written) / least:.1f}×",
        megabytes(work.shared_read + work.shared_written) if control.launches() else "cuBLAS",
    ]


def main(page: str) -> None:
    if not control.active():
        sys.exit("This needs the simulator: run `make gpu-work`.")
    rows = [
        [model * (index == 0), *counted(call)]
        for model, calls in MODELS.items()
        for index, call in enumerate(progress(calls(), model))
    ]
    header = ["Model", "Operator", "Least MFLOP", "Tensor cores", "Other", "Least bytes", "Global", "Shared"]
    report = Report()
    report.add("work", markdown(header, rows))
    report.write(Path(page))


if __name__ == "__main__":
    main(*sys.argv[1:])
