import numpy as np
import pytest

import tvm_ops
from tests.support import check, floats


@pytest.mark.parametrize("dtype", ["int16", "int64", "float32"])
def test_bounds_from_data(dtype):
    def bounds(*numbers):
        return {name: np.array(number, dtype) for name, number in zip("abd", numbers)}

    model = check("y = Range(a, b, d)", bounds(10, -4, -3))
    assert model(bounds(5, 1, 2))["y"].size == 0
    with pytest.raises(tvm_ops.Error, match="delta is 0"):
        model(bounds(1, 5, 0))


@pytest.mark.parametrize(("dtype", "code"), [("int64", 7), ("int32", 6), ("float32", 1)])
def test_a_range_over_an_open_size(dtype, code):
    body = f"n = Size(x) end = Cast<to = {code}>(n) y = Range(zero, end, one)"
    model = check(body, {"x": floats(37)}, shapes={"x": ["n"]}, zero=np.array(0, dtype), one=np.array(1, dtype))
    np.testing.assert_array_equal(model({"x": floats(3)})["y"], [0, 1, 2])
