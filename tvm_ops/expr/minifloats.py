"""Floats of up to eight bits, to and from float32, without branches or tables so that the code vectorizes."""

import math as constants
from dataclasses import dataclass

import ml_dtypes
import numpy as np
from tvm import tirx

from tvm_ops.expr.intrinsics import cast, is_nan, let, math
from tvm_ops.expr.walk import Expr

POWER_OF_TWO = "float8_e8m0fnu"  # An exponent alone: it has no sign, no zero and no infinity.

_MANTISSA, _BIAS = 23, 127  # Of float32.
_CARRY = {"down": 0, "nearest": 1 << _MANTISSA - 1, "up": (1 << _MANTISSA) - 1}
ROUND_MODES = tuple(_CARRY)


def _bits(value: Expr) -> Expr:
    return tirx.reinterpret("int32", value)


def _float(bits: Expr) -> Expr:
    return tirx.reinterpret("float32", bits)


def _real(number: float) -> Expr:
    return tirx.const(number, "float32")


def _integer(number: int) -> Expr:
    return tirx.const(number, "int32")


@dataclass(frozen=True)
class Minifloat:
    """A sign, an exponent and a mantissa. The formats differ in which codes are special; ml_dtypes is asked."""

    dtype: str
    sign_place: int
    mantissa: int
    lowest_power: int  # That of the smallest normal number.

    @staticmethod
    def named(dtype: str) -> "Minifloat":
        facts = ml_dtypes.finfo(dtype)
        return Minifloat(dtype, facts.bits - 1, facts.nmant, facts.minexp)

    def _code(self, number: float) -> int:
        return int(np.array(number, np.float32).astype(self.dtype).view(np.uint8))

    @property
    def _rebias(self) -> int:
        return _BIAS - 1 + self.lowest_power << _MANTISSA

    @property
    def _has_negative_zero(self) -> bool:
        """Where there is none, its code is the only NaN."""
        return self._code(-0.0) != 0

    def decode(self, code: Expr) -> Expr:
        sign, largest = 1 << self.sign_place, self._code(float(ml_dtypes.finfo(self.dtype).max))

        def unsigned(magnitude: Expr) -> Expr:
            normal = _float((magnitude << _MANTISSA - self.mantissa) + self._rebias)
            denormal = cast(magnitude, "float32") * _real(2.0 ** (self.lowest_power - self.mantissa))
            value = tirx.Select(magnitude < 1 << self.mantissa, denormal, normal)
            if largest + 1 < sign:
                beyond = float(np.uint8(largest + 1).view(self.dtype))
                value = tirx.Select(magnitude > largest, _real(beyond), value)
            return tirx.Select(magnitude > largest + 1, _real(constants.nan), value) if largest + 2 < sign else value

        value = _float(_bits(let(code & sign - 1, unsigned)) | code >> self.sign_place << 31)
        return value if self._has_negative_zero else tirx.Select(code == sign, _real(constants.nan), value)

    def encode(self, value: Expr) -> Expr:
        dropped, size = _MANTISSA - self.mantissa, math("fabs", value)
        normal = _bits(size) - self._rebias + ((1 << dropped - 1) - 1) + (_bits(size) >> dropped & 1) >> dropped
        # Beside this number, float32's last place is the spacing of the denormals, so adding it rounds to them.
        rounder = np.float32(2.0 ** (self.lowest_power + dropped))
        denormal = _bits(size + _real(float(rounder))) - int(rounder.view(np.int32))
        rounded = tirx.Select(size < _real(2.0**self.lowest_power), denormal, normal)

        def signed(magnitude: Expr) -> Expr:
            sign = _bits(value) >> 31 & 1 << self.sign_place
            return magnitude | (sign if self._has_negative_zero else tirx.Select(magnitude == 0, _integer(0), sign))

        code = let(tirx.min(rounded, _integer(self._code(constants.inf))), signed)
        return tirx.Select(is_nan(value), _integer(self._code(constants.nan)), code)


def decode(stored: Expr, dtype: str) -> Expr:
    return let(stored.astype("int32"), _decode_power if dtype == POWER_OF_TWO else Minifloat.named(dtype).decode)


def encode(value: Expr, dtype: str) -> Expr:
    """To the nearest number. One out of range becomes infinity if the type has it, else NaN, else the largest."""
    return let(value, _encode_power if dtype == POWER_OF_TWO else Minifloat.named(dtype).encode).astype("uint8")


def round_to_power(value: Expr, mode: str) -> Expr:
    """A number from 2^-127 to 2^127, rounded to a power of two."""
    return let(let(value, lambda v: _exponent(v, mode)), _decode_power)


def _decode_power(code: Expr) -> Expr:
    power = tirx.Select(code == 0, _real(2.0**-_BIAS), _float(code << _MANTISSA))
    return tirx.Select(code == 0xFF, _real(constants.nan), power)


def _encode_power(value: Expr) -> Expr:
    return tirx.Select(value > 0, _exponent(value, "nearest"), _integer(0xFF))


def _exponent(value: Expr, mode: str) -> Expr:
    # The lowest power is denormal in float32, where the leading 1 is written out.
    bits = tirx.min(_bits(value) & 0x7FFFFFFF, _integer(0xFF << _MANTISSA))
    normalized = let(bits, lambda b: tirx.max(b + tirx.min(b - (1 << _MANTISSA), _integer(0)), _integer(0)))
    return normalized + _CARRY[mode] >> _MANTISSA
