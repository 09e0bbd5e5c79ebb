"""Time layers of detectors, U-Nets, vocoders and recurrent networks beside onnxruntime.

python benchmarks/layers.py [--match REGEX] [--threads N] [--open] [--artifacts FOLDER]

Each figure is a whole call on channels-first tensors, so it includes either engine's changes of layout.
"""

import argparse
import re
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

import tvm_ops

SECONDS = 0.2
DOUBLED = {"s": np.float32([1, 1, 2, 2])}


def normal(*shape):
    return (np.random.default_rng(0).standard_normal(shape) / np.sqrt(np.prod(shape[1:]))).astype(np.float32)


def recurrent(cell, steps, batch, units, ways=1, more=""):
    rows, direction = {"LSTM": 4, "GRU": 3}[cell] * units, ["forward", "bidirectional"][ways - 1]
    weights = {"w": normal(ways * rows, units).reshape(ways, rows, units), "b": normal(ways, 2 * rows)}
    return f'y = {cell}<hidden_size={units}, direction="{direction}"{more}>(x, w, w, b)', (steps, batch, units), weights


def between_convolutions(node, shape, weights):
    """As inside a network, with thin pointwise convolutions on either side."""
    body = f"a = Conv(x, wide) b = {node} y = Conv(b, thin)"
    return body, (1, 4, *shape[1:]), {"wide": normal(shape[0], 4, 1, 1), "thin": normal(4, shape[0], 1, 1), **weights}


def convolution(operator, attributes, shape, *weights):
    return f"y = {operator}<{attributes}>(x, w)", (1, *shape), {"w": normal(*weights)}


LAYERS = {
    "resize-nearest": between_convolutions('Resize(a, "", s)', (128, 40, 40), DOUBLED),
    "resize-linear": between_convolutions('Resize<mode="linear">(a, "", s)', (128, 40, 40), DOUBLED),
    "resize-input": ('y = Resize<mode="linear">(x, "", s)', (1, 3, 240, 320), DOUBLED),
    "transposed-1d": convolution("ConvTranspose", "strides=[8], pads=[4,4]", (256, 200), 256, 128, 16),
    "transposed-2d-k2": convolution("ConvTranspose", "strides=[2,2]", (256, 32, 32), 256, 128, 2, 2),
    "transposed-2d-k4": convolution("ConvTranspose", "strides=[2,2], pads=[1,1,1,1]", (128, 32, 32), 128, 64, 4, 4),
    "transposed-3d": convolution("ConvTranspose", "strides=[2,2,2]", (64, 16, 16, 16), 64, 32, 2, 2, 2),
    "conv-1d-k7": convolution("Conv", "dilations=[3], pads=[9,9]", (128, 1600), 128, 128, 7),
    "conv-1d-to-one": convolution("Conv", "pads=[3,3]", (32, 25600), 1, 32, 7),
    "conv-3d": convolution("Conv", "pads=[1,1,1,1,1,1]", (32, 16, 24, 24), 32, 32, 3, 3, 3),
    "depthwise-times-2": convolution("Conv", "group=64, pads=[1,1,1,1]", (64, 56, 56), 128, 1, 3, 3),
    "lstm-128": recurrent("LSTM", 100, 1, 128),
    "lstm-256-both-ways": recurrent("LSTM", 100, 1, 256, ways=2),
    "lstm-256-batch-16": recurrent("LSTM", 50, 16, 256),
    "gru-256": recurrent("GRU", 100, 1, 256, more=", linear_before_reset=1"),
}


def model_of(body, shape, weights, is_open):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 20]> layer () => (y) {{{body}}}')
    fixed = 2 if "hidden_size" in body else 1
    sizes = [f"size{axis}" if is_open and axis != fixed else size for axis, size in enumerate(shape)]
    model.graph.input.append(onnx.helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, sizes))
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    return model


def milliseconds(function, *arguments):
    times, end = [], time.perf_counter() + SECONDS
    while (start := time.perf_counter()) < end:
        function(*arguments)
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


def compare(name, folder, threads, is_open):
    body, shape, weights = LAYERS[name]
    model, inputs = model_of(body, shape, weights, is_open), {"x": normal(*shape)}
    artifact = folder / f"{name}{'-open' * is_open}.so"
    if not artifact.exists():
        tvm_ops.compile(model, artifact)
    ours = tvm_ops.load(artifact, threads=threads)
    # Timed before the other engine exists, whose idle threads spin.
    our_time = milliseconds(ours, inputs)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    theirs = onnxruntime.InferenceSession(model.SerializeToString(), options)
    their_time, (wanted,) = milliseconds(theirs.run, None, inputs), theirs.run(None, inputs)
    error = np.abs(ours(inputs)["y"] - wanted).max() / np.abs(wanted).max()
    print(f"| {name} | {our_time:.3f} | {their_time:.3f} | {their_time / our_time:.2f} | {error:.0e} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--match", default="", help="only the layers whose names match")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--open", action="store_true", help="leave all sizes but the channels open")
    parser.add_argument("--artifacts", type=Path, help="keep the artifacts here, and use those that are here")
    options = parser.parse_args()
    print("| layer | tvm-ops, ms | onnxruntime, ms | speedup | error |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.artifacts or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        for name in filter(re.compile(options.match).search, LAYERS):
            compare(name, folder, options.threads, options.open)


if __name__ == "__main__":
    main()
