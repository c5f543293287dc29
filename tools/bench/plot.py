# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""Figures against message sizes, on logarithmic axes, as SVG."""

import dataclasses
import math
from typing import Iterator, Sequence

WIDTH, HEIGHT = 440, 340
LEFT, RIGHT, TOP, BOTTOM = 52, 420, 34, 276
# They differ in lightness and in dashes too.
STROKES = ['stroke="#0b5cad"', 'stroke="#3aa66b" stroke-dasharray="7 3"',
           'stroke="#c2410c" stroke-dasharray="2 3"']


@dataclasses.dataclass(frozen=True)
class Panel:
    title: str
    sizes: Sequence[int]
    # By name, a figure for each size.
    curves: dict[str, Sequence[float]]


def bytes_text(size: int) -> str:
    power = (size.bit_length() - 1) // 10
    return f"{size >> 10 * power} {('B', 'KiB', 'MiB', 'GiB')[power]}"


def place(value: float, ends: Sequence[float], start: int, stop: int) -> int:
    return round(start + (stop - start) * math.log(value / ends[0]) / math.log(ends[-1] / ends[0]))


def text(x: int, y: int, words: str, anchor: str = "middle") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{words}</text>'


def draw_panel(panel: Panel) -> Iterator[str]:
    powers = [math.log10(value) for curve in panel.curves.values() for value in curve]
    marks = [10.0 ** power for power in range(math.floor(min(powers)), math.floor(max(powers)) + 2)]
    yield text((LEFT + RIGHT) // 2, TOP - 14, panel.title)
    for mark in marks:
        y = place(mark, marks, BOTTOM, TOP)
        yield f'<path d="M{LEFT} {y}H{RIGHT}" stroke="#ddd"/>' + text(LEFT - 6, y + 4, f"{mark:g}", "end")
    for power in range(4, panel.sizes[-1].bit_length(), 4):
        x = place(1 << power, panel.sizes, LEFT, RIGHT)
        yield f'<path d="M{x} {TOP}V{BOTTOM}" stroke="#ddd"/>' + text(x, BOTTOM + 16, bytes_text(1 << power))
    for index, (name, curve) in enumerate(panel.curves.items()):
        style, key = f'fill="none" stroke-width="2" {STROKES[index]}', (0, 135, 300)[index] + LEFT
        points = " ".join(f"{place(size, panel.sizes, LEFT, RIGHT)},{place(value, marks, BOTTOM, TOP)}"
                          for size, value in zip(panel.sizes, curve))
        yield f'<polyline points="{points}" {style}/>'
        yield f'<path d="M{key} {HEIGHT - 24}h22" {style}/>' + text(key + 27, HEIGHT - 20, name, "start")


def draw(panels: Sequence[Panel]) -> str:
    lines = [f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH * len(panels)}" height="{HEIGHT}" '
             'font-family="sans-serif" font-size="12">', '<rect width="100%" height="100%" fill="#fff"/>']
    for index, panel in enumerate(panels):
        lines += [f'<g transform="translate({WIDTH * index})">', *draw_panel(panel), "</g>"]
    return "\n".join([*lines, "</svg>\n"])
