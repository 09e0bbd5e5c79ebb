"""Show what an artifact holds, without running any of its code."""

import argparse
import collections
import json
from pathlib import Path
from typing import Any

from tvm_ops.cli import options as shared
from tvm_ops.cli.table import size_text, table
from tvm_ops.errors import Error, file_errors
from tvm_ops.runtime import artifact


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("artifact", type=Path, help="a library that `tvm-ops compile` wrote")
    parser.add_argument("--kernels", action="store_true", help="list each kernel, and why it was chosen")
    shared.add_json_option(parser)


def run(options: argparse.Namespace) -> None:
    with file_errors("read", options.artifact), options.artifact.open("rb") as file:
        contents = artifact.read(file, str(options.artifact))
    try:
        report = {**contents.description, "code_bytes": contents.code_bytes, "weights_bytes": contents.weights_bytes}
        print(json.dumps(report, indent=2) if options.json else _text(report, options.kernels))
    except (KeyError, TypeError) as error:
        raise Error(f"{options.artifact} is damaged: its description is not whole; compile it again") from error


def _text(report: dict[str, Any], lists_kernels: bool) -> str:
    target, metadata, kernels = report["target"], dict(report["metadata"]), report["kernels"]
    properties = metadata.pop("properties")
    facts = [
        ("compiler", report["compiler"]),
        ("target", f"{target['name']} ({target['architecture']})"),
        ("CPU features", " ".join(target["features"]) or "none"),
        ("code", size_text(report["code_bytes"])),
        ("weights", size_text(report["weights_bytes"])),
        *((name.replace("_", " "), value) for name, value in metadata.items() if value),
        *properties.items(),
    ]
    ports = [
        (side, port["name"], f"{port['dtype']}[{', '.join('?' if n is None else str(n) for n in port['shape'])}]")
        for side in ("input", "output")
        for port in report[f"{side}s"]
    ]
    counts = collections.Counter(kernel["implementation"].partition("(")[0] for kernel in kernels)
    rows: list[tuple[object, ...]] = [("implementation", "kernels"), *counts.most_common()]
    if lists_kernels:
        rows = [("node", "implementation", "why"), *((k["node"], k["implementation"], k["reason"]) for k in kernels)]
    return "\n\n".join([table(facts), table(ports), table(rows)])
