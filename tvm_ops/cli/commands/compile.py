"""Compile an ONNX model to one shared library."""

import argparse
from pathlib import Path

from tvm_ops.cli import options as shared


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, help="an ONNX file")
    parser.add_argument("-o", "--output", type=Path, required=True, help="the library to write")
    parser.add_argument("--header", action="store_true", help="write a C header beside the library")
    shared.add_compile_options(parser)


def run(options: argparse.Namespace) -> None:
    shared.compile_to(options.model, options.output, options, options.header)
