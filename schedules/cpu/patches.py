"""How Winograd's minimal filtering cuts a convolution into patches."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from tvm_ops.expr import dims
from tvm_ops.expr.dims import Dim
from tvm_ops.expr.walk import Expr
from tvm_ops.ops.shape import listed
from tvm_ops.ops.window import Window
from tvm_ops.schedules.sizes import named


@dataclass(frozen=True)
class Axis:
    """A long or strided filter is the sum of short *pieces* of stride 1, which count as further channels.

    Each piece makes `outputs` results of `size` samples. Zeros fill up its taps past the filter's end.
    """

    outputs: int
    taps: int
    stride: int
    starts: tuple[int, ...]  # Each piece's first tap in the filter.

    @classmethod
    def cheapest(cls, kernel: int, stride: int, points: int) -> Self:
        """The pieces that multiply least, with transforms of so many points or with none."""
        options = [cls(1, 1, stride, tuple(range(kernel)))]
        for taps in range(2, points):
            starts = (start + phase for start in range(0, kernel, taps * stride) for phase in range(stride))
            options.append(cls(points - taps + 1, taps, stride, tuple(each for each in starts if each < kernel)))
        return min(options, key=lambda axis: len(axis.starts) * axis.size / axis.outputs)

    @property
    def size(self) -> int:
        return self.outputs + self.taps - 1

    def tap(self, piece: Dim, index: Dim) -> Expr:
        """Where a piece's tap is in the filter, which is also where its sample is in the patch."""
        return listed([*map(dims.as_expr, self.starts)], dims.as_expr(piece)) + index * self.stride


@dataclass(frozen=True)
class Patches:
    """On two axes. A signal is an image of one row."""

    window: Window
    images: Dim
    axes: tuple[Axis, Axis]

    @classmethod
    def of(cls, window: Window, images: Dim, points: int) -> Self:
        sizes = [(1, 1), *zip(window.kernel, window.strides)][-2:]
        down, across = (Axis.cheapest(int(kernel), stride, points) for kernel, stride in sizes)
        return cls(window, images, (down, across))

    @property
    def outputs(self) -> list[int]:
        return [axis.outputs for axis in self.axes]

    @property
    def sizes(self) -> list[int]:
        return [axis.size for axis in self.axes]

    @property
    def pieces(self) -> list[int]:
        return [len(axis.starts) for axis in self.axes]

    @property
    def positions(self) -> int:
        return math.prod(self.sizes)

    @property
    def grid(self) -> list[Dim]:
        """The images, and the patches down and across each."""
        counts = map(dims.ceil_div, [1, *self.window.output][-2:], self.outputs)
        return [*map(named, (self.images, *counts))]

    @property
    def count(self) -> Dim:
        return dims.product(self.grid)

    def own(self, pair: Sequence[Dim]) -> list[Dim]:
        """Those of two coordinates that the image has."""
        return [*pair[-len(self.window.kernel) :]]

    def output(self, patch: Dim, within: Sequence[Expr]) -> tuple[Dim, list[Dim]]:
        """The image and the pixel of a patch's output."""
        image, *corner = dims.unravel(patch, self.grid)
        return image, self.own([start * count + index for start, count, index in zip(corner, self.outputs, within)])

    def taps(self, piece: Dim, within: Sequence[Dim]) -> list[Dim]:
        pieces = dims.unravel(piece, self.pieces)
        return self.own([axis.tap(own, index) for axis, own, index in zip(self.axes, pieces, within)])
