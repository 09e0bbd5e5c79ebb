"""The options that several commands share."""

import argparse
import math
import platform
import sys
from pathlib import Path
from typing import Any

import tvm_ops
from tvm_ops.cli import arrays
from tvm_ops.errors import Error
from tvm_ops.runtime import samples
from tvm_ops.runtime.model import Signature
from tvm_ops.targets import find_all


def add_model_options(parser: argparse.ArgumentParser) -> None:
    """Those that say what is to be built."""
    parser.add_argument(
        "--target", default="host", help="the machine to compile for, or several with commas (default: this one)"
    )
    parser.add_argument(
        "--shape", type=_shape, action="append", default=[], metavar="INPUT:1x3x224x224", help="fix an input's shape"
    )
    parser.add_argument(
        "--dim", type=_dim, action="append", default=[], metavar="NAME=SIZE", help="fix an open dimension"
    )
    add_plugin_option(parser)


def add_plugin_option(parser: argparse.ArgumentParser) -> None:
    """`main` loads the files before the command runs."""
    parser.add_argument(
        "--plugin", type=Path, action="append", default=[], metavar="FILE.py", help="register this file's operators"
    )


def add_compile_options(parser: argparse.ArgumentParser) -> None:
    add_model_options(parser)
    add_precision_option(parser)
    parser.add_argument(
        "--tuning-log", type=Path, action="append", metavar="FILE", help="use these records before the shipped ones"
    )
    parser.add_argument("--dump-ir", type=Path, metavar="FOLDER", help="write each level of the IR as text")


def add_precision_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--precision",
        default="fp32",
        metavar="fp32|tf32|fp16",
        help="on a GPU, what the factors of float32 products are rounded to (default: fp32)",
    )


def add_inputs_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--inputs", type=Path, metavar="IN.npz", help="an array for each input (default: random data)")


def add_threads_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--threads", type=int, help="the most threads to use (default: all that the process may use)")


def add_json_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="report as JSON")


def model_arguments(options: argparse.Namespace) -> dict[str, Any]:
    return {"target": options.target, "shapes": dict(options.shape), "dims": dict(options.dim)}


def compile_to(model: Any, output: Path, options: argparse.Namespace, header: bool = False, **more: Any) -> Path:
    return tvm_ops.compile(
        model,
        output,
        **model_arguments(options),
        precision=options.precision,
        header=header,
        tuning_log=options.tuning_log,
        dump_ir=options.dump_ir,
        progress=sys.stderr.isatty(),
        **more,
    )


def refuse_emulation(target: str, command: str) -> None:
    if find_all(target)[0].architecture != platform.machine():
        raise Error(
            f"{target} does not run on this {platform.machine()} machine, and a time under emulation says nothing about"
            f" speed; run `tvm-ops {command}` on the target, or check the results here with `tvm-ops verify`"
        )


def seconds_to_time(options: argparse.Namespace) -> float:
    if not math.isfinite(options.seconds):
        raise Error(f"--seconds is {options.seconds}, and must be finite")
    return float(options.seconds)


def feeds_for(model: Signature, options: argparse.Namespace) -> dict[str, Any]:
    if options.inputs:
        return arrays.read(options.inputs)
    return samples.random(model.inputs, dict(options.shape), dict(options.dim))


def _shape(text: str) -> tuple[str, tuple[int, ...]]:
    name, _, sizes = text.rpartition(":")  # A name may hold colons, as TensorFlow's do.
    parts = sizes.split("x") if sizes else []
    if not name or not all(part.isdecimal() for part in parts):
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form INPUT:1x3x224x224")
    return name, tuple(map(int, parts))


def _dim(text: str) -> tuple[str, int]:
    name, _, size = text.rpartition("=")
    if not name or not size.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form NAME=SIZE")
    return name, int(size)
