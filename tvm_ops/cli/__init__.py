"""The `tvm-ops` command. Each module of `commands` is one subcommand, with `add_arguments` and `run`."""

import argparse
import importlib
import io
import os
import pkgutil
import sys
from collections.abc import Sequence

import tvm_ops
from tvm_ops.cli import commands
from tvm_ops.errors import Error, compiler_installed

_INTERRUPTED = 130
_NOT_READ = 141


def parser() -> argparse.ArgumentParser:
    whole = argparse.ArgumentParser("tvm-ops", description="Compile an ONNX model to one shared library, and run it.")
    whole.add_argument("--version", action="version", version=f"tvm-ops {tvm_ops.__version__}")
    subparsers = whole.add_subparsers(required=True, metavar="COMMAND")
    for module in pkgutil.iter_modules(commands.__path__):
        command = importlib.import_module(f"{commands.__name__}.{module.name}")
        subparser = subparsers.add_parser(module.name, help=command.__doc__, description=command.__doc__)
        command.add_arguments(subparser)
        subparser.set_defaults(run=command.run)
    return whole


def main(arguments: Sequence[str] | None = None) -> int:
    options = parser().parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A name or a path may be foreign to the locale.
    try:
        with compiler_installed():
            for plugin in getattr(options, "plugin", ()):
                tvm_ops.load_plugin(plugin)
            options.run(options)
        sys.stdout.flush()
    except Error as error:
        print(f"tvm-ops: error: {error}", file=sys.stderr)
        return 1
    except BrokenPipeError:  # The reader has had enough, as `head` does.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes once more as it exits.
        return _NOT_READ
    except KeyboardInterrupt:
        return _INTERRUPTED
    return 0
