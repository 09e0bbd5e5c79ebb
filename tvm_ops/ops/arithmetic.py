"""Elementwise arithmetic and math functions."""

import functools
from collections.abc import Callable

from tvm import tirx

from tvm_ops.expr import dtypes
from tvm_ops.expr.intrinsics import cast, checked, let, math, wrapping
from tvm_ops.expr.walk import Expr, Tensor, dtype_of
from tvm_ops.ops.broadcast import elementwise
from tvm_ops.ops.build import like, one_of, select
from tvm_ops.ops.reducers import larger, smaller
from tvm_ops.ops.registry import Pattern, operator

_EXPONENT_BITS = 6  # With more, any power but those of 0, 1 and -1 overflows.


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


add = functools.partial(wrapping, tirx.Add)
subtract = functools.partial(wrapping, tirx.Sub)
multiply = functools.partial(wrapping, tirx.Mul)


def _integer_division(divide: Callable[[Expr, Expr], Expr], a: Expr, b: Expr, by_minus_one: Expr) -> Expr:
    """The CPU traps on a zero divisor, and on the lowest integer over -1."""
    result = divide(a, b)
    if dtype_of(a).startswith("int"):
        result = tirx.if_then_else(b == -1, by_minus_one, result)
    return checked(b != 0, result, "integer division by zero")


def divide(a: Expr, b: Expr) -> Expr:
    return a / b if _is_float(a) else _integer_division(tirx.truncdiv, a, b, negate(a))


def negate(x: Expr) -> Expr:
    return x * like(-1, x) if _is_float(x) else subtract(like(0, x), x)


def absolute(x: Expr) -> Expr:
    return math("fabs", x) if _is_float(x) else select(x < 0, negate(x), x)


def _of_floats(function: str) -> Callable[[Expr], Expr]:
    """A function of math.h. Those that the standard also defines on integers go through float64."""

    def apply(x: Expr) -> Expr:
        return math(function, x) if _is_float(x) else math(function, x.astype("float64")).astype(dtype_of(x))

    return apply


binary("Add", add)
binary("Sub", subtract)
binary("Mul", multiply)
binary("Div", divide)
variadic("Sum", add)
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
    one_of("fmod", fmod, (0, 1))

    def remainder(x: Expr, y: Expr) -> Expr:
        truncated = math("fmod", x, y) if _is_float(x) else _integer_division(tirx.truncmod, x, y, like(0, x))
        if fmod:
            return truncated
        floored = let(truncated, lambda r: select(tirx.all(r != 0, (r < 0) != (y < 0)), add(r, y), r))
        return math("copysign", floored, y) if _is_float(x) else floored

    return elementwise(remainder, a, b)


def _integer_power(x: Expr, n: Expr) -> Expr:
    """By squaring, since a float64 holds only 53 bits. A negative exponent gives the truncated reciprocal."""

    def from_place(place: int, square: Expr) -> Expr:
        factor = select((n >> like(place, n)) & like(1, n) != 0, square, 1)
        if place + 1 == _EXPONENT_BITS:
            return factor
        return multiply(factor, let(multiply(square, square), lambda next_square: from_place(place + 1, next_square)))

    is_unit = tirx.any(x == 1, x == -1)
    vanishes = tirx.any(tirx.all(n < 0, tirx.Not(is_unit)), tirx.all(n > 0, x == 0))
    fits = tirx.any(n < 1 << _EXPONENT_BITS, is_unit, x == 0)
    result = checked(fits, select(vanishes, 0, from_place(0, x)), "an integer power is far too large for its type")
    return checked(tirx.any(x != 0, n >= 0), result, "the integer 0 has no negative power")


@operator("Pow", Pattern.ELEMENTWISE)
def power(base: Tensor, exponent: Tensor) -> Tensor:
    def raised(x: Expr, y: Expr) -> Expr:
        if not _is_float(x) and not _is_float(y):
            return _integer_power(x, y)
        common = dtype_of(x) if dtype_of(x) == dtype_of(y) else "float64"
        return cast(math("pow", cast(x, common), cast(y, common)), dtype_of(x))

    return elementwise(raised, base, exponent)
