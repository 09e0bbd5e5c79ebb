"""Past a limit a model is refused at once. Below it, long chains and wide nodes give the right result."""

import resource
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import tvm_ops
from benchmarks import scaling
from benchmarks.scaling import chain
from tests.support import assert_close, assert_matches, build, check, floats, ints, kernels, make_model
from tvm_ops.graph import infer, limits
from tvm_ops.runtime.context import Context

X = {"x": floats(4, scaling.WIDTH)}
OPSETS = 'opset_import: ["": 20, "own": 1]'


def with_functions(levels, calls, last="Neg"):
    """Each function calls the next one that many times."""
    names = [*(f"own.F{level}" for level in range(1, levels)), last]
    functions = [
        f'<domain: "own", {OPSETS}> F{level} (v0) => (v{calls}) {{'
        + " ".join(f"v{i + 1} = {name}(v{i})" for i in range(calls))
        + "}"
        for level, name in enumerate(names)
    ]
    graph = f"<ir_version: 10, {OPSETS}> main (float[4, 16] x) => (y) {{ y = own.F0(x) }}"
    return onnx.parser.parse_model("\n".join([graph, *functions]))


def nested(levels, step):
    """Built in memory, as no parser takes every depth. Each level's graph goes in the first attribute of the last."""
    model = make_model("y = Identity(r0)", X | {"c": np.array(True), "n": np.array(1)})
    model.graph.node.insert(0, onnx.parser.parse_node(step.format(level=0, next=1, outer="x")))
    graph = model.graph.node[0].attribute[0].g
    for level in range(1, levels):
        graph.node[0].CopyFrom(onnx.parser.parse_node(step.format(level=level, next=level + 1, outer=f"v{level}")))
        graph = graph.node[0].attribute[0].g
    return model


IF = """r{level} = If(c) <then_branch = a () => (r{next}) {{ r{next} = Neg(x) }},
                          else_branch = b () => (e{next}) {{ e{next} = Abs(x) }}>"""
LOOP = (
    "r{level} = Loop(n, , {outer}) <body = a (i{next}, c{next}, v{next}) => (c{next}, r{next}) {{ r{next} = Neg(x) }}>"
)


def with_sparse(size):
    model, parts = make_model("y = ReduceSum(s)", X), (floats(1), ints(0))
    tensor = onnx.helper.make_sparse_tensor(*(onnx.numpy_helper.from_array(each, "s") for each in parts), [size])
    model.graph.sparse_initializer.append(tensor)
    return model


TOO_LARGE = {
    "200,001 nodes": lambda: chain("{next} = Neg({v})", limits.MOST_NODES - 1),
    "nodes, with its functions inlined": lambda: with_functions(40, 2),
    "101 levels of functions": lambda: with_functions(limits.DEEPEST_CALLS + 1, 1),
    "function 'F0' calls 'F1' calls 'F0'": lambda: with_functions(2, 1, last="own.F0"),
    "31 levels of subgraphs": lambda: nested(limits.DEEPEST_NESTING + 1, IF),
    "nested too deeply": lambda: nested(500, IF),
    "9 levels of loops": lambda: nested(limits.DEEPEST_LOOPS + 1, LOOP),
    "the input 'x' has rank 65": lambda: make_model("y = Neg(x)", X, shapes={"x": [1] * 65}),
    "its result has rank 65": lambda: make_model("y = Expand(x, s)", X, s=ints(*[1] * 65)),
    "would have rank 4000": lambda: make_model("y = Expand(x, s)", X, s=ints(*[1] * 4000)),
    "lists 1,000,000 numbers": lambda: make_model("y = Expand(x, s)", X | {"s": np.ones(1_000_000, np.int64)}),
    "of the input 'x' are too large": lambda: make_model("y = Shape(x)", X, shapes={"x": [1 << 40, 1 << 40]}),
    "too large for any memory": lambda: chain("{next} = Concat<axis=0>({v}, {v})", 100),
    "sparse tensors take": lambda: with_sparse(1 << 30),
}


