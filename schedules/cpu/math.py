"""Math functions as polynomials, which vectorize. Those without one here are calls of the C library.

These are expanded after TVM's simplifier has run, which would undo the rounding tricks. The coefficients are
minimax fits on the stated intervals.
"""

from collections.abc import Callable, Sequence
from math import factorial, inf, log, nan, sqrt, tau

from tvm import tirx

from tvm_ops.expr.intrinsics import FLUSHED_EXP, FLUSHED_SIGMOID, NORMAL_CDF, let
from tvm_ops.expr.walk import Expr, dtype_of
from tvm_ops.ops.build import like, select

TVM_FUNCTIONS = frozenset(
    [
        "exp",
        "exp2",
        "exp10",
        "log",
        "log2",
        "log10",
        "log1p",
        "erf",
        "sigmoid",
        "pow",
        "sin",
        "cos",
        "tan",
        "asin",
        "acos",
        "atan",
        "sinh",
        "cosh",
        "tanh",
        "asinh",
        "acosh",
        "atanh",
    ]
)
_INSTRUCTIONS = ("fabs", "sqrt", "floor", "ceil", "trunc", "nearbyint", "copysign")

_ROUNDER = 1.5 * 2**23  # Adding it leaves the nearest integer in the low bits.
_LN2_HIGH, _LN2_LOW = 0.693359375, log(2) - 0.693359375  # The high part has so few bits that its multiples are exact.
_EXPM1 = (0.49999997, 0.16666543, 0.0416672, 0.008366538, 0.0013882518)  # (expm1(r) - r) / r², for |r| <= ln(2) / 2
# erf(x) / x - 1 in x², for |x| <= 1
_ERF_NEAR = (0.12837917, -0.37612626, 0.112835854, -0.026853813, 0.0051883287, -0.0008010202, 7.853886e-05)
# log2(erfc(x)) in x - 1, for 1 <= x <= 4
_ERF_FAR = (-2.6684167, -3.8072124, -1.2165194, -0.059187885, 0.013021778, -0.001659707)
_EXP2 = (0.693147, 0.24022242, 0.055507336, 0.009671513, 0.0013264727)  # (2^r - 1) / r, for |r| <= 1 / 2
_SHORT_EXP = (1, 0.9999997, 0.4999915, 0.16667636, 0.04189793, 0.008290315)  # exp(r), for |r| <= ln(2) / 2
# log2 of the normal distribution's upper tail, fitted to the tail's own error. It keeps falling past the fit's end, 7.
_TAIL = (
    -1,
    -1.1511068,
    -0.45918804,
    -0.0525754,
    0.0072042467,
    -2.6500958e-4,
    -1.2477893e-4,
    2.4708563e-5,
    -1.467347e-6,
)
_LOG = (2 / 3, 2 / 5, 2 / 7, 2 / 9)  # (2 atanh(s) - 2s) / s³ in s², by Taylor
_ROOT_OF_HALF = 0x3F3504F3  # Its bits.
_SINE = tuple((-1) ** n * tau ** (2 * n + 1) / factorial(2 * n + 1) for n in range(7))  # sin(2πt) / t in t², by Taylor
# 1 / 2π, in pieces of 29 bits but for the last, so that their products with a float32 are exact in float64.
_TURNS = (
    *(0.15915494272485375, 3.6704158115630214e-10, 5.690025167992954e-19),
    *(1.4703036846932608e-27, 2.5867171752090537e-36, 9.458140970740169e-46),
)


def expand(function: str, *args: Expr) -> Expr:
    """The code for a call of `intrinsics.math`."""
    dtype = dtype_of(args[0])
    if function in _INSTRUCTIONS:
        return tirx.call_llvm_pure_intrin(dtype, f"llvm.{function}", *args)
    if dtype == "float32" and function in _POLYNOMIALS:
        return let(args[0], _POLYNOMIALS[function])
    if function in ("sigmoid", FLUSHED_SIGMOID):
        return let(args[0], _sigmoid)
    if function == NORMAL_CDF:
        return expand("erfc", args[0] * like(-sqrt(0.5), args[0])) * like(0.5, args[0])
    function = "exp" if function == FLUSHED_EXP else function
    return tirx.call_pure_extern(dtype, function + "f" * (dtype == "float32"), *args)


