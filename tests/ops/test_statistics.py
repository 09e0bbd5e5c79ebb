import numpy as np

from tests.support import assert_close, build, check, floats, make_model, optimized, with_onnx_reference


def test_spelled_out_rms_norm_is_recognised():
    body = """
        squares = Pow(x, two)  mean = ReduceMean(squares, last)  shifted = Add(mean, epsilon)
        root = Sqrt(shifted)  inverse = Reciprocal(root)  unit = Mul(x, inverse)  y = Mul(scale, unit)
    """
    inputs = {"x": floats(2, 5, 70)}
    weights = {"two": np.float32(2), "last": [-1], "epsilon": np.float32(1e-6), "scale": floats(70)}
    check(body, inputs, shapes={"x": ["b", "n", 70]}, **weights)
    assert optimized(make_model(body, inputs, **weights)) == ["tvm_ops.DivideByRms", "Mul"]


def test_group_normalization_of_a_large_mean():
    x, weights = floats(2, 6, 5, 7) + 1000, {"s": floats(6), "b": floats(6, seed=1)}
    model = make_model("y = GroupNormalization<num_groups = 3>(x, s, b)", {"x": x}, opset=21, **weights)
    groups = x.reshape(2, 3, -1).astype(np.float64)
    unit = (groups - groups.mean(-1, keepdims=True)) / np.sqrt(groups.var(-1, keepdims=True) + 1e-5)
    wanted = unit.reshape(x.shape) * weights["s"][:, None, None] + weights["b"][:, None, None]
    assert_close(build(model)({"x": x})["y"], wanted.astype(np.float32), 1e-4)


def test_open_sizes():
    body = """
        lp = LpNormalization<p = 1, axis = 1>(x)  mvn = MeanVarianceNormalization(x)  hard = Hardmax<axis = 2>(x)
        trained, mean, variance = BatchNormalization<training_mode = 1>(x, s, s, s, s)
    """
    outputs, shapes = "lp, mvn, hard, trained, mean, variance", {"x": ["n", 3, "h", "w"]}
    check(body, {"x": floats(2, 3, 4, 19)}, outputs, shapes=shapes, s=floats(3), reference=with_onnx_reference)


def test_batch_normalization_with_statistics_for_each_place():
    weights = {name: np.abs(floats(3, 4, seed=seed)) for seed, name in enumerate("sbmv")}
    check("y = BatchNormalization<spatial = 0>(x, s, b, m, v)", {"x": floats(2, 3, 4)}, opset=7, **weights)


def test_log_softmax_keeps_a_tiny_result():
    x = np.float32([[0, -30, -np.inf], [2, 2, 2], [np.nan, 0, 1]])
    y = build(make_model("y = LogSoftmax(x)", {"x": x}))({"x": x})["y"]
    np.testing.assert_allclose(y, [[-np.exp(-30), -30, -np.inf], [-np.log(3)] * 3, [np.nan] * 3], rtol=1e-6)
