"""What a model costs besides its kernels: compiling, starting a process on it, and a call from Python.

    python benchmarks/startup.py MODEL.onnx

The model's inputs must have fixed shapes. Each figure of a process is the median of several fresh ones.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

import tvm_ops
from tvm_ops.cli import arrays
from tvm_ops.runtime import samples

THREADS = 2
PROCESSES = 5
MEASURED = """
import time
start = time.perf_counter()
import numpy as np, sys
{}
seconds = time.perf_counter() - start
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(seconds, int(peak.split()[1]) / 1024)
"""
COMPILING = "import tvm_ops; tvm_ops.compile(sys.argv[1], 'model.so')"
STARTING = {
    "tvm-ops": f"""
import tvm_ops
tvm_ops.load("model.so", {THREADS})(dict(np.load("inputs.npz")))
assert "tvm" not in sys.modules""",
    "onnxruntime": f"""
import onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = {THREADS}
onnxruntime.InferenceSession(sys.argv[1], options).run(None, dict(np.load("inputs.npz")))""",
}


def report(label, program, model, folder, processes):
    command = [sys.executable, "-c", MEASURED.format(program), model]
    environment = os.environ | {"TVM_OPS_CACHE": str(folder / "cache"), "ORT_DISABLE_TELEMETRY": "1"}
    runs = [subprocess.check_output(command, cwd=folder, env=environment).split() for _ in range(processes)]
    seconds, megabytes = (statistics.median(map(float, column)) for column in zip(*runs))
    print(f"{label:44}{seconds:8.3f} s{megabytes:8.0f} MiB at most")


def report_calls(folder):
    text = '<ir_version: 8, opset_import: ["": 17]> g (float[8] a, float[8] b) => (float[8] y) { y = Add(a, b) }'
    model, feeds = onnx.parser.parse_model(text), {name: np.ones(8, np.float32) for name in "ab"}
    ours = tvm_ops.load(tvm_ops.compile(model, folder / "add.so"))
    theirs = onnxruntime.InferenceSession(model.SerializeToString())
    for name, call in {"tvm-ops": lambda: ours(feeds), "onnxruntime": lambda: theirs.run(None, feeds)}.items():
        microseconds = statistics.median(timeit.repeat(call, number=10_000, repeat=9)) * 100
        print(f"{'a call of one Add, ' + name:44}{microseconds:8.2f} us")


def main():
    model = Path(sys.argv[1]).absolute()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        report("import and compile, cold cache", COMPILING, model, folder, 1)
        report("import and compile, warm cache", COMPILING, model, folder, 1)
        arrays.write(folder / "inputs.npz", samples.random(tvm_ops.load(folder / "model.so").inputs, {}, {}))
        for engine, program in STARTING.items():
            report(f"import, load and first call, {engine}", program, model, folder, PROCESSES)
        report_calls(folder)


if __name__ == "__main__":
    main()
