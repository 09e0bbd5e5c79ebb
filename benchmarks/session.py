"""How long a session takes to start from a warm cache.

python benchmarks/session.py MODEL.onnx
"""

import argparse
import subprocess
import sys
from pathlib import Path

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


if __name__ == "__main__":
    main()
