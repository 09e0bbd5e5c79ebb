"""A profile as one HTML page. It is built as a tree, so a name can only be text, and it has no script."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from tvm_ops.cli.profile_views.text import COLUMNS, Facts, family, figures, node_name, slowest_first, summary
from tvm_ops.cli.table import printable, size_text

_WIDTH, _HEIGHT = 960, 420
_LEFT, _RIGHT, _TOP, _BOTTOM = 92, _WIDTH - 12, 16, _HEIGHT - 44
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_STYLE = """
:root { color-scheme: light dark; --faint: #8884 }
body { font: 14px/1.45 system-ui, sans-serif; max-width: 1100px; margin: 2em auto; padding: 0 1em }
h1 { font-size: 1.5em; overflow-wrap: anywhere }
h2 { font-size: 1.15em; margin: 1.6em 0 .3em }
svg { width: 100%; font-size: 12px; fill: currentColor }
svg .grid { stroke: var(--faint) }
svg .roof { stroke: currentColor; stroke-width: 1.5 }
svg a { fill-opacity: .65 }
svg a:hover { fill-opacity: 1; stroke: currentColor }
table { border-collapse: collapse }
th, td { padding: .15em .7em .15em 0; text-align: left; vertical-align: top }
.kernels { width: 100%; font-variant-numeric: tabular-nums }
.kernels tr { border-bottom: 1px solid var(--faint) }
.kernels tr > :nth-child(-n+7) { text-align: right; white-space: nowrap }
.kernels td:last-child { width: 45%; overflow-wrap: anywhere }
.kernels tr:target { background: #fc04 }
.key { margin-right: 1.2em; white-space: nowrap }
"""


def page(report: Facts, name: str) -> str:
    root = Element("html", lang="en")
    head, body = _add(root, "head"), _add(root, "body")
    _add(head, "meta", charset="utf-8")
    _add(head, "meta", http_equiv="Content-Security-Policy", content=_POLICY)
    _add(head, "meta", name="viewport", content="width=device-width, initial-scale=1")
    _add(head, "title", f"Profile of {name}")
    _add(head, "style").text = _STYLE
    _add(body, "h1", f"Profile of {name}")
    facts = _add(body, "table")
    for key, value in summary(report):
        _add(row := _add(facts, "tr"), "th", key)
        _add(row, "td", value)
    families = dict.fromkeys(family(kernel) for _, kernel in slowest_first(report))
    # The golden angle keeps any number of hues apart.
    colors = {each: f"hsl({(215 + 137.5 * index) % 360} 65% 50%)" for index, each in enumerate(families)}
    legend = _add(body, "p")
    for each, color in colors.items():
        _add(legend, "span", f"● {each}", class_="key", style=f"color: {color}").tail = " "
    marks = _Marks(report["kernels"], colors)
    if report["roofline"]:
        _roofline(body, report["roofline"], marks)
    for arena in report["arenas"]:
        _arena(body, arena, marks)
    _kernels(body, report)
    return f"<!DOCTYPE html>\n{ElementTree.tostring(root, 'unicode', method='html')}\n"


def _add(parent: Element, tag: str, text: object = "", **attributes: Any) -> Element:
    spelled = {key.rstrip("_").replace("_", "-"): value for key, value in attributes.items()}
    texts = {key: f"{value:.1f}" if isinstance(value, float) else str(value) for key, value in spelled.items()}
    element = ElementTree.SubElement(parent, tag, texts)
    element.text = printable(text)
    return element


@dataclass(frozen=True)
class _Marks:
    kernels: list[Facts]
    colors: dict[str, str]

    def link(self, svg: Element, index: int, note: str) -> Element:
        """What is drawn inside has the kernel's color, names it when hovered over, and leads to its row."""
        kernel = self.kernels[index]
        link = _add(svg, "a", href=f"#kernel-{index}", fill=self.colors[family(kernel)])
        _add(link, "title", f"#{index} {node_name(kernel['node'])}: {note}")
        return link


@dataclass(frozen=True)
class _Axis:
    """From a value to a coordinate."""

    low: float
    high: float
    start: int
    end: int
    warp: Callable[[float], float] = float

    @classmethod
    def logarithmic(cls, values: list[float], start: int, end: int) -> "_Axis":
        return cls(min(values) / 2, max(values) * 2, start, end, math.log10)

    def __call__(self, value: float) -> float:
        low, high = self.warp(self.low), self.warp(self.high)
        return self.start + (self.warp(value) - low) / (high - low) * (self.end - self.start)

    def decades(self) -> dict[float, str]:
        powers = range(math.ceil(math.log10(self.low)), math.floor(math.log10(self.high)) + 1)
        return {10.0**power: f"{10.0**power:g}" for power in powers}


def _chart(body: Element, x_name: str, y_name: str, x_ticks: dict[float, str], y_ticks: dict[float, str]) -> Element:
    """The ticks are by coordinate."""
    svg = _add(body, "svg", viewBox=f"0 0 {_WIDTH} {_HEIGHT}", role="img", aria_label=f"{y_name} by {x_name}")
    for x, label in x_ticks.items():
        _add(svg, "line", x1=x, x2=x, y1=_TOP, y2=_BOTTOM, class_="grid")
        _add(svg, "text", label, x=x, y=_BOTTOM + 16, text_anchor="middle")
    for y, label in y_ticks.items():
        _add(svg, "line", x1=_LEFT, x2=_RIGHT, y1=y, y2=y, class_="grid")
        _add(svg, "text", label, x=_LEFT - 6, y=y + 4, text_anchor="end")
    _add(svg, "text", x_name, x=(_LEFT + _RIGHT) / 2, y=_HEIGHT - 6, text_anchor="middle")
    _add(svg, "text", y_name, transform=f"translate(12 {(_TOP + _BOTTOM) // 2}) rotate(-90)", text_anchor="middle")
    return svg


def _roofline(body: Element, roof: Facts, marks: _Marks) -> None:
    _add(body, "h2", "Roofline")
    _add(body, "p", "A dot is a kernel that computes, and its area follows its time. Click one for its row.")
    dots = {index: kernel for index, kernel in enumerate(marks.kernels) if kernel["operations"] and kernel["bytes"]}
    intensity = {index: kernel["operations"] / kernel["bytes"] for index, kernel in dots.items()}
    peaks = {"float32": roof["float32_gflops"]}
    if any(kernel["byte_operations"] for kernel in dots.values()):
        peaks["int8"] = roof["int8_gops"]
    slopes = {each["working_set_bytes"]: each["gbps"] for each in (roof["bandwidths"][0], roof["bandwidths"][-1])}
    top, steepest = max(peaks.values()), max(slopes.values())
    ridges = [peak / rate for peak in peaks.values() for rate in slopes.values()]
    x = _Axis.logarithmic([*intensity.values(), min(ridges) / 2, 2 * max(ridges)], _LEFT, _RIGHT)
    rates = [*(kernel["gflops"] for kernel in dots.values()), top, 2 * x.low * min(slopes.values())]
    y = _Axis.logarithmic(rates, _BOTTOM, _TOP)
    ticks = [{axis(value): label for value, label in axis.decades().items()} for axis in (x, y)]
    svg = _chart(body, "operations a byte", "GFLOP/s", *ticks)
    for dtype, peak in peaks.items():
        _add(svg, "line", x1=x(peak / steepest), x2=_RIGHT, y1=y(peak), y2=y(peak), class_="roof")
        _add(svg, "text", f"{dtype}: {peak:.0f}", x=_RIGHT, y=y(peak) - 10, text_anchor="end")
    for size, rate in slopes.items():
        start, end = (x(x.low), y(x.low * rate)), (x(top / rate), y(top))
        _add(svg, "line", x1=start[0], y1=start[1], x2=end[0], y2=end[1], class_="roof")
        angle = math.degrees(math.atan2(end[1] - start[1], end[0] - start[0]))
        along = f"translate({start[0]:.1f} {start[1]:.1f}) rotate({angle:.1f})"
        _add(svg, "text", f"{rate:.0f} GB/s over {size_text(size)}", x=8, y=-6, transform=along)
    for index, kernel in sorted(dots.items(), key=lambda pair: -pair[1]["share"]):
        link = marks.link(svg, index, f"{kernel['share']:.1%} of the time, {kernel['of_roofline']:.0%} of the roofline")
        _add(link, "circle", cx=x(intensity[index]), cy=y(kernel["gflops"]), r=max(2.5, 30 * kernel["share"] ** 0.5))


def _arena(body: Element, arena: Facts, marks: _Marks) -> None:
    _add(body, "h2", f"Arena of {size_text(arena['bytes'])}")
    _add(body, "p", "A box is a tensor, from the kernel that writes it, whose color it has, to the last that reads it.")
    count = len(marks.kernels)
    x, y = _Axis(0, count, _LEFT, _RIGHT), _Axis(0, arena["bytes"], _BOTTOM, _TOP)
    x_ticks = {x(index + 0.5): str(index) for index in range(0, count, math.ceil(count / 12))}
    y_ticks = {y(offset): size_text(offset) for offset in range(0, arena["bytes"] + 1, arena["bytes"] // 4)}
    svg = _chart(body, "kernel", "offset", x_ticks, y_ticks)
    for tensor in arena["tensors"]:
        left, top = x(tensor["first"]), y(tensor["offset"] + tensor["bytes"])
        width, height = x(tensor["last"] + 1) - left, y(tensor["offset"]) - top
        link = marks.link(svg, tensor["first"], f"{size_text(tensor['bytes'])}, until #{tensor['last']}")
        _add(link, "rect", x=left, y=top, width=0.97 * width, height=max(height, 1.0))


def _kernels(body: Element, report: Facts) -> None:
    _add(body, "h2", "Kernels, the slowest first")
    heading = _add(rows := _add(body, "table", class_="kernels"), "tr")
    for column in COLUMNS:
        _add(heading, "th", column)
    for index, kernel in slowest_first(report):
        row = _add(rows, "tr", id=f"kernel-{index}")
        for cell in figures(index, kernel):
            _add(row, "td", cell)
        _add(row, "td", family(kernel), title=kernel["implementation"])
        _add(row, "td", ", ".join(map(node_name, kernel["nodes"])))
