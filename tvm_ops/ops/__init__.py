"""What each operator computes: tensor expressions, a file per family, with no target in sight."""

from tvm_ops.ops import (  # noqa: F401  Importing a family registers its operators.
    activation,
    arithmetic,
    attention,
    convolution,
    indexing,
    logic,
    matmul,
    normalization,
    pooling,
    reduction,
    shape,
)
