import numpy as np
import onnx
import pytest

import tvm_ops
from tests.support import build, check, floats, ints, kernels, make_model, optimized

X = {"x": floats(2, 6)}


def test_all_that_is_unsupported_is_listed_at_once():
    body = "a = my.Frobnicate(x) b = my.Frobnicate(a) c = Relu<slope=2.0>(b) y = Twiddle(c)"
    with pytest.raises(tvm_ops.Error) as raised:
        build(make_model(body, X, domains={"my": 1, "unused": 1}))
    _, frobnicate, slope, twiddle = str(raised.value).splitlines()
    assert "my.Frobnicate" in frobnicate and "node 'a' (my.Frobnicate) and 1 more" in frobnicate
    assert "'slope' of Relu" in slope and "Twiddle" in twiddle


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Add(x, w)", r"node 'y' \(Add\): sizes differ that must broadcast: 6 and 5"),
        ("y = MatMul(x, w)", "the columns of A and the rows of B differ: 6 and 5"),
        ("y = Add(x, sizes)", "must have one type, and have float32 and int64"),
        ("y = Reshape(x, sizes)", "differ in element count"),
        ("y = Softmax<axis=2>(x)", "axis 2 is out of range for rank 2"),
        ("y = Transpose<perm=[0,0]>(x)", "not an order of 2 axes"),
        ("y = Concat(x, x)", "its attribute 'axis' is missing"),
        ("y = Neg(nowhere)", "nothing computes its input 'nowhere'"),
        ("a = Neg(y) y = Neg(a)", "not a valid graph"),
        ("y = Gather(w, sizes)", r"node 'y' \(Gather\): an index is out of range"),
    ],
)
def test_an_invalid_graph_is_refused_with_the_cause(body, message):
    with pytest.raises(tvm_ops.Error, match=message):
        build(make_model(body, X, w=floats(5), sizes=ints(5, 2)))


@pytest.mark.parametrize("source", [b"", b"hello", b"\x08\x07", 7])
def test_what_is_no_model_is_refused(source):
    with pytest.raises(tvm_ops.Error, match=r"not an ONNX model|a model is a path"):
        build(source)


def test_an_input_of_unknown_rank_needs_a_shape():
    model = make_model("y = Neg(x)", X, shapes={"x": None})
    with pytest.raises(tvm_ops.Error, match="the input 'x' has no rank in the file; give its shape"):
        build(model)
    np.testing.assert_array_equal(build(model, shapes={"x": (2, 6)})(X)["y"], -X["x"])


def test_a_path_bytes_and_a_proto_give_one_artifact(tmp_path):
    model = make_model("y = Mul(x, w)", X, w=floats(6))
    onnx.save(model, tmp_path / "m.onnx")
    sources = [model, model.SerializeToString(), tmp_path / "m.onnx", str(tmp_path / "m.onnx")]
    assert len({tvm_ops.compile(source, tmp_path / "m.so").read_bytes() for source in sources}) == 1


@pytest.mark.parametrize("shape", [(2, 6), ("batch", 6)])
def test_shape_arithmetic_and_constants_need_no_kernel(shape):
    body = """s = Shape(x) n = Gather(s, zero) u = Unsqueeze(n, front) t = Concat<axis=0>(u, rest) r = Reshape(x, t)
              e = Exp(w) f = Transpose(e) y = Mul(r, f)"""
    weights = {"zero": np.int64(0), "front": ints(0), "rest": ints(-1, 2), "w": floats(2, 3)}
    assert len(kernels(check(body, X, shapes={"x": shape}, **weights))) == 1
    assert optimized(make_model(body, X, **weights)) == ["Reshape", "Mul"]
