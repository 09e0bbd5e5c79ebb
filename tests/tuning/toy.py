"""An implementation of Neg whose knob makes it slow, or faulty in a way that a real schedule could be."""

import dataclasses
import json

import numpy as np
from tvm import tirx

from tests.support import make_model
from tvm_ops.schedules.cpu import elementwise
from tvm_ops.schedules.problem import Implementation

X = np.array([3], np.float32)
MODEL = make_model("y = Neg(x)", {"x": X})

# Each calls the C library, and adds what that returns to the input.
WAYS = {
    "fast": ("abs", 0),
    "slow": ("usleep", 3000),
    "slower": ("usleep", 9000),
    "wrong": ("getpid",),
    "crashes": ("abort",),
    "hangs": ("pause",),
}


def toy_operator(ways):
    @dataclasses.dataclass(frozen=True)
    class Toy(Implementation):
        name = "toy"

        way: str

        @classmethod
        def validate(cls, problem):
            return None

        @classmethod
        def candidates(cls, problem):
            return map(cls, ways)

        def cost(self, problem):
            return 1000 + ways.index(self.way)

        def emit(self, problem):
            way = self.way
            if way == "slower if small":
                way = "slower" if problem.operands[0].info.size == 1 else "fast"
            added = tirx.call_extern("int32", *WAYS[way]).astype("float32")
            (source,) = problem.result.sources
            sources = {source: lambda *indices: problem.operands[0](*indices) + added}
            elementwise.add_result(problem, dataclasses.replace(problem.result, sources=sources))

    return Toy


def statuses(log_path):
    """The way and the status of each line."""
    lines = map(json.loads, log_path.read_text().splitlines())
    return [(line["knobs"].get("way"), line["status"]) for line in lines]
