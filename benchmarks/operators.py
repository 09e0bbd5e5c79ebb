"""Time every family of operators beside onnxruntime, on shapes drawn from a seed, and check the answers.

    python benchmarks/operators.py FOLDER [--step build|time] [--match REGEX] [--seed N] [--threads N] [--open]

A case has a name such as `pooling/max-3x3/large`. Times are median microseconds of a call: of the C interface, in a
loop in C; of `tvm_ops.load`'s model; of `tvm_ops.InferenceSession`; and of onnxruntime's session. A ratio is
onnxruntime's time over ours. The session's is like for like, and the C interface's leaves out our Python alone.

Each tensor is channels-first, so an image operator's time includes either engine's changes of layout.
"""

import argparse
import collections
import ctypes
import re
import statistics
import sys
import time
import timeit
import zlib
from pathlib import Path

import numpy as np
from operator_cases import FAMILIES, Draw
from tables import print_header, print_row

import tvm_ops
from tvm_ops import targets
from tvm_ops.cli import reference
from tvm_ops.codegen import toolchain
from tvm_ops.onnxruntime import SessionOptions
from tvm_ops.runtime.agreement import difference
from tvm_ops.runtime.context import Context, Loaded

WAYS = ("C", "Python", "session")
BATCHES, BATCH_SECONDS = 9, 0.002
PAUSE_SECONDS = 0.002  # Until our threads have stopped spinning.
LOOP = """
#include "tvm_ops.h"
TVM_OPS_API int repeat(const tvm_ops_model *model, tvm_ops_context *context, const tvm_ops_buffer *buffers,
                       size_t count, size_t calls) {
  int status = 0;
  while (calls-- && !status) status = model->invoke(context, buffers, count);
  return status;
}
"""


def cases(pattern, seed):
    for family, make in FAMILIES.items():
        for size in ("small", "large"):
            rng = np.random.default_rng([seed, zlib.crc32(f"{family}{size}".encode())])
            for name, case in make(Draw(rng, size == "large")).items():
                if re.search(pattern, full := f"{family}/{name}/{size}"):
                    yield full, case


def artifact_of(name, options):
    return options.folder / f"{name.replace('/', '.')}.{options.seed}{'.open' * options.open}.so"


def session_of(model, threads):
    settings = SessionOptions()
    settings.intra_op_num_threads = threads
    return tvm_ops.InferenceSession(model, settings)


def build(options):
    options.folder.mkdir(parents=True, exist_ok=True)
    (options.folder / "loop.so").write_bytes(toolchain.link_bare(toolchain.compile_c(LOOP, {}, targets.find("host"))))
    for name, case in cases(options.match, options.seed):
        model = case.model(options.open).SerializeToString()
        tvm_ops.compile(model, artifact_of(name, options))
        session_of(model, options.threads).run(None, case.inputs)  # Fills the session's cache.


def microseconds(repeat):
    """`repeat(n)` makes n calls, and returns the seconds that they took."""
    calls = 1
    while repeat(calls) < BATCH_SECONDS / 2 or repeat(calls) < BATCH_SECONDS / 2:
        calls *= 2
    return 1e6 * statistics.median(repeat(calls) for _ in range(BATCHES)) / calls


def from_python(function, *arguments):
    return microseconds(timeit.Timer("function(*arguments)", globals=locals()).timeit)


def from_c(path, inputs, output, threads):
    with path.open("rb") as file:
        loaded = Loaded(file, str(path))
    context, loop = Context(loaded, threads), ctypes.CDLL(path.absolute().with_name("loop.so")).repeat
    context.prepare([array.shape for array in inputs])
    buffers = np.array([(array.ctypes.data, array.nbytes) for array in (*inputs, output)], np.uintp)
    loop.argtypes = [ctypes.c_void_p] * 3 + [ctypes.c_size_t] * 2

    def repeat(calls):
        start = time.perf_counter()
        if loop(ctypes.addressof(loaded.descriptor), context.handle, buffers.ctypes.data, len(buffers), calls):
            raise loaded.failure(context.handle)
        return time.perf_counter() - start

    return microseconds(repeat)


def measure(name, case, options):
    """Our times, onnxruntime's, and the worse of our answers."""
    path, model, feeds = artifact_of(name, options), case.model(options.open).SerializeToString(), case.inputs
    loaded, session = tvm_ops.load(path, options.threads), session_of(model, options.threads)
    answers = [loaded(feeds)["y"], *session.run(None, feeds)]
    ours = [
        from_c(path, [*feeds.values()], loaded(feeds)["y"], options.threads),
        from_python(loaded, feeds),
        from_python(session.run, None, feeds),
    ]
    time.sleep(PAUSE_SECONDS)
    # It lives only while it is timed, since its idle threads spin for long.
    peer = reference.onnxruntime_session(model, options.threads)
    (wanted,) = peer.run(None, feeds)
    worse = max((difference(answer, wanted) for answer in answers), key=lambda each: each.error)
    return ours, from_python(peer.run, None, feeds), worse


def report(options):
    ratios, wrong = collections.defaultdict(dict), []
    print_header("Case", *WAYS, "onnxruntime", "Session's ratio", "Answer")
    for name, case in cases(options.match, options.seed):
        ours, theirs, verdict = measure(name, case, options)
        family, _, rest = name.partition("/")
        ratios[family][rest] = theirs / np.array(ours)
        wrong += [] if verdict.is_allowed else [name]
        print_row(name, *ours, theirs, theirs / ours[-1], verdict)
    print()
    print_header("Family", "Cases", *WAYS, "Session's worst case")
    means = {family: [*map(statistics.geometric_mean, zip(*each.values()))] for family, each in ratios.items()}
    for family, each in ratios.items():
        worst, name = min((ratio[-1], name) for name, ratio in each.items())
        print_row(family, len(each), *means[family], f"{worst:.2f}, {name}")
    print_row("Geometric mean", "", *map(statistics.geometric_mean, zip(*means.values())), "")
    if wrong:
        sys.exit(f"answers differ: {', '.join(wrong)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="where the artifacts go")
    parser.add_argument("--step", choices=["build", "time"], help="only one of the two")
    parser.add_argument("--match", default="", help=f"a pattern for names; the families are {', '.join(FAMILIES)}")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--open", action="store_true", help="leave all sizes of layers but their channels open")
    options = parser.parse_args()
    if options.step != "time":
        build(options)
    if options.step != "build":
        report(options)


if __name__ == "__main__":
    main()
