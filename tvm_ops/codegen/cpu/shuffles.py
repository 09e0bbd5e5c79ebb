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
from tvm_ops.targets import Cpu

_FEWEST_LANES_PER_LOAD = 2


class _Lanes(NamedTuple):
    """A vector of indices: a scalar, and a constant for each lane to add to it."""

    base: Expr
    offsets: list[int]


def lower_loads(body: tirx.Stmt, cpu: Cpu) -> tirx.Stmt:
    """`body` has its vectors, and is unrolled."""
    # LLVM keeps a block that fits in registers there, and finds the shuffles itself.
    in_registers = {
        each.buffer
        for each in find_all(body, tirx.AllocBuffer)
        if dims.estimate(dims.product(each.buffer.shape)) * each.buffer.dtype.bits
        <= 8 * cpu.registers * cpu.vector_bytes
    }

    def lower(load: ir.TensorLoad) -> Expr:
        (index,) = load.indices
        is_dense = isinstance(index, tirx.Ramp) and _constant(index.stride) == 1
        if is_dense or index.ty.dtype.lanes == 1 or load.source in in_registers or (lanes := _lanes_of(index)) is None:
            return load
        return _shuffled(load, lanes) if load.ty.dtype.lanes == len(lanes.offsets) else load

    return tvm_ffi.structural_map(body, (ir.TensorLoad, lower))


def _shuffled(load: ir.TensorLoad, lanes: _Lanes) -> Expr:
    """No load reaches before the first lane's element or past the last one's, so all stay inside the buffer."""
    count, wanted = len(lanes.offsets), sorted(set(lanes.offsets))
    width = 1 << min(count, wanted[-1] - wanted[0] + 1).bit_length() - 1
    starts: list[int] = []
    places = {}
    for offset in wanted:
        if not starts or offset >= starts[-1] + width:
            starts.append(min(offset, wanted[-1] - width + 1))
        places[offset] = (len(starts) - 1) * width + offset - starts[-1]
    if width == 1 or len(starts) * _FEWEST_LANES_PER_LOAD > count:
        return load
    vectors = [load.source[tirx.Ramp(lanes.base + start, dims.as_expr(1), width)] for start in starts]
    # TVM's shuffle gives no more lanes than it is given.
    copies = math.ceil(count / (width * len(starts)))
    return tirx.Shuffle(vectors * copies, [places[offset] for offset in lanes.offsets])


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
