"""The block formats of GGUF. Each is a function from a block and an element's place in it to that element."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import prod

from tvm import tirx

from tvm_ops.expr import dims, dtypes
from tvm_ops.expr.dims import Dim
from tvm_ops.expr.intrinsics import cast, let
from tvm_ops.expr.walk import Expr, Tensor
from tvm_ops.ops.build import at, compute, literal, require_shape, select
from tvm_ops.ops.registry import DIALECT, operator


@dataclass(frozen=True)
class Block:
    """Reads the fields of one block, by their offsets in bytes. Integers are int64."""

    data: Tensor
    start: Expr
    codebook: Tensor

    def uint(self, offset: Dim, size: int = 1) -> Expr:
        return sum(at(self.data, self.start + offset + i).astype("int64") * 256**i for i in range(size))

    def signed(self, offset: Dim) -> Expr:
        return (self.uint(offset) ^ 128) - 128

    def half(self, offset: int) -> Expr:
        return _half(self.uint(offset, 2))

    def field(self, offset: Dim, bits: int, index: Expr, run: int = 1) -> Expr:
        """One of an array of narrow integers. A `run` of bytes is filled from the low bits, then the next ones."""
        per_byte = 8 // bits
        byte = self.uint(offset + index // (run * per_byte) * run + index % run)
        return _bits(byte, index // run % per_byte * bits, bits)

    def entry(self, row: Expr, column: Dim = 0) -> Expr:
        return at(self.codebook, row, column)


def _bits(number: Expr, first: Dim, count: int) -> Expr:
    return number >> dims.as_expr(first) & (1 << count) - 1


def _half(bits: Expr) -> Expr:
    return cast(tirx.reinterpret("float16", bits.astype("uint16")), "float32")


def _single(bits: Expr) -> Expr:
    return tirx.reinterpret("float32", bits.astype("uint32"))


def _real(number: Expr) -> Expr:
    return cast(number, "float32")


def _nibble(block: Block, offset: int, j: Expr, has_fifth_bits: bool = False) -> Expr:
    if has_fifth_bits:
        return block.field(offset + 4, 4, j, 16) + 16 * block.field(offset, 1, j)
    return block.field(offset, 4, j, 16)


def _q2_k(b: Block, j: Expr) -> Expr:
    scale, least = (_real(b.field(0, 4, j // 16 * 2 + half)) for half in (0, 1))
    return b.half(80) * scale * _real(b.field(16, 2, j, 32)) - b.half(82) * least


def _q3_k(b: Block, j: Expr) -> Expr:
    scale = b.field(96, 4, j // 16, 8) + 16 * b.field(104, 2, j // 16, 4) - 32
    return b.half(108) * _real(scale) * _real(b.field(32, 2, j, 32) + 4 * b.field(0, 1, j, 32) - 4)


def _q4_or_q5_k(bits: int, b: Block, j: Expr) -> Expr:
    def six_bits(which: int) -> Expr:
        own, shared = b.uint(4 + 4 * which + j // 32 % 4), b.uint(12 + j // 32 % 4)
        return _real(select(j < 128, own & 63, _bits(shared, 4 * which, 4) + 16 * (own >> 6)))

    number = b.field(16, 4, j, 32) if bits == 4 else b.field(48, 4, j, 32) + 16 * b.field(16, 1, j, 32)
    return b.half(0) * six_bits(0) * _real(number) - b.half(2) * six_bits(1)


def _q6_k(b: Block, j: Expr) -> Expr:
    number = b.field(0, 4, j, 64) + 16 * b.field(128, 2, j, 32) - 32
    return b.half(208) * _real(b.signed(192 + j // 16)) * _real(number)


def _sign(bit: Expr) -> Expr:
    return _real(1 - 2 * bit)


def _even_sign(seven: Expr, j: Expr) -> Expr:
    """Of eight signs the last is not stored: an even number of them is negative."""
    return _sign(let(seven, lambda s: _bits(s + 128 * (sum(_bits(s, i, 1) for i in range(7)) % 2), j % 8, 1)))


def _step(b: Block, nibble: Expr, unit: float) -> Expr:
    return b.half(0) * (_real(nibble) + 0.5) * unit


def _iq2_xxs(b: Block, j: Expr) -> Expr:
    extra, row = b.uint(6 + j // 32 * 8, 4), b.uint(2 + j // 32 * 8 + j // 8 % 4)
    return _step(b, extra >> 28, 0.25) * b.entry(row, j % 8) * _even_sign(_bits(extra, j // 8 % 4 * 7, 7), j)


def _iq2_xs(b: Block, j: Expr) -> Expr:
    word = b.uint(2 + j // 8 * 2, 2)
    return _step(b, b.field(66, 4, j // 16), 0.25) * b.entry(word & 511, j % 8) * _even_sign(word >> 9, j)


def _iq2_s(b: Block, j: Expr) -> Expr:
    row = b.uint(2 + j // 8) + 256 * b.field(66, 2, j // 8)
    return _step(b, b.field(74, 4, j // 16), 0.25) * b.entry(row, j % 8) * _sign(b.field(34, 1, j))


def _iq3_xxs(b: Block, j: Expr) -> Expr:
    extra, row = b.uint(66 + j // 32 * 4, 4), b.uint(2 + j // 4)
    return _step(b, extra >> 28, 0.5) * b.entry(row, j % 4) * _even_sign(_bits(extra, j // 8 % 4 * 7, 7), j)


def _iq3_s(b: Block, j: Expr) -> Expr:
    row = b.uint(2 + j // 4) + 256 * b.field(66, 1, j // 4)
    return b.half(0) * _real(2 * b.field(106, 4, j // 32) + 1) * b.entry(row, j % 4) * _sign(b.field(74, 1, j))


def _iq1(b: Block, j: Expr, unit: Expr, scale: Expr, row: Expr, is_lowered: Expr) -> Expr:
    return unit * _real(2 * scale + 1) * (b.entry(row, j % 8) + _sign(is_lowered) * 0.125)


def _iq1_s(b: Block, j: Expr) -> Expr:
    extra = b.uint(34 + j // 32 * 2, 2)
    row = b.uint(2 + j // 8) + 256 * _bits(extra, j // 8 % 4 * 3, 3)
    return _iq1(b, j, b.half(0), _bits(extra, 12, 3), row, extra >> 15)


def _iq1_m(b: Block, j: Expr) -> Expr:
    unit, extra = _half(sum((b.uint(49 + 2 * i) >> 4) * 16**i for i in range(4))), b.field(32, 4, j // 8)
    scale = _bits(b.uint(48 + j // 64 * 2, 2), j // 16 % 4 * 3, 3)
    return _iq1(b, j, unit, scale, b.uint(j // 8) + 256 * (extra & 7), extra >> 3)


def _iq4_xs(b: Block, j: Expr) -> Expr:
    return b.half(0) * _real(b.field(4, 4, j // 32) + 16 * b.field(2, 2, j // 32) - 32) * b.entry(_nibble(b, 8, j))


def _tq1_0(b: Block, j: Expr) -> Expr:
    """A byte is a fraction whose digits in base 3 are the values. Runs of 32, 16 and 4 bytes follow each other."""
    offset = select(j < 160, j % 32, select(j < 240, 32 + j % 16, 48 + j % 4))
    digit = select(j < 160, j // 32, select(j < 240, j // 16 - 10, j // 4 - 60))
    power = prod(select(digit > i, dims.as_expr(3), 1) for i in range(4))
    return b.half(52) * _real(((b.uint(offset) * power & 255) * 3 >> 8) - 1)


def _mxfp4(b: Block, j: Expr) -> Expr:
    """The codebook holds doubled values, so the scale is half the power of two."""
    exponent = b.uint(0)
    return _single(select(exponent < 2, (exponent + 1) * 2**21, (exponent - 1) * 2**23)) * b.entry(_nibble(b, 1, j))


def _nvfp4(b: Block, j: Expr) -> Expr:
    code = b.uint(j // 16)
    scale = dtypes.decode((code & 127).astype("uint8"), "float8_e4m3fn")
    # The largest code is NaN as a float8. Here it is 0, or 480 where the unused sign bit is set.
    scale = select(code == 127, 0, select(code == 255, literal(480, "float32"), scale))
    return scale * 0.5 * b.entry(b.field(4, 4, j, 8))


@dataclass(frozen=True)
class Format:
    elements: int
    size: int  # In bytes.
    element: Callable[[Block, Expr], Expr]
    codebook: str | None = None


FORMATS = {
    "gguf:q1_0": Format(128, 18, lambda b, j: b.half(0) * _real(2 * b.field(2, 1, j) - 1)),
    "gguf:q2_0": Format(64, 18, lambda b, j: b.half(0) * _real(b.field(2, 2, j) - 1)),
    "gguf:q4_0": Format(32, 18, lambda b, j: b.half(0) * _real(_nibble(b, 2, j) - 8)),
    "gguf:q4_1": Format(32, 20, lambda b, j: b.half(0) * _real(_nibble(b, 4, j)) + b.half(2)),
    "gguf:q5_0": Format(32, 22, lambda b, j: b.half(0) * _real(_nibble(b, 2, j, True) - 16)),
    "gguf:q5_1": Format(32, 24, lambda b, j: b.half(0) * _real(_nibble(b, 4, j, True)) + b.half(2)),
    "gguf:q8_0": Format(32, 34, lambda b, j: b.half(0) * _real(b.signed(2 + j))),
    "gguf:q8_1": Format(32, 36, lambda b, j: b.half(0) * _real(b.signed(4 + j))),
    "gguf:q2_k": Format(256, 84, _q2_k),
    "gguf:q3_k": Format(256, 110, _q3_k),
    "gguf:q4_k": Format(256, 144, partial(_q4_or_q5_k, 4)),
    "gguf:q5_k": Format(256, 176, partial(_q4_or_q5_k, 5)),
    "gguf:q6_k": Format(256, 210, _q6_k),
    "gguf:q8_k": Format(256, 292, lambda b, j: _single(b.uint(0, 4)) * _real(b.signed(4 + j))),
    "gguf:iq1_s": Format(256, 50, _iq1_s, "iq1s_grid"),
    "gguf:iq1_m": Format(256, 56, _iq1_m, "iq1s_grid"),
    "gguf:iq2_xxs": Format(256, 66, _iq2_xxs, "iq2xxs_grid"),
    "gguf:iq2_xs": Format(256, 74, _iq2_xs, "iq2xs_grid"),
    "gguf:iq2_s": Format(256, 82, _iq2_s, "iq2s_grid"),
    "gguf:iq3_xxs": Format(256, 98, _iq3_xxs, "iq3xxs_grid"),
    "gguf:iq3_s": Format(256, 110, _iq3_s, "iq3s_grid"),
    "gguf:iq4_nl": Format(32, 18, lambda b, j: b.half(0) * b.entry(_nibble(b, 2, j)), "iq4"),
    "gguf:iq4_xs": Format(256, 136, _iq4_xs, "iq4"),
    "gguf:tq1_0": Format(256, 54, _tq1_0),
    "gguf:tq2_0": Format(256, 66, lambda b, j: b.half(64) * _real(b.field(0, 2, j, 32) - 1)),
    "gguf:mxfp4": Format(32, 17, _mxfp4, "fp4"),
    "gguf:nvfp4": Format(64, 36, _nvfp4, "fp4"),
}


@operator("DecodeBlocks", domain=DIALECT)
def decode_blocks(x: Tensor, codebook: Tensor, *, format: str, blocks: int) -> Tensor:
    """A row of float32 for each block."""
    layout = FORMATS[format]
    require_shape(x, "x", [blocks * layout.size])
    return compute([blocks, layout.elements], lambda i, j: layout.element(Block(x, i * layout.size, codebook), j))
