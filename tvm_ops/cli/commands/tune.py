"""Measure other ways to run a model's kernels, and log the fastest for `compile`."""

import argparse
import dataclasses
import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import tvm_ops
from tvm_ops.cli import arrays
from tvm_ops.cli import options as shared
from tvm_ops.cli.table import table

if TYPE_CHECKING:
    from tvm_ops.tuning import Report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, help="an ONNX file")
    parser.add_argument("--tuning-log", type=Path, required=True, metavar="FILE", help="the log to append to")
    parser.add_argument(
        "--budget", type=float, default=300, metavar="SECONDS", help="about the most time to take (default: 300)"
    )
    parser.add_argument(
        "--start", choices=["default", "poor"], default="default", help="`poor` tests how well the search recovers"
    )
    parser.add_argument("--rpc-tracker", metavar="HOST:PORT", help="measure on the servers of TVM's RPC tracker")
    parser.add_argument("--rpc-key", metavar="KEY", help="the key that those servers have")
    shared.add_model_options(parser)
    shared.add_precision_option(parser)
    shared.add_inputs_option(parser)
    shared.add_threads_option(parser)
    shared.add_json_option(parser)


def run(options: argparse.Namespace) -> None:
    try:
        report = tvm_ops.tune(
            options.model,
            options.tuning_log,
            options.budget,
            **shared.model_arguments(options),
            precision=options.precision,
            inputs=arrays.read(options.inputs) if options.inputs else None,
            threads=options.threads,
            start=options.start,
            rpc_tracker=options.rpc_tracker,
            rpc_key=options.rpc_key,
            progress=sys.stderr.isatty(),
        )
    except KeyboardInterrupt:
        print(f"tvm-ops: interrupted; the same command goes on from {options.tuning_log}", file=sys.stderr)
        raise
    print(json.dumps(dataclasses.asdict(report), indent=2) if options.json else _text(report, options.tuning_log))


def _text(report: "Report", log: Path) -> str:
    def times(before: float, after: float) -> tuple[str, ...]:
        return f"{1e3 * before:.3f}", f"{1e3 * after:.3f}", f"{before / after:.2f}" if after else ""

    changed, others = ([row for row in report.rows if row.is_changed == wanted] for wanted in (True, False))
    rest = times(sum(row.before_seconds for row in others), sum(row.after_seconds for row in others))
    rows = [
        ("node", "count", "before (ms)", "after (ms)", "speedup", "now"),
        *((row.node, row.count, *times(row.before_seconds, row.after_seconds), row.setting) for row in changed),
        ("unchanged", sum(row.count for row in others), *rest, ""),
        ("whole model", "", *times(report.before_seconds, report.after_seconds), ""),
    ]
    ending = "Nothing promising is left." if report.is_exhausted else "The budget is spent; a rerun would go on."
    advice = f"Compile with --tuning-log {log}" if changed else "Nothing was clearly faster, so the defaults stay."
    measured = f"Measured {report.measured} candidates on {report.machine}; {report.failed} failed."
    return f"{table(rows)}\n\n{measured} {ending}\n{advice}"
