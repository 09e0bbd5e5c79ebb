import dataclasses
import gc
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal

import tvm_ops
from tests.support import assert_close, build, floats, guarded, kernels, make_model, with_onnxruntime
from tvm_ops import plugins, targets
from tvm_ops.cli import main
from tvm_ops.operators import Constant, TensorInfo, elementwise, like
from tvm_ops.ops import registry

EXAMPLES = Path(__file__).parents[2] / "examples"
X = floats(4, 9)


def model_of(body, inputs=None, outputs="y", version=1, **options):
    return make_model(body, inputs or {"x": X}, outputs, domains={"com.example": version}, **options)


def scaling(factor):
    return lambda x: elementwise(lambda v: v * like(factor, v), x)


def test_the_example_of_expressions(tmp_path):
    inputs = {"a": floats(5, 7), "b": floats(3, 7)}
    body = "y = com.example.Distances(a, b) z = com.example.CDist<squared=1>(a, b)"
    onnx.save(model_of(body, inputs, "y, z", shapes={"a": ["m", 7]}), tmp_path / "m.onnx")
    plugin = str(EXAMPLES / "expression_operators.py")
    assert main(["compile", str(tmp_path / "m.onnx"), "-o", str(tmp_path / "m.so"), "--plugin", plugin]) == 0
    results, wanted = (
        tvm_ops.load(tmp_path / "m.so")(inputs),
        np.linalg.norm(inputs["a"][:, None] - inputs["b"], axis=2),
    )
    assert_close(results["y"], wanted)
    assert_close(results["z"], wanted**2)


def test_a_replacement_takes_only_the_nodes_that_it_chooses():
    tvm_ops.load_plugin(EXAMPLES / "expression_operators.py")
    inputs = {"x": X, "h": X.astype(np.float16)}
    model = model_of("y = Gelu(x) z = Gelu(h)", inputs, "y, z")
    results, h = build(model)(inputs), inputs["h"].astype(np.float32)
    assert_close(results["y"], with_onnxruntime(model, inputs)[0])
    assert_close(results["z"], (h / (1 + np.exp(-1.702 * h))).astype(np.float16), 1e-3)


def test_a_replacement_leaves_shape_arithmetic_and_unknown_attributes_to_the_built_in():
    tvm_ops.operator("LeakyRelu", replace=True)(scaling(3))
    tvm_ops.operator("Abs", replace=True, elementwise=True)(scaling(2))
    body = "y = LeakyRelu(x) z = LeakyRelu<alpha=0.5>(x) s = Shape(x) t = Abs(s) r = Reshape(x, t) a = Abs(r)"
    results = build(model_of(body, outputs="y, z, a", shapes={"x": ["n", 9]}))({"x": X})
    assert_array_equal([*results.values()], [3 * X, np.maximum(X, X / 2), 2 * X])


def test_opset_ranges_and_fusion():
    tvm_ops.operator("Scale", domain="com.example", elementwise=True)(scaling(2))
    tvm_ops.operator("Scale", domain="com.example", since=3, until=4, elementwise=True)(scaling(4))
    for version, factor in ((2, 2), (3, 4)):
        compiled = build(model_of("n = Neg(x) y = com.example.Scale(n)", version=version))
        assert_array_equal(compiled({"x": X})["y"], -factor * X)
        assert len(kernels(compiled)) == 1
    with pytest.raises(tvm_ops.Error, match=r"com.example.Scale in opset 5"):
        build(model_of("y = com.example.Scale(x)", version=5))


@pytest.mark.parametrize(
    ("name", "options", "complaint"),
    [
        ("Scale", {"domain": "com.example", "since": 2}, "already registered for opset 2"),
        ("Other", {"domain": "com.example", "aliases": ["Scale"]}, "com.example.Scale is already"),
        ("Relu", {"since": 21}, "built in; pass replace=True"),
        ("If", {}, "built in"),
        ("Rellu", {"replace": True}, r"did you mean Relu\?"),
        ("New", {"when": bool}, "needs replace=True"),
    ],
)
def test_refuses_a_registration(name, options, complaint):
    tvm_ops.operator("Scale", domain="com.example", until=2)(scaling(2))
    with pytest.raises(tvm_ops.Error, match=complaint):
        tvm_ops.operator(name, **options)(scaling(3))


def median_filter(x, radius):
    padded = np.pad(x, [(0, 0), (radius, radius)], "edge")
    return np.median(np.lib.stride_tricks.sliding_window_view(padded, 2 * radius + 1, 1), 2)


