"""llvm-mca's cycles for the hot loops, on cores that need not be at hand. These are modelled, not measured.

Run from the repository's root: `python -m benchmarks.modelled_cycles`. The model takes every load to hit L1. A loop's
peak is the modelled time of its multiplies alone, with nothing to wait for but the units that run them.
"""

import argparse
import re
import shutil
import subprocess
import sys

from tests.hot_loops import LAYERS, hot_loop
from tvm_ops.cli.table import table
from tvm_ops.targets import CPUS

CORES = {
    "arm-neon": ("neoverse-n1", "neoverse-v1"),
    "arm-neon-dotprod": ("neoverse-n1", "neoverse-v1"),
    "x86-avx2": ("sapphirerapids",),
    "x86-avx512-vnni": ("sapphirerapids",),
}
# Older ones lack these cores' own models, and silently take another's.
OLDEST_LLVM = 19
NEWEST_LLVM = 30
ITERATIONS = 500
HELD_TO_THE_GOAL = ("matmul", "pointwise", "direct", "winograd")
GOAL = 0.9


def find_llvm_mca():
    names = [*(f"llvm-mca-{version}" for version in range(NEWEST_LLVM, OLDEST_LLVM - 1, -1)), "llvm-mca"]
    for path in filter(None, map(shutil.which, names)):
        version = re.search(r"version (\d+)", subprocess.check_output([path, "--version"], text=True))
        if int(version[1]) >= OLDEST_LLVM:
            return path, version[1]
    sys.exit(f"this needs llvm-mca {OLDEST_LLVM} or later: Debian's llvm-22, or conda-forge's llvm-tools")


def simulate(llvm_mca, instructions, target, core):
    command = [llvm_mca, f"-mtriple={CPUS[target].triple}", f"-mcpu={core}", f"-iterations={ITERATIONS}"]
    return subprocess.check_output(command, input="\n".join(instructions), text=True)


def cycles(report):
    return int(re.search(r"Total Cycles:\s+(\d+)", report)[1]) / ITERATIONS


def throughput_bound(report):
    return float(re.search(r"Block RThroughput:\s+([\d.]+)", report)[1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--targets", nargs="+", choices=CORES, default=CORES)
    parser.add_argument("--layers", nargs="+", choices=LAYERS, default=LAYERS)
    options = parser.parse_args()
    llvm_mca, version = find_llvm_mca()
    rows, short = [("target", "core", "loop", "multiplies", "instructions", "cycles", "of the peak")], []
    for target in options.targets:
        loops = {layer: hot_loop(LAYERS[layer](), target) for layer in options.layers}
        for core in CORES[target]:
            for layer, loop in loops.items():
                taken = cycles(simulate(llvm_mca, loop.instructions, target, core))
                # With a memory operand, a multiply would count its load too.
                in_registers = [line for line in loop.multiplies if line not in loop.accesses]
                each = throughput_bound(simulate(llvm_mca, in_registers, target, core)) / len(in_registers)
                share = each * len(loop.multiplies) / taken
                counts = map(str, (len(loop.multiplies), len(loop.instructions)))
                rows.append((target, core, layer, *counts, f"{taken:.1f}", f"{share:.0%}"))
                if layer in HELD_TO_THE_GOAL and share < GOAL:
                    short.append(f"{layer} for {target} on {core}")
    print(f"Modelled by llvm-mca {version}; cycles are for one turn of the loop.\n{table(rows)}")
    if short:
        sys.exit(f"below {GOAL:.0%} of the modelled peak: {', '.join(short)}")


if __name__ == "__main__":
    main()
