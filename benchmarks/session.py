"""What a session costs beyond the model's own work: its start from a warm cache, and each call.

python benchmarks/session.py MODEL.onnx
"""

import argparse
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

import tvm_ops

TINY = '<ir_version: 10, opset_import: ["": 20]> tiny (float[4] x) => (float[4] y) { y = Neg(x) }'
START = """
import sys, time, numpy
start = time.perf_counter()
import {0}
{0}.InferenceSession(sys.argv[1])
print(time.perf_counter() - start)
"""


def start_seconds(module: str, model: Path) -> float:
    """The least of several new processes, from before the import. The first of them may fill the cache."""
    command = [sys.executable, "-c", START.format(module), str(model)]
    return min(float(subprocess.check_output(command)) for _ in range(4))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    model = parser.parse_args().model
    for module in ("tvm_ops", "onnxruntime"):
        print(f"import {module} and start a session: {1e3 * start_seconds(module, model):.0f} ms")

    tiny, feeds = onnx.parser.parse_model(TINY).SerializeToString(), {"x": np.ones(4, np.float32)}
    ours, theirs = tvm_ops.InferenceSession(tiny), onnxruntime.InferenceSession(tiny)
    with tempfile.TemporaryDirectory() as folder:
        loaded = tvm_ops.load(tvm_ops.compile(tiny, Path(folder, "tiny.so")))
    calls = {
        "tvm_ops.Model": lambda: loaded(feeds),
        "tvm_ops.InferenceSession": lambda: ours.run(None, feeds),
        "onnxruntime.InferenceSession": lambda: theirs.run(None, feeds),
    }
    for name, call in calls.items():
        print(f"a call of {name} on one Neg: {min(timeit.repeat(call, number=10_000)) * 100:.2f} us")


if __name__ == "__main__":
    main()
