"""What an operator needs of its operands' sizes: refused now if it is false, else checked at run time."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from tvm import tirx

from tvm_ops.errors import Error
from tvm_ops.expr import dims
from tvm_ops.expr.dims import Dim
from tvm_ops.expr.walk import Expr, find_all


@dataclass(frozen=True)
class Requirement:
    condition: Expr
    complaint: str


_collected: ContextVar[list[Requirement]] = ContextVar("requirements")


@contextmanager
def collecting() -> Iterator[list[Requirement]]:
    """Gather the requirements that can't be decided before run time."""
    requirements: list[Requirement] = []
    token = _collected.set(requirements)
    try:
        yield requirements
    finally:
        _collected.reset(token)


def require(condition: Any, complaint: str) -> None:
    holds = dims.decide(condition)
    if holds is None:
        _collected.get().append(Requirement(tirx.convert(condition), complaint))
    elif not holds:
        raise Error(complaint)


def require_equal(a: Dim, b: Dim, what: str) -> Dim:
    """Require two dimensions to be equal, and return the simpler one."""
    if not dims.same(a, b):
        equal = a == b if dims.is_static(a, b) else tirx.EQ(dims.as_expr(a), dims.as_expr(b))
        require(equal, f"{what}: {dims.text(a)} and {dims.text(b)}")
    return min(a, b, key=lambda dim: 0 if isinstance(dim, int) else len(find_all(dim, Expr)))
