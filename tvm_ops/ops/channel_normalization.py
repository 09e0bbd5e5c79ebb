"""Normalizations over neighbouring channels of a channels-last image."""

from collections.abc import Callable

from tvm_ops.errors import Error
from tvm_ops.expr import dims
from tvm_ops.expr.intrinsics import let, math
from tvm_ops.expr.walk import Expr, Tensor
from tvm_ops.ops.broadcast import elementwise
from tvm_ops.ops.build import compute, guarded, kept, like, per, shape_of
from tvm_ops.ops.reducers import SUM, over, reduce
from tvm_ops.ops.registry import DIALECT, operator
from tvm_ops.ops.window import image_operator


@image_operator("LRN")
def lrn(x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Tensor:
    if size < 1:
        raise Error(f"size is {size}, and must be positive")
    *pixels, channels = shape_of(x)

    def square(*i: Expr) -> Expr:
        channel = i[-1] - (size - 1) // 2
        return guarded([channel >= 0, channel < channels], x(*i[:-1], channel) * x(*i[:-1], channel), 0)

    squares = compute([*pixels, channels + size - 1], square)
    totals = compute(shape_of(x), lambda *i: over(SUM, [size], lambda k: squares(*i[:-1], i[-1] + k)))

    def element(*i: Expr) -> Expr:
        base = like(bias, x) + like(alpha / size, x) * totals(*i)
        if beta == 0.75:  # What nearly every network has. Two roots are far cheaper than a power.
            return x(*i) / let(math("sqrt", base), lambda root: root * math("sqrt", root))
        return x(*i) / math("pow", base, like(beta, x))

    return compute(shape_of(x), element)


@operator("StandardizeGroups", domain=DIALECT)
def standardize_groups(x: Tensor, *, groups: int, epsilon: float) -> Tensor:
    """The core of GroupNorm. Pixels are summed for each channel first, as a group is too narrow to fill a vector."""
    batch, *pixels, channels = shape_of(x)
    width = channels // groups
    count = dims.product([*pixels, width])

    def for_each_channel(terms: Tensor, finish: Callable[[Expr], Expr]) -> Tensor:
        sums = reduce(SUM, terms, range(1, x.ndim - 1), keepdims=False)
        totals = compute([batch, groups], lambda n, group: over(SUM, [width], lambda k: sums(n, group * width + k)))
        return kept(compute([batch, channels], lambda n, c: finish(per(totals(n, c // width), count))))

    means = for_each_channel(x, lambda mean: mean)
    centered = compute(shape_of(x), lambda *i: x(*i) - means(i[0], i[-1]))
    squares = elementwise(lambda v: v * v, centered)
    inverses = for_each_channel(squares, lambda variance: like(1, x) / math("sqrt", variance + like(epsilon, x)))
    return compute(shape_of(x), lambda *i: centered(*i) * inverses(i[0], i[-1]))
