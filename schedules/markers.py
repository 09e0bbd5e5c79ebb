"""Calls by which a schedule's tensor expressions ask lowering for what a tensor expression cannot say.

A loop nest is computed over *tiles*: its last stage has an axis for each loop, and all extents are whole. `store`
says where each of its elements really goes, and whether it is one of the output's at all. That one marker gives
every schedule its tails, open sizes and strided outputs.
"""

from collections.abc import Iterable
from typing import Any

from tvm_ops.expr import intrinsics
from tvm_ops.expr.walk import Expr, dtype_of
from tvm_ops.ops.build import all_of

STORE = intrinsics.declare("store")
PREFETCH = intrinsics.declare("prefetch")


def store(place: Expr, value: Expr, conditions: Iterable[Any]) -> Expr:
    """Where all conditions hold, evaluate `value` and write it to the element that `place` reads."""
    return intrinsics.call(dtype_of(value), STORE, place, value, all_of(conditions))


def prefetch(value: Expr, *places: Expr) -> Expr:
    """`value`. The cache lines of `places`, which may be out of bounds, are requested in the loop they change in."""
    return intrinsics.call(dtype_of(value), PREFETCH, value, *places)
