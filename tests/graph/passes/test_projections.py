import pytest

from tests.support import check, floats, make_model, optimized

WEIGHTS = {name: floats(24, width, seed=seed) for seed, (name, width) in enumerate({"q": 32, "k": 16, "v": 8}.items())}
HEADS = "a = Reshape(p1, heads) b = Reshape(p2, heads) c = Reshape(p3, heads) y = Concat<axis=1>(a, b, c)"


@pytest.mark.parametrize(
    ("projections", "products"),
    [
        ("m = MatMul(x, q) p1 = Add(bq, m) p2 = MatMul(x, k) n = MatMul(x, v) p3 = Add(n, bv)", 1),
        ("m = MatMul(x, q) p1 = Relu(m) p2 = MatMul(x, k) p3 = MatMul(x, v)", 2),
        ("m = MatMul(x, q) p1 = Add(m, m) z = Neg(x) p2 = MatMul(z, k) p3 = MatMul(x, v)", 3),
    ],
)
@pytest.mark.parametrize("shapes", [None, {"x": ["rows", 24]}])
def test_projections_of_one_input_are_one_product(projections, products, shapes):
    constants = {**WEIGHTS, "bq": floats(32), "bv": floats(8), "heads": [0, -1, 8], "shapes": shapes}
    body, inputs = f"{projections} {HEADS}", {"x": floats(5, 24)}
    check(body, inputs, **constants)
    assert optimized(make_model(body, inputs, **constants)).count("MatMul") == products
