"""Direct convolution: a matrix product whose rows are pixels, read from the image where they lie."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tvm_ops.expr import dims
from tvm_ops.expr.dims import Dim
from tvm_ops.expr.tensor_info import TensorInfo
from tvm_ops.expr.walk import Expr
from tvm_ops.ops.build import like
from tvm_ops.ops.window import Window
from tvm_ops.schedules import axes
from tvm_ops.schedules.cpu.elementwise import materialize
from tvm_ops.schedules.cpu.product import Factors, Product, Sizes
from tvm_ops.schedules.cpu.tile import Panels
from tvm_ops.schedules.problem import Operand, Problem, decline_unless_float32
from tvm_ops.targets import Cpu


def window_of(problem: Problem) -> Window:
    """The window of a channels-last convolution or pooling."""
    image, *others = problem.operands
    kernel = others[0].shape[2:] if others else problem.attributes["kernel_shape"]
    return Window.over(image.shape[1:-1], kernel, **problem.attributes)


@dataclass(frozen=True)
class DirectConvolution(Product):
    """Serves pointwise, strided, dilated and grouped convolutions, and a first layer on a channels-first image."""

    name = "direct"
    decline_types = staticmethod(decline_unless_float32)

    @classmethod
    def validate(cls, problem: Problem) -> str | None:
        return cls.decline_types(problem)

    @classmethod
    def reads_any_layout(cls, position: int, info: TensorInfo, target: Cpu) -> bool:
        return position > 0 or dims.estimate(info.shape[-1]) < target.lanes // 2

    @classmethod
    def sizes(cls, problem: Problem) -> Sizes:
        image, weights = problem.operands[:2]
        filters, channels, *kernel = weights.shape
        groups, pixels = problem.attributes.get("group", 1), problem.result.destination.shape[:-1]
        depth = (channels, *kernel) if is_planar(image) else (*kernel, channels)
        return Sizes(groups, dims.product(pixels), dims.simplify(filters // groups), depth)

    def readers(self, problem: Problem) -> tuple[Callable[..., Expr], Callable[..., Expr]]:
        """The image at `(group, output pixel, depth indices)`, and the weights at `(filter, depth indices)`."""
        image, weights = problem.operands[:2]
        window = window_of(problem)
        padded = _padded(problem, image, window)

        def channel_and_tap(k: Sequence[Dim]) -> tuple[Dim, Sequence[Dim]]:
            return (k[0], k[1:]) if is_planar(image) else (k[-1], k[:-1])

        def read(group: Dim, pixel: Sequence[Dim], k: Sequence[Dim]) -> Expr:
            channel, tap = channel_and_tap(k)
            return padded(pixel[0], *window.padded(pixel[1:], tap), group * weights.shape[1] + channel)

        def weight(filter_: Dim, k: Sequence[Dim]) -> Expr:
            channel, tap = channel_and_tap(k)
            return weights(filter_, channel, *tap)

        return read, weight

    def factors(self, problem: Problem) -> Factors:
        sizes, finisher, (read, weight_of) = self.sizes(problem), problem.finisher(), self.readers(problem)
        pixels = problem.result.destination.shape[:-1]

        def weight(group: Sequence[Expr], k: Sequence[Expr], column: Expr) -> Expr:
            return weight_of(group[0] * sizes.columns + column, k)

        origin = [0] * len(sizes.depth)
        reading = axes.merge(pixels, lambda *i: read(0, i, origin))
        writing = axes.merge(pixels, lambda *i: finisher([*i, 0], like(0, read(0, i, origin))))
        return Factors(
            left=lambda group, row, k: read(group, reading.at(row), k),
            right=Panels.pack(problem, [sizes.batch], sizes.depth, sizes.columns, self.tile.columns, weight),
            matrix=lambda group: [group],
            finish=lambda group, row, column, *rest: finisher(
                [*writing.at(row), group * sizes.columns + column], *rest
            ),
        )


def is_planar(image: Operand) -> bool:
    """Whether a channel's pixels are neighbours in memory, as in a model's input."""
    return dims.is_constant(image.shape[-1], 1) or not dims.is_constant(image.info.steps[-1], 1)


def _padded(problem: Problem, image: Operand, window: Window) -> Callable[..., Expr]:
    """The image with its border, dense along the same axis. One copy is cheaper than a test at every tap."""
    if not window.has_padding:
        return image
    batch, *_, channels = image.shape
    span = window.span(window.output)
    if not is_planar(image):
        return materialize(problem, [batch, *span, channels], lambda n, *i: window.read(image, n, i[:-1], i[-1], 0))

    def element(n: Expr, *rest: Expr) -> Expr:
        *row, channel, column = rest
        return window.read(image, n, [*row, column], channel, 0)

    # Rows outermost, so that a thread copies those that it will read.
    rows = materialize(problem, [batch, *span[:-1], channels, span[-1]], element)
    return lambda n, *i: rows(n, *i[:-2], i[-1], i[-2])
