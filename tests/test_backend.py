import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal

import tvm_ops
from tests.support import floats, ints, make_model, with_onnxruntime
from tvm_ops import backend

X = floats(2, 3, 2)


def test_takes_inputs_in_each_form_and_names_its_outputs():
    prepared = backend.prepare(make_model("y = Neg(x) z = Abs(x)", {"x": X}, "y, z"))
    for inputs in (X, [X], {"x": X}):
        outputs = prepared.run(inputs)
        assert_array_equal(outputs[0], -X)
        assert_array_equal(outputs["z"], abs(X))
    with pytest.raises(tvm_ops.Error, match="2 inputs are given"):
        prepared.run([X, X])


def test_runs_a_node():
    assert_array_equal(backend.run_node(onnx.helper.make_node("Mul", ["x", "x"], ["y"]), [X, X])[0], X * X)
    unsqueeze = onnx.helper.make_node("Unsqueeze", ["x", "axes"], ["y"])
    assert_array_equal(backend.run_node(unsqueeze, [X, ints(1)])[0], X[:, None], strict=True)
    (old,) = backend.run_node(onnx.helper.make_node("Softmax", ["x"], ["y"]), [X], opset_version=11)
    np.testing.assert_allclose(
        old, with_onnxruntime(make_model("y = Softmax(x)", {"x": X}, opset=11), {"x": X})[0], 1e-5
    )


def test_says_what_it_cannot_run():
    good, bad = make_model("y = Neg(x)", {"x": X}), make_model("y = Cast<to=8>(x)", {"x": X})
    assert backend.is_compatible(good)
    assert not backend.is_compatible(bad)
    with pytest.raises(tvm_ops.Error, match="strings"):
        backend.run_model(bad, [X])
    with pytest.raises(tvm_ops.Error, match="TPU"):
        backend.prepare(good, "TPU")
