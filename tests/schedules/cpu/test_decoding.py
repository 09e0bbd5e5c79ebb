"""A decoder's steps have one row, in an artifact whose sizes are open."""

from tests.support import assert_matches, build, floats, kernels, make_model


def test_large_weights_meet_one_row_or_many():
    weights = {"w": floats(512, 1100), "b": floats(1100)}
    body = "p = MatMul(x, w) q = Add(p, b) y = Relu(q)"
    model = make_model(body, {"x": floats(1, 1, 512)}, shapes={"x": ("batch", "length", 512)}, **weights)
    compiled = build(model)
    assert sum(name.endswith("MatMul") for name in kernels(compiled)) == 2
    for rows in ((1, 1), (2, 1), (1, 13), (0, 1), (1, 1)):
        assert_matches(compiled, model, {"x": floats(*rows, 512)})


def test_one_query_or_many_attend_to_a_cache():
    body = """k = Concat<axis=2>(past, q) t = Transpose<perm=[0,1,3,2]>(k) s = MatMul(q, t) m = Add(s, mask)
        p = Softmax(m) y = MatMul(p, k)"""

    def inputs(length, past):
        return {"q": floats(2, 3, length, 24), "past": floats(2, 3, past, 24), "mask": floats(length, past + length)}

    shapes = {"q": (2, 3, "length", 24), "past": (2, 3, "past", 24), "mask": ("length", "total")}
    model = make_model(body, inputs(1, 1), shapes=shapes)
    compiled = build(model)
    assert kernels(compiled).count("Attention") == 2
    for sizes in ((5, 0), (1, 0), (1, 7), (1, 70), (2, 9)):
        assert_matches(compiled, model, inputs(*sizes))
