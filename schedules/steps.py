"""Which steps a CPU takes in its inner loops."""

import tvm_ffi
from tvm import ir, tirx

from tvm_ops.expr.intrinsics import BYTE_INDEX
from tvm_ops.expr.walk import Expr, dtype_of, is_call
from tvm_ops.schedules.arm.by_element import load_scalars_together
from tvm_ops.schedules.arm.dot import SDOT, SMLAL
from tvm_ops.schedules.cpu.dot import Step, lower_dots, lower_words
from tvm_ops.schedules.cpu.interleave import lower_interleaving
from tvm_ops.schedules.x86 import tables
from tvm_ops.schedules.x86.dot import PMADDWD, VPDPBUSD, VPDPWSSD, VPMADDWD
from tvm_ops.targets import Cpu

# By the feature that each needs, best first.
_STEPS = {"avx512_vnni": VPDPBUSD, "avx_vnni": VPDPBUSD, "avx2": VPMADDWD, "asimddp": SDOT}
_PAIR_STEPS = {"avx512_vnni": VPDPWSSD, "avx_vnni": VPDPWSSD, "avx2": VPMADDWD}
_BASELINES = {"x86_64": PMADDWD, "aarch64": SMLAL}


def step_of(cpu: Cpu) -> Step:
    return _best(_STEPS, cpu)


def pair_step_of(cpu: Cpu) -> Step:
    """That for words of two int16."""
    return _best(_PAIR_STEPS, cpu)


def _best(steps: dict[str, Step], cpu: Cpu) -> Step:
    return next((step for feature, step in steps.items() if feature in cpu.features), _BASELINES[cpu.architecture])


def lower_steps(body: tirx.Stmt, cpu: Cpu) -> tirx.Stmt:
    """Put in the instruction set's own steps, once loops are vectors and before they are unrolled."""
    body = _lower_tables(lower_interleaving(lower_words(body)), cpu)
    return lower_dots(
        load_scalars_together(body) if cpu.multiplies_by_element else body, step_of(cpu), pair_step_of(cpu)
    )


def _lower_tables(body: tirx.Stmt, cpu: Cpu) -> tirx.Stmt:
    def lower(load: Expr) -> Expr:
        (index,) = load.indices
        if not is_call(index, BYTE_INDEX):
            return load
        if "avx512f" in cpu.features and index.ty.dtype.lanes % tables.LANES == 0:
            return tables.look_up(load.source, index.args[0])
        return load.source[index.args[0].astype(dtype_of(index))]

    return tvm_ffi.structural_map(body, (ir.TensorLoad, lower))
