"""The README's chart: for each model, a bar for each runtime, scaled to the longer of the two."""

from collections.abc import Callable, Iterator, Mapping

from bench.harness.report import duration, megabytes
from bench.models.catalog import LIBTORCH, STOCK

COLORS = {STOCK: "#0969da", LIBTORCH: "#e8743b"}
WIDTH, LABEL, LONGEST, BAR, GROUP = 800, 160, 230, 13, 37
Bars = Mapping[str, Mapping[str, float]]


def text(x: float, y: float, content: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}"{style}>{content}</text>'


def box(x: float, y: float, width: float, color: str) -> str:
    return f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.0f}" height="{BAR - 2}" fill="{color}"/>'


def panel(x: int, top: int, title: str, bars: Bars, show: Callable[[float], str]) -> Iterator[str]:
    yield text(x, top, title, ' font-weight="bold" font-size="13"')
    for row, (model, values) in enumerate(bars.items()):
        y = top + 10 + row * GROUP
        if x == LABEL:
            yield text(x - 10, y + BAR + 3, model, ' text-anchor="end" font-size="12"')
        for index, (peer, value) in enumerate(values.items()):
            length = LONGEST * value / max(values.values())
            yield box(x, y + index * BAR, length, COLORS[peer])
            yield text(x + length + 5, y + (index + 1) * BAR - 3, show(value))


def draw(bars: Mapping[str, Bars], machine: str) -> str:
    right, bottom = (WIDTH + LABEL) // 2, 45 + len(bars["time"]) * GROUP
    height = bottom + GROUP + 30
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}"'
        ' font-family="sans-serif" font-size="11" fill="#1f2328">',
        f'<rect width="{WIDTH}" height="{height}" rx="6" fill="#fff"/>',
        *panel(LABEL, 24, "Time per call", bars["time"], duration),
        *panel(right, 24, "Peak memory", bars["memory"], megabytes),
        *panel(LABEL, bottom, "Process start to first result", bars["startup"], duration),
    ]
    for index, (peer, color) in enumerate(COLORS.items()):
        parts += box(right + index * 165, bottom + 4, BAR, color), text(right + index * 165 + 18, bottom + 14, peer)
    parts += text(right, bottom + 33, "Stock packages. Shorter is better."), text(10, height - 8, machine)
    return "\n".join([*parts, "</svg>\n"])
