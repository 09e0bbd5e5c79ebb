"""The first two layers of an inverted residual block, as one operator that the graph passes recognise."""

from collections.abc import Sequence

from tvm_ops.expr.walk import Tensor
from tvm_ops.ops.build import named, shape_of
from tvm_ops.ops.convolution import biased, conv, convolved
from tvm_ops.ops.registry import DIALECT, OPERATORS, operator


@operator("ExpandedConv", domain=DIALECT)
def expanded_conv(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None,
    expansion: Tensor,
    expansion_bias: Tensor | None,
    low: Tensor | None = None,
    high: Tensor | None = None,
    *,
    activation: str,
    alpha: float | None = None,
    pads: Sequence[int],
    strides: Sequence[int],
) -> Tensor:
    """A pointwise convolution by `expansion`, the operator named `activation`, and a depthwise convolution.

    `low`, `high` and `alpha` are the activation's own.
    """
    mixed = biased(named(convolved(x, expansion, 0, 1, None), "mixed"), expansion_bias)
    given = {name: each for name, each in {"min": low, "max": high, "alpha": alpha}.items() if each is not None}
    expanded = named(OPERATORS["", activation][-1].function(mixed, **given), "expanded")
    return conv(expanded, weights, bias, group=shape_of(weights)[0], pads=pads, strides=strides)
