"""Whether a process grows as it calls a model from many threads, and as it loads and drops artifacts.

    python benchmarks/endurance.py [--calls 1000000] [--artifacts 1000]

The artifacts are compiled first. The rest runs in a process that has no compiler, and every result is checked.
"""

import argparse
import contextlib
import multiprocessing
import tempfile
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

import tvm_ops

THREADS = 8
WIDTH = 64
ROWS = (1, 5, 48, 200)  # The last is enough work for the pool.
# It has open sizes, an arena, an output whose size depends on data, and an index that can be wrong.
MODEL = """
    <ir_version: 10, opset_import: ["": 20]>
    endurance (float[rows_{number}, {width}] x, int64 i) => (y, z) {{
        h = MatMul(x, w) r = Relu(h) y = MatMul(r, w) row = Gather(x, i) z = NonZero(row)
    }}"""


class Census(NamedTuple):
    kibibytes: int  # Resident, and backed by no file.
    mappings: int
    threads: int
    descriptors: int

    @staticmethod
    def take():
        own = Path("/proc/self")
        status = dict(line.split(":", 1) for line in (own / "status").read_text().splitlines())
        memory = sum(int(status[name].split()[0]) for name in ("RssAnon", "RssShmem"))
        mappings = len((own / "maps").read_text().splitlines())
        return Census(memory, mappings, int(status["Threads"]), len([*(own / "fd").iterdir()]))


def small_integers(seed, rows):
    """Their sums of products are exact."""
    return np.random.default_rng(seed).integers(-2, 3, (rows, WIDTH)).astype(np.float32)


def compile_all(folder, count):
    """Each has code and weights of its own."""
    import onnx  # The measured process imports this module too.

    for number in range(count):
        model = onnx.parser.parse_model(MODEL.format(number=number, width=WIDTH))
        model.graph.initializer.append(onnx.numpy_helper.from_array(small_integers(number, WIDTH), "w"))
        yield tvm_ops.compile(model, Path(folder, f"{number}.so"))


def case(number, rows):
    """Inputs of that artifact, and its right outputs."""
    x, w = small_integers(rows, rows), small_integers(number, WIDTH)
    return {"x": x, "i": np.array(0)}, {"y": np.maximum(x @ w, 0) @ w, "z": np.array(x[0].nonzero())}


def call(model, feeds, wanted):
    results = model(feeds)
    assert all(results[name].tobytes() == array.tobytes() for name, array in wanted.items())


def many_calls(path, count):
    """The process after a tenth of the calls, and after all. One call in a hundred is refused."""
    model, cases = tvm_ops.load(path, threads=2), [case(0, rows) for rows in ROWS]
    together = threading.Barrier(THREADS)

    def keep_calling(turns):
        together.wait()
        for turn in range(turns):
            feeds, wanted = cases[turn % len(cases)]
            if turn % 100:
                call(model, feeds, wanted)
                continue
            with contextlib.suppress(tvm_ops.Error):
                model(feeds | {"i": np.array(1000)})
                raise AssertionError("the index was taken")

    with ThreadPoolExecutor(THREADS) as pool:
        for tenths in (1, 9):
            list(pool.map(keep_calling, [count * tenths // 10 // THREADS] * THREADS))
            yield Census.take()


def many_loads(paths, count):
    """The process after a tenth of the cycles, and after all."""
    for turn in range(count):
        number = turn % len(paths)
        call(tvm_ops.load(paths[number], threads=2), *case(number, ROWS[-1]))
        if turn + 1 in (count // 10, count):
            yield Census.take()


def _listed(trial, *arguments):
    return list(trial(*arguments))


def in_new_process(trial, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_listed, trial, *arguments).result()


def report(count, what, censuses):
    for done, census in zip((count // 10, count), censuses):
        print(f"{f'after {done:,} {what}':28}" + "".join(f"{figure:12}" for figure in census))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--calls", type=int, default=1_000_000)
    parser.add_argument("--artifacts", type=int, default=1000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        paths = list(compile_all(folder, options.artifacts))
        print(" " * 28 + "".join(f"{name:>12}" for name in Census._fields))
        report(options.calls, "calls", in_new_process(many_calls, paths[0], options.calls))
        report(len(paths), "artifacts", in_new_process(many_loads, paths, len(paths)))


if __name__ == "__main__":
    main()
