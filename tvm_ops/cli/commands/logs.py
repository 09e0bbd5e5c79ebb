"""Merge or prune tuning logs."""

import argparse
from pathlib import Path

from tvm_ops.errors import file_errors
from tvm_ops.tuning_logs import log


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(required=True, metavar="ACTION")
    merge = actions.add_parser("merge", help="add the records of logs to another")
    merge.add_argument("logs", type=Path, nargs="+", metavar="LOG")
    merge.add_argument("-o", "--output", type=Path, required=True, help="the log to add them to, or to make")
    merge.set_defaults(action=_merge)
    prune = actions.add_parser("prune", help="keep only the records that `compile` uses")
    prune.add_argument("log", type=Path)
    prune.set_defaults(action=_prune)


def run(options: argparse.Namespace) -> None:
    options.action(options)


def _merge(options: argparse.Namespace) -> None:
    print(f"{options.output} has {log.merge(options.logs, options.output)} records")


def _prune(options: argparse.Namespace) -> None:
    with file_errors("read", options.log):
        options.log.stat()  # Merging would make it.
    print(f"{options.log} has {log.merge([], options.log, prunes=True)} records")
