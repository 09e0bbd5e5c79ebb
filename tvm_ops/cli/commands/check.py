"""List every node of a model that cannot be compiled, with the reason. Builds nothing."""

import argparse
import dataclasses
import json
from pathlib import Path

import tvm_ops
from tvm_ops.cli import options as shared
from tvm_ops.errors import Error


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, help="an ONNX file")
    shared.add_model_options(parser)
    shared.add_json_option(parser)


def run(options: argparse.Namespace) -> None:
    refusals = tvm_ops.validate(options.model, **shared.model_arguments(options))
    if options.json:
        print(json.dumps([*map(dataclasses.asdict, refusals)], indent=2))
    else:
        print("\n".join(map(str, refusals)) or f"{options.model}: no node is refused")
    if refusals:
        raise Error(f"{options.model} cannot be compiled for {options.target}; refusals: {len(refusals)}")
