"""Check an artifact and show what it holds, without running any of its code."""

import argparse
import collections
import json
from pathlib import Path
from typing import Any

from tvm_ops.cli import options as shared
from tvm_ops.cli.table import size_text, table
from tvm_ops.errors import file_errors
from tvm_ops.runtime import artifact


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("artifact", type=Path, help="a library that `tvm-ops compile` wrote")
    parser.add_argument("--kernels", action="store_true", help="list each kernel, and why it was chosen")
    shared.add_json_option(parser)


def run(options: argparse.Namespace) -> None:
    with file_errors("read", options.artifact), options.artifact.open("rb") as file:
        contents = artifact.check(file, str(options.artifact))
    report = {**contents.description, "code_bytes": len(contents.code), "weights_bytes": contents.weights_bytes}
    print(json.dumps(report, indent=2) if options.json else _text(report, options.kernels))


def _text(report: dict[str, Any], lists_kernels: bool) -> str:
    metadata = dict(report["metadata"])
    properties = metadata.pop("properties")
    facts = [
        ("compiler", report["compiler"]),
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
    targets = [_target_text(target, lists_kernels) for target in report["targets"]]
    return "\n\n".join([table(facts), table(ports), *targets])


def _target_text(target: dict[str, Any], lists_kernels: bool) -> str:
    kernels = target["kernels"]
    facts = [
        ("target", f"{target['name']} ({target['architecture']})"),
        ("CPU features", " ".join(target["features"]) or "none"),
        ("weights in use", size_text(sum(size for _, size in target["weights"]))),
    ]
    counts = collections.Counter(kernel["implementation"].partition("(")[0] for kernel in kernels)
    rows: list[tuple[object, ...]] = [("implementation", "kernels"), *counts.most_common()]
    if lists_kernels:
        rows = [("node", "implementation", "why"), *((k["node"], k["implementation"], k["reason"]) for k in kernels)]
    return "\n\n".join([table(facts), table(rows)])