def horner(coefficients: Sequence[float], x: Expr) -> Expr:
    def evaluate(value: Expr) -> Expr:
        total = like(coefficients[-1], value)
        for coefficient in reversed(coefficients[:-1]):
            total = total * value + like(coefficient, value)
        return total

    return let(x, evaluate)


def at_most(x: Expr, limit: float) -> Expr:
    """One instruction, and NaN passes."""
    return let(x, lambda v: select(v > limit, limit, v))


def at_least(x: Expr, limit: float) -> Expr:
    return let(x, lambda v: select(v < limit, limit, v))


def _reduced(x: Expr, finish: Callable[[Expr, Expr], Expr]) -> Expr:
    """`finish(n, q)` with `exp(x) = 2^n (1 + q)`. The integer `n` is given in the low bits of a float."""

    def with_power(value: Expr, biased: Expr) -> Expr:
        remainder = let(biased - _ROUNDER, lambda n: n * -_LN2_LOW + (n * -_LN2_HIGH + value))
        return finish(biased, let(remainder, lambda r: r * r * horner(_EXPM1, r) + r))

    return let(x, lambda value: let(value * (1 / log(2)) + _ROUNDER, lambda biased: with_power(value, biased)))


def _power_of_two(bits: Expr) -> Expr:
    """2^n, for an `n` from -126 to 127 in the low bits of an int32."""
    return tirx.reinterpret("float32", (bits + 127) << 23)


def _bits(x: Expr) -> Expr:
    return tirx.reinterpret("int32", x)


def _exp(x: Expr) -> Expr:
    def scale(biased: Expr, q: Expr) -> Expr:
        # In two halves, so that the result underflows gradually and overflows to infinity.
        n = _bits(biased) - _bits(tirx.const(_ROUNDER, "float32"))
        return let(n, lambda whole: (q + 1.0) * _power_of_two(whole >> 1) * _power_of_two(whole - (whole >> 1)))

    return _reduced(at_most(at_least(x, -104), 89), scale)


def _with_exponent(power: Expr, finish: Callable[[Expr, Expr], Expr]) -> Expr:
    """`finish(n, 2^n)` for the integer nearest to a power from -127 to 128. At those two ends 2^n is 0 and infinity."""
    rounder = _ROUNDER + 127
    return let(
        power + rounder, lambda biased: finish(biased - rounder, tirx.reinterpret("float32", _bits(biased) << 23))
    )


def _short_exp(x: Expr) -> Expr:
    def finish(value: Expr, nearest: Expr, scale: Expr) -> Expr:
        return horner(_SHORT_EXP, let(nearest, lambda n: n * -_LN2_LOW + (n * -_LN2_HIGH + value))) * scale

    return let(x, lambda value: _with_exponent(value * (1 / log(2)), lambda *parts: finish(value, *parts)))


def _exp2(x: Expr) -> Expr:
    return let(x, lambda power: _with_exponent(power, lambda n, scale: horner((1, *_EXP2), power - n) * scale))


def _flushed_exp(x: Expr) -> Expr:
    return _short_exp(at_least(x, -88))


def _flushed_sigmoid(x: Expr) -> Expr:
    return 1.0 / (_short_exp(at_least(at_most(x * -1.0, 89), -20)) + 1.0)


def _normal_cdf(x: Expr) -> Expr:
    return let(_exp2(at_least(horner(_TAIL, expand("fabs", x)), -127)), lambda tail: select(x > 0, 1.0 - tail, tail))


def _expm1(x: Expr) -> Expr:
    def scale(biased: Expr, q: Expr) -> Expr:
        # 2^(n - 1) is finite even where 2^n is not, yet the result still is.
        return let(_power_of_two(_bits(biased) - 1), lambda s: (q * s + (s - 0.5)) * 2.0)

    return select(expand("fabs", x) < 2.0**-30, x, _reduced(at_most(at_least(x, -20), 89), scale))


