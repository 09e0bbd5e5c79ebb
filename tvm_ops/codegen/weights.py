"""Where the weights lie in an artifact whose targets share some of them."""

import hashlib
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

import numpy as np

from tvm_ops.codegen import program as steps
from tvm_ops.codegen.program import Program, Weights
from tvm_ops.runtime import artifact


@dataclass
class Layout:
    spans: list[list[tuple[int, int]]]  # For each program, the offset and size of each stretch that it reads.
    offsets: dict[Weights, int] = field(default_factory=dict)
    stored: list[Weights] = field(default_factory=list)  # The others have the same bytes and offset as one of these.
    size: int = 0


def lay_out(programs: Sequence[Program]) -> Layout:
    """Buffers that the same programs read lie together, so that each program's fill whole pages."""
    alike: dict[Hashable, list[Weights]] = {}
    readers: dict[Hashable, set[int]] = {}
    for number, program in enumerate(programs):
        for weights in _in_order_of_use(program):
            # A digest means packing twice, as no buffer is kept. One program has too few repeats to be worth that.
            key: Hashable = hashlib.sha256(bytes_of(weights)).digest() if len(programs) > 1 else weights
            alike.setdefault(key, []).append(weights)
            readers.setdefault(key, set()).add(number)
    stretches: dict[frozenset[int], list[list[Weights]]] = {}
    for key, copies in alike.items():
        stretches.setdefault(frozenset(readers[key]), []).append(copies)

    layout = Layout([[] for _ in programs])
    for numbers, stretch in stretches.items():
        start = layout.size
        for copies in stretch:
            layout.offsets |= dict.fromkeys(copies, layout.size)
            layout.stored.append(copies[0])
            layout.size = artifact.aligned(layout.size + copies[0].nbytes)
        for number in numbers:
            layout.spans[number].append((start, layout.size - start))
    return layout


def bytes_of(weights: Weights) -> memoryview:
    return np.ascontiguousarray(weights.elements()).reshape(-1).view(np.uint8).data


def _in_order_of_use(program: Program) -> list[Weights]:
    """In this order, a prefetch past one buffer meets the next."""
    first_tries = [place.buffer for step in program.steps if isinstance(step, steps.Launch) for place in step.places]
    used = dict.fromkeys([*first_tries, *(buffer for step in program.steps for buffer in steps.buffers_of(step))])
    return [buffer for buffer in used if isinstance(buffer, Weights)]
