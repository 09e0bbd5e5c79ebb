import numpy as np
import onnx
import pytest

import tvm_ops
from tests.support import assert_matches, build, floats, ints, kernels, make_model
from tvm_ops.graph.calls import NeedsConstant, NeedsShape

OPEN = {"x": ("rows", "columns")}
HAS_ONE_ROW = "s = Shape<end=1>(x) one = Constant<value_ints=[1]>() c = Equal(s, one)"


def if_(result, condition, then, otherwise):
    """Each branch is the text of its nodes, whose results are `p` and `q` with the If's name after them."""
    return (
        f"{result} = If({condition}) <then_branch = t () => (p{result}) {{ {then} }},"
        f" else_branch = e () => (q{result}) {{ {otherwise} }}>"
    )


def test_a_known_condition_ignores_the_other_branch():
    body = HAS_ONE_ROW + if_("y", "c", "py = Relu(x)", "a = MatMul(x, x) qy = other.Unknown(a)")
    x = floats(1, 3)
    compiled = build(make_model(body, {"x": x}, domains={"other": 1}))
    np.testing.assert_array_equal(compiled({"x": x})["y"], np.maximum(x, 0))
    assert len(kernels(compiled)) == 1
    with pytest.raises(tvm_ops.Error, match=r"other\.Unknown"):
        build(make_model(body, {"x": x}, domains={"other": 1}, shapes={"x": ("n", "m")}))


def test_nested_branches_on_data_and_on_sizes_with_results_of_different_shapes():
    inner = if_("a", "c", "pa = Concat<axis=1>(n, x)", "qa = Transpose(n)")
    body = f"{HAS_ONE_ROW} n = Neg(x)" + if_("b", "flag", f"{inner} pb = Exp(a)", "qb = Identity(w)") + " y = Abs(b)"
    model = make_model(body, {"x": floats(1, 1), "flag": np.array([True])}, shapes=OPEN, w=floats(2, 5))
    compiled = build(model)
    for shape in ((1, 3), (4, 3), (0, 2), (300, 70)):
        for flag in (True, False):
            assert_matches(compiled, model, {"x": floats(*shape), "flag": np.array([flag])})


def test_a_branch_that_cannot_run_is_an_error_when_taken():
    body = if_("y", "flag", "py = MatMul(x, x)", "qy = Neg(x)")
    compiled = build(make_model(body, {"x": (x := floats(2, 3)), "flag": np.array(True)}))
    np.testing.assert_array_equal(compiled({"x": x, "flag": np.array(False)})["y"], -x)
    with pytest.raises(tvm_ops.Error, match=r"then_branch is taken.*MatMul"):
        compiled({"x": x, "flag": np.array(True)})


def test_a_branchs_needs_do_not_bind_calls_that_avoid_it():
    body = HAS_ONE_ROW + if_("y", "c", "py = MatMul(x, w)", "qy = Neg(x)")
    model = make_model(body, {"x": floats(1, 3)}, shapes=OPEN, w=floats(3, 2))
    compiled = build(model)
    for shape in ((1, 3), (2, 7)):
        assert_matches(compiled, model, {"x": floats(*shape)})
    with pytest.raises(tvm_ops.Error, match="MatMul"):
        compiled({"x": floats(1, 7)})


SQUEEZE = HAS_ONE_ROW + if_("a", "c", "pa = Squeeze(x, zero)", "qa = Identity(x)")


def test_the_graph_continues_in_branches_of_different_ranks():
    rank = "dims = Shape(b) rank = Size(dims) flat = Equal(rank, one)"
    restore = if_("d", "flat", "pd = Unsqueeze(b, zero)", "qd = Identity(b)")
    body = f"{SQUEEZE} b = Softmax<axis=0>(a) {rank} {restore} y = Add(d, x) z = Neg(x)"
    model = make_model(body, {"x": floats(1, 1)}, "y, z", shapes=OPEN, zero=ints(0))
    compiled = build(model)
    for shape in ((1, 3), (4, 3)):
        assert_matches(compiled, model, {"x": floats(*shape)})


def test_an_output_of_open_rank_names_what_to_fix():
    with pytest.raises(NeedsShape, match="'x'") as caught:
        build(make_model(SQUEEZE, {"x": floats(1, 1)}, "a", shapes=OPEN, zero=ints(0)))
    assert caught.value.inputs == ["x"]
    body = if_("y", "flag", "py = Flatten(x)", "qy = Neg(x)")
    with pytest.raises(NeedsConstant) as caught:
        build(make_model(body, {"x": floats(2, 3, 4), "flag": np.array(True)}))
    assert caught.value.inputs == ["flag"]


def test_local_functions_with_attribute_references_in_subgraphs():
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 20, "local": 1]>
        test (float[n] x, bool flag) => (float[n] y) { a = local.Twice<gain=0.5>(x, flag) y = local.Leak(a, flag) }
        <domain: "local", opset_import: ["": 20, "local": 1]>
        Twice <gain> (x, flag) => (y) { a = local.Leak<slope: float = @gain>(x, flag) y = Add(a, a) }
        <domain: "local", opset_import: ["": 20]>
        Leak <slope: float = 0.25> (x, flag) => (y) {
            y = If(flag) <then_branch = t () => (p) { p = LeakyRelu<alpha: float = @slope>(x) },
                          else_branch = e () => (q) { q = Neg(x) }>
        }""")
    compiled, x = build(model), floats(9)
    np.testing.assert_array_equal(compiled({"x": x, "flag": np.array(True)})["y"], np.where(x < 0, x / 4, 2 * x))
    np.testing.assert_array_equal(compiled({"x": x, "flag": np.array(False)})["y"], 2 * x)


def test_a_failed_loop_in_a_branch_leaves_nothing_behind():
    loop = "Loop(n, flag, x) <body = b (i, k, v) => (k1, u) { k1 = Identity(k) a = MatMul(v, v) u = Transpose(t) }>"
    body = "t = Transpose(x)" + if_("y", "flag", f"py = {loop}", "qy = Neg(t)")
    inputs = {"x": floats(2, 3), "flag": np.array(False)}
    np.testing.assert_array_equal(build(make_model(body, inputs, n=np.int64(2)))(inputs)["y"], -inputs["x"].T)


def test_images_pass_through_branches_inside_a_loop():
    step = if_("u", "odd", "a = Conv<pads=[1,1,1,1]>(v, w) pu = Add(a, first)", "qu = MaxPool<kernel_shape=[2,2]>(v)")
    body = f"""c = Conv(x, w) first = GlobalAveragePool(c)
        l = Loop(n, go, c) <body = b (int64 i, bool k, v) => (k1, u) {{
        k1 = Identity(k) r = Mod(i, two) odd = Cast<to=9>(r) {step} }}> y = Conv(l, w)"""
    inputs = {"x": floats(2, 8, 12, 9), "n": np.array(4)}
    model = make_model(body, inputs, w=floats(8, 8, 3, 3), go=np.array(True), two=np.int64(2))
    assert_matches(build(model), model, inputs)


def test_validation_reports_only_branches_that_can_be_taken():
    body = HAS_ONE_ROW + if_("a", "c", "pa = Relu(x)", "qa = other.Unknown(x)") + " y = Neg(a)"
    model = make_model(body, {"x": floats(1, 3)}, domains={"other": 1}, shapes=OPEN)
    assert tvm_ops.validate(model, shapes={"x": (1, 3)}) == []
    for shapes in ({"x": (2, 3)}, {}):
        (refusal,) = tvm_ops.validate(model, shapes=shapes)
        assert "other.Unknown" in refusal.reason