def test_the_example_in_c_with_views_constants_and_open_sizes():
    tvm_ops.load_plugin(EXAMPLES / "c_operator.py")
    body = """t = Transpose(x) a = com.example.MedianFilter(t) b = com.example.MedianFilter<radius=2>(t)
              y = Concat<axis=1>(a, b) z = com.example.MedianFilter(w)"""
    compiled = build(model_of(body, outputs="y, z", shapes={"x": ["m", "n"]}, w=X))
    for x in (floats(5, 3), floats(40, 2), floats(1, 1)):
        results = compiled({"x": guarded(x)})
        assert_array_equal(results["y"], np.hstack([median_filter(x.T, 1), median_filter(x.T, 2)]))
        assert_array_equal(results["z"], median_filter(X, 1))
    assert compiled({"x": floats(0, 3)})["y"].shape == (3, 0)
    with pytest.raises(tvm_ops.Error, match=r"node 'a' \(MedianFilter\): its C function failed: a NaN has no place"):
        compiled({"x": X * np.nan})


def test_c_is_refused_for_a_gpu():
    tvm_ops.load_plugin(EXAMPLES / "c_operator.py")
    model = model_of("y = com.example.MedianFilter(x)")
    with pytest.raises(tvm_ops.Error, match=r"'y' \(MedianFilter\): it is written in C"):
        build(model, target="cuda-sm90")
    assert [refusal.operator for refusal in tvm_ops.validate(model, "cuda-sm90")] == ["com.example.MedianFilter"]


def test_c_is_linked_once_for_several_targets():
    tvm_ops.load_plugin(EXAMPLES / "c_operator.py")
    future = dataclasses.replace(targets.host(), name="future", features=(*targets.host().features, "wide"))
    compiled = build(model_of("y = com.example.MedianFilter(x)"), target=[future, "host"])
    assert_array_equal(compiled({"x": X})["y"], median_filter(X, 1))


LOGGING = r"""
#include <stdio.h>
#include <string.h>
static const char *init(tvm_ops_node *node) {
  node->state = fopen(node->attributes[0].text, "a");
  fprintf(node->state, "init %d %g %s ", (int)node->attributes[1].ints[1], node->attributes[2].floats[0],
          node->inputs[1].dtype ? node->inputs[1].dtype : "absent");
  return NULL;
}
static const char *prepare(tvm_ops_node *node) { fputs("prepare ", node->state); return NULL; }
const char *run(tvm_ops_node *node) {
  fputs("run ", node->state);
  memset(node->outputs[0].data, 0, node->outputs[0].size * 2);
  *(int64_t *)node->outputs[1].data = node->inputs[0].size;
  return NULL;
}
static void finish(void *state) { fputs("free", state); fclose(state); }
"""


def test_the_steps_run_when_they_are_due(tmp_path):
    (source := tmp_path / "log.c").write_text(LOGGING)
    steps = {"init": "init", "prepare": "prepare", "run": "run", "free": "finish"}

    @tvm_ops.c_operator("Log", domain="com.example", source=source, **steps)
    def log(x, other=None, *, path, sizes=(1, 2), scale=0.5):
        return TensorInfo(x.shape, "float16"), TensorInfo((), "int64")

    path = tmp_path / 'the "log" %s'
    model = model_of('unused, y = com.example.Log<path="", sizes=[3, 4]>(x)', shapes={"x": ["n", 9]})
    model.graph.node[0].attribute[0].s = bytes(path)
    compiled = build(model)
    assert [compiled({"x": X[:rows]})["y"] for rows in (2, 2, 3)] == [18, 18, 27]
    del compiled
    gc.collect()
    assert path.read_text() == "init 4 0.5 absent prepare run run prepare run free"


def test_c_can_replace_a_built_in_and_its_faults_are_the_users(tmp_path):
    (tmp_path / "seven.h").write_text("#define SEVEN 7")
    text = '#include "seven.h"\nconst char *run(tvm_ops_node *n) { *(float *)n->outputs->data = SEVEN; return 0; }'
    for name, code in (("Neg", text), ("Abs", text + "\n"), ("Exp", "not C")):
        (tmp_path / f"{name}.c").write_text(code)
        tvm_ops.c_operator(name, replace=True, source=tmp_path / f"{name}.c", run="run")(lambda x: x)
    one = {"x": floats(1)}
    assert build(model_of("y = Neg(x)", one))(one)["y"] == 7
    with pytest.raises(tvm_ops.Error, match="defines run; declare it static"):
        build(model_of("a = Neg(x) y = Abs(a)", one))
    with pytest.raises(tvm_ops.Error, match=r"(?s)cannot compile the operator's Exp.c.*Exp.c:1"):
        build(model_of("y = Exp(x)", one))


