"""Pack and Unpack: small codes as the digits of numbers, which lie end to end in a stream of bits."""

from dataclasses import dataclass

from tvm import tirx

from tvm_ops.errors import Error
from tvm_ops.expr import dims, dtypes
from tvm_ops.expr.dims import Dim
from tvm_ops.expr.intrinsics import checked
from tvm_ops.expr.requirements import require_equal
from tvm_ops.expr.walk import Expr, Tensor, dtype_of
from tvm_ops.ops.broadcast import elementwise
from tvm_ops.ops.build import axis_index, compute, guarded, kept, literal, one_of, only, replaced, shape_of
from tvm_ops.ops.cast import dtype_named
from tvm_ops.ops.reducers import SUM, over
from tvm_ops.ops.registry import Dims, operator
from tvm_ops.ops.shape import listed


@dataclass(frozen=True)
class _Numerals:
    radix: int
    digits: int

    @staticmethod
    def given(bits: int | None, radix: int | None, group_size: int | None) -> "_Numerals":
        if bits is not None and radix is None and group_size is None and 1 <= bits <= 8:
            return _Numerals(1 << bits, 1)
        is_grouped = bits is None and 2 <= (radix or 0) <= 256 and 1 <= (group_size or 0) < 63
        if is_grouped and radix and group_size and radix**group_size < 1 << 63:
            return _Numerals(radix, group_size)
        raise Error("give bits from 1 to 8, or else a radix from 2 to 256 and a group_size whose power is under 2^63")

    @property
    def limit(self) -> int:
        return int(self.radix**self.digits)

    @property
    def width(self) -> int:
        return (self.limit - 1).bit_length()

    def words(self, codes: Dim, word_bits: int) -> Dim:
        return dims.ceil_div(dims.ceil_div(codes, self.digits) * self.width, word_bits)

    def weight(self, place: Expr) -> Expr:
        return listed([literal(self.radix**power, "uint64") for power in range(self.digits)], place)


def _recut(fields: Tensor, axis: int, old_width: int, new_width: int, count: Dim) -> Tensor:
    """The same stream of bits in `count` fields of another width. Bits beyond its end are 0."""
    shape = shape_of(fields)

    def element(*indices: Expr) -> Expr:
        start = indices[axis] * new_width

        def share(step: Expr) -> Expr:
            source = start // old_width + step
            offset, bits = source * old_width - start, fields(*replaced(indices, axis, source)).astype("uint64")
            up, down = (tirx.max(distance, dims.as_expr(0)).astype("uint64") for distance in (offset, -offset))
            wanted = bits >> down << up & literal((1 << new_width) - 1, "uint64")
            return guarded([source < shape[axis], offset < new_width], wanted, 0)

        return over(SUM, [dims.ceil_div(new_width, old_width) + 1], share)

    return compute(replaced(shape, axis, count), element)


def _below(x: Tensor, limit: int, complaint: str) -> Tensor:
    def valid(v: Expr) -> Expr:
        return checked(v.astype("uint64") < literal(limit, "uint64"), v.astype("uint64"), complaint)

    return kept(elementwise(valid, x))


@operator("Pack")
def pack(
    x: Tensor,
    *,
    bits: int | None = None,
    radix: int | None = None,
    group_size: int | None = None,
    axis: int = -1,
    output_type: int = 2,
) -> Tensor:
    numerals, dtype = _Numerals.given(bits, radix, group_size), dtype_named(output_type)
    one_of("output_type", dtype, ("uint8", "uint32"))
    axis, shape, word_bits = axis_index(axis, x.ndim), shape_of(x), dtypes.width(dtype)
    codes = _below(x, numerals.radix, f"a code is not below {numerals.radix}")

    def number(*indices: Expr) -> Expr:
        def term(place: Expr) -> Expr:
            source = indices[axis] * numerals.digits + place
            return guarded([source < shape[axis]], codes(*replaced(indices, axis, source)) * numerals.weight(place), 0)

        return over(SUM, [numerals.digits], term)

    numbers = compute(replaced(shape, axis, dims.ceil_div(shape[axis], numerals.digits)), number)
    words = _recut(numbers, axis, numerals.width, word_bits, numerals.words(shape[axis], word_bits))
    return elementwise(lambda word: word.astype(dtype), words)


@operator("Unpack")
def unpack(
    x: Tensor,
    count: Dims,
    *,
    bits: int | None = None,
    radix: int | None = None,
    group_size: int | None = None,
    axis: int = -1,
) -> Tensor:
    numerals, size = _Numerals.given(bits, radix, group_size), only(count, "count")
    axis, shape, word_bits = axis_index(axis, x.ndim), shape_of(x), dtypes.width(dtype_of(x))
    require_equal(shape[axis], numerals.words(size, word_bits), "the words given and those that count needs differ")
    fields = _recut(x, axis, word_bits, numerals.width, dims.ceil_div(size, numerals.digits))
    numbers = _below(fields, numerals.limit, "a group's number has more digits than group_size")

    def digit(*indices: Expr) -> Expr:
        number = numbers(*replaced(indices, axis, indices[axis] // numerals.digits))
        upper = tirx.truncdiv(number, numerals.weight(indices[axis] % numerals.digits))
        return tirx.truncmod(upper, literal(numerals.radix, "uint64")).astype("uint8")

    return compute(replaced(shape, axis, size), digit)
