"""Greedy generation with a key/value cache, from one artifact with every size open, beside onnxruntime.

    python benchmarks/export_distilgpt2.py
    python benchmarks/generate.py [MODEL.onnx] [--artifact MODEL.so] [--threads 2] [--tokens 32] [--rounds 5]

Exits 1 if the tokens differ.
"""

import argparse
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import tvm_ops
from tvm_ops.cli import reference

PROMPT = [464, 2106, 286, 14492, 6140, 351, 262, 15541]  # Any tokens of GPT-2's vocabulary do.
# Lets one engine's threads stop spinning before the other is timed.
PAUSE_SECONDS = 0.2


def generate(run, empty_cache, count):
    """The new tokens, and the seconds that each took. The first step reads the whole prompt."""
    tokens, seconds, cache, fed = [], [], empty_cache, PROMPT
    for total in range(len(PROMPT), len(PROMPT) + count):
        feeds = {
            "input_ids": np.array([fed]),
            "attention_mask": np.ones((1, total), np.int64),
            "position_ids": np.arange(total - len(fed), total)[None],
        }
        start = time.perf_counter()
        logits, *present = run(feeds | cache)
        seconds.append(time.perf_counter() - start)
        cache, fed = dict(zip(cache, present)), [int(logits[0, -1].argmax())]
        tokens += fed
    return tokens, seconds


def load(model, artifact, threads):
    with tempfile.TemporaryDirectory() as folder:
        return tvm_ops.load(artifact or tvm_ops.compile(model, Path(folder, "model.so"), progress=True), threads)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", nargs="?", default=Path("build/distilgpt2.onnx"))
    parser.add_argument("--artifact", help="the model, already compiled")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--tokens", type=int, default=32)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()

    session = reference.onnxruntime_session(args.model, args.threads)
    compiled = load(args.model, args.artifact, args.threads)
    engines = {"tvm-ops": lambda feeds: compiled(feeds).values(), "onnxruntime": lambda feeds: session.run(None, feeds)}
    past = [each for each in session.get_inputs() if each.name.startswith("past")]
    empty_cache = {each.name: np.zeros((1, each.shape[1], 0, each.shape[3]), np.float32) for each in past}

    tokens = {name: generate(run, empty_cache, args.tokens)[0] for name, run in engines.items()}
    rounds = {name: [] for name in engines}
    for _ in range(args.rounds):
        for name, run in engines.items():
            time.sleep(PAUSE_SECONDS)
            rounds[name].append(generate(run, empty_cache, args.tokens)[1])
    print(f"{'median ms':12}{'in all':>9}{'prompt':>9}{'token':>9}")
    for name, each in rounds.items():
        columns = map(sum, each), (steps[0] for steps in each), (step for steps in each for step in steps[1:])
        print(f"{name:12}" + "".join(f"{1e3 * statistics.median(column):9.2f}" for column in columns))
    if tokens["tvm-ops"] != tokens["onnxruntime"]:
        sys.exit(f"the tokens differ: {tokens}")
    print(f"the same {args.tokens} tokens: {tokens['tvm-ops']}")


if __name__ == "__main__":
    main()
