"""A profile's facts and rows as text, for the terminal and for the page."""

from collections.abc import Mapping
from typing import Any, TypeAlias

from tvm_ops.cli.table import size_text, table

Facts: TypeAlias = Mapping[str, Any]

COLUMNS = ("#", "ms", "share", "GFLOP/s", "GB/s", "of roofline", "bound by", "implementation", "nodes")
_MOST_NODES = 3


def text(report: Facts) -> str:
    rows = [(*figures(index, kernel), family(kernel), _few(kernel)) for index, kernel in slowest_first(report)]
    return "\n\n".join([table(summary(report)), table([COLUMNS, *rows])])


def summary(report: Facts) -> list[tuple[str, str]]:
    facts = [
        ("target", f"{report['target']}, threads: {report['threads']}"),
        ("call", f"{1e3 * report['call_seconds']:.3f} ms, the median of {report['runs']}"),
        ("kernels", f"{1e3 * report['kernel_seconds']:.3f} ms in {len(report['kernels'])}"),
        ("arenas", size_text(sum(arena["bytes"] for arena in report["arenas"]))),
    ]
    if (roof := report["roofline"]) is None:
        return [*facts, ("roofline", "not measured on a GPU")]
    rates = (f"{each['gbps']:.0f} GB/s over {size_text(each['working_set_bytes'])}" for each in roof["bandwidths"])
    peaks = f"{roof['float32_gflops']:.0f} GFLOP/s in float32, {roof['int8_gops']:.0f} GOP/s in int8"
    return [*facts, ("peak", peaks), ("bandwidth", ", ".join(rates))]


def slowest_first(report: Facts) -> list[tuple[int, Facts]]:
    return sorted(enumerate(report["kernels"]), key=lambda pair: -pair[1]["seconds"])


def figures(index: int, kernel: Facts) -> list[str]:
    shown = [("share", ".1%"), ("gflops", ".1f"), ("gbps", ".1f"), ("of_roofline", ".0%"), ("bound", "")]
    cells = ["-" if kernel[key] is None else format(kernel[key], form) for key, form in shown]
    return [str(index), f"{1e3 * kernel['seconds']:.4f}", *cells]


def family(kernel: Facts) -> str:
    """The implementation without its knobs."""
    return str(kernel["implementation"]).partition("(")[0]


def node_name(label: str) -> str:
    return label.removeprefix("node ")


def _few(kernel: Facts) -> str:
    names = [*map(node_name, kernel["nodes"])]
    if len(names) > _MOST_NODES:
        return f"{node_name(kernel['node'])} and {len(names) - 1} more"
    return ", ".join(names)
