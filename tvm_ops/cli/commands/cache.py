"""Show, fill, limit or clear the cache that sessions compile into."""

import argparse
import json
import re
from pathlib import Path

from tvm_ops.cli import options as shared
from tvm_ops.cli.table import size_text, table
from tvm_ops.codegen import cache
from tvm_ops.errors import Error
from tvm_ops.runtime import artifact
from tvm_ops.session.artifacts import obtain
from tvm_ops.session.source import Source
from tvm_ops.session.variant import Needs, TuningLog, Variant


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(required=True, metavar="ACTION")
    show = actions.add_parser("show", help="print the cache's folder, size and limit")
    shared.add_json_option(show)
    show.set_defaults(action=_show)
    fill = actions.add_parser("fill", help="compile models now, so that their sessions start at once")
    fill.add_argument("models", type=Path, nargs="+", metavar="MODEL", help="an ONNX file")
    fill.add_argument("--target", action="append", help="a machine that the sessions will run on (default: this one)")
    fill.add_argument("--tuning-log", type=Path, metavar="FILE", help="the log that the sessions will be given")
    shared.add_plugin_option(fill)
    fill.set_defaults(action=_fill)
    limit = actions.add_parser("limit", help="set the size that the cache keeps to")
    limit.add_argument("size", type=_size, help="bytes, or a number with K, M, G or T")
    limit.set_defaults(action=lambda options: cache.set_limit(options.size))
    actions.add_parser("clear", help="remove all artifacts and kernels").set_defaults(action=_clear)


def run(options: argparse.Namespace) -> None:
    if options.action is not _show and cache.folder() != cache.chosen_folder():
        raise Error(f"cannot write to the cache {cache.chosen_folder() or ''}; set TVM_OPS_CACHE to a writable folder")
    options.action(options)


def _show(options: argparse.Namespace) -> None:
    folder = cache.chosen_folder() or cache.folder()
    sizes = {shelf.name: sum(size for _, size, _ in shelf.contents(folder)) for shelf in cache.SHELVES}
    sizes["limit"] = cache.limit()
    if options.json:
        print(json.dumps({"folder": str(folder), **{f"{name}_bytes": size for name, size in sizes.items()}}, indent=2))
    else:
        print(table([("folder", folder), *((name, size_text(size)) for name, size in sizes.items())]))


def _fill(options: argparse.Namespace) -> None:
    for path in options.models:
        for target in options.target or ["host"]:
            found = obtain(Source(path), Variant(tuning_log=TuningLog.of(options.tuning_log)), [target], artifact.check)
            if isinstance(found, Needs):
                raise Error(f"{path} cannot be compiled without feeds, as {found.reason}; run a session on it once")


def _clear(_: argparse.Namespace) -> None:
    for shelf in cache.SHELVES:
        shelf.clear()


def _size(text: str) -> int:
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?) ?([KMGT]?)(?:i?B)?", text, re.IGNORECASE)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 500M or 20G")
    return int(float(match[1]) * (1 << 10 * " KMGT".index(match[2].upper() or " ")))
