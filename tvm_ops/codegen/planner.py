"""From fused groups to the steps of the entry point."""

import functools
import itertools
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from tvm_ops import strategy
from tvm_ops.codegen import arena, control, copies, placement, views
from tvm_ops.codegen.cuda import refusals
from tvm_ops.codegen.evaluate import Evaluator
from tvm_ops.codegen.kernels import KernelBuilder
from tvm_ops.codegen.placement import Placement
from tvm_ops.codegen.program import Argument, Deliver, Launch, Origin, Place, Port, Program, Read, Resize, Step, Weights
from tvm_ops.codegen.routine import Definer
from tvm_ops.expr import dims
from tvm_ops.expr.requirements import Requirement
from tvm_ops.expr.tensor_info import TensorInfo
from tvm_ops.expr.walk import Var, variables
from tvm_ops.graph import support, values
from tvm_ops.graph.calls import Call
from tvm_ops.graph.fuse import Group, copy_group, fuse
from tvm_ops.graph.symbols import requirements_of
from tvm_ops.ops.registry import Pattern
from tvm_ops.schedules.problem import Nest, Operand, Preparation
from tvm_ops.targets import Cpu


class Planner:
    def __init__(self, target: Cpu, builder: KernelBuilder, evaluator: Evaluator, define: Definer) -> None:
        self._target, self._builder, self._evaluator, self._define = target, builder, evaluator, define
        self._places: dict[ir.Value, Place] = {}
        self._precomputed: dict[object, Weights] = {}
        self._bound: set[Var] = set()
        self._unchecked: list[Requirement] = []
        self._unsized: list[Resize] = []
        self._steps: list[Step] = []

    def program(self, graph: ir.Graph, output_names: Sequence[str]) -> Program:
        refusals.require_none(graph, self._target)
        inputs = [Port(value.name or "", values.info(value)) for value in graph.inputs]
        for index, (value, port) in enumerate(zip(graph.inputs, inputs)):
            self._places[value] = Place(Argument(index), port.info)
        self._unchecked = requirements_of(graph)
        requirements = self._bind([symbol for port in inputs for symbol in port.info.symbols])
        outputs = [
            Port(name, values.info(value), not self._bound.issuperset(values.info(value).symbols))
            for name, value in zip(output_names, graph.outputs)
        ]
        wanted = [
            Place.temporary(port.info) if port.is_deferred else Place(Argument(len(inputs) + index), port.info)
            for index, port in enumerate(outputs)
        ]
        self._plan_graph(graph, graph.outputs, wanted)
        self._steps += [Deliver(index, wanted[index]) for index, port in enumerate(outputs) if port.is_deferred]
        return Program(inputs, outputs, requirements, arena.plan(self._steps))

    def block(
        self,
        body: ir.Graph,
        results: Sequence[ir.Value],
        wanted: Sequence[Place],
        resizes: list[Resize],
        binds: Sequence[Var] = (),
    ) -> list[Step]:
        """The steps of a body. Each of the `resizes` is made as soon as its size is known."""
        outer = self._steps, self._bound, self._unchecked, self._unsized
        self._steps, self._bound, self._unchecked, self._unsized = [], {*self._bound}, requirements_of(body), resizes
        self.add(binds=binds)
        self._plan_graph(body, results, wanted)
        steps = self._steps
        self._steps, self._bound, self._unchecked, self._unsized = outer
        return steps

    def add(self, *steps: Step, binds: Sequence[Var] = ()) -> None:
        """Add steps that give values to the symbols `binds`, and then whatever has been waiting for these."""
        self._steps += [*steps, *self._bind(binds)]
        waiting, self._unsized = self._unsized, []
        for resize in waiting:
            (self._steps if self._bound.issuperset(dims.symbols_in([resize.nbytes])) else self._unsized).append(resize)

    def put(self, value: ir.Value, place: Place) -> None:
        self._places[value] = place

    def _plan_graph(self, graph: ir.Graph, results: Sequence[ir.Value], wanted: Sequence[Place]) -> None:
        """Add the steps that leave the graph's results at the `wanted` places."""
        for are_groups, run in itertools.groupby(fuse(graph), lambda item: isinstance(item, Group)):
            items = list(run)
            if are_groups:
                self._plan_groups([item for item in items if isinstance(item, Group)], results, wanted)
            for node in (item for item in items if isinstance(item, ir.Node)):
                self._direct(node)
        for value, place in zip(results, wanted):
            self.copy(value, place, f"the output {value.name!r}")

    def _plan_groups(self, groups: list[Group], outputs: Sequence[ir.Value], wanted: Sequence[Place]) -> None:
        placing = Placement(groups, self._places)
        results = [each for each in zip(outputs, wanted) if self._bound.issuperset(each[1].info.symbols)]
        for value, place in results:
            placing.offer(value, place)
        placing.run()
        destinations = copies.destinations(groups, results, self._places)
        for group in groups:
            call = group.calls[-1]
            if placement.is_lone_concat(group):
                for part, place in placement.concat_parts(call, self._places[call.outputs[0]]):
                    self.copy(part, place, call.label)
            elif views.is_view(call):
                self._view(call, group.outputs, destinations)
            else:
                self._compute(group)

    def _bind(self, symbols: Sequence[Var]) -> list[Requirement]:
        """Return the requirements that can be checked now that these symbols have values."""
        self._bound.update(symbols)
        ready = [each for each in self._unchecked if self._bound.issuperset(variables(each.condition))]
        self._unchecked = [each for each in self._unchecked if not self._bound.issuperset(variables(each.condition))]
        return ready

    def _direct(self, node: ir.Node) -> None:
        """Plan a node that the entry point carries out itself."""
        match node.op_type:
            case "Read":
                symbols = node.outputs[0].meta["symbols"]
                self.add(Read(self._place_of(values.operands(node)[0]), symbols), binds=symbols)
            case "If":
                control.plan_branch(self, node)
            case "Loop":
                control.plan_loop(self, node)

    def _place_of(self, value: ir.Value) -> Place:
        """Where a value is. One that has no place yet is a constant, or is about to be computed."""
        if value not in self._places:
            info = values.info(value)
            if values.is_constant(value):
                self._places[value] = Place(Weights(info.nbytes, functools.partial(values.constant, value)), info)
            else:
                self._places[value] = Place.temporary(info)
        return self._places[value]

    def _view(self, call: Call, outputs: Sequence[ir.Value], destinations: dict[ir.Value, Place]) -> None:
        source = self._place_of(call.tensors[0])
        for output in outputs:
            if output in self._places:  # Its source has been put where that makes it so.
                continue
            info = views.view(call, output, source.info)
            if info is not None and (views.has_dense_rows(info) or self._may_be_strided(output)):
                self._places[output] = source.seen_as(info)
                continue
            place = self._places[output] = destinations.get(output) or Place.temporary(values.info(output))
            # In the source's own shape, a reshape's copy needs no division to find an element.
            if call.operator.pattern == Pattern.RESHAPE and (before := views.reshaped(place.info, source.info.shape)):
                self.copy(call.tensors[0], place.seen_as(before), call.label)
            else:
                self._compute(Group((call,), (output,)))

    def _may_be_strided(self, value: ir.Value, views_left: int = placement.MOST_VIEWS) -> bool:
        def tolerates(user: ir.Node, position: int) -> bool:
            operator = support.operator_of(user)
            if operator is not None and operator.pattern in (Pattern.RESHAPE, Pattern.VIEW):
                return views_left > 0 and all(self._may_be_strided(each, views_left - 1) for each in user.outputs)
            return operator is None or strategy.reads_any_layout(
                operator.full_name, position, values.info(value), self._target
            )

        return not value.is_graph_output() and all(tolerates(*use) for use in value.uses())

    def copy(self, value: ir.Value, destination: Place, label: str) -> None:
        if not placement.is_same_place(source := self._place_of(value), destination):
            self._launch(copy_group(value, label), [source, destination])

    def _compute(self, group: Group) -> None:
        self._launch(group, [self._place_of(value) for value in (*group.inputs, *group.outputs)])

    def _launch(self, group: Group, places: list[Place]) -> None:
        if all(dims.is_constant(values.info(value).size, 0) for value in group.outputs):
            return
        defined = self._define(group, [place.info for place in places])
        origin = Origin(group, places, defined.workload, defined.reason)
        self._steps += self._launches(origin, defined.nests, dict(zip(defined.parameters, places)))

    def _launches(self, origin: Origin, nests: list[Nest], places: dict[Operand, Place]) -> list[Launch]:
        launches = []
        for nest in nests:
            if isinstance(nest, Preparation):
                self._derive(nest, places)
                continue
            if not nest.symbols and (on_host := nest.for_host()) and self._precompute(origin.group, on_host, places):
                continue
            places |= {operand: Place.temporary(operand.info) for operand in nest.written if operand not in places}
            kernel, bound = self._builder.start(nest, self._target), [places[operand] for operand in nest.operands]
            retry = self._launches(origin, nest.retry, places)
            launches.append(Launch(kernel, bound, [*nest.symbols.values()], origin, nest.description, retry))
        return launches

    def _derive(self, nest: Preparation, places: dict[Operand, Place]) -> None:
        """The results lie one after another in one buffer, so that they are computed once."""
        source = places[nest.operands[0]].buffer
        assert isinstance(source, Weights)
        *starts, size = itertools.accumulate((each.info.size for each in nest.written), initial=0)
        joined = Weights(
            size * nest.written[0].info.itemsize, lambda: np.concatenate(nest.derive(source.elements()), axis=None)
        )
        joined = self._precomputed.setdefault((nest.description, source), joined)
        places |= {each: Place(joined, each.info.replace(start=start)) for each, start in zip(nest.written, starts)}

    def _precompute(self, group: Group, nest: Nest, places: dict[Operand, Place]) -> bool:
        """Turn a nest that fills a temporary from weights alone, as packing does, into weights."""
        result, *others = nest.written
        sources = {operand: places[operand] for operand in nest.operands if operand not in nest.written}
        if others or result in places or not all(isinstance(place.buffer, Weights) for place in sources.values()):
            return False
        if not dims.is_static(*(place.info.start for place in sources.values())):
            return False
        if not sources or group.calls[-1].operator.pattern == Pattern.RANDOM:
            return False
        key = (self._evaluator.prepare(nest), *((place.buffer, place.info.start) for place in sources.values()))
        elements = functools.partial(self._evaluator.precompute, nest, sources, group.label)
        info: TensorInfo = result.info
        places[result] = Place(self._precomputed.setdefault(key, Weights(info.nbytes, elements)), info)
        return True
