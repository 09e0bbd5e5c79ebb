import numpy as np
import pytest

import tvm_ops
from tests.support import check, floats, ints, with_onnx_reference


def test_determinants_of_open_size():
    x = floats(4, 9, 9)
    x[1, :, 0], x[2, 0, 0] = 0, 0
    model = check("y = Det(x)", {"x": x}, shapes={"x": ["b", "n", "n"]})
    assert model({"x": x[:, :0, :0]})["y"].tolist() == [1] * 4
    x[3, 5, 0] = np.nan
    assert np.isnan(model({"x": x})["y"]).tolist() == [False, False, False, True]


def test_triangles_with_any_offset():
    inputs = {"x": floats(5, 21), "k": np.array(-2)}
    body = "a = Trilu(x, k) b = Trilu<upper = 0>(x, k) c = EyeLike<k = 3, dtype = 7>(x)"
    model = check(body, inputs, "a, b, c", shapes={"x": ["n", "m"]})
    upper, lower, _ = model(inputs | {"k": np.array(2**63 - 1)}).values()
    assert not upper.any()
    np.testing.assert_array_equal(lower, inputs["x"])


def test_grouped_products_check_their_indices():
    inputs = {"x": floats(2, 33), "groups": ints([2, 0], [1, 1])}
    weights = {"w": floats(3, 33, 20), "b": floats(3, 20)}
    model = check("y = GroupedMatMul(x, w, groups, b)", inputs, opset=29, reference=with_onnx_reference, **weights)
    with pytest.raises(tvm_ops.Error, match="out of range"):
        model(inputs | {"groups": ints([2, 0], [1, -1])})
