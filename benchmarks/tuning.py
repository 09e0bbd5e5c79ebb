"""Measure what tuning gains, and print a Markdown table.

    python benchmarks/tuning.py gain MODEL.onnx...      the default against the tuned model
    python benchmarks/tuning.py recovery MODEL.onnx...  tuning from poor settings against the best known time
    python benchmarks/tuning.py layers --seed 1         the default against the tuned choice on random layers

Each model's inputs are in the .npz file of its name. Logs are kept in --logs, where `recovery` finds those of `gain`,
and a rerun goes on from them. The shipped records are never used. Models are compiled anew with their logs and timed
in turns, so their times owe nothing to the tuner's own.
"""

import argparse
import statistics
import sys
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np
import onnx
from tables import print_header, print_row

import tvm_ops
from tvm_ops import targets

# By its name, the target takes no shipped record.
TARGET = targets.host().name
# Where its memory lies changes a loaded model's speed, so each is loaded several times, in changing order.
LOADS = 12
TURNS = 4
TURN_SECONDS = 0.03


def tune(model, feeds, log, options, start="default"):
    shapes, began = {name: array.shape for name, array in feeds.items()}, time.monotonic()
    settings = {"inputs": feeds, "threads": options.threads, "start": start, "progress": sys.stderr.isatty()}
    return tvm_ops.tune(model, log, options.budget, TARGET, shapes, **settings), time.monotonic() - began


def race(model, feeds, logs, threads):
    """The milliseconds with each log. Those of logs that choose the same kernels are one measurement."""
    shapes = {name: array.shape for name, array in feeds.items()}
    with tempfile.TemporaryDirectory() as folder:
        paths = [
            tvm_ops.compile(model, Path(folder, f"{number}.so"), TARGET, shapes, tuning_log=log)
            for number, log in enumerate(logs)
        ]
        kernels = [str([each["name"] for each in tvm_ops.load(path).description["kernels"]]) for path in paths]
        distinct = dict(zip(kernels, paths))
        times = np.concatenate([turns([*distinct.values()], load, feeds, threads) for load in range(LOADS)])
    # The machine's speed drifts by more than tuning gains, so each turn is compared with its neighbour.
    milliseconds = dict(zip(distinct, 1e3 * np.median(times[:, 0]) * np.median(times / times[:, :1], 0)))
    return [milliseconds[key] for key in kernels]


def turns(paths, rotation, feeds, threads):
    """The seconds by turn and artifact."""

    def seconds(model):
        calls = max(2, int(TURN_SECONDS / timeit.timeit(lambda: model(feeds), number=1)))
        return statistics.median(timeit.repeat(lambda: model(feeds), number=1, repeat=calls))

    models = [tvm_ops.load(path, threads) for path in np.roll(paths, rotation)]
    return np.roll([[*map(seconds, models)] for _ in range(TURNS)], -rotation, 1)


def gain(options):
    yield "Model", "Default", "Tuned", "Speedup", "Candidates", "Seconds"
    for path in options.models:
        feeds, log = dict(np.load(path.with_suffix(".npz"))), options.logs / f"{path.stem}.jsonl"
        report, seconds = tune(path, feeds, log, options)
        default, tuned = race(path, feeds, [None, log], options.threads)
        yield path.stem, default, tuned, default / tuned, report.measured, round(seconds)


def recovery(options):
    """A log never holds what is slower than the default, so what the search found is the tuner's own measurement."""
    yield "Model", "Default", "Poor", "Recovered", "Best known", "Recovered / best", "Candidates", "Seconds"
    for path in options.models:
        feeds, log = dict(np.load(path.with_suffix(".npz"))), options.logs / f"{path.stem}.poor.jsonl"
        report, seconds = tune(path, feeds, log, options, start="poor")
        known = [each for each in (log, options.logs / f"{path.stem}.jsonl") if each.exists()]
        default, *tuned = race(path, feeds, [None, *known], options.threads)
        poor, found = (default * each / report.before_seconds for each in (report.start_seconds, report.found_seconds))
        best = min(default, found, *tuned)
        yield path.stem, default, poor, found, best, found / best, report.measured, round(seconds)


