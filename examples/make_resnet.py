"""Write ResNet-50 with random weights as an ONNX file: `python make_resnet.py resnet50.onnx`."""

import sys

import numpy as np
import onnx
from onnx import helper, numpy_helper

rng = np.random.default_rng(0)
nodes, weights = [], []


def node(op_type, *inputs, **attributes):
    nodes.append(helper.make_node(op_type, inputs, [f"{op_type}_{len(nodes)}"], **attributes))
    return nodes[-1].output[0]


def weight(shape, deviation, mean=0.0):
    weights.append(numpy_helper.from_array(rng.normal(mean, deviation, shape).astype(np.float32), f"w{len(weights)}"))
    return weights[-1].name


def conv_norm(x, channels, filters, size, stride=1):
    filter_bank = weight((filters, channels, size, size), (channels * size * size) ** -0.5)
    x = node("Conv", x, filter_bank, strides=[stride] * 2, pads=[size // 2] * 4)
    scale, bias, mean, variance = (weight(filters, 0.1, center) for center in (1, 0, 0, 1))
    return node("BatchNormalization", x, scale, bias, mean, variance)


def bottleneck(x, channels, width, stride):
    y = node("Relu", conv_norm(x, channels, width, 1))
    y = node("Relu", conv_norm(y, width, width, 3, stride))
    y = conv_norm(y, width, 4 * width, 1)
    return node("Relu", node("Add", y, x if channels == 4 * width else conv_norm(x, channels, 4 * width, 1, stride)))


def resnet50():
    x, channels = node("Relu", conv_norm("image", 3, 64, 7, 2)), 64
    x = node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for width, blocks in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for block in range(blocks):
            x, channels = bottleneck(x, channels, width, 2 if block == 0 and width > 64 else 1), 4 * width
    x = node("Flatten", node("GlobalAveragePool", x))
    nodes.append(helper.make_node("Gemm", [x, weight((1000, channels), 0.02), weight(1000, 0.1)], ["logits"], transB=1))
    image = helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, [1, 3, 224, 224])
    logits = helper.make_tensor_value_info("logits", onnx.TensorProto.FLOAT, [1, 1000])
    graph = helper.make_graph(nodes, "resnet50", [image], [logits], weights)
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])


if __name__ == "__main__":
    onnx.save(resnet50(), sys.argv[1])
