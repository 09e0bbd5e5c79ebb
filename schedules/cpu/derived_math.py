"""The power, and the inverse and hyperbolic functions, for float32. They build on the polynomials of `math`."""

from collections.abc import Callable
from math import factorial, inf, log, nan, pi

from tvm import tirx

from tvm_ops.expr.intrinsics import let
from tvm_ops.expr.walk import Expr, dtype_of
from tvm_ops.ops.build import like, select
from tvm_ops.schedules.cpu import math
from tvm_ops.schedules.cpu.math import at_least, at_most, horner

# (atan(t) / t - 1) / t² in t², for |t| <= 1
_ATAN = (-0.33333322, 0.19998682, -0.14257045, 0.10865759, -0.08009682, 0.04891432, -0.020026747, 0.0038667389)
_ASIN = (0.16666673, 0.07498855, 0.04500138, 0.026554542, 0.038085025)  # Likewise, for |t| <= 1 / 2
_WIDE_LOG2 = tuple(2 / log(2) / (2 * n + 1) for n in range(7))  # log2((1 + s) / (1 - s)) / s in s², by Taylor
_WIDE_EXP2 = tuple(log(2) ** n / factorial(n) for n in range(9))
_WIDE_ROUNDER = 1.5 * 2**52
_WIDE_ROOT_OF_HALF = 0x3FE6A09E667F3BCD  # Its bits.
_BEYOND_FLOAT32 = 200  # A power of two.
_NEARLY_OVERFLOWING = 80  # For exp.
_HUGE = 2.0**30  # Beside it, 1 is lost.


def expand(function: str, *args: Expr) -> Expr:
    """The code for a call of `intrinsics.math`."""
    if dtype_of(args[0]) == "float32" and function == "pow":
        return let(args[0], lambda x: let(args[1], lambda y: _pow(x, y)))
    if dtype_of(args[0]) == "float32" and function in _FUNCTIONS:
        return let(args[0], _FUNCTIONS[function])
    return math.expand(function, *args)


def _wide_log2(x: Expr) -> Expr:
    """Of a float64 that is not negative, and no denormal."""

    def from_bits(bits: Expr) -> Expr:
        fraction = tirx.reinterpret("float64", (bits & like(2**52 - 1, bits)) + like(_WIDE_ROOT_OF_HALF, bits))
        ratio = let(fraction, lambda m: (m - like(1, m)) / (m + like(1, m)))
        return let(ratio, lambda s: s * horner(_WIDE_LOG2, s * s)) + (bits >> 52).astype("int32").astype("float64")

    finite = let(tirx.reinterpret("int64", x) - tirx.const(_WIDE_ROOT_OF_HALF, "int64"), from_bits)
    return select(x > like(0, x), select(x < like(inf, x), finite, x), select(x == like(0, x), like(-inf, x), x))


def _wide_exp2(x: Expr) -> Expr:
    def scaled(biased: Expr) -> Expr:
        power = tirx.reinterpret("float64", (tirx.reinterpret("int64", biased) + 1023) << 52)
        return horner(_WIDE_EXP2, x - (biased - like(_WIDE_ROUNDER, x))) * power

    return let(x + like(_WIDE_ROUNDER, x), scaled)


def _pow(x: Expr, y: Expr) -> Expr:
    """In float64, since the exponent magnifies the logarithm's error."""
    power = y.astype("float64") * let(expand("fabs", x).astype("float64"), _wide_log2)
    power = select(tirx.any(y == 0, expand("fabs", x) == 1), 0, power)
    size = let(at_most(at_least(power, -_BEYOND_FLOAT32), _BEYOND_FLOAT32), _wide_exp2).astype("float32")
    is_whole, is_even = expand("nearbyint", y) == y, expand("nearbyint", y * 0.5) * 2.0 == y

    def signed(value: Expr) -> Expr:
        of_fraction = select(tirx.all(x < 0, x > like(-inf, x)), nan, value)
        return select(is_whole, select(is_even, value, expand("copysign", value, x)), of_fraction)

    return let(size, signed)


def _odd(of_size: Callable[[Expr], Expr]) -> Callable[[Expr], Expr]:
    return lambda x: expand("copysign", let(expand("fabs", x), of_size), x)


def _series(coefficients: tuple[float, ...], t: Expr) -> Expr:
    return let(t, lambda v: v * (v * v) * horner(coefficients, v * v) + v)


def _atan(size: Expr) -> Expr:
    angle = _series(_ATAN, select(size > 1, 1.0 / size, size))
    return let(angle, lambda a: select(size > 1, pi / 2 - a, a))


def _arc(size: Expr) -> Expr:
    """The arcsine up to ½, and beyond that half of the arccosine."""
    return _series(_ASIN, select(size > 0.5, expand("sqrt", 0.5 - size * 0.5), size))


def _asin(size: Expr) -> Expr:
    return let(_arc(size), lambda a: select(size > 0.5, pi / 2 - a * 2.0, a))


def _acos(x: Expr) -> Expr:
    def from_arc(a: Expr) -> Expr:
        return select(x > 0.5, a * 2.0, select(x < -0.5, pi - a * 2.0, pi / 2 - expand("copysign", a, x)))

    return let(let(expand("fabs", x), _arc), from_arc)


def _hyperbolic(size: Expr, from_expm1: Callable[[Expr], Expr]) -> Expr:
    """Half of exp is finite for a little longer than exp is, so there it comes from the root of exp."""
    is_large = size > _NEARLY_OVERFLOWING
    grown = expand("expm1", select(is_large, size * 0.5, size))
    return let(grown, lambda e: select(is_large, e * 0.5 * e, from_expm1(e)))


def _sinh(size: Expr) -> Expr:
    return _hyperbolic(size, lambda e: (e + e / (e + 1.0)) * 0.5)


def _cosh(x: Expr) -> Expr:
    return let(expand("fabs", x), lambda size: _hyperbolic(size, lambda e: e / (e + 1.0) * e * 0.5 + 1.0))


def _area(x: Expr, excess: Expr) -> Expr:
    """log(1 + excess), which is log(2x) for a huge x."""
    return expand("log1p", select(x > _HUGE, x, excess)) + select(x > _HUGE, like(log(2), x), 0)


def _asinh(size: Expr) -> Expr:
    return _area(size, size + size * size / (expand("sqrt", size * size + 1.0) + 1.0))


def _acosh(x: Expr) -> Expr:
    return select(x < 1, nan, _area(x, let(x - 1.0, lambda t: t + expand("sqrt", t * (t + 2.0)))))


def _atanh(size: Expr) -> Expr:
    return select(size > 1, nan, expand("log1p", size * 2.0 / (1.0 - size)) * 0.5)


_FUNCTIONS: dict[str, Callable[[Expr], Expr]] = {
    "tan": lambda x: expand("sin", x) / expand("cos", x),
    "asin": _odd(_asin),
    "acos": _acos,
    "atan": _odd(_atan),
    "sinh": _odd(_sinh),
    "cosh": _cosh,
    "asinh": _odd(_asinh),
    "acosh": _acosh,
    "atanh": _odd(_atanh),
}