def test_a_session_notices_a_changed_closure_or_header(tmp_path):
    one = {"x": np.ones(1, np.float32)}
    model = model_of("y = com.example.Scale(x)", one)
    text = '#include "n.h"\nstatic const char *run(tvm_ops_node *n) { *(float *)n->outputs->data = N; return 0; }'
    (tmp_path / "scale.c").write_text(text)
    for number in (2, 3, 4, 5):
        (tmp_path / "n.h").write_text(f"#define N {number}")
        registry.OPERATORS.pop(("com.example", "Scale"), None)
        plugins._registered.clear()
        if number < 4:
            tvm_ops.operator("Scale", domain="com.example")(scaling(number))
        else:
            tvm_ops.c_operator("Scale", domain="com.example", source=tmp_path / "scale.c", run="run")(lambda x: x)
        assert tvm_ops.InferenceSession(model).run(None, one)[0] == number


def test_a_fingerprint_repeats_only_for_what_can_be_compared():
    assert plugins.fingerprint(scaling(np.arange(2))) == plugins.fingerprint(scaling(np.arange(2)))
    opaque = scaling(iter(each for each in ()))
    assert plugins.fingerprint(opaque) != plugins.fingerprint(opaque)


def test_an_installed_package_is_found_and_is_part_of_the_key(tmp_path):
    (info := tmp_path / "scaler-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: scaler\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[tvm_ops.operators]\nscaler = scaler.ops\n")
    (package := tmp_path / "scaler").mkdir()
    (package / "ops.py").write_text(
        "from scaler import FACTOR\nfrom tvm_ops.operators import elementwise, operator\n"
        "operator('Scale', domain='com.example')(lambda x: elementwise(lambda v: v * FACTOR, x))"
    )
    model = model_of("y = com.example.Scale(x)", {"x": floats(1)})
    model.doc_string = os.urandom(8).hex()  # The tests' cache outlasts a run.
    onnx.save(model, path := tmp_path / "m.onnx")
    code = f"import sys, tvm_ops; print(tvm_ops.InferenceSession({str(path)!r}).run(None, dict(x=[1]))[0], 'tvm' in sys.modules)"  # noqa: E501
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    for factor, wanted in ((2.0, "[2.] True"), (2.0, "[2.] False"), (30.0, "[30.] True")):
        (package / "__init__.py").write_text(f"FACTOR = {factor}")
        assert subprocess.check_output([sys.executable, "-B", "-c", code], env=environment, text=True).strip() == wanted


def test_a_broken_plugin_is_an_error_that_names_it(tmp_path):
    (tmp_path / "broken.py").write_text("1 / 0")
    with pytest.raises(tvm_ops.Error, match=r"broken.py failed: ZeroDivisionError"):
        tvm_ops.load_plugin(tmp_path / "broken.py")


@pytest.mark.parametrize(
    "body",
    [
        "a = Neg(x) b = Abs(x) t = Concat<axis = 3>(a, b) y = com.example.Weigh(t, weights)",
        "t = MaxPool<kernel_shape = [2, 1]>(x) y = com.example.Weigh(t, weights)",
        "t = MatMul(x, matrix) u = com.example.Weigh(t, weights) y = Gather<axis = 3>(u, first)",
    ],
    ids=["parts", "layout", "unread"],
)
def test_rewrites_do_not_broadcast_an_input_that_is_no_tensor(body):
    @tvm_ops.operator("Weigh", domain="com.example", elementwise=True)
    def weigh(x, weights: Constant):
        return scaling(weights[-1])(x)

    inputs = {"x": floats(1, 3, 5, 2)}
    constants = {"weights": np.float32([2, 3, 4, 5]), "matrix": floats(2, 4), "first": np.int64([0])}
    plain = make_model(body.replace("com.example.Weigh", "Mul"), inputs, **constants | {"weights": np.float32(5)})
    assert_close(build(model_of(body, inputs, **constants))(inputs)["y"], with_onnxruntime(plain, inputs)[0])
