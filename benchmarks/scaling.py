"""How the time and the memory of a compile grow with the number of nodes.

    python benchmarks/scaling.py [--nodes 1000 10000] [GRAPH ...]

Each compile has a process of its own, and a cache that holds the runtime and no kernel. Its time is that of all threads
and tools on the CPU, without the imports.
"""

import argparse
import multiprocessing
import os
import resource
import shutil
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import onnx

import tvm_ops

WIDTH = 16


def chain(step, nodes, *, first="v0 = Identity(x)", last="y = Identity({v})", rows=4, weights=""):
    """`step` takes {v} to {next}, and is repeated until there are that many nodes. {i} makes a name its own."""
    count = nodes // step.count(" = ")
    steps = (step.format(v=f"v{i}", next=f"v{i + 1}", i=i) for i in range(count))
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 20]> scaling (float[{rows}, {WIDTH}] x) => (y)
        <int64[1] zero = {{0}}, int64[1] one = {{1}}, int64[1] seven = {{7}}, int64[2] rows = {{-1, {WIDTH}}}>
        {{{first} {" ".join(steps)} {last.format(v=f"v{count}", all=", ".join(f"v{i}" for i in range(count + 1)))}}}""")
    rng = np.random.default_rng(0)
    for name in (f"{prefix}{i}" for prefix in weights for i in range(count)):
        shape = (WIDTH, WIDTH) if name[0] == "w" else (WIDTH,)
        model.graph.initializer.append(onnx.numpy_helper.from_array(rng.standard_normal(shape, np.float32) / 4, name))
    return model


LAYER = "p{i} = MatMul({v}, w{i}) s{i} = Add(p{i}, b{i}) {next} = Tanh(s{i})"
RESIDUAL = "n{i} = LayerNormalization({v}, b{i}) p{i} = MatMul(n{i}, w{i}) {next} = Add({v}, p{i})"
TWICE = "a{i} = Tanh({v}) {next} = Add({v}, a{i})"
GRAPHS = {
    "layers": lambda nodes: chain(LAYER, nodes, weights="wb"),
    "residuals": lambda nodes: chain(RESIDUAL, nodes, weights="wb"),
    "open_residuals": lambda nodes: chain(RESIDUAL, nodes, weights="wb", rows="batch"),
    "twice": lambda nodes: chain(TWICE, nodes),
    "constants_twice": lambda nodes: chain(TWICE, nodes, first="v0 = Cast<to=1>(seven)", last="y = Mul(x, {v})"),
    "sizes_twice": lambda nodes: chain(
        "a{i} = Mul({v}, {v}) b{i} = Add(a{i}, {v}) {next} = Mod(b{i}, seven)",
        nodes,
        first="v0 = Shape<end=1>(x)",
        last="f = Cast<to=1>({v}) y = Mul(x, f)",
        rows="batch",
    ),
    "views": lambda nodes: chain("t{i} = Transpose({v}) {next} = Reshape(t{i}, rows)", nodes),
    "branches": lambda nodes: chain("{next} = MatMul(x, w{i})", nodes, last="y = Concat<axis=0>({all})", weights="w"),
    "one_sum": lambda nodes: chain("{next} = MatMul(x, w{i})", nodes, last="y = Sum({all})", weights="w"),
}


def cpu_seconds():
    return sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))


def measure(graph, nodes, cache):
    cache.mkdir(exist_ok=True)
    os.environ["TVM_OPS_CACHE"] = str(cache)
    model, compile_ = GRAPHS[graph](nodes), tvm_ops.compile
    start = cpu_seconds()
    compile_(model, cache / "model.so")
    peak = max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return cpu_seconds() - start, peak / 1024


def in_new_process(*arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure, *arguments).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("graphs", nargs="*", default=GRAPHS, metavar="GRAPH", help=", ".join(GRAPHS))
    parser.add_argument("--nodes", nargs="+", type=int, default=[1000, 10_000])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        in_new_process("views", 0, warm := Path(name, "warm"))
        print(f"{'':16}" + "".join(f"{nodes:>16,} nodes" for nodes in options.nodes))
        for graph in options.graphs:
            print(f"{graph:16}", end="", flush=True)
            for nodes in options.nodes:
                seconds, megabytes = in_new_process(graph, nodes, cache := shutil.copytree(warm, Path(name, "cache")))
                shutil.rmtree(cache)
                print(f"{seconds:10.1f} s{megabytes:6.0f} MiB", end="", flush=True)
            print()


if __name__ == "__main__":
    main()
