import numpy as np
import pytest

import tvm_ops
from tests.support import assert_matches, build, check, floats, ints, make_model

OPEN = {"x": ("rows", "columns")}
TRUE = np.array(True)


def test_sequences_of_known_length():
    body = """parts = SplitToSequence<axis=1>(x, sizes) first = SequenceAt(parts, zero)
        more = SequenceInsert(parts, x, one)
        fewer = SequenceErase(more, zero) y = ConcatFromSequence<axis=-1>(fewer) n = SequenceLength(more)
        pair = SequenceConstruct(x, x) z = ConcatFromSequence<axis=1, new_axis=1>(pair) picked = SequenceAt(more, at)"""
    inputs = {"x": floats(2, 6), "at": np.array(0)}
    model = make_model(body, inputs, "first, y, z, n, picked", sizes=ints(1, 2, 3), zero=np.int64(0), one=np.int64(1))
    compiled = build(model)
    for at in (-4, -1, 1, 2):
        assert_matches(compiled, model, inputs | {"at": np.array(at)})
    with pytest.raises(tvm_ops.Error, match="out of range"):
        compiled(inputs | {"at": np.array(4)})


@pytest.mark.parametrize("join", ["axis=0", "axis=1", "axis=-1, new_axis=1"])
def test_a_loop_reads_one_sequence_and_appends_to_another(join):
    body = f"""rows = SplitToSequence(x) n = SequenceLength(rows) none = SequenceEmpty()
        all = Loop(n, go, none) <body = b (int64 i, bool k, seq(float[]) s) => (bool k1, s1) {{
            k1 = Identity(k) row = SequenceAt(rows, i) e = Exp(row) s1 = SequenceInsert(s, e) }}>
        y = ConcatFromSequence<{join}>(all)"""
    model = make_model(body, {"x": floats(1, 1)}, shapes=OPEN, go=TRUE)
    compiled = build(model)
    for shape in ((1, 3), (500, 7)):
        assert_matches(compiled, model, {"x": floats(*shape)})
    with pytest.raises(tvm_ops.Error, match="empty"):
        compiled({"x": floats(0, 3)})


def test_ragged_sequences_change_at_positions_given_at_run_time():
    body = """parts = SplitToSequence<axis=1>(x, sizes) even = SplitToSequence<axis=1>(x, two)
        last = SequenceAt(even, end)
        more = SequenceInsert(parts, last, at) fewer = SequenceErase(more, two)
        mapped = SequenceMap(fewer, w) <body = b (float[] p, float[] q) => (float[] r) { r = Mul(p, q) }>
        y = ConcatFromSequence<axis=1>(mapped)"""
    inputs = {"x": floats(2, 7), "sizes": ints(1, 4, 2), "at": np.array(0)}
    model = make_model(body, inputs, shapes=OPEN | {"sizes": ("n",)}, two=np.int64(2), end=np.int64(-1), w=floats(1))
    compiled = build(model)
    for sizes, at in (((1, 4, 2), 3), ((3, 1, 1, 5), -3), ((2, 2), 0)):
        assert_matches(compiled, model, {"x": floats(3, sum(sizes)), "sizes": ints(*sizes), "at": np.array(at)})


def test_branches_give_sequences_and_optionals():
    body = """s, o = If(flag) <
            then_branch = t () => (a, b) { a = SequenceConstruct(x, w) b = Optional(x) },
            else_branch = e () => (c, d) { c = SequenceConstruct(w) d = Optional<type=float[?, ?]>() }>
        y = ConcatFromSequence<axis=0>(s) has = OptionalHasElement(o)
        z = If(has) <then_branch = t () => (p) { p = OptionalGetElement(o) },
                     else_branch = e () => (q) { q = Neg(w) }>"""
    model = make_model(body, {"x": floats(1, 3), "flag": TRUE}, "y, has, z", shapes=OPEN, w=floats(2, 3))
    compiled = build(model)
    for flag in (True, False):
        assert_matches(compiled, model, {"x": floats(4, 3), "flag": np.array(flag)})


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        ("y = SequenceConstruct(x)", "'y'"),
        ("s = SequenceConstruct(x) y = Neg(s)", "needs a tensor"),
        ("o = Optional<type=float[2]>() y = OptionalGetElement(o)", "empty"),
    ],
)
def test_refusals(body, complaint):
    with pytest.raises(tvm_ops.Error, match=complaint):
        build(make_model(body, {"x": floats(2)}))


def test_unbind_as_pytorch_writes_it():
    check("s = SplitToSequence<keepdims=0>(x, one) y = SequenceAt(s, one)", {"x": floats(3, 2)}, one=np.int64(1))
