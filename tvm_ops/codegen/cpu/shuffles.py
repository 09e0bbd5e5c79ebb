"""Loading a vector whose lanes lie at fixed distances, as with a small stride, by dense loads and one shuffle.

TVM would load and insert each lane by itself.
"""

import math
import operator
from typing import NamedTuple

import tvm_ffi
from tvm import ir, sym, tirx

from tvm_ops.expr import dims
from tvm_ops.expr.walk import Expr, find_all

_FEWEST_LANES_PER_LOAD = 2


class _Lanes(NamedTuple):
    """A vector of indices: a scalar, and a constant for each lane to add to it."""

    base: Expr
    offsets: list[int]


def lower_loads(body: tirx.Stmt) -> tirx.Stmt:
    """`body` has its vectors, and is unrolled."""
    sizes = {each.buffer: dims.product(each.buffer.shape) for each in find_all(body, tirx.AllocBuffer)}

    def lower(load: ir.TensorLoad) -> Expr:
        (index,) = load.indices
        count, is_dense = index.ty.dtype.lanes, isinstance(index, tirx.Ramp) and _constant(index.stride) == 1
        if is_dense or count == 1 or load.ty.dtype.lanes != count or (lanes := _lanes_of(index)) is None:
            return load
        if load.source not in sizes or not isinstance(base := dims.simplify(lanes.base), int):
            return _shuffled(load, lanes, *_covering(lanes.offsets))
        # A local block stays in registers only if it is read in whole ones.
        starts = sorted({(base + offset) // count * count - base for offset in lanes.offsets})
        is_inside = base + starts[0] >= 0 and dims.decide(base + starts[-1] + count <= sizes[load.source])
        return _shuffled(load, lanes, starts, count) if is_inside else load

    return tvm_ffi.structural_map(body, (ir.TensorLoad, lower))


def _covering(offsets: list[int]) -> tuple[list[int], int]:
    """The starts and the width of loads. None reaches past the outermost offsets, so all stay inside the buffer."""
    width = 1 << min(len(offsets), max(offsets) - min(offsets) + 1).bit_length() - 1
    starts: list[int] = []
    for offset in sorted(offsets):
        if not starts or offset >= starts[-1] + width:
            starts.append(min(offset, max(offsets) - width + 1))
    return starts, width


def _shuffled(load: ir.TensorLoad, lanes: _Lanes, starts: list[int], width: int) -> Expr:
    if width == 1 or len(starts) * _FEWEST_LANES_PER_LOAD > len(lanes.offsets):
        return load
    loaded = [start + lane for start in starts for lane in range(width)]
    vectors = [load.source[tirx.Ramp(lanes.base + start, dims.as_expr(1), width)] for start in starts]
    # TVM's shuffle gives no more lanes than it is given.
    return tirx.Shuffle(vectors * math.ceil(len(lanes.offsets) / len(loaded)), [*map(loaded.index, lanes.offsets)])


def _constant(value: Expr) -> int | None:
    value = value.value if isinstance(value, tirx.Broadcast) else value
    return int(value.value) if isinstance(value, tirx.IntImm) else None


def _lanes_of(index: Expr) -> _Lanes | None:
    count = index.ty.dtype.lanes
    if index.ty.dtype.bits != 64:
        return None
    if isinstance(index, tirx.Broadcast):
        return _Lanes(index.value, [0] * count)
    if isinstance(index, tirx.Ramp):
        stride = _constant(index.stride)
        return None if stride is None else _Lanes(index.base, [lane * stride for lane in range(count)])
    if isinstance(index, tirx.Add | tirx.Sub):
        a, b, combine = (
            _lanes_of(index.a),
            _lanes_of(index.b),
            operator.add if isinstance(index, tirx.Add) else operator.sub,
        )
        return a and b and _Lanes(combine(a.base, b.base), [*map(combine, a.offsets, b.offsets)])
    if not isinstance(index, tirx.Mul | tirx.FloorDiv | tirx.FloorMod):
        return None
    a, number = _lanes_of(index.a), _constant(index.b)
    if a is None or not number:
        return None
    if isinstance(index, tirx.Mul):
        return _Lanes(a.base * number, [offset * number for offset in a.offsets])
    known = sym.Analyzer().modular_set(a.base)
    if number < 0 or known.coeff % number:
        return None
    shifted = [known.base % number + offset for offset in a.offsets]
    if isinstance(index, tirx.FloorDiv):
        return _Lanes(a.base // number, [each // number for each in shifted])
    return _Lanes(dims.as_expr(0), [each % number for each in shifted])
