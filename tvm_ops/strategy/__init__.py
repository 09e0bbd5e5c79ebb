"""The one place where operators, schedules and targets meet."""

from tvm_ops.strategy.choice import Choice, choose
from tvm_ops.strategy.table import ANY_OPERATOR, TABLE, implementations, reads_any_layout

__all__ = ["ANY_OPERATOR", "TABLE", "Choice", "choose", "implementations", "reads_any_layout"]
