import json

import numpy as np
import onnx
import pytest

import tvm_ops
from tests.support import floats, ints, make_model
from tvm_ops.cli import main
from tvm_ops.codegen.kernels import KernelBuilder

X = {"x": floats(2, 3)}


@pytest.fixture(autouse=True)
def nothing_is_built(monkeypatch):
    monkeypatch.setattr(KernelBuilder, "start", lambda *_: pytest.fail("a kernel was built"))


def reasons(model, **options):
    found = {}
    for refusal in tvm_ops.validate(model, **options):
        found[refusal.node] = f"{found.get(refusal.node, '')}{refusal.reason}"
    return found


def test_names_each_excluded_node():
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 20, "ai.onnx.ml": 3, "ai.onnx.preview.training": 1, "unused": 1]>
        g (float[2] x, string[2] s, uint8[9] file, seq(float[2]) list, optional(float[2]) idle, int64 t)
        => (a, b, c, d, e, f, seq(float[2]) g, fine) {
            a = StringConcat(s, s)
            b = Equal(s, s)
            c = ImageDecoder(file)
            d = ai.onnx.ml.Binarizer(x)
            e, h = ai.onnx.preview.training.Adagrad(x, t, x, x, x)
            f = SequenceLength(list)
            g = SequenceConstruct(x)
            fine = Neg(x)
        }""")
    wanted = {"a": "strings", "b": "strings", "c": "image decoding", "d": "ai.onnx.ml", "e": "training"}
    wanted |= {"f": "a sequence as the model's input 'list'", "g": "a sequence as the model's output 'g'"}
    wanted |= {None: "an optional as the model's input 'idle'"}
    found = reasons(model)
    assert found.keys() == wanted.keys()
    assert [node for node in wanted if wanted[node] not in found[node]] == []


def test_goes_on_after_a_fault_and_does_not_blame_what_follows_it():
    body = """a = MatMul(x, x) after = Neg(a) b = Softmax<axis=5>(x) c = Add(x, i) d = Rellu(x) e = Relu<slope=1>(x)
              f = Unsqueeze(x, i)"""
    found = reasons(make_model(body, X | {"i": ints(0)}, "after, b, c, d, e, f"))
    wanted = {"a": "differ", "b": "axis 5", "c": "one type", "d": "did you mean Relu?", "e": "'slope'", "f": "constant"}
    assert found.keys() == wanted.keys()
    assert [node for node in wanted if wanted[node] not in found[node]] == []


def test_names_each_node_of_a_branch_that_can_be_taken():
    branches = "<then_branch = t () => (q) { p = Nag(x) q = Nog(p) }, else_branch = e () => (r) { r = Neg(x) }>"
    body, false = f"y = If(c) {branches}", np.array(False)
    assert reasons(make_model(body, X | {"c": false})).keys() == {"p", "q"}
    assert reasons(make_model(f"c = Nig(x) {body}", X)).keys() == {"c", "p", "q"}
    assert reasons(make_model(body, X, c=false)) == {}


def test_takes_the_shapes_that_compile_takes():
    model = make_model("y = MatMul(x, w)", X, shapes={"x": None}, w=floats(3, 4))
    assert "no rank" in reasons(model)[None]
    assert "differ" in reasons(model, shapes={"x": (2, 5)})["y"]
    assert reasons(model, shapes={"x": (2, 3)}) == {}


def test_passes_over_a_shape_that_needs_a_kernel():
    body = "e = Erf(k) m = Mul(e, k) s = Cast<to=7>(m) y = Reshape(x, s)"
    assert reasons(make_model(body, X, k=floats(100)[:2] * 0 + 2.5)) == {}


def test_the_command_fails_only_for_a_refusal(tmp_path, capsys):
    onnx.save(make_model("y = Neg(x)", X, domains={"ai.onnx.ml": 3}), tmp_path / "good.onnx")
    onnx.save(make_model("y = Nag(x)", X), tmp_path / "bad.onnx")
    assert main(["check", str(tmp_path / "bad.onnx"), "--json"]) == 1
    assert [(each["node"], each["operator"]) for each in json.loads(capsys.readouterr().out)] == [("y", "Nag")]
    assert main(["check", str(tmp_path / "good.onnx")]) == 0