def _tanh(x: Expr) -> Expr:
    def from_expm1(biased: Expr, q: Expr) -> Expr:
        grown = let(_power_of_two(_bits(biased)), lambda s: q * s + (s - 1.0))
        return let(grown, lambda e: e / (e + 2.0))

    return expand("copysign", _reduced(at_most(expand("fabs", x), 10) * 2.0, from_expm1), x)


def _sigmoid(x: Expr) -> Expr:
    """From exp(-|x|), which never overflows."""
    small = expand("exp", expand("fabs", x) * -1.0)
    return let(small, lambda e: select(x < 0, e, 1) / (e + 1.0))


def _erf(x: Expr) -> Expr:
    def from_magnitude(a: Expr) -> Expr:
        far = 1.0 - _exp2(horner(_ERF_FAR, at_most(a, 4) - 1.0))
        return select(a > 1, far, a * horner(_ERF_NEAR, a * a) + a)

    return expand("copysign", let(expand("fabs", x), from_magnitude), x)


def _log(x: Expr, addend: Expr | float = 0.0) -> Expr:
    """From x = 2^n (1 + f), with 1 + f between √½ and √2. `addend` is a small correction."""

    def from_fraction(f: Expr) -> Expr:
        return let(f / (f + 2.0), lambda s: f - (s * (f - s * s * horner(_LOG, s * s)) - addend))

    def from_bits(bits: Expr) -> Expr:
        power = ((bits >> 23) - select(is_denormal, like(24, bits), 0)).astype("float32")
        near_one = let(tirx.reinterpret("float32", (bits & 0x7FFFFF) + _ROOT_OF_HALF) - 1.0, from_fraction)
        return let(power, lambda n: n * _LN2_HIGH + (n * _LN2_LOW + near_one))

    is_denormal = x < 2.0**-126
    finite = let((_bits(select(is_denormal, x * 2.0**24, x)) & 0x7FFFFFFF) - _ROOT_OF_HALF, from_bits)
    return select(x > 0, select(x < like(inf, x), finite, x), select(x == 0, like(-inf, x), nan))


def _log1p(x: Expr) -> Expr:
    def corrected(total: Expr) -> Expr:
        """What rounding took from the sum, times the logarithm's slope."""
        return _log(total, (x - (total - 1.0)) / total)

    return select(x == 0, x, let(x + 1.0, corrected))


def _periodic(x: Expr, fold: Callable[[Expr], Expr]) -> Expr:
    """sin(2π fold(t)), where `t` is the angle in turns, from -½ to ½. Whole turns drop out exactly at any size."""

    def fraction(turns: Expr) -> Expr:
        return let(turns, lambda t: t - expand("nearbyint", t))

    def reduced(wide: Expr) -> Expr:
        total = fraction(wide * like(_TURNS[0], wide))
        for piece in _TURNS[1:]:
            total += fraction(wide * like(piece, wide))
        return fraction(total)

    quarter = let(let(x.astype("float64"), reduced), fold)
    return let(quarter, lambda t: t * horner(_SINE, t * t)).astype("float32")


def _sin(x: Expr) -> Expr:
    def fold(t: Expr) -> Expr:
        return select(expand("fabs", t) > 0.25, expand("copysign", like(0.5, t), t) - t, t)

    return select(x == 0, x, _periodic(x, fold))


def _cos(x: Expr) -> Expr:
    return _periodic(x, lambda t: like(0.25, t) - expand("fabs", t))


_POLYNOMIALS: dict[str, Callable[[Expr], Expr]] = {
    "exp": _exp,
    FLUSHED_EXP: _flushed_exp,
    FLUSHED_SIGMOID: _flushed_sigmoid,
    NORMAL_CDF: _normal_cdf,
    "expm1": _expm1,
    "tanh": _tanh,
    "erf": _erf,
    "log": _log,
    "log1p": _log1p,
    "sin": _sin,
    "cos": _cos,
}
