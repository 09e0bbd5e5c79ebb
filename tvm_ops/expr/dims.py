"""Dimensions: Python integers where they are known, else int64 expressions of symbols.

TVM's simplifier cannot tell that `(b * s * 384) // (s * b)` is 384. Shape arithmetic is nearly all sums and
products, so dimensions are kept as polynomials, whose atoms are symbols and whatever else can't be multiplied out.
"""

import functools
import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import tvm_ffi
from tvm import ir, sym, tirx

from tvm_ops.errors import Error
from tvm_ops.expr.walk import Expr, Var, dtype_of, find_all, substitute, variables

Dim: TypeAlias = int | Expr
Shape: TypeAlias = tuple[Dim, ...]

_Atom: TypeAlias = tvm_ffi.StructuralKey
_Monomial: TypeAlias = tuple[_Atom, ...]
_Polynomial: TypeAlias = dict[_Monomial, int]

_SIGNED = "$"
_LARGEST_SIZE = 1 << 48
_TYPICAL_SIZE = 64
_MOST_CHOICES = 24
_MOST_TERMS = 256
_LONGEST_EXPRESSION = 500


def size_symbol(name: str) -> Var:
    """A dimension that is known only at run time."""
    return tirx.Var(name.lstrip(_SIGNED), "int64")


def value_symbol(name: str) -> Var:
    """An integer that is read from a tensor at run time. Unlike a size, it may be negative."""
    return tirx.Var(_SIGNED + name, "int64")


def as_expr(dim: Dim) -> Expr:
    if not isinstance(dim, int):
        return tirx.convert(dim)
    if not -(1 << 63) <= dim < 1 << 63:
        raise Error(f"a size or an index would be {dim}, which is too large for 64 bits")
    return tirx.IntImm("int64", dim)


def widen(expr: Expr) -> Expr:
    """Arithmetic on sizes that were cast to int32, which they are required to fit, as arithmetic in int64."""
    if dtype_of(expr) == "int32":
        if isinstance(expr, tirx.Cast):
            return expr.value if dtype_of(expr.value) == "int64" else expr.astype("int64")
        if isinstance(expr, tirx.Select):
            return tirx.Select(expr.condition, widen(expr.true_value), widen(expr.false_value))
        if isinstance(expr, tirx.Add | tirx.Sub | tirx.Mul | tirx.Div | tirx.FloorDiv | tirx.Min | tirx.Max):
            return type(expr)(widen(expr.a), widen(expr.b))
    return expr.astype("int64")


def is_static(*dims: Dim) -> bool:
    return all(isinstance(dim, int) for dim in dims)


def is_long(dim: Dim) -> bool:
    """Whether to build no more on this expression. Each step that uses one twice would double it."""
    return not isinstance(dim, int | ir.Var) and len(find_all(dim, ir.Expr)) > _LONGEST_EXPRESSION


def symbols_in(dims: Iterable[Dim]) -> list[Var]:
    return variables([dim for dim in dims if not isinstance(dim, int)])


def simplify(dim: Dim) -> Dim:
    """The canonical form, which is an `int` if the value is constant."""
    if isinstance(dim, int):
        return dim
    if isinstance(dim, tirx.IntImm):
        return int(dim.value)
    return dim if isinstance(dim, ir.Var) else _simplify(_Atom(dim))


def replace(dim: Dim, values: Mapping[Var, Dim]) -> Dim:
    """The dimension with some of its symbols given."""
    if isinstance(dim, int):
        return dim
    return simplify(substitute(dim, {symbol: as_expr(values[symbol]) for symbol in variables(dim) if symbol in values}))


def same(a: Dim, b: Dim) -> bool:
    """Whether two dimensions are equal for all values of their symbols."""
    if isinstance(a, int) and isinstance(b, int):
        return a == b
    return is_constant(simplify(as_expr(a) - b), 0)


def same_shape(a: Sequence[Dim], b: Sequence[Dim]) -> bool:
    return len(a) == len(b) and all(map(same, a, b))


def is_constant(dim: Dim, value: int) -> bool:
    return isinstance(dim, int) and dim == value