def random_layer(rng, number):
    """Its text, and the shapes of its input and of its weights. Each has about the same work."""
    x, w, y = f"x{number}", f"w{number}", f"y{number}"
    channels, filters = (8 * round(2 ** rng.uniform(1.5, 6.5)) for _ in range(2))
    kind, work = number % 4, 2 ** rng.uniform(25, 27)
    if kind == 0:
        rows = max(1, round(work / (4 * channels * filters)))
        return f"a{y} = Abs({x}) {y} = MatMul(a{y}, {w})", (rows, 2 * channels), (2 * channels, 2 * filters)
    taps, stride = (1, 1) if kind == 1 else (3, int(rng.choice([1, 1, 2])))
    groups, filters = (channels, channels) if kind == 3 else (1, filters)
    side = stride * int(np.clip((work / (max(channels // groups, 8) * filters * taps**2)) ** 0.5, 7, 56))
    window = f"group={groups}, strides={[stride] * 2}, pads={[taps // 2] * 4}"
    # The input is channels-last and comes from a kernel, as it does inside a network.
    text = f"""a{y} = Abs({x}) t{y} = Transpose<perm=[0,3,1,2]>(a{y}) c{y} = Conv<{window}>(t{y}, {w})
               r{y} = Relu(c{y}) {y} = Transpose<perm=[0,2,3,1]>(r{y})"""
    return text, (1, side, side, channels), (filters, channels // groups, taps, taps)


def layers(options):
    """They are one model, so that each finds the caches as the others leave them."""
    rng = np.random.default_rng(options.seed)
    texts, inputs, weights = zip(*(random_layer(rng, number) for number in range(options.count)))
    ports = ", ".join(f"float{list(shape)} x{number}" for number, shape in enumerate(inputs))
    results = ", ".join(f"y{number}" for number in range(options.count))
    head = '<ir_version: 10, opset_import: ["": 20]>'
    model = onnx.parser.parse_model(f"{head} layers ({ports}) => ({results}) {{{' '.join(texts)}}}")
    for number, shape in enumerate(weights):
        model.graph.initializer.append(onnx.numpy_helper.from_array(rng.standard_normal(shape, "f"), f"w{number}"))
    feeds = {f"x{number}": rng.standard_normal(shape, "f") for number, shape in enumerate(inputs)}
    report, _ = tune(model, feeds, options.logs / f"layers-{options.seed}-{options.count}.jsonl", options)
    yield "Layer", "Default", "Tuned", "Default / tuned", "Tuned choice"
    rows = [row for row in report.rows if "Conv" in row.workload or "MatMul" in row.workload]
    ratios = [row.before_seconds / row.after_seconds for row in rows]
    for row, ratio in zip(rows, ratios):
        layer, choice = row.workload.partition(" | ")[0], row.setting if row.is_changed else ""
        yield layer, 1e3 * row.before_seconds, 1e3 * row.after_seconds, ratio, choice
    remark = "" if report.is_exhausted else "the budget ran out"
    if report.found_seconds < report.after_seconds:
        remark = f"a gain of {report.after_seconds / report.found_seconds:.3f} was not clear, and is left out"
    yield "Geometric mean", "", "", statistics.geometric_mean(ratios), remark


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    measures = {each.__name__: each for each in (gain, recovery, layers)}
    parser.add_argument("measure", choices=measures)
    parser.add_argument("models", type=Path, nargs="*")
    parser.add_argument("--budget", type=float, default=300)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--logs", type=Path, default=Path("build/tuning"))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=16, help="of layers")
    options = parser.parse_args()
    options.logs.mkdir(parents=True, exist_ok=True)
    rows = measures[options.measure](options)
    print_header(*next(rows))
    for row in rows:
        print_row(*row, digits=3)


if __name__ == "__main__":
    main()
