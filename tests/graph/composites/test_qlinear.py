"""ONNX Runtime's quantized operators, against ONNX Runtime."""

import numpy as np
import pytest

from tests.quantized import assert_within_a_step, bytes_of
from tests.support import build, floats, make_model, with_onnxruntime

NODES = [
    "QLinearAdd(a, s, z, b, t, w, u, z)",
    "QLinearMul(a, s, z, b, s, w, u)",
    "QLinearSigmoid(a, s, z, unit, w)",
    "QLinearLeakyRelu<alpha=0.2>(a, s, z, t, w)",
    "QLinearSoftmax<axis=1, opset=13>(a, s, z, unit, lowest)",
    "QLinearSoftmax<axis=2, opset=11>(a, s, z, unit, lowest)",
    "QLinearWhere(c, a, s, z, b, t, w, u, z)",
    "QLinearConcat<axis=1>(s, z, a, s, z, b, t, w)",
    "QLinearGlobalAveragePool(a, s, z, t, w)",
    "QLinearGlobalAveragePool<channels_last=1>(a, s, z, t, w)",
    "QLinearAveragePool<kernel_shape=[3,3], pads=[1,1,1,1], count_include_pad=1>(a, s, z, t, w)",
    "QLinearAveragePool<kernel_shape=[2,3], strides=[2,1], channels_last=1>(a, s, z, t, w)",
    "QGemm<alpha=0.5>(m, s, z, k, scales, zeros, bias, u, w)",
    "QGemm<transA=1, transB=1>(m, s, z, k, s, zero)",
    "MatMulIntegerToFloat(m, k, s, scales, z, zeros, scales)",
    "DynamicQuantizeMatMul(f, k, scales, zeros, scales)",
    "QuantizeLinear(f, s, z)",
    "DequantizeLinear(a, s, z)",
]


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_operators(dtype):
    rng, lowest = np.random.default_rng(0), np.iinfo(dtype).min
    inputs = {"a": bytes_of(rng, dtype, 2, 5, 6, 7), "b": bytes_of(rng, dtype, 2, 5, 6, 7), "f": floats(4, 9)}
    inputs |= {"m": bytes_of(rng, dtype, 9, 9), "c": floats(2, 5, 6, 7) > 0}
    weights = {name: np.float32(scale) for name, scale in {"s": 0.021, "t": 0.034, "u": 0.09, "unit": 1 / 256}.items()}
    weights |= {name: np.array(lowest + zero, dtype) for name, zero in {"z": 131, "w": 100, "lowest": 0}.items()}
    # Half the range, since ONNX Runtime saturates pairs of products on some CPUs.
    weights |= {"k": bytes_of(rng, "int8", 9, 9) // 2, "zeros": np.int8(range(9)), "zero": np.int8(0)}
    weights |= {"scales": np.float32(rng.uniform(0.01, 0.02, 9)), "bias": np.int32(rng.integers(-999, 999, 9))}
    body = "\n".join(f"y{index} = com.microsoft.{node}" for index, node in enumerate(NODES))
    outputs = ", ".join(f"y{index}" for index in range(len(NODES)))
    model = make_model(body, inputs, outputs, domains={"com.microsoft": 1}, **weights)
    for node, got, wanted in zip(NODES, build(model)(inputs).values(), with_onnxruntime(model, inputs), strict=True):
        assert_within_a_step(got, wanted, node)
