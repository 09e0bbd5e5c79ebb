"""Names for the sizes that a schedule derives from open dimensions.

The entry point computes them and passes them in. A kernel then divides less, and TVM, which is slow to reason about
nested divisions, builds it several times faster.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import tvm_ffi
from tvm import ir

from tvm_ops.expr import dims
from tvm_ops.expr.dims import Dim
from tvm_ops.expr.walk import Var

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
    value = dims.replace(size, definitions)
    symbol = next((each for each, known in definitions.items() if tvm_ffi.structural_equal(known, value)), None)
    if symbol is None:
        definitions[symbol := dims.size_symbol(f"size{len(definitions)}")] = value
    return symbol
