"""The parts that Fourier transforms are composed of, and the mel filter bank.

A signal has the shape [rows, samples, parts], with one part if it is real and two if it is complex.
"""

import math as constants

from tvm import tirx

from tvm_ops.expr import dims
from tvm_ops.expr.dims import Dim
from tvm_ops.expr.intrinsics import cast, let, math
from tvm_ops.expr.requirements import require
from tvm_ops.expr.walk import Expr, Tensor, dtype_of
from tvm_ops.ops.build import at, compute, guarded, kept, like, literal, only, per, scalar, select, shape_of
from tvm_ops.ops.cast import convert, dtype_named
from tvm_ops.ops.reducers import SUM, over
from tvm_ops.ops.registry import DIALECT, Dims, operator


def _rotation(power: Expr, period: Dim, source: Expr, target: Expr, inverse: int, dtype: str) -> Expr:
    """What part `source` of a number adds to part `target` when it is multiplied by a power of a root of unity."""
    length = dims.as_expr(dims.maximum(period, 1))
    # Each entry is a cosine, some quarter turns on. Counting in integers keeps the zeros exact.
    quarters = (4 * (power if inverse else -power) + (source - target) * length) % (4 * length)

    def cosine(q: Expr) -> Expr:
        from_zero = length - tirx.min(q, 4 * length - q)
        return math("sin", cast(from_zero, "float64") / cast(length, "float64") * literal(constants.pi / 2, "float64"))

    return cast(let(quarters, cosine), dtype)


@operator("Rotations", domain=DIALECT)
def rotations(*, shape: list[int], period: int, inverse: int, dtype: str) -> Tensor:
    """By [j, source part, k, target part], the multiplication by the root of unity to the power of j * k."""
    return compute(shape, lambda j, source, k, target: _rotation(j * k, period, source, target, inverse, dtype))


@operator("Twiddle", domain=DIALECT)
def twiddle(x: Tensor, table: Tensor) -> Tensor:
    """From [row, j, k, part] to [row, k, j, part], rotating each number by its entry of `Rotations`."""
    rows, first, second, parts = shape_of(x)
    return compute(
        [rows, second, first, parts],
        lambda row, k, j, part: (
            at(x, row, j, k, 0) * at(table, j, 0, k, part) + at(x, row, j, k, 1) * at(table, j, 1, k, part)
        ),
    )


@operator("DirectTransform", domain=DIALECT)
def direct_transform(x: Tensor, *, inverse: int) -> Tensor:
    """In quadratic time and linear memory, for a length that has no small factors or is not known when compiling."""
    rows, length, parts = shape_of(x)
    table = kept(compute([length, parts, 2], lambda n, a, b: _rotation(n, length, a, b, inverse, dtype_of(x))))

    def element(row: Expr, k: Expr, target: Expr) -> Expr:
        return over(SUM, [length, parts], lambda j, p: x(row, j, p) * table(j * k % dims.maximum(length, 1), p, target))

    return compute([rows, length, 2], element)


@operator("FitSignal", domain=DIALECT)
def fit_signal(x: Tensor, length: Dims, *, inverse: int, onesided: int) -> Tensor:
    """Cut or padded to a length. The input of an inverse transform is also scaled.

    Doubling half a spectrum gives the same real part as mirroring it would.
    """
    (rows, given, parts), size = shape_of(x), dims.as_expr(length[0])

    def element(row: Expr, n: Expr, part: Expr) -> Expr:
        value = guarded([n < given, *([2 * n <= size] if inverse and onesided else [])], x(row, n, part), 0)
        if inverse and onesided:
            value *= select(tirx.any(n == 0, 2 * n == size), like(1, x), 2)
        return per(value, size) if inverse else value

    return compute([rows, size, parts], element)


@operator("Frames", domain=DIALECT)
def frames(signal: Tensor, step: Dims, length: Dims) -> Tensor:
    """By [row, frame, sample, part]."""
    (rows, samples, parts), (hop,), (size,) = shape_of(signal), step, length
    require(hop > 0, "frame_step is not positive")
    require(size <= samples, "a frame is longer than the signal")
    count = (samples - size) // hop + 1
    return compute([rows, count, size, parts], lambda row, frame, n, part: signal(row, frame * hop + n, part))


@operator("MelWeightMatrix")
def mel_weight_matrix(
    num_mel_bins: Dims, dft_length: Dims, sample_rate: Tensor, lower: Tensor, upper: Tensor, *, output_datatype: int = 1
) -> Tensor:
    bands, length = only(num_mel_bins, "num_mel_bins"), only(dft_length, "dft_length")
    rate, low, high = (cast(scalar(x, "a frequency"), "float64") for x in (sample_rate, lower, upper))

    def edge(n: Expr) -> Expr:
        # The mel scale's own factor cancels on the way there and back.
        first, last = math("log1p", low / 700), math("log1p", high / 700)
        hertz = math("expm1", first + cast(n, "float64") * (last - first) / like(bands + 2, rate)) * 700
        return math("floor", like(length + 1, rate) * hertz / rate)

    edges = kept(compute([bands + 2], edge))

    def weight(index: Expr, band: Expr) -> Expr:
        place, (left, peak, right) = cast(index, "float64"), (edges(band + n) for n in range(3))
        slope = select(place < peak, (place - left) / (peak - left), (right - place) / (right - peak))
        return select(place == peak, 1, select(tirx.all(left < place, place < right), slope, 0))

    return convert(compute([length // 2 + 1, bands], weight), dtype_named(output_datatype))
