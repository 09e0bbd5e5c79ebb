"""DequantizePacked: decoding by `ops.gguf`, with the format's codebook as a constant."""

import math
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from tvm_ops.errors import Error
from tvm_ops.graph.building import reshape
from tvm_ops.graph.values import Array, Builder
from tvm_ops.ops.build import one_of
from tvm_ops.ops.cast import dtype_named
from tvm_ops.ops.gguf import FORMATS
from tvm_ops.ops.registry import DIALECT, Pattern, operator

_DOUBLED_FP4 = (0, 1, 2, 3, 4, 6, 8, 12)
_SCALAR_CODEBOOKS = {
    None: (0,),
    "iq4": (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113),
    "fp4": (*_DOUBLED_FP4, *(-each for each in _DOUBLED_FP4)),
}


def _codebook(name: str | None) -> Array:
    if name in _SCALAR_CODEBOOKS:
        return np.array(_SCALAR_CODEBOOKS[name], np.float32)[:, None]
    # The grids are part of the standard, and its package has them. Importing that part of it is slow.
    from onnx.reference.ops._gguf_codebooks import CODEBOOKS

    width, levels, bits, digits = CODEBOOKS[str(name)]
    stream = np.unpackbits(np.frombuffer(bytes.fromhex(digits), np.uint8), bitorder="little")
    grid: Array = np.array(levels, np.float32)[stream.reshape(-1, width, bits) @ (1 << np.arange(bits))]
    return grid


@operator("DequantizePacked", Pattern.COMPOSITE)
def dequantize_packed(
    op: Builder, x: ir.Value, *, format: str, shape: Sequence[int], output_dtype: int = ir.DataType.FLOAT
) -> ir.Value:
    one_of("format", format, FORMATS)
    one_of("output_dtype", dtype_named(output_dtype), ("float32", "float16", "bfloat16", "float64"))
    layout = FORMATS[format]
    if not shape or min(shape) < 0 or shape[-1] % layout.elements:
        raise Error(f"shape is {list(shape)}, and must be sizes of which the last is a multiple of {layout.elements}")
    blocks = math.prod(shape) // layout.elements
    rows = op(f"{DIALECT}.DecodeBlocks", x, _codebook(layout.codebook), format=format, blocks=blocks)
    return reshape(op, op("Cast", rows, to=int(output_dtype)), shape)
