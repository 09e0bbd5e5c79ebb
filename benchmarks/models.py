"""Time whole models beside onnxruntime and OpenVINO, and print a Markdown table.

    pip install onnxruntime openvino
    python benchmarks/models.py MODEL.onnx...

Each model's inputs are in the .npz file of its name, and all engines are told their shapes. The engines take turns,
so that a drift in the machine's speed meets all alike. With --open, the peer is our own artifact with open sizes.
"""

import argparse
import statistics
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np
import onnx
from tables import print_header, print_row

import tvm_ops
from tvm_ops.cli import reference

ROUNDS = 5
ROUND_SECONDS = 0.25
PAUSE_SECONDS = 0.1  # Until the last engine's threads have stopped spinning.


def ours(model, shapes, threads):
    with tempfile.TemporaryDirectory() as folder:
        return tvm_ops.load(tvm_ops.compile(model, Path(folder, "model.so"), shapes=shapes), threads)


def reshaped(path, size_of):
    model = onnx.load(path)
    for value in model.graph.input:
        for axis, dim in enumerate(value.type.tensor_type.shape.dim):
            size = size_of(value.name, axis, dim.dim_param or dim.dim_value)
            dim.MergeFrom(type(dim)(**{"dim_param" if isinstance(size, str) else "dim_value": size}))
    return model.SerializeToString()


def peers(path, shapes, threads):
    import openvino

    fixed = reshaped(path, lambda name, axis, _: shapes[name][axis])
    settings = {"INFERENCE_NUM_THREADS": threads, "PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32"}
    core = openvino.Core()
    request = core.compile_model(core.read_model(fixed), "CPU", settings).create_infer_request()
    return {
        "onnxruntime": reference.onnxruntime(fixed, threads),
        "OpenVINO": lambda feeds: request.infer(feeds, share_inputs=True),
    }


def with_open_sizes(path, shapes, threads):
    """An image's batch, height and width are opened. Other inputs keep the open sizes that the file gives them."""
    image = {0: "batch", 2: "height", 3: "width"}
    model = reshaped(path, lambda name, axis, size: image.get(axis, size) if len(shapes[name]) == 4 else size)
    return {"open sizes": ours(model, None, threads)}


def milliseconds(engines, feeds):
    rounds = {name: [] for name in engines}
    for _ in range(ROUNDS):
        for name, engine in engines.items():
            time.sleep(PAUSE_SECONDS)
            warm = min(timeit.repeat(lambda: engine(feeds), number=1, repeat=2))
            calls = timeit.repeat(lambda: engine(feeds), number=1, repeat=max(3, int(ROUND_SECONDS / warm)))
            rounds[name].append(statistics.median(calls))
    return {name: 1e3 * statistics.median(times) for name, times in rounds.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--open", action="store_true")
    options = parser.parse_args()
    for number, path in enumerate(options.models):
        feeds = dict(np.load(path.with_suffix(".npz")))
        shapes = {name: array.shape for name, array in feeds.items()}
        others = (with_open_sizes if options.open else peers)(path, shapes, options.threads)
        times = milliseconds({"tvm-ops": ours(path, shapes, options.threads), **others}, feeds)
        if not number:
            print_header("Model", *times, "Ratio")
        ratio = min(times[name] for name in others) / times["tvm-ops"]
        print_row(path.stem, *times.values(), ratio)


if __name__ == "__main__":
    main()
