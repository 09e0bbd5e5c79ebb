"""Col2Im, which adds up blocks into an image."""

from collections.abc import Sequence

from tvm_ops.errors import Error
from tvm_ops.expr import dims
from tvm_ops.expr.requirements import require, require_equal
from tvm_ops.expr.walk import Expr, Tensor, dtype_of
from tvm_ops.ops.build import compute, guarded, require_rank, shape_of
from tvm_ops.ops.reducers import MAX, SUM, over
from tvm_ops.ops.registry import Dims, operator
from tvm_ops.ops.transposed_convolution import Spread
from tvm_ops.ops.window import Window


@operator("Col2Im")
def col2im(
    x: Tensor,
    image_shape: Dims,
    block_shape: Dims,
    *,
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    require_rank(x, "the input", 3, 3)
    if not image_shape:
        raise Error("image_shape is empty")
    window = Window.over(image_shape, block_shape, dilations=dilations, pads=pads, strides=strides)
    batch, rows, blocks = shape_of(x)
    for block, count in zip(block_shape, window.output):
        require(block > 0, "a size of the block is not positive")
        require(count > 0, "the block is larger than the padded image")
    taps = dims.maximum(dims.product(block_shape), 1)
    require(rows % taps == 0, f"the input's {rows} rows are no multiple of a block's {taps} elements")
    require_equal(blocks, dims.product(window.output), "the input's columns and the image's blocks differ in number")
    axes = list(map(Spread, window.output, block_shape, window.strides, window.dilations, window.before, image_shape))

    def element(n: Expr, channel: Expr, *pixel: Expr) -> Expr:
        def term(*k: Expr) -> Expr:
            block, tap, exists = zip(*map(Spread.origin, axes, pixel, k))
            value = x(n, channel * taps + dims.ravel(tap, block_shape), dims.ravel(block, window.output))
            return guarded([test for tests in exists for test in tests], value, 0)

        return over(MAX if dtype_of(x) == "bool" else SUM, [axis.most_taps for axis in axes], term)

    return compute([batch, rows // taps, *image_shape], element)
