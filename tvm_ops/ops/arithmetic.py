"""Elementwise arithmetic, math functions and casts."""

import functools
from collections.abc import Callable

import onnx_ir as ir
from tvm import tirx

from tvm_ops.errors import Error
from tvm_ops.expr import dtypes, intrinsics
from tvm_ops.expr.intrinsics import checked, let, math
from tvm_ops.expr.walk import Expr, Tensor, dtype_of
from tvm_ops.ops.broadcast import elementwise
from tvm_ops.ops.build import element_type, like, select, typed
from tvm_ops.ops.reducers import larger, smaller
from tvm_ops.ops.registry import Pattern, operator


def unary(name: str, function: Callable[[Expr], Expr]) -> None:
    @operator(name, Pattern.ELEMENTWISE)
    def apply(x: Tensor) -> Tensor:
        return elementwise(function, x)


def binary(name: str, function: Callable[[Expr, Expr], Expr]) -> None:
    @operator(name, Pattern.ELEMENTWISE)
    def apply(a: Tensor, b: Tensor) -> Tensor:
        return elementwise(function, a, b)


def variadic(name: str, function: Callable[[Expr, Expr], Expr]) -> None:
    @operator(name, Pattern.ELEMENTWISE)
    def apply(*terms: Tensor) -> Tensor:
        return functools.reduce(functools.partial(elementwise, function), terms)


def _is_float(value: Expr) -> bool:
    return dtypes.is_float(dtype_of(value))


def _integer_division(divide: Callable[[Expr, Expr], Expr], a: Expr, b: Expr, by_minus_one: Expr) -> Expr:
    """The CPU traps on a zero divisor, and on the lowest integer over -1."""
    result = divide(a, b)
    if dtype_of(a).startswith("int"):
        result = tirx.if_then_else(b == -1, by_minus_one, result)
    return checked(b != 0, result, "integer division by zero")


def divide(a: Expr, b: Expr) -> Expr:
    return a / b if _is_float(a) else _integer_division(tirx.truncdiv, a, b, like(0, a) - a)


def negate(x: Expr) -> Expr:
    return x * like(-1, x) if _is_float(x) else like(0, x) - x


def absolute(x: Expr) -> Expr:
    return math("fabs", x) if _is_float(x) else select(x < 0, negate(x), x)


def _of_floats(function: str) -> Callable[[Expr], Expr]:
    """A function of math.h. Those that the standard also defines on integers go through float64."""

    def apply(x: Expr) -> Expr:
        return math(function, x) if _is_float(x) else math(function, x.astype("float64")).astype(dtype_of(x))

    return apply


binary("Add", lambda a, b: a + b)
binary("Sub", lambda a, b: a - b)
binary("Mul", lambda a, b: a * b)
binary("Div", divide)
variadic("Sum", lambda a, b: a + b)
variadic("Max", larger)
variadic("Min", smaller)
unary("Neg", negate)
unary("Abs", absolute)
unary("Reciprocal", lambda x: like(1, x) / x)
unary("Sign", lambda x: select(x > 0, 1, select(x < 0, like(-1, x), x)))
unary("Round", _of_floats("nearbyint"))

for _name in (
    *("Floor", "Ceil", "Sqrt", "Exp", "Expm1", "Log", "Log1p", "Erf"),
    *("Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Tanh", "Asinh", "Acosh", "Atanh"),
):
    unary(_name, _of_floats(_name.lower()))


@operator("Mean", Pattern.ELEMENTWISE)
def mean(*terms: Tensor) -> Tensor:
    return elementwise(lambda first, *rest: sum(rest, first) / like(len(terms), first), *terms)


@operator("Mod", Pattern.ELEMENTWISE)
def mod(a: Tensor, b: Tensor, *, fmod: int = 0) -> Tensor:
    def remainder(x: Expr, y: Expr) -> Expr:
        truncated = math("fmod", x, y) if _is_float(x) else _integer_division(tirx.truncmod, x, y, like(0, x))
        if fmod:
            return truncated
        return let(truncated, lambda r: select(tirx.all(r != 0, (r < 0) != (y < 0)), r + y, r))

    return elementwise(remainder, a, b)


@operator("Pow", Pattern.ELEMENTWISE)
def power(base: Tensor, exponent: Tensor) -> Tensor:
    def raised(x: Expr, y: Expr) -> Expr:
        common = dtype_of(x) if _is_float(x) and dtype_of(x) == dtype_of(y) else "float64"
        return intrinsics.cast(math("pow", x.astype(common), y.astype(common)), dtype_of(x))

    return elementwise(raised, base, exponent)


def dtype_named(code: int) -> str:
    """The element type that an attribute such as Cast's `to` stands for."""
    names = {int(dtype): dtype for dtype in ir.DataType if dtype != ir.DataType.UNDEFINED}
    if code not in names or str(names[code].numpy()) not in dtypes.SUPPORTED:
        raise Error(f"the element type {names[code].name.lower() if code in names else code} is not supported")
    return str(names[code].numpy())


def convert(x: Tensor, dtype: str) -> Tensor:
    wide = dtypes.arithmetic(dtype)
    return typed(elementwise(lambda v: v != like(0, v) if wide == "bool" else intrinsics.cast(v, wide), x), dtype)


@operator("Cast", Pattern.ELEMENTWISE)
def cast(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return convert(x, dtype_named(to))


@operator("CastLike")
def cast_like(x: Tensor, other: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return convert(x, element_type(other))
