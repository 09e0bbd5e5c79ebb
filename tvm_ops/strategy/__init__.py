"""The one place where operators, schedules and targets meet."""

import sys

from tvm_ops.ops.registry import import_families
from tvm_ops.strategy.choice import Choice, choose
from tvm_ops.strategy.table import ANY_OPERATOR, TABLE, implementations, reads_any_layout, register

__all__ = ["ANY_OPERATOR", "TABLE", "Choice", "choose", "implementations", "reads_any_layout", "register"]

import_families(sys.modules[__name__])
