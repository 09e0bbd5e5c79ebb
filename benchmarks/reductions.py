"""Each reduction and concatenation, beside onnxruntime, NumPy and this machine's memory bandwidth.

    python benchmarks/reductions.py build FOLDER [--match REGEX]
    python benchmarks/reductions.py time FOLDER [--match REGEX] [--threads N] [--alone]

A time is that of the fastest call from Python. `speed` is the better peer's time over ours. `bandwidth` is the bytes
that must be read and written in a second, as a share of what libc's memchr, or for Concat its memcpy, reaches.
"""

import argparse
import ctypes
import functools
import itertools
import math
import os
import re
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import operator_cases

import tvm_ops
from tvm_ops.cli import reference

LARGE_BYTES = 128 << 20  # Well past the last cache.
SCALE, ZERO = 0.05, 3
REDUCTIONS = {
    "ReduceSum": np.sum,
    "ReduceMean": np.mean,
    "ReduceProd": np.prod,
    "ReduceSumSquare": lambda x, axis: np.einsum("ij,ij->" + {0: "j", 1: "i", None: ""}[axis], x, x),
    "ReduceMin": np.min,
    "ReduceMax": np.max,
    "ArgMin": np.argmin,
    "ArgMax": np.argmax,
}
DTYPES = ("float32", "float16", "uint8", "int8")


@dataclass(frozen=True)
class Case:
    operator: str
    dtype: str
    size: str
    axis: int | None  # None is all axes.

    @property
    def name(self) -> str:
        return f"{self.operator}-{self.dtype}-{self.size}-{'all' if self.axis is None else self.axis}"

    @property
    def is_quantized(self) -> bool:
        """ONNX has no sums of bytes, so they go between DequantizeLinear and QuantizeLinear."""
        return "int" in self.dtype and not re.search("Min|Max|Concat", self.operator)

    def inputs(self) -> dict[str, np.ndarray]:
        x = elements(self.dtype, self.size)
        if self.operator == "Concat":
            return dict(zip("ab", np.split(x, 2)))
        return {"x": x.ravel() if self.axis is None and self.operator.startswith("Arg") else x}

    def model(self) -> onnx.ModelProto:
        if self.operator == "Concat":
            body = f"y = Concat<axis={self.axis}>(a, b)"
        elif self.operator.startswith("Arg"):
            body = f"y = {self.operator}<axis={self.axis or 0}>(x)"
        elif self.is_quantized:
            body = f"d = DequantizeLinear(x, s, z) r = {self.operator}(d, axes) y = QuantizeLinear(r, s, z)"
        else:
            body = f"y = {self.operator}(x, axes)"
        axes = [0, 1] if self.axis is None else [self.axis]
        weights = {"axes": np.array(axes), "s": np.array(SCALE, "float32"), "z": np.array(ZERO, self.dtype)}
        return operator_cases.Case(body, self.inputs(), weights).model()

    def with_numpy(self, *arrays: np.ndarray) -> np.ndarray:
        if self.operator == "Concat":
            return np.concatenate(arrays, self.axis)
        (x,) = arrays
        if not self.is_quantized:
            return REDUCTIONS[self.operator](x, self.axis)
        real = REDUCTIONS[self.operator]((x.astype("float32") - ZERO) * SCALE, self.axis)
        return np.clip(np.rint(real / SCALE) + ZERO, np.iinfo(x.dtype).min, np.iinfo(x.dtype).max).astype(x.dtype)


def cases(pattern: str) -> Iterator[Case]:
    for dtype, size, operator in itertools.product(DTYPES, ("small", "large"), (*REDUCTIONS, "Concat")):
        for axis in (0, 1) if operator == "Concat" else (0, 1, None):
            if re.search(pattern, (case := Case(operator, dtype, size, axis)).name):
                yield case


@functools.lru_cache(maxsize=1)
def elements(dtype: str, size: str) -> np.ndarray:
    """Near 1 once dequantized, so that products meet no subnormal numbers."""
    rng, shape = np.random.default_rng(0), (64, 1000 if size == "small" else 4096)
    block = rng.integers(22, 25, shape) if "int" in dtype else 1 + rng.standard_normal(shape) / 500
    block = block.astype(dtype)
    return block if size == "small" else np.tile(block, (LARGE_BYTES // block.nbytes, 1))


def fastest(call: Callable[[], object], budget: float = 0.03) -> float:
    times, end = list[float](), time.perf_counter() + budget
    while (start := time.perf_counter()) < end or len(times) < 2:
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def bandwidths(threads: int) -> tuple[float, float]:
    """Bytes a second in reading, and in copying with both directions counted."""
    sources, libc = np.ones((threads, LARGE_BYTES // threads), np.uint8), ctypes.CDLL(None)
    targets, length = np.ones_like(sources), ctypes.c_size_t(sources.shape[1])
    with ThreadPoolExecutor(threads) as pool:
        reading = fastest(lambda: [*pool.map(lambda a: libc.memchr(a.ctypes, 0, length), sources)], 0.1)
        copying = fastest(
            lambda: [*pool.map(lambda a, b: libc.memcpy(a.ctypes, b.ctypes, length), targets, sources)], 0.1
        )
    return LARGE_BYTES / reading, 2 * LARGE_BYTES / copying


def peer_seconds(case: Case, threads: int) -> tuple[float, float]:
    inputs = case.inputs()
    with np.errstate(all="ignore"):
        with_numpy = fastest(lambda: case.with_numpy(*inputs.values()))
    try:
        session = reference.onnxruntime_session(case.model().SerializeToString(), threads)
    except tvm_ops.Error:  # It lacks the operator for this type.
        return math.inf, with_numpy
    session.run(None, inputs)  # Fills its arena.
    return fastest(lambda: session.run(None, inputs)), with_numpy


def measure(folder: Path, pattern: str, threads: int, alone: bool) -> None:
    reading, copying = bandwidths(threads)
    print(f"{threads} threads; reading {reading / 1e9:.1f} GB/s, copying {copying / 1e9:.1f} GB/s; microseconds")
    print(f"{'':36}{'tvm-ops':>10}{'onnxruntime':>12}{'NumPy':>10}{'speed':>8}{'bandwidth':>10}")
    speeds = []
    for case in cases(pattern):
        model, inputs = tvm_ops.load(folder / f"{case.name}.so", threads), case.inputs()
        moved = sum(array.nbytes for array in (*inputs.values(), *model(inputs).values()))
        ours = fastest(lambda: model(inputs))
        peers = (math.nan, math.nan) if alone else peer_seconds(case, threads)
        speeds.append(min(peers) / ours)
        share = f"{moved / ours / (copying if case.operator == 'Concat' else reading):.0%}" * (case.size == "large")
        print(
            f"{case.name:36}{ours * 1e6:10.1f}{peers[0] * 1e6:12.1f}{peers[1] * 1e6:10.1f}{speeds[-1]:8.2f}{share:>10}"
        )
    if speeds and not alone:
        print(f"speed: geometric mean {statistics.geometric_mean(speeds):.2f}, worst {min(speeds):.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("step", choices=["build", "time"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--match", default="", help="a pattern for names such as ArgMax-uint8-large-0")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--alone", action="store_true", help="leave the peers out")
    arguments = parser.parse_args()
    if arguments.step == "time":
        measure(arguments.folder, arguments.match, arguments.threads, arguments.alone)
        return
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for case in cases(arguments.match):
        tvm_ops.compile(case.model(), arguments.folder / f"{case.name}.so")


if __name__ == "__main__":
    main()
