"""Time each kernel, against this machine's roofline."""

import argparse
import json
from pathlib import Path
from typing import Any

import tvm_ops
from tvm_ops.cli import options as shared
from tvm_ops.cli.profile_views import page, text, trace
from tvm_ops.files import replacing, require_apart
from tvm_ops.temporary import temporary_folder


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, help="an ONNX file")
    parser.add_argument("--seconds", type=float, default=1.0, help="how long to run the model (default: 1)")
    parser.add_argument("--html", type=Path, metavar="OUT.html", help="write a page with the roofline and the arena")
    parser.add_argument("--trace", type=Path, metavar="OUT.json", help="write a trace for Perfetto or chrome://tracing")
    shared.add_inputs_option(parser)
    shared.add_compile_options(parser)
    shared.add_threads_option(parser)
    shared.add_json_option(parser)


def run(options: argparse.Namespace) -> None:
    seconds = shared.seconds_to_time(options)
    for path in filter(None, (options.html, options.trace)):
        require_apart(path, options.model)
    shared.refuse_emulation(options.target, "profile")
    report = _profile(options, seconds)
    print(json.dumps(report, indent=2) if options.json else text.text(report))
    if options.html:
        _write(options.html, page.page(report, options.model.name))
    if options.trace:
        _write(options.trace, json.dumps(trace.trace(report)))


def _profile(options: argparse.Namespace, seconds: float) -> dict[str, Any]:
    from tvm_ops.graph.load import load  # The other commands must start without the compiler.
    from tvm_ops.profiling.report import profile

    original, programs = load(options.model).graph, dict[Any, Any]()
    with temporary_folder() as folder:
        library = shared.compile_to(options.model, Path(folder, "model.so"), options, on_programs=programs.update)
        model = tvm_ops.load(library, options.threads)
    target = next(each for each in programs if each.name == model.description["target"]["name"])
    return profile(model, shared.feeds_for(model, options), original, programs[target], target, seconds)


def _write(path: Path, contents: str) -> None:
    with replacing(path) as draft:
        draft.write_text(contents, encoding="utf-8")
