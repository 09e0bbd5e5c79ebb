import operator

import numpy as np
import pytest

from tvm_ops.expr import dims

A, B, C = SYMBOLS = [dims.size_symbol(name) for name in "abc"]


def test_products_divide_exactly():
    assert dims.simplify((A * B * 384) // (B * 12 * A)) == 32
    assert dims.same(((A + B) * C * 64) // (B + A), 64 * C)
    assert not dims.same(A // 2 * 2, A)


@pytest.mark.parametrize("seed", range(40))
def test_simplifying_keeps_the_value(seed):
    rng = np.random.default_rng(seed)
    given = dict(zip(SYMBOLS, rng.integers(0, 20, 3).tolist()))
    pairs = [*given.items(), (3, 3), (7, 7)]
    for _ in range(8):
        (a, x), (b, y) = (pairs[index] for index in rng.integers(len(pairs), size=2))
        functions = [operator.add, operator.sub, operator.mul, dims.minimum, dims.maximum]
        function = rng.choice(functions + [operator.floordiv, operator.mod, dims.ceil_div] * (y > 0))
        pairs.append((dims.simplify(function(a, b)), function(x, y)))
    assert [dims.replace(size, given) for size, _ in pairs] == [value for _, value in pairs]
