"""Loop and Scan."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from tvm_ops.errors import Error
from tvm_ops.expr import dims
from tvm_ops.expr.walk import Var
from tvm_ops.graph.control.aggregates import Maybe, unwrap
from tvm_ops.graph.control.repeat import Iteration, repeat
from tvm_ops.graph.control.scope import Scope, structural
from tvm_ops.graph.control.sequences import optional_get_element
from tvm_ops.ops.build import axis_index, one_of

_BEFORE_THE_FIRST = np.iinfo(np.int64).min


@structural("Loop")
def loop(
    op: Scope, M: ir.Value | None = None, cond: ir.Value | None = None, *v_initial: ir.Value, body: ir.Graph
) -> list[ir.Value]:
    """Repeat a subgraph up to M times, while its condition holds."""
    _require_outputs(body, 1 + len(v_initial))
    true = np.ones([1] * (0 if cond is None else op.info(cond).rank), bool)
    stays_optional: list[bool] = []

    def step(inner: Scope, index: Var, carried: list[ir.Value]) -> Iteration:
        goes_on, *results = inner.inline(body, [inner.tensor([index]), inner("Identity", true), *carried])
        stays_optional[:] = [isinstance(unwrap(each), Maybe) for each in results]
        return _iteration(inner, results, len(carried), inner.condition(goes_on))

    trips = None if M is None else op.integer(M, "the trip count")
    finals, stacked = repeat(op, trips, v_initial, step, True if cond is None else op.condition(cond))
    finals = [each if stays else optional_get_element(op, each) for each, stays in zip(finals, stays_optional)]
    return finals + stacked


@structural("Scan", since=9)
def scan(
    op: Scope,
    *inputs: ir.Value,
    body: ir.Graph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] | None = None,
    scan_input_directions: Sequence[int] | None = None,
    scan_output_axes: Sequence[int] | None = None,
    scan_output_directions: Sequence[int] | None = None,
) -> list[ir.Value]:
    """Apply a subgraph to the slices of some tensors in turn, with a state."""
    if not 1 <= num_scan_inputs <= len(inputs):
        raise Error(f"num_scan_inputs is {num_scan_inputs}, and there are {len(inputs)} inputs")
    states, scanned = inputs[:-num_scan_inputs], inputs[-num_scan_inputs:]
    _require_outputs(body, len(states))
    walks = [
        (x, axis_index(axis, op.info(x).rank), is_backward)
        for x, (axis, is_backward) in zip(scanned, _walks(scan_input_axes, scan_input_directions, len(scanned)))
    ]
    length, *others = (op.shape(x)[axis] for x, axis, _ in walks)
    for other in others:
        op.require(other == length, f"the scanned inputs differ in length: {length} and {other}")

    def step(inner: Scope, index: Var, carried: list[ir.Value]) -> Iteration:
        slices = [inner.pick(x, length - 1 - index if is_backward else index, axis) for x, axis, is_backward in walks]
        return _iteration(inner, inner.inline(body, [*carried, *slices]), len(carried))

    results, stacked = repeat(op, length, states, step)
    for y, (axis, is_backward) in zip(stacked, _walks(scan_output_axes, scan_output_directions, len(stacked))):
        ordered = op("Slice", y, [-1], [_BEFORE_THE_FIRST], [0], [-1]) if is_backward else y
        results.append(op.move_axis(ordered, 0, axis_index(axis, op.info(y).rank)))
    return results


@structural("Scan", since=8)
def batched_scan(
    op: Scope,
    sequence_lens: ir.Value | None = None,
    *inputs: ir.Value,
    body: ir.Graph,
    num_scan_inputs: int,
    directions: Sequence[int] | None = None,
) -> list[ir.Value]:
    """Scan each entry of a batch."""
    if sequence_lens is not None:
        raise Error("sequence_lens is not supported; convert the model to opset 9 or later")
    if not inputs or not all(op.shape(x) for x in inputs):
        raise Error("each input needs a batch axis")
    batch = op.shape(inputs[0])[0]
    for x in inputs:
        op.require(dims.as_expr(op.shape(x)[0]) == batch, "the inputs' batch sizes differ")

    def step(inner: Scope, index: Var, _: list[ir.Value]) -> Iteration:
        entries = [inner.pick(x, index) for x in inputs]
        results = scan(inner, *entries, body=body, num_scan_inputs=num_scan_inputs, scan_input_directions=directions)
        return _iteration(inner, results, 0)

    return repeat(op, batch, [], step)[1]


def _iteration(op: Scope, results: list[ir.Value], carried: int, goes_on: object = True) -> Iteration:
    return Iteration(results[:carried], [op.reshape(each, [1, *op.shape(each)]) for each in results[carried:]], goes_on)


def _require_outputs(body: ir.Graph, least: int) -> None:
    if len(body.outputs) < least:
        raise Error(f"its body has {len(body.outputs)} outputs, and must have at least {least}")


def _walks(axes: Sequence[int] | None, directions: Sequence[int] | None, count: int) -> list[tuple[int, int]]:
    axes, directions = axes or [0] * count, directions or [0] * count
    if not len(axes) == len(directions) == count:
        raise Error(f"there are {len(axes)} axes and {len(directions)} directions for {count} tensors")
    for direction in directions:
        one_of("a direction", direction, (0, 1))
    return list(zip(axes, directions))
