"""Comparisons, Boolean and bitwise operators, and choice."""

import math as constants

from tvm import tirx

from tvm_ops.expr import dtypes
from tvm_ops.expr.intrinsics import is_nan
from tvm_ops.expr.walk import Expr, Tensor, dtype_of
from tvm_ops.ops.arithmetic import binary, unary
from tvm_ops.ops.broadcast import elementwise
from tvm_ops.ops.build import like, one_of, select
from tvm_ops.ops.registry import Pattern, operator

binary("Equal", tirx.EQ)
binary("Less", tirx.LT)
binary("LessOrEqual", tirx.LE)
binary("Greater", tirx.GT)
binary("GreaterOrEqual", tirx.GE)
binary("And", tirx.And)
binary("Or", tirx.Or)
binary("Xor", tirx.NE)
unary("Not", tirx.Not)
binary("BitwiseAnd", tirx.bitwise_and)
binary("BitwiseOr", tirx.bitwise_or)
binary("BitwiseXor", tirx.bitwise_xor)
unary("BitwiseNot", tirx.bitwise_not)
unary("IsNaN", is_nan)


@operator("IsInf", Pattern.ELEMENTWISE)
def is_inf(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    wanted = [sign * constants.inf for sign, detect in ((-1, detect_negative), (1, detect_positive)) if detect]
    return elementwise(lambda v: tirx.any(tirx.const(False), *(tirx.EQ(v, like(end, v)) for end in wanted)), x)


@operator("Where", Pattern.ELEMENTWISE)
def where(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return elementwise(select, condition, x, y)


@operator("BitShift", Pattern.ELEMENTWISE)
def bit_shift(x: Tensor, amounts: Tensor, *, direction: str) -> Tensor:
    one_of("direction", direction, ("LEFT", "RIGHT"))
    bits = dtypes.width(dtype_of(x))

    def shifted(v: Expr, amount: Expr) -> Expr:
        # An instruction is undefined for an amount out of range.
        within = amount & like(bits - 1, amount)
        if direction == "LEFT":
            return select(within == amount, v << within, 0)
        return select(within == amount, v >> within, v >> like(bits - 1, v) >> like(1, v))

    return elementwise(shifted, x, amounts)
