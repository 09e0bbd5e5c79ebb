"""Names for the sizes that a schedule derives from open dimensions.

The entry point computes them and passes them in. A kernel then divides less, and TVM, which is slow to reason about
nested divisions, builds it several times faster.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import tvm_ffi
from tvm import ir, s_tir, sym, tirx

from tvm_ops.expr import dims
from tvm_ops.expr.dims import Dim
from tvm_ops.expr.walk import Expr, Var, dtype_of, find_all, variables

_LOGIC = (tirx.Select, tirx.Min, tirx.Max, tirx.Cast, ir.Call)
_SUMS = (tirx.Add, tirx.Sub)
_LONG_SUM = 6
_KERNELS_ONLY = (ir.TensorLoad, tirx.LShift, tirx.RShift)
_definitions: ContextVar[dict[Var, Dim]] = ContextVar("definitions")


@contextmanager
def naming(definitions: dict[Var, Dim]) -> Iterator[None]:
    """`definitions` gives each symbol's value in the model's symbols. Inside, `named` adds to it."""
    token = _definitions.set(definitions)
    try:
        yield
    finally:
        _definitions.reset(token)


def named(size: Dim) -> Dim:
    """A size that is not negative, as a constant or a single symbol."""
    size, definitions = dims.simplify(size), _definitions.get({})
    if isinstance(size, int | ir.Var) or not definitions:
        return size
    return _symbol_for(size, definitions, dims.size_symbol)


def without_logic(function: tirx.PrimFunc, definitions: dict[Var, Dim], given: Iterable[Dim]) -> tirx.PrimFunc:
    """Name each clamp, choice, conversion and long sum of symbols alone, such as Slice leaves in every later shape.

    `given` are sizes that the entry point computes in any case. It is asked for no call that they don't hold.
    """
    calls = {*map(tvm_ffi.StructuralKey, find_all([*map(dims.as_expr, given)], ir.Call))}

    def is_known_at_entry(node: Expr) -> bool:
        return (
            definitions.keys() >= set(variables(node))
            and calls.issuperset(map(tvm_ffi.StructuralKey, find_all(node, ir.Call)))
            and not find_all(node, _KERNELS_ONLY)
        )

    def name(node: Expr, mutator: Any) -> Expr:
        is_hard = isinstance(node, _LOGIC) or len(find_all(node, _SUMS)) >= _LONG_SUM
        if dtype_of(node) == "int64" and variables(node) and is_known_at_entry(node) and is_hard:
            return _symbol_for(node, definitions, dims.size_symbol if dims.decide(node >= 0) else dims.value_symbol)
        return mutator.default_mutate(node)

    return tvm_ffi.structural_mutate(_spelled_as_loops(function), (_LOGIC + _SUMS, name)) if definitions else function


def _spelled_as_loops(function: tirx.PrimFunc) -> tirx.PrimFunc:
    """TVM has simplified the extents of the stages' loops, and not those of their buffers.

    Two spellings of one size would get different names, and a schedule could no longer tell that they are equal.
    """
    buffers = [buffer for block in find_all(function.body, s_tir.SBlock) for buffer in block.alloc_buffers]
    extents = [extent for buffer in buffers for extent in buffer.shape if not isinstance(extent, ir.Var | tirx.IntImm)]
    if not extents:
        return function
    simplified = {tvm_ffi.StructuralKey(extent): sym.Analyzer().simplify(extent) for extent in extents}

    def respell(node: Expr, mutator: Any) -> Expr:
        key = tvm_ffi.StructuralKey(node)
        return simplified[key] if key in simplified else mutator.default_mutate(node)

    return tvm_ffi.structural_mutate(function, (tuple({type(extent) for extent in extents}), respell))


def _symbol_for(size: Expr, definitions: dict[Var, Dim], new_symbol: Callable[[str], Var]) -> Var:
    value = dims.replace(size, definitions)
    symbol = next((each for each, known in definitions.items() if tvm_ffi.structural_equal(known, value)), None)
    if symbol is None:
        definitions[symbol := new_symbol(f"size{len(definitions)}")] = value
    return symbol
