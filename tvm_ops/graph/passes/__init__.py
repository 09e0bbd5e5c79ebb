"""The rewrites, in the order in which they run. Each is a list of rules."""

from tvm_ops.graph.passes import (
    activations,
    attention,
    borders,
    canonical,
    halves,
    heads,
    layout,
    masks,
    normalization,
    pointwise,
    projections,
    quantized,
    reshapes,
    scales,
    tables,
    unread,
)
from tvm_ops.graph.rewrite import Rule

PASSES: dict[str, list[Rule]] = {
    "halves": halves.FIRST_RULES,
    "canonical": canonical.RULES,
    "masks": masks.RULES,
    "normalization": normalization.RULES,
    "activations": activations.RULES,
    "attention": attention.RULES,
    "heads": heads.RULES,
    "borders": borders.RULES,
    "scales": scales.RULES,
    "pointwise": pointwise.RULES,
    "layout": layout.RULES,
    "signs": quantized.SIGN_RULES,
    "quantized": quantized.RULES,
    "dequantize": quantized.LAST_RULES,
    "unread": unread.RULES,
    "projections": projections.RULES,
    "reshapes": reshapes.RULES,
    "widen": halves.LAST_RULES,
    "tables": tables.RULES,
}
