"""Rows that no output reads are not computed, and those that are read stay the same."""

import re

import numpy as np
import pytest

import tvm_ops
from tests.support import assert_matches, build, check, floats, ints, make_model

LAYER = """
    n = LayerNormalization(x, g, g)
    q0 = MatMul(n, wq) q1 = Reshape(q0, heads) q = Transpose<perm=[0,2,1,3]>(q1)
    k0 = MatMul(n, wk) k1 = Reshape(k0, heads) k = Transpose<perm=[0,2,3,1]>(k1) v = Transpose<perm=[0,2,1,3]>(k1)
    s0 = MatMul(q, k) s = Add(s0, mask) p = Softmax(s) a0 = MatMul(p, v)
    a1 = Transpose<perm=[0,2,1,3]>(a0) a = Reshape(a1, joined) r = Add(a, x)
    m = ReduceMax(r, last) c = Sub(r, m) h0 = MatMul(c, up) h = Tanh(h0)
"""
WEIGHTS = {
    "g": floats(8),
    "wq": floats(8, 8) / 3,
    "wk": floats(8, 8, seed=1) / 3,
    "up": floats(8, 24) / 9,
    "heads": ints(0, 0, 2, 4),
    "joined": ints(0, 0, 8),
    "last": ints(-1),
    "one": ints(1),
    "three": ints(3),
    "end": np.int64(-1),
    "some": ints(5, 0, 5),
}


def inputs(batch, length):
    return {"x": floats(batch, length, 8), "mask": floats(length, length)}


def compiled_with_text(model, folder):
    compiled = build(model, dump_ir=folder)
    return compiled, max(folder.glob("graph.*")).read_text()


def shapes_of(operator, text):
    lines = [line.split("=")[0] for line in text.splitlines() if f"{operator}(" in line]
    return [re.findall(r"\[(.*?)\]", line)[-1].replace(" ", "") for line in lines]


@pytest.mark.parametrize(
    ("cut", "attended", "widened"),
    [
        ("Gather<axis=1>(h, end)", "2,2,1,4", "2,1,24"),
        ("Gather<axis=1>(h, some)", "2,2,3,4", "2,3,24"),
        ("Slice(h, one, three, one)", "2,2,2,4", "2,2,24"),
        ("Slice(h, one, three, last)", "2,2,7,4", "2,7,2"),
        ("Gather<axis=0>(h, end)", "1,2,7,4", "1,7,24"),
    ],
)
def test_a_cut_moves_up_through_a_transformer_layer(cut, attended, widened, tmp_path):
    model = make_model(f"{LAYER} y = {cut}", inputs(2, 7), **WEIGHTS)
    compiled, text = compiled_with_text(model, tmp_path)
    assert (shapes_of("Attention", text), shapes_of("MatMul", text)[-1]) == ([attended], widened)
    assert_matches(compiled, model, inputs(2, 7))


def test_an_open_length_is_still_checked(tmp_path):
    shapes = {"x": ["batch", "length", 8], "mask": ["length", "length"]}
    model = make_model(f"{LAYER} y = Gather<axis=1>(h, end)", inputs(2, 7), shapes=shapes, **WEIGHTS)
    compiled, text = compiled_with_text(model, tmp_path)
    assert shapes_of("MatMul", text)[-1] == "batch,1,24"
    for sizes in ((1, 1), (3, 20)):
        assert_matches(compiled, model, inputs(*sizes))
    with pytest.raises(tvm_ops.Error, match="out of range"):
        compiled(inputs(1, 0))


def test_rows_that_are_mixed_or_read_elsewhere_stay():
    body = """
        a = MatMul(x, w) b = Softmax<axis=0>(a) y = Gather(b, end)
        c = MatMul(x, w) t = Transpose(c) d = Add(c, t) z = Gather(d, end)
        e = MatMul(x, w) f = MatMul(e, e) u = Gather(f, end)
        v = MatMul(w, x) g = Relu(v) s = Gather(g, end)
    """
    x = floats(6, 6)
    check(body, {"x": x}, "y, z, u, v, s", w=floats(6, 6, seed=1), end=np.int64(-1))
