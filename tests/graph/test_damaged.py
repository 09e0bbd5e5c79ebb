"""A damaged model is refused with an `Error`, unless it is still a model."""

import contextlib
import random

import numpy as np
import onnx
import pytest

import tvm_ops
from tests.support import assert_close, build, check, floats, ints, make_model, with_onnx_reference
from tvm_ops.session.describe import describe

X = {"x": floats(2, 4)}
LAYERS = make_model(
    """c = Conv<pads=[1,1,1,1], strides=[1,1], auto_pad="NOTSET">(x, w) r = LeakyRelu<alpha=0.1>(c) f = Reshape(r, s)
       e = Einsum<equation="ab->ba">(f) k = Constant<value=float[1] {2}>() m = Mul(e, k) o = Shape(m)
       z = ConstantOfShape<value=float[1] {1}>(o) y = Concat<axis=0>(m, z)""",
    {"x": floats(1, 2, 5, 5)},
    shapes={"x": ["n", 2, 5, 5]},
    w=floats(2, 2, 1, 1),
    s=ints(2, -1),
)
CONTROL = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["": 20, "own": 1], producer_name: "maker", metadata_props: ["key": "value"]>
    main (float[3] x, bool c) => (float[3] y) <int64 n = {2}> {
        a = own.Scale<by=2.0>(x)
        b = If(c) <then_branch = t () => (o) { o = Neg(a) }, else_branch = e () => (p) { p = Abs(a) }>
        y = Loop(n, , b) <body = l (int64 i, bool d, float[3] v) => (d, w) { w = Add(v, x) }>
    }
    <domain: "own", opset_import: ["": 20]>
    Scale <by> (i) => (j) { q = Constant<value_float: float = @by>() j = Mul(i, q) }""")
MODELS = pytest.mark.parametrize(
    "whole", [each.SerializeToString() for each in (LAYERS, CONTROL)], ids=["layers", "control"]
)


@MODELS
def test_a_model_that_is_cut_short_anywhere_is_refused(whole):
    # A cut between two fields leaves a model without those that follow.
    for length in range(len(whole)):
        with contextlib.suppress(tvm_ops.Error):
            assert tvm_ops.validate(whole[:length]) or onnx.load_model_from_string(whole[:length]).opset_import


@MODELS
def test_a_changed_byte_is_refused_or_leaves_a_model(whole, caplog):
    rng, outcomes = random.Random(0), set()
    for position in range(len(whole)):
        changed = bytearray(whole)
        changed[position] ^= 1 << rng.randrange(8)
        try:
            describe(bytes(changed), "the model").to_json()
            outcomes.add("refused by node" if tvm_ops.validate(bytes(changed)) else "accepted")
        except tvm_ops.Error:
            outcomes.add("refused")
    assert len(outcomes) == 3 and not caplog.records


def test_names_that_are_not_utf8_are_spelled_out():
    model = make_model("hQ = Neg(x) yQ = Abs(hQ)", X, "yQ")
    model.doc_string = "cafQ"
    compiled = build(model.SerializeToString().replace(b"Q", b"\xe9"))
    assert_close(compiled(X)["y\\xe9"], np.abs(X["x"]))
    assert compiled.description["metadata"]["description"] == "caf\\xe9"


def attribute(model):
    return model.graph.node[0].attribute[0]


FILL = "y = ConstantOfShape<value=float[1] {1}>(s)"


@pytest.mark.parametrize(
    ("body", "edit", "message"),
    [
        ('y = Einsum<equation="ab->a">(x)', lambda m: setattr(attribute(m), "s", b"\xff"), "not text in UTF-8"),
        (FILL, lambda m: attribute(m).t.dims.append(3), "cannot read the attribute 'value'"),
        (FILL, lambda m: setattr(attribute(m).t, "data_type", 0), "'value' has no element type"),
        (FILL, lambda m: setattr(attribute(m).t, "data_type", 9), "cannot read the attribute 'value'"),
        (FILL, lambda m: setattr(m.graph.initializer[0], "data_type", 65), "'s' has the unknown element type 65"),
        ("y = Constant<value=1>()", None, "a value of the type tensor"),
        ("y, z = Constant<value_int=1>()", None, "must have one output"),
        ('y = com.microsoft.QuickGelu<alpha="2">(x)', None, "'alpha' is of the wrong type, string"),
        ("y = Relu(x)", lambda m: m.graph.node[0].input.append("y"), "not a valid graph"),
    ],
)
def test_a_damaged_node_is_named(body, edit, message):
    model = make_model(body, X, domains={"com.microsoft": 1}, s=ints(2))
    if edit:
        edit(model)
    with pytest.raises(tvm_ops.Error, match=message):
        build(model)


def test_a_cycle_through_a_subgraph_is_refused():
    body = "a = If(c) <then_branch = t () => (o) { o = Neg(y) }, else_branch = e () => (p) { p = Abs(x) }> y = Neg(a)"
    with pytest.raises(tvm_ops.Error, match=r"not a valid graph.*cycle"):
        build(make_model(body, X | {"c": np.array(True)}))


def test_a_stride_that_overflows_is_refused():
    inputs = {"x": floats(1, 1, 4, 4), "i": np.zeros((1, 1, 4, 4), np.int64)}
    with pytest.raises(tvm_ops.Error, match="too large"):
        build(make_model(f"y = MaxUnpool<kernel_shape=[2, 2], strides=[{1 << 62}, 2]>(x, i)", inputs))


def test_empty_tensors_divide_by_no_constant_zero():
    check("y = MeanVarianceNormalization<axes=[1]>(x)", {"x": floats(2, 0)}, reference=lambda _, inputs: [inputs["x"]])
    shape = {"s": ints(0, 0, 3)}
    check("y = Reshape<allowzero=1>(x, s)", {"x": floats(0, 6)} | shape, reference=with_onnx_reference)
    inputs = {"x": floats(0, 32, 1), "step": np.array(8), "length": np.array(16)}
    assert build(make_model("y = STFT(x, step, , length)", inputs))(inputs)["y"].shape == (0, 3, 9, 2)