def refuse_all_under_caps(folder):
    compile_ = tvm_ops.compile
    in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (in_use + (2 << 30),) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
    for message, model in TOO_LARGE.items():
        with pytest.raises(tvm_ops.Error, match=message):
            compile_(model(), Path(folder, "model.so"))


def test_past_a_limit_the_refusal_takes_little_time_and_memory(tmp_path):
    program = f"import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); import {__name__} as tests"
    command = [sys.executable, "-c", f"{program}; tests.refuse_all_under_caps({str(tmp_path)!r})"]
    subprocess.run(command, cwd=Path(__file__).parents[2], check=True)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "model",
    [
        lambda: nested(limits.DEEPEST_NESTING, IF),
        lambda: nested(limits.DEEPEST_LOOPS, LOOP),
        lambda: with_functions(limits.DEEPEST_CALLS, 1),
        lambda: with_functions(1, 1001),
    ],
    ids=["branches", "loops", "calls", "one function"],
)
def test_the_deepest_nesting_works(model):
    compiled, inputs = build(model().SerializeToString()), X | {"c": np.array(True), "n": np.array(1)}
    assert_close(compiled({port.name: inputs[port.name] for port in compiled.inputs})["y"], -X["x"])


def test_the_highest_rank_works():
    x = floats(2, 3).reshape([1] * (limits.HIGHEST_RANK - 2) + [2, 3])
    assert_close(build(make_model("t = Transpose(x) y = Neg(t)", {"x": x}))({"x": x})["y"], -x.T)


@pytest.mark.parametrize("name", ["twice", "constants_twice", "sizes_twice", "views", "branches", "one_sum"])
def test_long_and_wide_graphs(name):
    model = scaling.GRAPHS[name](700 if name == "views" else 300)
    assert_matches(build(model), model, X, tolerance=1e-4)


@pytest.mark.parametrize(("operator", "dtype"), [("Max", "int32"), ("Min", "float32"), ("Mean", "float16")])
def test_a_node_with_hundreds_of_inputs(operator, dtype):
    rows = (10 * floats(300, 8)).astype(dtype)
    names = ", ".join(f"row{number}" for number in range(len(rows)))
    model = make_model(f"{names} = Split<num_outputs={len(rows)}>(x) y = {operator}({names})", {"x": rows})
    wanted = getattr(np, operator.lower())(rows.astype(np.float64), axis=0, keepdims=True).astype(dtype)
    assert_close(build(model)({"x": rows})["y"], wanted, tolerance=1e-3)


@pytest.mark.parametrize(("start", "is_deferred"), [(0, False), (-100, True)])
def test_a_chain_of_slices_of_an_open_size(start, is_deferred):
    """Counting both bounds from the end uses the size twice."""
    first = f"start = Constant<value_ints=[{start}]>() end = Constant<value_ints=[-1]>() v0 = Identity(x)"
    model = chain("{next} = Slice({v}, start, end)", 7, first=first, last="y = Neg({v})", rows="n")
    compiled = build(model)
    (context := Context(compiled._loaded, 1)).prepare([(33, scaling.WIDTH)])
    assert (context.output_shapes == [None]) == is_deferred
    for rows in (0, 17, 33):
        assert_matches(compiled, model, {"x": floats(rows, scaling.WIDTH)})


def test_a_chain_of_broadcasts_between_open_sizes():
    inputs = {f"x{number}": floats(5 if number % 3 == 2 else 1, seed=number) for number in range(12)}
    body = "v0 = Neg(x0) " + " ".join(f"v{i} = Sub(v{i - 1}, x{i})" for i in range(1, 12))
    check(body, inputs, "v11", shapes={name: [f"size_of_{name}"] for name in inputs})


def test_doubling_does_not_grow_a_constant_past_the_limit(tmp_path):
    doublings = 25  # To 128 MiB.
    first, last = "v0 = Cast<to=1>(one)", "m = ReduceMax({v}) y = Mul(x, m)"
    compiled = build(chain("{next} = Concat<axis=0>({v}, {v})", doublings, first=first, last=last))
    assert sum(size for _, size in compiled.description["target"]["weights"]) <= infer.LARGEST_GROWN_CONSTANT
    assert len(kernels(compiled)) > 1
    assert_close(compiled(X)["y"], X["x"])
