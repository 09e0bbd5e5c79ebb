"""Run a compiled model once."""

import argparse
from pathlib import Path

import tvm_ops
from tvm_ops.cli import arrays
from tvm_ops.cli import options as shared


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, help="a library that `compile` wrote")
    parser.add_argument("--inputs", type=Path, metavar="IN.npz", help="an array for each input, by name")
    parser.add_argument(
        "--outputs", type=Path, metavar="OUT.npz", help="where to save the outputs (default: print them)"
    )
    shared.add_threads_option(parser)


def run(options: argparse.Namespace) -> None:
    model = tvm_ops.load(options.model, options.threads)
    results = model(arrays.read(options.inputs) if options.inputs else {})
    if options.outputs:
        arrays.write(options.outputs, results)
        return
    for name, array in results.items():
        print(f"{name}: {array.dtype}{list(array.shape)}\n{array}")
