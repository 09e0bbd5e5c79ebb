"""A model that is large enough to use several threads and an arena."""

import numpy as np

from tests.support import floats, make_model

X, W = floats(96, 128), floats(128, 128)


def dense_model(weights=W):
    return make_model("h = MatMul(x, w) r = Relu(h) y = MatMul(r, w)", {"x": X}, w=weights)


def expected(x, weights=W):
    return (np.maximum(x.astype(np.float64) @ weights, 0) @ weights).astype(np.float32)
