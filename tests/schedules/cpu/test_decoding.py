"""A decoder's steps have one row, in an artifact whose sizes are open."""

from tests.support import assert_matches, build, floats, kernels, make_model


def test_large_weights_meet_one_row_or_many():
    weights = {"w": floats(512, 1100), "b": floats(1100)}
    body = "p = MatMul(x, w) q = Add(p, b) y = Relu(q)"
    model = make_model(body, {"x": floats(1, 1, 512)}, shapes={"x": ("batch", "length", 512)}, **weights)
    compiled = build(model)
    assert kernels(compiled) == ["MatMul", "MatMul"]
    for rows in ((1, 1), (2, 1), (1, 13), (0, 1), (1, 1)):
        assert_matches(compiled, model, {"x": floats(*rows, 512)})
