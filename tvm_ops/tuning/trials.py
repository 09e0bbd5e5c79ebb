"""The model's artifacts with other settings. They come from the same planner and writer as those that users run."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import onnx_ir as ir

from tvm_ops.codegen import routine, writer
from tvm_ops.codegen.dump import Dump
from tvm_ops.codegen.evaluate import Evaluator
from tvm_ops.codegen.kernels import KernelBuilder
from tvm_ops.codegen.planner import Planner
from tvm_ops.codegen.program import Argument, Origin, Place, Port, Program, launches
from tvm_ops.codegen.routine import Routine, Routines
from tvm_ops.expr import dims
from tvm_ops.expr.tensor_info import TensorInfo
from tvm_ops.graph import optimize
from tvm_ops.graph.fuse import Group
from tvm_ops.runtime import artifact
from tvm_ops.targets import Cpu, Gpu
from tvm_ops.tuning_logs.decisions import Decision, Decisions
from tvm_ops.tuning_logs.record import Setting

# By workload. The others have their default.
Settings: TypeAlias = Mapping[str, Setting]
# The other ways in which each group is to run. It is known by its outputs, which outlast a plan.
_Repeats: TypeAlias = Mapping[tuple[ir.Value, ...], Sequence[routine.Definer]]


class Candidate(NamedTuple):
    workload: str
    setting: Setting


@dataclass(frozen=True)
class Trial:
    path: Path
    program: Program

    @functools.cached_property
    def origins(self) -> list[Origin]:
        """That of each kernel whose time the artifact reports."""
        return [launch.origin for launch in launches(self.program.steps)]

    @functools.cached_property
    def contents(self) -> artifact.Contents:
        with self.path.open("rb") as file:
            return artifact.read(file, "a trial")


class Probe(NamedTuple):
    """An extra output, which holds a result of a candidate as it would lie in the model's memory."""

    name: str
    info: TensorInfo


class Trials:
    def __init__(
        self, graph: ir.Graph, target: Cpu, defaults: Decisions, pool: ThreadPoolExecutor, folder: Path
    ) -> None:
        self.target, self._graph, self._folder = target, graph, folder
        self._output_names = [f"output {number}" for number in range(len(graph.outputs))]
        self._builder = KernelBuilder(pool, Dump())
        self._evaluator = Evaluator(self._builder)
        self._defaults, self._routines = Routines(target, defaults), dict[Candidate, Routines]()
        self._numbers = itertools.count()
        for _ in optimize.passes(graph, self._evaluator.fold, isinstance(target, Gpu)):
            pass

    def plan(self, settings: Settings) -> Program:
        """This starts building the kernels."""
        planner = Planner(self.target, self._builder, self._evaluator, self._definer(settings))
        return planner.program(self._graph, self._output_names)

    def plan_probes(self, wanted: Mapping[Origin, Sequence[Setting]]) -> tuple[Program, list[list[Probe]]]:
        """The default program, which also runs each of these groups again: by default, and with each setting.

        So all are given the same inputs, and no candidate's error reaches another. The probes are in that order.
        """
        repeats: _Repeats = {
            origin.group.outputs: [self._defaults, *(self._definer({origin.workload: each}) for each in settings)]
            for origin, settings in wanted.items()
        }
        ports = len(self._graph.inputs) + len(self._graph.outputs)
        planner = _ProbingPlanner(repeats, ports, self.target, self._builder, self._evaluator, self._defaults)
        program = planner.program(self._graph, self._output_names)
        probes = [each for origin in wanted for each in planner.probes[origin.group.outputs]]
        return dataclasses.replace(program, outputs=[*program.outputs, *planner.ports]), probes

    def write(self, program: Program) -> Trial:
        """Several threads may do this at once."""
        path = self._folder / f"trial{next(self._numbers)}.so"
        writer.write(path, {self.target: program}, {}, "", Dump())
        return Trial(path, program)

    def default_of(self, origin: Origin) -> Setting:
        return self._defaults(origin.group, [place.info for place in origin.places]).setting

    def _definer(self, settings: Settings) -> routine.Definer:
        """Routines are kept from trial to trial, since tracing one takes longer than linking it."""

        def define(group: Group, layouts: Sequence[TensorInfo]) -> Routine:
            default = self._defaults(group, layouts)
            if settings.get(default.workload, default.setting) == default.setting:
                return default
            candidate = Candidate(default.workload, settings[default.workload])
            decisions = {candidate.workload: [Decision(candidate.setting, "on trial")]}
            return self._routines.setdefault(candidate, Routines(self.target, decisions))(group, layouts)

        return define


class _ProbingPlanner(Planner):
    def __init__(self, repeats: _Repeats, first_argument: int, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._repeats, self._first_argument = repeats, first_argument
        self.ports: list[Port] = []
        self.probes: dict[tuple[ir.Value, ...], list[list[Probe]]] = {}

    def _launch(self, group: Group, places: list[Place]) -> None:
        usual, count = self._define, len(group.inputs)
        for define in self._repeats.get(group.outputs, ()):
            self._define = define
            probes, outputs = zip(*self._new_outputs(places[count:]))
            self.probes.setdefault(group.outputs, []).append([*probes])
            super()._launch(group, [*places[:count], *outputs])
        self._define = usual
        super()._launch(group, places)

    def _new_outputs(self, places: Sequence[Place]) -> Iterator[tuple[Probe, Place]]:
        """They keep their strides, so that the kernel is the very one that is timed."""
        for place in places:
            info, number = place.info.replace(start=0), len(self.ports)
            span = dims.simplify(dims.dot([size - 1 for size in info.shape], info.steps) + 1)
            self.ports.append(Port(f"probe {number}", TensorInfo((span,), info.dtype)))
            yield Probe(self.ports[-1].name, info), Place(Argument(self._first_argument + number), info)