def decide(condition: Any) -> bool | None:
    """Whether a condition on dimensions holds, or None if that depends on their values."""
    if isinstance(condition, bool):
        return condition
    condition = _rewritten(tirx.convert(condition))
    return bool(condition.value) if isinstance(condition, tirx.IntImm) else None


def product(dims: Iterable[Dim]) -> Dim:
    return simplify(math.prod(dims))


def ceil_div(a: Dim, b: Dim) -> Dim:
    return simplify((a + b - 1) // b)


def minimum(a: Dim, b: Dim) -> Dim:
    return min(a, b) if is_static(a, b) else simplify(tirx.Min(as_expr(a), as_expr(b)))


def maximum(a: Dim, b: Dim) -> Dim:
    return max(a, b) if is_static(a, b) else simplify(tirx.Max(as_expr(a), as_expr(b)))


def choose(condition: Any, a: Dim, b: Dim) -> Dim:
    if (known := decide(condition)) is not None:
        return a if known else b
    return simplify(tirx.Select(tirx.convert(condition), as_expr(a), as_expr(b)))


def estimate(dim: Dim) -> int:
    """The value at typical sizes, for choices that affect speed and never results."""
    if isinstance(dim, int):
        return dim
    typical = tvm_ffi.structural_map(dim, (ir.Var, lambda _: as_expr(_TYPICAL_SIZE)))
    value = sym.Analyzer().simplify(typical)
    return max(1, int(value.value)) if isinstance(value, tirx.IntImm) else _TYPICAL_SIZE


def scale(dim: Dim) -> int:
    """The part of a dimension that is known to be large: a constant itself, or else its largest coefficient."""
    if isinstance(dim, int):
        return abs(dim)
    return max((abs(factor) for monomial, factor in _expand(dim).items() if monomial), default=1)


def text(dim: Dim) -> str:
    """As messages show it, without the types and prefixes of TVM's script."""
    return re.sub(r"\bT\.(?=\w+\()", "", re.sub(r"\bT\.int64\((-?\d+)\)", r"\1", str(dim)))


def contiguous_strides(shape: Sequence[Dim]) -> Shape:
    return tuple(product(shape[axis + 1 :]) for axis in range(len(shape)))


def dot(indices: Sequence[Dim], strides: Sequence[Dim]) -> Dim:
    return sum(index * stride for index, stride in zip(indices, strides, strict=True))


def ravel(indices: Sequence[Dim], shape: Sequence[Dim]) -> Dim:
    return dot(indices, contiguous_strides(shape))


def unravel(position: Dim, shape: Sequence[Dim]) -> list[Dim]:
    """The indices of the element at a row-major position. The first one is not reduced to its extent."""
    indices = []
    for extent in reversed(shape[1:]):
        divisor = max(extent, 1) if isinstance(extent, int) else extent
        indices.append(position % divisor)
        position = position // divisor
    return [position, *reversed(indices)] if shape else []


def linear_terms(index: Dim, axes: Sequence[Var]) -> tuple[list[Dim], list[Expr]]:
    """Each axis's coefficient in `index`, and the terms in which axes appear in any other way."""
    wanted = {_Atom(axis): position for position, axis in enumerate(axes)}
    coefficients: list[_Polynomial] = [{} for _ in axes]
    others = []
    axis_set = set(axes)
    for monomial, factor in _expand(as_expr(index)).items():
        varying = [atom for atom in monomial if not axis_set.isdisjoint(variables(atom.key))]
        if len(varying) == 1 and varying[0] in wanted:
            coefficients[wanted[varying[0]]][tuple(atom for atom in monomial if atom not in varying)] = factor
        elif varying:
            others.append(_assemble({monomial: 1}))
    return [_assemble(coefficient) for coefficient in coefficients], others


def _rewritten(expr: Expr) -> Expr:
    """What TVM's simplifier makes of an expression, unless that would take seconds."""
    if len(find_all(expr, (tirx.Min, tirx.Max, tirx.Select))) > _MOST_CHOICES:
        return expr
    analyzer = sym.Analyzer()
    for symbol in variables(expr):
        if not symbol.name.startswith(_SIGNED):
            analyzer.update(symbol, sym.ConstIntBound(0, _LARGEST_SIZE))
    return analyzer.simplify(expr)


@functools.lru_cache(maxsize=1 << 14)
def _simplify(dim: _Atom) -> Dim:
    return _assemble(_expand(dim.key, tidy=True))


def _expand(expr: Expr, tidy: bool = False) -> _Polynomial:
    """Multiply out. With `tidy`, also simplify inside the atoms."""
    match expr:
        case tirx.IntImm():
            return {(): int(expr.value)} if expr.value else {}
        case tirx.Add():
            return _add(_expand(expr.a, tidy), _expand(expr.b, tidy))
        case tirx.Sub():
            return _add(_expand(expr.a, tidy), _expand(expr.b, tidy), -1)
        case tirx.Mul():
            a, b = _expand(expr.a, tidy), _expand(expr.b, tidy)
            if min(len(a), len(b)) > 1 and len(a) * len(b) > _MOST_TERMS:
                return {(_Atom(tirx.Mul(_assemble(a), _assemble(b))),): 1}
            return _multiply(a, b)
    if not tidy or isinstance(expr, ir.Var):
        return {(_Atom(expr),): 1}
    if isinstance(expr, tirx.FloorDiv | tirx.Div | tirx.FloorMod | tirx.Mod):
        quotient = _divide(_expand(expr.a, tidy), _expand(expr.b, tidy))
        if quotient is not None:
            return quotient if isinstance(expr, tirx.FloorDiv | tirx.Div) else {}
    canonical = tvm_ffi.structural_mutate(expr, (ir.Expr, lambda node, mutator: _tidy(node, mutator, expr)))
    return _expand(_rewritten(canonical))


def _tidy(node: Expr, mutator: Any, root: Expr) -> Expr:
    """Simplify the integer operands of `root`."""
    if node.same_as(root) or dtype_of(node) != "int64":
        return mutator.default_mutate(node)
    return as_expr(simplify(node))


def _add(a: _Polynomial, b: _Polynomial, sign: int = 1) -> _Polynomial:
    total = {monomial: a.get(monomial, 0) + sign * b.get(monomial, 0) for monomial in a | b}
    return {monomial: factor for monomial, factor in total.items() if factor}


def _multiply(a: _Polynomial, b: _Polynomial) -> _Polynomial:
    total: _Polynomial = {}
    for left, factor in a.items():
        total = _add(total, {tuple(sorted(left + right, key=_rank)): factor * other for right, other in b.items()})
    return total


def _divide(dividend: _Polynomial, divisor: _Polynomial) -> _Polynomial | None:
    """The quotient, if long division leaves nothing over."""
    if not divisor:
        return None
    quotient: _Polynomial = {}
    lead = max(divisor, key=_degree)
    while dividend:
        top = max(dividend, key=_degree)
        if Counter(lead) - Counter(top) or dividend[top] % divisor[lead]:
            return None
        term = {tuple((Counter(top) - Counter(lead)).elements()): dividend[top] // divisor[lead]}
        quotient, dividend = _add(quotient, term), _add(dividend, _multiply(term, divisor), -1)
    return quotient


def _rank(atom: _Atom) -> tuple[list[str], int, int]:
    """An order of atoms that, but for namesakes, is the same in every process, as cache keys need."""
    names = [symbol.name for symbol in variables(atom.key)]
    return names, tvm_ffi.structural_hash(atom.key, map_free_vars=True), hash(atom)


def _degree(monomial: _Monomial) -> tuple[int, list[Any]]:
    return len(monomial), [_rank(atom) for atom in monomial]


def _assemble(polynomial: _Polynomial) -> Dim:
    total: Dim = 0
    for monomial in sorted(polynomial, key=_degree, reverse=True):
        # Constants wrap as they would at run time: a slice's "to the end" is the largest int64.
        factor = (polynomial[monomial] + (1 << 63)) % (1 << 64) - (1 << 63)
        total = total + (math.prod(atom.key for atom in monomial) * as_expr(factor) if monomial else factor)
    return total
