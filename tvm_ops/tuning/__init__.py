"""Finding faster settings by measuring them inside the model."""

from tvm_ops.tuning.report import Report, Row
from tvm_ops.tuning.tuner import tune

__all__ = ["Report", "Row", "tune"]
