"""Having producers write where their results are wanted, so that nothing needs copying there afterwards."""

import itertools
from collections.abc import Iterator, Sequence

import onnx_ir as ir

from tvm_ops.codegen import views
from tvm_ops.codegen.program import Place
from tvm_ops.expr import dims
from tvm_ops.graph import values
from tvm_ops.graph.calls import Call
from tvm_ops.graph.fuse import Group
from tvm_ops.ops.registry import Pattern

MOST_VIEWS = 32  # How far each view looks along a chain of them, so that a long one takes linear time.


class Placement:
    """Works backwards through groups between which no symbol is bound, so that any size in them is known to all."""

    def __init__(self, groups: Sequence[Group], places: dict[ir.Value, Place]) -> None:
        self._groups, self._places = groups, places
        self._producers = {value: group for group in groups for value in group.outputs}

    def run(self) -> None:
        for group in reversed(self._groups):
            call = group.calls[-1]
            if is_lone_concat(group):
                (output,) = call.outputs
                whole = self._places.setdefault(output, self._around(call) or Place.temporary(values.info(output)))
                for part, place in concat_parts(call, whole):
                    self.offer(part, place)
            elif call.operator.full_name == "Transpose" and len(call.tensors[0].uses()) == 1:
                # Dense in the order that its readers see, it can be reshaped for free.
                self.offer(call.outputs[0], Place.temporary(values.info(call.outputs[0])))

    def _around(self, concat: Call) -> Place | None:
        """Where the parts already lie side by side, as those of a later and longer Concat do in a DenseNet."""
        if any(part not in self._places for part in concat.tensors):
            return None
        first = self._places[concat.tensors[0]]
        whole = first.seen_as(first.info.view(values.info(concat.outputs[0]).shape, first.info.steps))
        fits = all(is_same_place(self._places[part], place) for part, place in concat_parts(concat, whole))
        return whole if fits and views.has_dense_rows(whole.info) else None

    def offer(self, value: ir.Value, place: Place) -> None:
        """Put a value at `place` if the kernel that its elements come from can write them there."""
        chain: dict[ir.Value, Place] = {}
        while value not in self._places and value in self._producers and len(chain) < MOST_VIEWS:
            chain[value], call = place, self._producers[value].calls[-1]
            if not views.is_view(call):
                self._places |= chain
                return
            if (source := _source_place(call, place)) is None:
                return
            value, place = call.tensors[0], source


def is_lone_concat(group: Group) -> bool:
    return len(group.calls) == 1 and group.calls[0].operator.full_name == "Concat"


def concat_parts(call: Call, whole: Place) -> Iterator[tuple[ir.Value, Place]]:
    axis, steps = call.attributes["axis"], whole.info.steps
    starts = itertools.accumulate((values.info(part).shape[axis] for part in call.tensors), initial=0)
    for part, start in zip(call.tensors, starts):
        yield part, whole.seen_as(whole.info.view(values.info(part).shape, steps, start * steps[axis]))


def _source_place(call: Call, place: Place) -> Place | None:
    """Where the input of a Reshape or a Transpose must lie for the output to lie at `place`."""
    shape, source = values.info(call.tensors[0]).shape, None
    if call.operator.pattern == Pattern.RESHAPE:
        source = views.reshaped(place.info, shape)
    elif call.operator.full_name == "Transpose":
        order = list(call.attributes.get("perm") or reversed(range(len(shape))))
        source = place.info.view(shape, [place.info.steps[order.index(axis)] for axis in range(len(shape))])
    return place.seen_as(source) if source is not None and views.has_dense_rows(source) else None


def is_same_place(a: Place, b: Place) -> bool:
    steps = zip(a.info.shape, a.info.steps, b.info.steps)
    is_same_walk = all(dims.is_constant(size, 1) or dims.same(x, y) for size, x, y in steps)
    return a.buffer is b.buffer and dims.same(a.info.start, b.info.start) and is_same_walk
