"""What reductions have beside the nest that serves them all."""

from tvm_ops.schedules.cpu.search import BlockedSearch
from tvm_ops.strategy.table import register

register("ArgMax", BlockedSearch)
register("ArgMin", BlockedSearch)
