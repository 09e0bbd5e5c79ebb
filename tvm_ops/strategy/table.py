"""The strategy table: each operator's implementations. The other files of this package fill it, a family each."""

from tvm_ops.expr.tensor_info import TensorInfo
from tvm_ops.schedules.cpu.elementwise import Elementwise
from tvm_ops.schedules.cpu.generic import Generic
from tvm_ops.schedules.cpu.reduction import Reduction
from tvm_ops.schedules.problem import Implementation
from tvm_ops.targets import Cpu, Gpu

ANY_OPERATOR = "*"

# These go by the form of the tensor expression, so they serve operators that they have never met.
TABLE: dict[str, list[type[Implementation]]] = {ANY_OPERATOR: [Elementwise, Reduction, Generic]}


def register(operator: str, *kinds: type[Implementation]) -> None:
    """Add implementations of an operator, which is named with its domain unless that is the default one."""
    TABLE.setdefault(operator, []).extend(kinds)


def implementations(operator: str, target: Cpu | None = None) -> list[type[Implementation]]:
    """Those for the target's kind, or without one for CPUs."""
    kinds = [*TABLE.get(operator, ()), *TABLE[ANY_OPERATOR]]
    return [kind for kind in kinds if kind.is_for_gpu == isinstance(target, Gpu)]


def reads_any_layout(operator: str, position: int, info: TensorInfo, target: Cpu) -> bool:
    return any(kind.reads_any_layout(position, info, target) for kind in implementations(operator, target))
