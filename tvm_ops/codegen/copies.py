"""A view that strides cannot express is copied once, and straight to where its elements are wanted."""

from collections.abc import Iterable, Mapping, Sequence

import onnx_ir as ir

from tvm_ops.codegen import placement, views
from tvm_ops.codegen.program import Place
from tvm_ops.graph import values
from tvm_ops.graph.fuse import Group
from tvm_ops.ops.registry import Pattern


def destinations(
    groups: Sequence[Group], results: Iterable[tuple[ir.Value, Place]], places: Mapping[ir.Value, Place]
) -> dict[ir.Value, Place]:
    """Where values would be copied next, as results or as parts of a Concat, also by way of reshapes."""
    wanted = dict(results)
    for group in reversed(groups):
        call = group.calls[-1]
        if placement.is_lone_concat(group):
            wanted |= placement.concat_parts(call, places[call.outputs[0]])
        elif call.operator.pattern == Pattern.RESHAPE and (place := wanted.get(call.outputs[0])):
            source = views.reshaped(place.info, values.info(call.tensors[0]).shape)
            wanted |= {call.tensors[0]: place.seen_as(source)} if source else {}
    return {value: place for value, place in wanted.items() if views.has_dense_rows(place.info)}
