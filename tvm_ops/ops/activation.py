"""Activation functions. Each keeps NaN, and stays finite wherever its exact value is."""

from math import pi, sqrt

import ml_dtypes

from tvm_ops.errors import Error
from tvm_ops.expr import dtypes
from tvm_ops.expr.intrinsics import FLUSHED_SIGMOID, NORMAL_CDF, cast, let, math
from tvm_ops.expr.walk import Expr, Tensor, dtype_of
from tvm_ops.ops.arithmetic import unary
from tvm_ops.ops.broadcast import broadcast_reader, elementwise
from tvm_ops.ops.build import compute, element_type, like, one_of, scalar, select, shape_of
from tvm_ops.ops.registry import Pattern, operator


def clamp(x: Expr, low: Expr | float | None, high: Expr | float | None) -> Expr:
    """Written so that each bound is one min or max instruction, and NaN passes."""
    if low is not None:
        x = let(x, lambda v: select(v < like(low, v), low, v))
    return x if high is None else let(x, lambda v: select(v > like(high, v), high, v))


def softplus(x: Expr) -> Expr:
    return clamp(x, 0, None) + math("log1p", math("exp", math("fabs", x) * like(-1, x)))


def _hard_sigmoid(x: Expr, alpha: float, beta: float) -> Expr:
    return clamp(x * like(alpha, x) + like(beta, x), 0, 1)


def _elu(x: Expr, alpha: float) -> Expr:
    return select(x < 0, like(alpha, x) * math("expm1", x), x)


unary("Relu", lambda x: clamp(x, 0, None))
unary("Sigmoid", lambda x: math("sigmoid", x))
unary("Softplus", softplus)
unary("Softsign", lambda x: x / (like(1, x) + math("fabs", x)))
unary("Mish", lambda x: x * math("tanh", softplus(x)))
unary("HardSwish", lambda x: x * _hard_sigmoid(x, 1 / 6, 0.5))


@operator("Clip", Pattern.ELEMENTWISE)
def clip(x: Tensor, min: Tensor | None = None, max: Tensor | None = None) -> Tensor:
    low, high = (None if bound is None else scalar(bound, "a bound") for bound in (min, max))
    if dtypes.is_float(dtype := element_type(x)):
        # The standard's default bounds are finite, so they clip the infinities.
        largest = float(ml_dtypes.finfo(dtype).max)
        low, high = -largest if low is None else low, largest if high is None else high
    return elementwise(lambda v: clamp(v, low, high), x)


@operator("LeakyRelu", Pattern.ELEMENTWISE)
def leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return elementwise(lambda v: select(v < 0, v * like(alpha, v), v), x)


@operator("PRelu", Pattern.ELEMENTWISE)
def prelu(x: Tensor, slope: Tensor) -> Tensor:
    slope_at = broadcast_reader(slope, shape_of(x), "slope")
    return compute(shape_of(x), lambda *i: select(x(*i) < 0, x(*i) * slope_at(*i), x(*i)))


@operator("ThresholdedRelu", Pattern.ELEMENTWISE)
def thresholded_relu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return elementwise(lambda v: select(v > like(alpha, v), v, 0), x)


@operator("Shrink", Pattern.ELEMENTWISE)
def shrink(x: Tensor, *, bias: float = 0.0, lambd: float = 0.5) -> Tensor:
    def shrunk(v: Expr) -> Expr:
        real = v if dtypes.is_float(dtype_of(v)) else cast(v, "float64")
        above = select(real > like(lambd, real), real - like(bias, real), 0)
        return cast(select(real < like(-lambd, real), real + like(bias, real), above), dtype_of(v))

    return elementwise(shrunk, x)


@operator("Elu", Pattern.ELEMENTWISE)
def elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return elementwise(lambda v: _elu(v, alpha), x)


@operator("Selu", Pattern.ELEMENTWISE)
def selu(x: Tensor, *, alpha: float = 1.67326319217681884765625, gamma: float = 1.05070102214813232421875) -> Tensor:
    return elementwise(lambda v: like(gamma, v) * _elu(v, alpha), x)


@operator("Celu", Pattern.ELEMENTWISE)
def celu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    if alpha == 0:
        raise Error("alpha must not be 0")
    return elementwise(lambda v: select(v < 0, like(alpha, v) * math("expm1", v / like(alpha, v)), v), x)


@operator("HardSigmoid", Pattern.ELEMENTWISE)
def hard_sigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return elementwise(lambda v: _hard_sigmoid(v, alpha, beta), x)


@operator("Swish", Pattern.ELEMENTWISE)
def swish(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return elementwise(lambda v: v * math(FLUSHED_SIGMOID, v * like(alpha, v)), x)


@operator("Gelu", Pattern.ELEMENTWISE)
def gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    one_of("approximate", approximate, ("none", "tanh"))

    def gate(v: Expr) -> Expr:
        if approximate == "none":
            return math(NORMAL_CDF, v)
        # (1 + tanh(u)) / 2 is sigmoid(2u), which is shorter and does not cancel for negative u.
        scale = 2 * sqrt(2 / pi)
        return math(FLUSHED_SIGMOID, v * (v * v * like(0.044715 * scale, v) + like(scale, v)))

    return elementwise(lambda v: v * gate(v), x)
