import numpy as np
import pytest

import tvm_ops
from tests.support import assert_matches, build, check, floats, make_model, with_onnx_reference

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def weights(cell, ways=1, units=19, dtype="float32"):
    rows = GATES[cell] * units
    arrays = {"w": floats(ways, rows, 5) / 2, "r": floats(ways, rows, units) / 4, "b": floats(ways, 2 * rows)}
    return {name: array.astype(dtype) for name, array in arrays.items()}


@pytest.mark.parametrize("cell", GATES)
def test_one_artifact_takes_any_length_and_batch(cell):
    body = f'y, h = {cell}<hidden_size=19, direction="bidirectional", clip=1.5>(x, w, r, b, n)'
    inputs, shapes = {"x": floats(1, 1, 5), "n": np.int32([1])}, {"x": ["steps", "batch", 5], "n": ["batch"]}
    model = make_model(body, inputs, "y, h", shapes=shapes, **weights(cell, 2))
    compiled = build(model)
    for lengths in ([1], [4, 0], [2, 6, 6], [*range(1, 12)]):
        assert_matches(compiled, model, {"x": floats(max(lengths), len(lengths), 5), "n": np.int32(lengths)})
    assert compiled({"x": floats(0, 2, 5), "n": np.int32([0, 0])})["y"].shape == (0, 2, 2, 19)
    for length in (-1, 4):
        with pytest.raises(tvm_ops.Error, match="length"):
            compiled({"x": floats(3, 1, 5), "n": np.int32([length])})


def test_each_direction_has_its_own_activations():
    body = """y = LSTM<hidden_size=19, direction="bidirectional", activation_alpha=[0.3, 0.9, 0.1, 0.7],
                       activations=["HardSigmoid", "ScaledTanh", "Softsign", "Sigmoid", "LeakyRelu", "Elu"],
                       activation_beta=[0.4, 1.2]>(x, w, r, b)"""
    check(body, {"x": floats(4, 2, 5)}, **weights("LSTM", 2))


@pytest.mark.parametrize("cell", GATES)
def test_float64_and_batch_first(cell):
    inputs = {"x": floats(3, 4, 5).astype("float64")}
    body = f"y, h = {cell}<hidden_size=19, layout=1>(x, w, r, b)"
    check(body, inputs, "y, h", reference=with_onnx_reference, tolerance=1e-12, **weights(cell, dtype="float64"))


def test_float16_with_a_fused_tail():
    body = "s = GRU<hidden_size=19>(x, w, r, b) y = Relu(s)"
    check(body, {"x": floats(4, 2, 5).astype("float16")}, tolerance=2e-3, **weights("GRU", dtype="float16"))


@pytest.mark.parametrize(
    ("attributes", "complaint"),
    [("hidden_size=7", "W must have the shape"), ('activations=["Cosine"]', "Cosine"), ('direction="up"', "direction")],
)
def test_bad_attributes_are_refused(attributes, complaint):
    with pytest.raises(tvm_ops.Error, match=complaint):
        build(make_model(f"y = RNN<{attributes}>(x, w, r)", {"x": floats(2, 1, 5)}, **weights("RNN")))
