"""The geometry of a window that slides over an image, shared by convolution and pooling.

Both are defined on channels-last tensors, the layout in which they run. ONNX's channels-first operators wrap them.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

from tvm_ops.errors import Error
from tvm_ops.expr import dims
from tvm_ops.expr.dims import Dim, Shape
from tvm_ops.expr.walk import Expr, Tensor
from tvm_ops.ops.build import guarded, one_of, require_rank
from tvm_ops.ops.registry import DIALECT, operator
from tvm_ops.ops.shape import permuted

AUTO_PADS = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


@dataclass(frozen=True)
class Window:
    """Each field has an entry for each spatial axis."""

    image: Shape
    kernel: Shape
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    before: Shape
    after: Shape
    output: Shape

    @classmethod
    def over(
        cls,
        image: Sequence[Dim],
        kernel: Sequence[Dim],
        *,
        strides: Sequence[int] | None = None,
        dilations: Sequence[int] | None = None,
        pads: Sequence[int] | None = None,
        auto_pad: str = "NOTSET",
        ceil_mode: int = 0,
        **_: Any,
    ) -> Self:
        """From ONNX's attributes. Those that are not about the window may be passed too."""
        rank = len(image)
        strides, dilations, pads = strides or [1] * rank, dilations or [1] * rank, pads or [0] * (2 * rank)
        one_of("auto_pad", auto_pad, AUTO_PADS)
        if not len(kernel) == len(strides) == len(dilations) == len(pads) / 2 == rank:
            raise Error(f"the kernel, strides, dilations and pads do not all fit {rank} spatial axes")
        if min(*strides, *dilations, *(size for size in kernel if isinstance(size, int))) < 1 or min(pads) < 0:
            raise Error("kernel sizes, strides and dilations must be positive, and pads must not be negative")
        axes = [
            _axis(
                image[i], (kernel[i] - 1) * dilations[i] + 1, strides[i], pads[i], pads[rank + i], auto_pad, ceil_mode
            )
            for i in range(rank)
        ]
        before, after, output = zip(*axes)
        return cls(tuple(image), tuple(kernel), tuple(strides), tuple(dilations), before, after, output)

    def span(self, outputs: Sequence[Dim]) -> Shape:
        """The extent of the padded image that so many neighbouring outputs read."""
        return tuple(
            dims.simplify(last + 1) for last in self.padded([n - 1 for n in outputs], [k - 1 for k in self.kernel])
        )

    def padded(self, output: Sequence[Dim], tap: Sequence[Dim]) -> list[Dim]:
        """Where a tap of an output's window lies in the padded image."""
        return [o * s + t * d for o, s, t, d in zip(output, self.strides, tap, self.dilations)]

    def unpadded(self, position: Sequence[Dim]) -> list[Dim]:
        return [p - before for p, before in zip(position, self.before)]

    def inside(self, position: Sequence[Dim]) -> list[Any]:
        """The conditions for a position of the padded image to be no padding."""
        return [test for p, n in zip(self.unpadded(position), self.image) for test in (p >= 0, p < n)]

    @property
    def has_padding(self) -> bool:
        """Whether some window reaches past the image."""
        ends = [span - before <= n for span, before, n in zip(self.span(self.output), self.before, self.image)]
        unpadded = all(dims.is_constant(pad, 0) for pad in self.before)
        return not (unpadded and all(dims.decide(end) for end in ends))

    def read(self, x: Callable[..., Expr], batch: Dim, position: Sequence[Dim], channel: Dim, fill: Any) -> Expr:
        """An element of the padded image."""
        return guarded(self.inside(position), x(*map(dims.as_expr, (batch, *self.unpadded(position), channel))), fill)


def _axis(size: Dim, reach: Dim, stride: int, before: Dim, after: Dim, auto_pad: str, ceil_mode: int) -> Shape:
    """The padding before and after one axis, and the number of outputs along it."""
    if auto_pad.startswith("SAME"):
        output = dims.ceil_div(size, stride)
        total = dims.maximum((output - 1) * stride + reach - size, 0)
        before = dims.simplify((total + (auto_pad == "SAME_LOWER")) // 2)
        return before, dims.simplify(total - before), output
    if auto_pad == "VALID":
        before, after, ceil_mode = 0, 0, 0
    room = size + before + after - reach
    if not ceil_mode:
        return before, after, dims.simplify(room // stride + 1)
    # The last window may overhang, but must not start in the padding after the image.
    return before, after, dims.minimum(dims.ceil_div(room, stride) + 1, dims.ceil_div(size + before, stride))


def to_channels_last(rank: int) -> list[int]:
    return [0, *range(2, rank), 1]


def to_channels_first(rank: int) -> list[int]:
    return [0, rank - 1, *range(1, rank - 1)]


def channels_last(x: Tensor) -> Tensor:
    require_rank(x, "the image", 3)
    return permuted(x, to_channels_last(x.ndim))


def channels_first(x: Tensor) -> Tensor:
    return permuted(x, to_channels_first(x.ndim))


IMAGE_OPERATORS: set[str] = set()


def image_operator(name: str, since: int = 1) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Register a function of a channels-last image in the tvm_ops dialect, and its channels-first form in ONNX's."""

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def on_channels_first(x: Tensor, *others: Any, **attributes: Any) -> list[Tensor]:
            results = function(channels_last(x), *others, **attributes)
            return [channels_first(result) for result in (results if isinstance(results, list) else [results])]

        IMAGE_OPERATORS.add(name)
        operator(name, since=since)(on_channels_first)
        return operator(name, since=since, domain=DIALECT)(function)

    return register
