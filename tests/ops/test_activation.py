import numpy as np
import pytest

from tests.support import build, make_model


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_the_default_bounds_of_clip_are_finite(dtype):
    inputs, largest = {"x": np.array([-np.inf, -2, np.nan, 2, np.inf], dtype)}, np.finfo(dtype).max
    body = 'a = Clip(x) b = Clip(x, one) c = Clip(x, "", one) d = Clip(x, one, infinity)'
    model = make_model(body, inputs, "a, b, c, d", one=np.array(1, dtype), infinity=np.array(np.inf, dtype))
    expected = [
        [-largest, -2, np.nan, 2, largest],
        [1, 1, np.nan, 2, largest],
        [-largest, -2, np.nan, 1, 1],
        [1, 1, np.nan, 2, np.inf],
    ]
    np.testing.assert_array_equal(list(build(model)(inputs).values()), np.array(expected, dtype))
