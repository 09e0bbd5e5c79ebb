"""A profile in the Trace Event Format, which Perfetto and chrome://tracing open."""

import itertools
from typing import Any

from tvm_ops.cli.profile_views.text import Facts, family, node_name

_MICROSECONDS = 1e6


def trace(report: Facts) -> dict[str, Any]:
    """A typical call: the kernels' median times, end to end."""
    durations = [_MICROSECONDS * kernel["seconds"] for kernel in report["kernels"]]
    track = {"pid": 1, "tid": 1}
    events = [{"ph": "M", "name": "process_name", "args": {"name": f"tvm-ops on {report['target']}"}, **track}]
    for kernel, start, duration in zip(report["kernels"], itertools.accumulate(durations, initial=0.0), durations):
        names = {"name": node_name(kernel["node"]), "cat": family(kernel)}
        events.append({"ph": "X", **names, "ts": start, "dur": duration, "args": kernel, **track})
    return {"traceEvents": events, "displayTimeUnit": "ns"}
