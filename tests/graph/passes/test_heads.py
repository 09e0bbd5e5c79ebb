"""Keys and values that are repeated for several heads are read in place, and constant masks in vectors."""

import numpy as np
import pytest

from tests.support import check, floats, ints, kernels, make_model, optimized

BODY = """
    k1 = Unsqueeze(k, two) k2 = Expand(k1, thrice) k3 = Reshape(k2, heads) {swap}
    v1 = Unsqueeze(v, two) v2 = Expand(v1, thrice) v3 = Reshape(v2, heads)
    p = MatMul(q, t) s = Add(p, mask) w = Softmax(s) y = MatMul(w, v3)
"""
PLAIN = "t = Transpose<perm=[0,1,3,2]>(k3)"
MERGED = "m = Reshape(k3, merged) u = Transpose<perm=[0,2,1]>(m) t = Reshape(u, parted)"
WEIGHTS = {
    "two": ints(2),
    "thrice": ints(1, 1, 3, 1, 1),
    "heads": ints(2, 6, -1, 8),
    "merged": ints(12, -1, 8),
    "parted": ints(2, 6, 8, -1),
}


@pytest.mark.parametrize(
    ("swap", "queries", "mask", "is_open"),
    [(PLAIN, 5, (2, 1, 5, 8), False), (MERGED, 5, (6, 5, 8), False), (MERGED, 1, (8,), True)],
)
def test_repeated_heads(swap, queries, mask, is_open):
    inputs = {"q": floats(2, 6, queries, 8), "k": floats(2, 2, 8, 8), "v": floats(2, 2, 8, 8, seed=1)}
    inputs["mask"] = floats(*mask)
    shapes = {"k": [2, 2, "keys", 8], "v": [2, 2, "keys", 8], "mask": ["keys"]} if is_open else None
    body, options = BODY.format(swap=swap), {"shapes": shapes, **WEIGHTS}
    check(body, inputs, **options)
    assert "Expand" not in optimized(make_model(body, inputs, **options))


def test_heads_that_take_turns_are_not_taken_for_groups():
    inputs = {"q": floats(2, 6, 5, 8), "k": floats(2, 2, 8, 8), "v": floats(2, 2, 8, 8, seed=1), "mask": floats(8)}
    check(BODY.format(swap=PLAIN), inputs, **WEIGHTS | {"two": ints(1), "thrice": ints(1, 3, 1, 1, 1)})


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_constant_masks_with_a_row_for_each_query(dtype):
    body = "p = MatMul(q, k) c = Where(keep, p, fill) s = Add(c, bias) w = Softmax(s) y = MatMul(w, v)"
    inputs = {"q": floats(3, 37, 8), "k": floats(3, 8, 21), "v": floats(3, 21, 8)}
    weights = {"keep": floats(37, 21) > -1, "bias": floats(3, 37, 21).astype(dtype), "fill": np.array(-99, dtype)}
    inputs = {name: array.astype(dtype) for name, array in inputs.items()}
    assert "Attention" in kernels(check(body, inputs, tolerance=1e-5 if dtype == "float32" else 5e-3, **weights))
