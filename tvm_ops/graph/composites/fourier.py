"""DFT and STFT, by Cooley and Tukey's splitting down to transforms that are short enough to be one MatMul."""

import math

import onnx_ir as ir

from tvm_ops.errors import Error
from tvm_ops.expr import dims
from tvm_ops.expr.requirements import require, require_equal
from tvm_ops.graph import values
from tvm_ops.graph.building import narrowed_like, reshape, widened
from tvm_ops.graph.values import Builder
from tvm_ops.ops.build import axis_index, only
from tvm_ops.ops.registry import DIALECT, Constant, Dims, Pattern, operator

# Up to this length, one product costs less than the transposes of a split.
_SHORT = 128
_LONGEST_MATRIX = 1024


@operator("DFT", Pattern.COMPOSITE, since=20)
def dft(
    op: Builder,
    x: ir.Value,
    dft_length: Dims | None = None,
    axis: Constant | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
) -> ir.Value:
    along = -2 if axis is None else only(axis.ravel().tolist(), "axis")
    return dft_along(op, x, dft_length, axis=along, inverse=inverse, onesided=onesided)


@operator("DFT", Pattern.COMPOSITE)
def dft_along(
    op: Builder, x: ir.Value, dft_length: Dims | None = None, *, axis: int = 1, inverse: int = 0, onesided: int = 0
) -> ir.Value:
    rank = values.info(x).rank
    if (axis := axis_index(axis, rank)) == rank - 1:
        raise Error("the last axis holds the real and imaginary parts, and can't be transformed")
    order = [*range(axis), *range(axis + 1, rank - 1), axis, rank - 1]
    signal = op("Transpose", widened(op, x), perm=order)
    *batch, given, parts = values.info(signal).shape
    require((parts - 1) * (parts - 2) == 0, "the last axis must have size 1 for real numbers or 2 for complex ones")
    length = only(dft_length, "dft_length") if dft_length else 2 * (given - 1) if inverse and onesided else given
    require(length > 0, "the length of the transform is not positive")
    signal = reshape(op, signal, [dims.product(batch), given, parts])
    if inverse or not dims.same(length, given):
        signal = op(f"{DIALECT}.FitSignal", signal, [length], inverse=inverse, onesided=onesided)
    result = _transform(op, signal, inverse)
    if onesided:
        result = op("Slice", result, [0], *(([1], [2]) if inverse else ([length // 2 + 1], [1])))
    result = reshape(op, result, [*batch, *values.info(result).shape[1:]])
    return narrowed_like(op, op("Transpose", result, perm=[order.index(each) for each in range(rank)]), x)


@operator("STFT", Pattern.COMPOSITE)
def stft(
    op: Builder,
    signal: ir.Value,
    frame_step: Dims,
    window: ir.Value | None = None,
    frame_length: Dims | None = None,
    *,
    onesided: int = 1,
) -> ir.Value:
    if values.info(signal).rank != 3 or (window is not None and values.info(window).rank != 1):
        raise Error("the signal must have rank 3, and the window rank 1")
    length = values.info(signal).shape[1] if window is None else values.info(window).size
    if frame_length:
        wanted = only(frame_length, "frame_length")
        length = wanted if window is None else require_equal(length, wanted, "the window and frame_length differ")
    frames = op(f"{DIALECT}.Frames", widened(op, signal), [only(frame_step, "frame_step")], [length])
    if window is not None:
        frames = op("Mul", frames, reshape(op, widened(op, window), [length, 1]))
    return narrowed_like(op, dft_along(op, frames, axis=2, onesided=onesided), signal)


def _transform(op: Builder, x: ir.Value, inverse: int) -> ir.Value:
    """From [rows, length, 1 or 2] to [rows, length, 2], with no scaling."""
    rows, length, parts = values.info(x).shape
    if not isinstance(length, int) or not isinstance(parts, int):
        return op(f"{DIALECT}.DirectTransform", x, inverse=inverse)

    def rotations(*shape: int) -> ir.Value:
        return op(f"{DIALECT}.Rotations", shape=shape, period=length, inverse=inverse, dtype=values.info(x).dtype)

    inner = max(factor for factor in range(1, math.isqrt(length) + 1) if length % factor == 0)
    if inner == 1 and length > _LONGEST_MATRIX:
        return op(f"{DIALECT}.DirectTransform", x, inverse=inverse)
    if inner == 1 or length <= _SHORT:
        matrix = reshape(op, rotations(length, parts, length, 2), [length * parts, length * 2])
        return reshape(op, op("MatMul", reshape(op, x, [rows, length * parts]), matrix), [rows, length, 2])
    outer = length // inner
    columns = op("Transpose", reshape(op, x, [rows, outer, inner, parts]), perm=[0, 2, 1, 3])
    first = _transform(op, reshape(op, columns, [rows * inner, outer, parts]), inverse)
    rotated = op(f"{DIALECT}.Twiddle", reshape(op, first, [rows, inner, outer, 2]), rotations(inner, 2, outer, 2))
    second = _transform(op, reshape(op, rotated, [rows * outer, inner, 2]), inverse)
    swapped = op("Transpose", reshape(op, second, [rows, outer, inner, 2]), perm=[0, 2, 1, 3])
    return reshape(op, swapped, [rows, length, 2])
