"""List the machines that models can be compiled for."""

import argparse
import dataclasses
import json

from tvm_ops.cli import options as shared
from tvm_ops.cli.table import size_text, table
from tvm_ops.targets import CPUS, GPUS
from tvm_ops.targets.host import runnable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_json_option(parser)


def run(options: argparse.Namespace) -> None:
    here = runnable()
    if options.json:
        facts = [
            dataclasses.asdict(cpu) | {"runs_here": cpu in here, "is_host": cpu in here[:1]} for cpu in CPUS.values()
        ]
        print(json.dumps([*facts, *map(dataclasses.asdict, GPUS.values())], indent=2))
        return
    rows = [
        (
            cpu.name,
            cpu.architecture,
            f"{cpu.registers} x {8 * cpu.vector_bytes} bits",
            size_text(cpu.l1_bytes),
            size_text(cpu.l2_bytes),
            "yes, as host" if cpu in here[:1] else "yes" if cpu in here else "no",
        )
        for cpu in CPUS.values()
    ]
    print(table([("target", "architecture", "vector registers", "L1", "L2", "runs here"), *rows]))
    gpus = [(gpu.name, f"{gpu.capability / 10} or more", size_text(gpu.shared_bytes)) for gpu in GPUS.values()]
    print("\n" + table([("target", "compute capability", "shared memory"), *gpus]))
