"""Measure a model's latency, load time and memory."""

import argparse
import functools
import json
import mmap
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import tvm_ops
from tvm_ops.cli import options as shared
from tvm_ops.cli import reference
from tvm_ops.errors import Error, file_errors
from tvm_ops.temporary import temporary_folder

_ROUNDS = 5
_PERCENTILES = (50, 90, 99)
# Long enough for the other engine's threads to stop spinning.
_PAUSE_SECONDS = 0.1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, help="an ONNX file, or a library that `compile` wrote")
    parser.add_argument("--against", choices=["onnxruntime"], help="also time this engine, in turns with ours")
    parser.add_argument("--seconds", type=float, default=2.0, help="how long to time each engine (default: 2)")
    shared.add_inputs_option(parser)
    shared.add_compile_options(parser)
    shared.add_threads_option(parser)
    shared.add_json_option(parser)


def run(options: argparse.Namespace) -> None:
    seconds = shared.seconds_to_time(options)
    with file_errors("read", options.model), options.model.open("rb") as file:
        is_compiled = file.read(4) == b"\x7fELF"
    if is_compiled and options.against:
        raise Error(f"{options.against} cannot run a compiled library; give the ONNX file")
    if not is_compiled:
        shared.refuse_emulation(options.target, "bench")
    with temporary_folder() as folder:
        library = options.model if is_compiled else shared.compile_to(options.model, Path(folder, "model.so"), options)
        model = tvm_ops.load(library, options.threads)
        feeds, threads = shared.feeds_for(model, options), model.threads
        del model
        loaders: dict[str, Callable[[], Any]] = {"tvm-ops": lambda: tvm_ops.load(library, threads)}
        if options.against:
            loaders[options.against] = lambda: reference.onnxruntime(options.model, threads)
        report = _measure(loaders, feeds, seconds)
    if options.json:
        print(json.dumps({"threads": threads, "engines": report}, indent=2))
        return
    print(f"{'engine':12}{'median':>12}{'90%':>12}{'99%':>12}{'load':>12}{'memory':>11}   ({threads} threads)")
    for name, row in report.items():
        times = "".join(f"{row[key]:9.3f} ms" for key in ("p50_ms", "p90_ms", "p99_ms", "load_ms"))
        print(f"{name:12}{times}{row['memory_mb']:8.1f} MB")
    if options.against:
        print(f"tvm-ops is {report[options.against]['p50_ms'] / report['tvm-ops']['p50_ms']:.2f} times as fast")


def _measure(
    loaders: dict[str, Callable[[], Any]], feeds: dict[str, Any], seconds: float
) -> dict[str, dict[str, float]]:
    """Load time is up to the first result, and memory is what the process grew by until then."""
    report, calls = {}, {}
    for name, load in loaders.items():
        resident, start = _resident_bytes(), time.perf_counter()
        calls[name] = functools.partial(load(), feeds)
        calls[name]()
        report[name] = {
            "load_ms": 1e3 * (time.perf_counter() - start),
            "memory_mb": (_resident_bytes() - resident) / 1e6,
        }
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(_ROUNDS):
        for name, call in calls.items():
            time.sleep(_PAUSE_SECONDS)
            times[name] += _time_calls(call, seconds / _ROUNDS)
    for name, row in report.items():
        row |= {f"p{rank}_ms": 1e3 * float(np.percentile(times[name], rank)) for rank in _PERCENTILES}
        row["calls"] = len(times[name])
    return report


def _time_calls(call: Callable[[], Any], seconds: float) -> list[float]:
    call()  # Wakes the threads.
    times: list[float] = []
    end = time.perf_counter() + seconds
    while (start := time.perf_counter()) < end or not times:
        call()
        times.append(time.perf_counter() - start)
    return times


def _resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE
