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
    differences = comparison.compare(model, options.model, feeds, options)
    agrees = all(each.is_allowed for each in differences.values())
    culprit = None if agrees else comparison.first_node_that_differs(options, feeds)
    core = model.core if isinstance(model, Emulated) else None
    if options.json:
        outputs = {name: each.as_json() for name, each in differences.items()}
        report = {"agrees": agrees, "outputs": outputs, "first_node_that_differs": culprit, "emulated_core": core}
        print(json.dumps(report, indent=2))
    else:
        print(*(f"{name}: {each}" for name, each in differences.items()), sep="\n")
        if core:
            print(f"ran under emulation, on qemu's {core}")
    if not agrees:
        raise Error("the results differ from onnxruntime's" + (f", first at {culprit}" if culprit else ""))
