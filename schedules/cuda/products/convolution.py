"""Convolution as an implicit matrix product: a row is a pixel's window, gathered as it is copied to shared memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tvm_ops.expr import dims
from tvm_ops.expr.dims import Dim
from tvm_ops.expr.tensor_info import TensorInfo
from tvm_ops.expr.walk import Expr
from tvm_ops.ops.build import literal
from tvm_ops.schedules import axes
from tvm_ops.schedules.cpu.convolution import window_of
from tvm_ops.schedules.cpu.product import Sizes
from tvm_ops.schedules.cuda.products.block import Layout, Matrix
from tvm_ops.schedules.cuda.products.product import Factors, Product
from tvm_ops.schedules.problem import Problem, decline_unless_float32
from tvm_ops.targets import Cpu


@dataclass(frozen=True)
class GpuConvolution(Product):
    """Serves pointwise, strided, dilated and grouped convolutions. Padding is never stored."""

    name = "cuda_convolution"

    @classmethod
    def validate(cls, problem: Problem) -> str | None:
        weights = problem.operands[1]
        if not dims.is_static(*weights.shape):
            return "the weights have open sizes"
        if weights.shape[1] == 1 and problem.attributes.get("group", 1) > 1:
            return "a depthwise convolution fills no tile"
        return decline_unless_float32(problem)

    @classmethod
    def reads_any_layout(cls, position: int, info: TensorInfo, target: Cpu) -> bool:
        # So few channels are read one at a time in any layout.
        return position > 0 or dims.estimate(info.shape[-1]) < 4

    @classmethod
    def sizes(cls, problem: Problem) -> Sizes:
        filters, channels, *kernel = problem.operands[1].shape
        groups, pixels = problem.attributes.get("group", 1), problem.result.destination.shape[:-1]
        return Sizes(groups, dims.product(pixels), filters // groups, (*kernel, channels))

    def factors(self, problem: Problem) -> Factors:
        (image, weights), sizes, window = problem.operands[:2], self.sizes(problem), window_of(problem)
        pixels, finisher = problem.result.destination.shape[:-1], problem.finisher()
        channels, depth = sizes.depth[-1], dims.product(sizes.depth)

        def in_image(group: Dim, pixel: Sequence[Dim], k: Dim) -> tuple[list[Dim], list[Any]]:
            *tap, channel = dims.unravel(k, sizes.depth)
            position = window.padded(pixel[1:], tap)
            conditions = window.inside(position) if window.has_padding else []
            return [pixel[0], *window.unpadded(position), group * channels + channel], conditions

        def in_weights(group: Dim, column: Dim, k: Dim) -> list[Dim]:
            *tap, channel = dims.unravel(k, sizes.depth)
            return [group * sizes.columns + column, channel, *tap]

        apart = range(len(pixels)) if window.has_padding else ()
        reading = axes.merge(pixels, lambda *i: image(*in_image(0, i, 0)[0]), apart)
        writing = axes.merge(pixels, lambda *i: finisher([*i, 0], literal(0, "float32")))
        in_chunks = dims.is_constant(image.info.steps[-1], 1) and channels % Layout(1, 1, self.dtype).chunk == 0

        def left(group: Dim) -> Matrix:
            return Matrix(image, sizes.rows, depth, lambda row, k: in_image(group, reading.at(row), k), in_chunks)

        def unpacked(group: Dim) -> Matrix:
            return Matrix(weights, sizes.columns, depth, lambda *i: (in_weights(group, *i), ()), False)

        def finish(group: Dim, row: Dim, column: Dim, total: Expr) -> Expr:
            return finisher([*writing.at(row), group * sizes.columns + column], total)

        if not weights.is_constant:
            return Factors(left, unpacked, True, finish)
        packed = self.packed(problem, [sizes.batch, sizes.columns, depth], lambda *i: weights(*in_weights(*i)))
        return Factors(left, packed, True, finish)
