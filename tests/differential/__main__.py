"""Compare the graphs of a range of seeds with onnxruntime, and print a line for each."""

import argparse
import collections
import faulthandler
import multiprocessing
import signal
import sys
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

import numpy as np
import onnx

import tvm_ops.codegen.pipeline  # noqa: F401  Before the fork, so that a new worker starts warm.
from tests.differential import generate, judge
from tests.differential.nesting import nested
from tests.differential.shrink import shrink

_LONGEST_SECONDS = 600


def examine(seed, options):
    faulthandler.enable()  # It shows whether a crash is ours or onnxruntime's.
    signal.alarm(_LONGEST_SECONDS)
    target = generate.target(seed)
    if (fault := judge.first_fault(generate.cases(seed), target)) is None:
        return "agrees", ""
    if options.shrink:
        fault = shrink(fault, lambda case: judge.first_fault([case], target))
    if options.keep:
        options.keep.mkdir(parents=True, exist_ok=True)
        model, feeds = nested(fault.case)
        onnx.save(model, options.keep / f"{seed}.onnx")
        np.savez(options.keep / f"{seed}.npz", **feeds)
    return fault.kind, f" on {target.name}: {fault.detail}\n{fault.case}"


def outcomes(options):
    """A worker runs the graphs, so that a crash or a hang is one more outcome."""
    seeds = collections.deque(range(options.first, options.first + options.count))
    while seeds:
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as worker:
            try:
                while seeds:
                    seed = seeds.popleft()
                    yield seed, *worker.submit(examine, seed, options).result()
            except BrokenProcessPool:
                yield seed, "crash", ""


def main():
    parser = argparse.ArgumentParser("python -m tests.differential", description=__doc__)
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("count", type=int, nargs="?", default=1)
    parser.add_argument("--shrink", action="store_true", help="make each graph that fails as small as possible")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="save each graph that fails, with its inputs")
    counts = collections.Counter()
    for seed, kind, detail in outcomes(parser.parse_args()):
        counts[kind] += 1
        print(f"seed {seed}: {kind}{detail}", flush=True)
    print(", ".join(f"{kind}: {count}" for kind, count in counts.items()))
    return int(counts["agrees"] < counts.total())


if __name__ == "__main__":
    sys.exit(main())
