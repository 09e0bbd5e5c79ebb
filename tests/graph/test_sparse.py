import numpy as np
import onnx
import pytest
from onnx.numpy_helper import from_array

import tvm_ops
from tests.support import build, ints, make_model


def with_sparse(positions):
    def sparse(name, indices):
        return onnx.helper.make_sparse_tensor(from_array(np.float32([5, 7]), name), from_array(indices), [2, 3])

    model = make_model("y = Add(a, b)", {})
    model.graph.sparse_initializer.append(sparse("a", positions))
    model.graph.node.insert(
        0, onnx.helper.make_node("Constant", [], ["b"], sparse_value=sparse("", ints([0, 0], [1, 2])))
    )
    return model


def test_sparse_constants_and_initializers():
    model = with_sparse(ints(1, 5))
    assert build(model)({})["y"].tolist() == [[5, 5, 0], [0, 0, 14]]
    assert model.graph.sparse_initializer, "the caller's model was changed"
    with pytest.raises(tvm_ops.Error, match="sparse tensor 'a'"):
        build(with_sparse(ints(1, 6)))
