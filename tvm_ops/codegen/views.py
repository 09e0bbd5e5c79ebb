"""The results of Reshape, Transpose, Slice and the like, as other ways to address their inputs' memory."""

from collections.abc import Sequence

import onnx_ir as ir
from tvm import tirx

from tvm_ops.expr import dims
from tvm_ops.expr.dims import Dim
from tvm_ops.expr.inline import body_at
from tvm_ops.expr.tensor_info import TensorInfo
from tvm_ops.graph import values
from tvm_ops.graph.calls import Call
from tvm_ops.ops.registry import Pattern


def is_view(call: Call) -> bool:
    return call.operator.pattern in (Pattern.RESHAPE, Pattern.VIEW)


def view(call: Call, output: ir.Value, source: TensorInfo) -> TensorInfo | None:
    """Where an output's elements lie, given where the first input's do, if strides can say that."""
    shape = values.info(output).shape
    if any(map(dims.is_long, (source.start, *source.steps))):  # Each view of a chain adds to these.
        return None
    if call.operator.pattern == Pattern.RESHAPE:
        return reshaped(source, shape)
    axes = [tirx.Var("axis", "int64") for _ in shape]
    _, *indices = body_at(call.of_floats.outputs[call.outputs.index(output)].tensor, axes).args
    position = dims.dot(indices, source.steps)
    steps, others = dims.linear_terms(position, axes)
    if others or not all(dims.decide(step >= 0) for step in steps):
        return None
    return source.view(shape, steps, dims.replace(position, dict.fromkeys(axes, 0)))


def reshaped(source: TensorInfo, shape: Sequence[Dim]) -> TensorInfo | None:
    """Each run of axes that is evenly spaced in memory may be cut up anew."""
    if source.is_contiguous:
        return source.replace(shape=shape, layout=None)
    runs: list[tuple[Dim, Dim]] = []
    for size, step in zip(source.shape, source.steps):
        if runs and dims.same(runs[-1][1], step * size):
            runs[-1] = (dims.simplify(runs[-1][0] * size), step)
        elif not dims.is_constant(size, 1):
            runs.append((size, step))
    steps: list[Dim] = []
    filled: Dim = 1
    for size in reversed(shape):
        steps.append(runs[-1][1] * filled if runs else 0)
        filled = dims.simplify(filled * size)
        if runs and dims.same(filled, runs[-1][0]):
            runs.pop()
            filled = 1
    return None if runs else source.view(shape, steps[::-1])


def has_dense_rows(info: TensorInfo) -> bool:
    """Whether a vector along the innermost axis is one load, or one broadcast."""
    steps = [step for size, step in zip(info.shape, info.steps) if not dims.is_constant(size, 1)]
    return not steps or (isinstance(steps[-1], int) and steps[-1] <= 1)
