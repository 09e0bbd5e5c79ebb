"""Calls that TVM treats as opaque and that lowering turns into code.

TVM's simplifier reasons about floats as if they were reals: it turns `x - x` into 0, which is wrong for NaN. So
`shield` hides an operator's arithmetic from it, and `unshield` brings it back once the simplifier has run.
"""

from collections.abc import Callable
from typing import Any

import tvm_ffi
from tvm import ir, tirx

from tvm_ops.expr.walk import Expr, dtype_of

IF_THEN_ELSE = "prim.if_then_else"
TENSOR_LOAD = "te.tensor_load"

# Functions for `math` that give 0 for a result under 2^-126. They take a third fewer instructions, and denormal
# results would slow later kernels on some CPUs. The first is for arguments that are at most 0.
FLUSHED_EXP = "flushed_exp"
FLUSHED_SIGMOID = "flushed_sigmoid"
NORMAL_CDF = "normcdf"  # As CUDA names it.
OWN_FUNCTIONS = (FLUSHED_EXP, FLUSHED_SIGMOID, NORMAL_CDF)


def declare(name: str, effect: Any = tirx.CallEffectKind.Pure) -> str:
    """Register a call, and return its full name."""
    full_name = f"tvm_ops.{name}"
    ir.register_op_attr(full_name, "TCallEffectKind", effect.value)
    ir.register_op_attr(full_name, "TScriptPrinterName", f"ops_{name}")
    return full_name


CHECKED = declare("checked")
MATH = declare("math")
BYTE_INDEX = declare("byte_index")  # A uint8 as the index of a table of bytes that has all 256 entries.
ir.register_op_attr(BYTE_INDEX, "TVectorizable", True)
# TVM looks into the value of a name only if that is pure.
_OPAQUE = declare("opaque", tirx.CallEffectKind.ReadState)
_CAST = declare("cast")
_ARITHMETIC = (tirx.Add, tirx.Sub, tirx.Mul, tirx.Div, tirx.Min, tirx.Max)
_COMPARISONS = (tirx.EQ, tirx.NE, tirx.LT, tirx.LE, tirx.GT, tirx.GE)
_SHIELDS = {kind: declare(kind.__name__.lower()) for kind in _ARITHMETIC + _COMPARISONS}
_SHIELDED = {name: kind for kind, name in _SHIELDS.items()}
_WRAPPERS = {kind: declare(f"wrapping_{kind.__name__.lower()}") for kind in (tirx.Add, tirx.Sub, tirx.Mul)}
WRAPPED = {name: kind for kind, name in _WRAPPERS.items()}


def call(dtype: str, name: str, *args: Any) -> Expr:
    return tirx.call_intrin(dtype, name, *args)


def math(function: str, *args: Expr) -> Expr:
    """The function of C's math.h with that name, or `sigmoid`. Each target chooses how to compute it."""
    return call(dtype_of(args[0]), MATH, ir.StringImm(function), *args)


def checked(condition: Any, value: Expr, complaint: str) -> Expr:
    """`value`, evaluated only where `condition` holds. Elsewhere the call of the model fails with `complaint`."""
    return call(dtype_of(value), CHECKED, tirx.convert(condition), value, ir.StringImm(complaint))


def is_arithmetic(call: Expr) -> bool:
    """Whether a call stands for one step of arithmetic, a comparison or a function of math.h."""
    return call.op.name == MATH or call.op.name in _SHIELDED or call.op.name in WRAPPED


def is_nan(value: Expr) -> Expr:
    return call("bool", _SHIELDS[tirx.NE], value, value)


def cast(value: Expr, dtype: str) -> Expr:
    """A conversion as in C. TVM's own folds a constant without rounding it to the narrower type."""
    source = dtype_of(value)
    if source == dtype:
        return value
    return call(dtype, _CAST, value) if "float" in source + dtype else tirx.Cast(dtype, value)


def wrapping(kind: type, a: Expr, b: Expr) -> Expr:
    """A sum, difference or product that wraps around if it is of integers. TVM's own is undefined on overflow."""
    return call(dtype_of(a), _WRAPPERS[kind], a, b) if "int" in dtype_of(a) else kind(a, b)


def let(value: Expr, body: Callable[[Expr], Expr]) -> Expr:
    """`body(value)`, with `value` written and computed once however often the body uses it."""
    if isinstance(value, ir.Var | ir.Constant):
        return body(value)
    name = tirx.Var("shared", dtype_of(value))
    return tirx.Let(name, value, tirx.convert(body(name)))


def opaque(value: Expr) -> Expr:
    """Hide an integer's origin. The simplifier assumes that integers never wrap, and those in tensors may."""
    return call(dtype_of(value), _OPAQUE, value)


def shield(root: Any) -> Any:
    def hide(node: Expr) -> Expr:
        is_float = "float" in dtype_of(node.a)
        return call(dtype_of(node), _SHIELDS[type(node)], node.a, node.b) if is_float else node

    return tvm_ffi.structural_map(root, (tuple(_SHIELDS), hide))


def define_overflow(root: Any) -> Any:
    """Spell out the calls whose plain forms are undefined out of range, which an optimizer would exploit."""

    def define(node: Expr) -> Expr:
        if node.op.name in WRAPPED:
            return _wrapped(WRAPPED[node.op.name], *node.args)
        if node.op.name == _CAST and "int" in dtype_of(node) and "float" in dtype_of(node.args[0]):
            return let(node.args[0], lambda value: _truncated(value, dtype_of(node)))
        return node

    return tvm_ffi.structural_map(root, (ir.Call, define))


def _wrapped(kind: type, a: Expr, b: Expr) -> Expr:
    """In twice the bits nothing overflows. LLVM narrows the operation again, and then lets it wrap."""
    bits = tvm_ffi.dtype(dtype_of(a)).bits
    # TVM takes a reinterpreted constant 0 for a null pointer.
    signed = (x if isinstance(x, tirx.IntImm) else call(f"int{bits}", "tirx.reinterpret", x) for x in (a, b))
    widened = (tirx.Cast(f"int{2 * bits}", operand) for operand in signed)
    return tirx.Cast(dtype_of(a), kind(*widened))


def _truncated(value: Expr, dtype: str) -> Expr:
    """As x86 converts: to int32 or int64, with the lowest of them for what is out of range, and then wrapped."""
    bits = 64 if dtype in ("int64", "uint64", "uint32") else 32
    limit, lowest = tirx.const(2.0 ** (bits - 1), dtype_of(value)), tirx.const(-(1 << bits - 1), f"int{bits}")
    result = tirx.Cast(dtype, tirx.Select(math("fabs", value) < limit, tirx.Cast(f"int{bits}", value), lowest))
    if dtype == "uint64":
        return tirx.Select(tirx.all(value >= limit, value < limit * 2), tirx.Cast(dtype, value), result)
    return result


def unshield(root: Any) -> Any:
    def reveal(node: Expr) -> Expr:
        name = node.op.name
        if name == _SHIELDS[tirx.NE]:
            return tirx.Not(tirx.EQ(*node.args))  # TVM's own `!=` is false for NaN.
        if name in _SHIELDED:
            return _SHIELDED[name](*node.args)
        if name == _CAST:
            return tirx.Cast(dtype_of(node), node.args[0])
        return node.args[0] if name == _OPAQUE else node

    return tvm_ffi.structural_map(root, (ir.Call, reveal))
