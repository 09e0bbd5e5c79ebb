"""Compile a model, run it, and compare its results with onnxruntime's."""

import argparse
import json
from pathlib import Path

from tvm_ops.cli import options as shared
from tvm_ops.errors import Error


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, help="an ONNX file")
    parser.add_argument(
        "--tolerance",
        type=float,
        help="the error allowed, as a share of an output's largest element (default: 1e-4, more for narrow floats)",
    )
    shared.add_inputs_option(parser)
    shared.add_compile_options(parser)
    shared.add_threads_option(parser)
    shared.add_json_option(parser)


def run(options: argparse.Namespace) -> None:
    from tvm_ops.cli import comparison
    from tvm_ops.emulation import Emulated

    model = comparison.compile_and_load(options.model, options)
    feeds = shared.feeds_for(model, options)
    found = comparison.compare(model, options.model, feeds, options)
    differences, ties, agrees = found.outputs, found.ties, found.agrees
    culprit = None if agrees else comparison.first_node_that_differs(options, feeds)
    core = model.core if isinstance(model, Emulated) else None
    if options.json:
        outputs = {name: each.as_json() for name, each in differences.items()}
        report = {"agrees": agrees, "outputs": outputs, "first_node_that_differs": culprit, "emulated_core": core}
        print(json.dumps(report | {"ties": ties.count, "first_node_with_a_tie": ties.first_node}, indent=2))
    else:
        print(*(f"{name}: {each}" for name, each in differences.items()), sep="\n")
        if ties.count:
            print(f"values beside a tie that round the other way: {ties.count}, first at {ties.first_node}")
        if core:
            print(f"ran under emulation, on qemu's {core}")
    if not agrees:
        raise Error("the results differ from onnxruntime's" + (f", first at {culprit}" if culprit else ""))
