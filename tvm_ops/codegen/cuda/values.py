"""Expressions of CUDA C. An int64 is computed in 32 bits wherever its range allows, as a GPU has no wider adder."""

import itertools
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from tvm import tirx

_LOWEST, _HIGHEST = -(1 << 63), (1 << 63) - 1
_TYPES = {"float16": "__half", "float32": "float", "float64": "double", "bool": "bool"}
_TESTS = {
    tirx.EQ: "==",
    tirx.NE: "!=",
    tirx.LT: "<",
    tirx.LE: "<=",
    tirx.GT: ">",
    tirx.GE: ">=",
    tirx.And: "&&",
    tirx.Or: "||",
}
_OPERATORS = {
    tirx.Add: "+",
    tirx.Sub: "-",
    tirx.Mul: "*",
    tirx.Div: "/",
    tirx.Mod: "%",
    tirx.BitwiseAnd: "&",
    tirx.BitwiseOr: "|",
    tirx.BitwiseXor: "^",
    tirx.LShift: "<<",
    tirx.RShift: ">>",
}
_FUNCTIONS = {tirx.Min: "least", tirx.Max: "greatest", tirx.FloorDiv: "floor_div", tirx.FloorMod: "floor_mod"}
_MONOTONIC: dict[type, Callable[[int, int], int]] = {
    tirx.Add: operator.add,
    tirx.Sub: operator.sub,
    tirx.Mul: operator.mul,
    tirx.Min: min,
    tirx.Max: max,
}


def cuda_type(dtype: str) -> str:
    return _TYPES.get(dtype, f"{dtype}_t")


@dataclass(frozen=True)
class Value:
    """The text has the C type `kind`, and needs no parentheses as an operand. Only an int64 has a range."""

    text: str
    dtype: str
    low: int = _LOWEST
    high: int = _HIGHEST

    @property
    def kind(self) -> str:
        return "int" if -(1 << 31) < self.low <= self.high < 1 << 31 else cuda_type(self.dtype)

    def to(self, kind: str) -> str:
        return self.text if kind == self.kind else f"({kind}){self.text}"

    @property
    def exact(self) -> str:
        return self.to(cuda_type(self.dtype))


def ranged(text: str, kind: str, low: int, high: int) -> Value:
    """An int64 within these bounds, from text of the C type `kind`."""
    bounds = max(low, _LOWEST), min(high, _HIGHEST)
    wanted = Value(text, "int64", *bounds).kind
    return Value(text if wanted == kind else f"({wanted}){text}", "int64", *bounds)


def constant(number: float, dtype: str) -> Value:
    if "float" in dtype:
        with np.errstate(over="ignore"):
            number = float(np.array(number, dtype))
        text = number.hex() if math.isfinite(number) else str(number).replace("inf", "INFINITY").replace("nan", "NAN")
        return cast(Value(f"(double)({text})", "float64"), dtype)
    if dtype == "int64" and abs(number) < 1 << 31:
        return Value(f"({number})" if number < 0 else str(number), dtype, int(number), int(number))
    text = f"({cuda_type(dtype)}){int(number) % (1 << 64)}ull"
    return Value(text, dtype, int(number), int(number)) if dtype == "int64" else Value(text, dtype)


def cast(value: Value, dtype: str) -> Value:
    if value.dtype == dtype:
        return value
    if value.dtype == "float16":
        return cast(Value(f"__half2float({value.text})", "float32"), dtype)
    if dtype == "float16":
        is_single = value.dtype == "float32"
        return Value(f"__float2half_rn({value.text})" if is_single else f"__double2half({value.to('double')})", dtype)
    return Value(f"({cuda_type(dtype)}){value.text}", dtype)


def either(condition: Value, a: Value, b: Value) -> Value:
    kind = Value("", a.dtype, *(bounds := (min(a.low, b.low), max(a.high, b.high)))).kind
    return Value(f"({condition.text} ? {a.to(kind)} : {b.to(kind)})", a.dtype, *bounds)


def wrapping(operation: type, a: Value, b: Value) -> Value:
    """Unsigned arithmetic is defined on overflow."""
    kind = "uint64_t" if "64" in a.dtype else "uint32_t"
    return Value(f"({cuda_type(a.dtype)})({a.to(kind)} {_OPERATORS[operation]} {b.to(kind)})", a.dtype)


def binary(operation: type, a: Value, b: Value) -> Value:
    if operation in _TESTS:
        return Value(f"({a.text} {_TESTS[operation]} {b.text})", "bool")
    if a.dtype != "int64":
        text = _applied(operation, a, b, a.kind)
        return Value(text if "float" in a.dtype else f"({a.kind}){text}", a.dtype)  # C widens narrow integers.
    is_natural = a.low >= 0 and b.low >= 0
    low, high = _range(operation, a, b, is_natural)
    kind = "int" if a.kind == b.kind == Value("", "int64", low, high).kind == "int" else "int64_t"
    if is_natural and operation in (tirx.FloorDiv, tirx.FloorMod):
        kind = "uint32_t" if kind == "int" else "uint64_t"
        operation = tirx.Div if operation is tirx.FloorDiv else tirx.Mod
    return ranged(_applied(operation, a, b, kind), kind, low, high)


def _applied(operation: type, a: Value, b: Value, kind: str) -> str:
    if operation in _FUNCTIONS:
        return f"{_FUNCTIONS[operation]}<{kind}>({a.text}, {b.text})"
    return f"({a.to(kind)} {_OPERATORS[operation]} {b.to(kind)})"


def _range(operation: type, a: Value, b: Value, is_natural: bool) -> tuple[int, int]:
    if operation in _MONOTONIC:
        corners = [*itertools.starmap(_MONOTONIC[operation], itertools.product((a.low, a.high), (b.low, b.high)))]
        return min(corners), max(corners)
    if is_natural and operation in (tirx.FloorDiv, tirx.Div):
        return 0, a.high // max(b.low, 1)
    if is_natural and operation in (tirx.FloorMod, tirx.Mod):
        return 0, min(a.high, max(b.high - 1, 0))
    if is_natural and operation in (tirx.BitwiseAnd, tirx.BitwiseOr, tirx.BitwiseXor):
        return 0, (1 << max(a.high, b.high).bit_length()) - 1
    return _LOWEST, _HIGHEST
