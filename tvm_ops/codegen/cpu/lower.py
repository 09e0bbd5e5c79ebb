"""From scheduled TensorIR to an LLVM module with the plain signature of `kernels.Kernel`.

TVM's own pipeline ends in packed functions that need its runtime, and simplifies after float arithmetic is exposed.
"""

from dataclasses import dataclass
from typing import Any

import tvm
import tvm_ffi
from tvm import ir, s_tir, tirx

from tvm_ops.codegen.cpu import llvm_faults, markers, math_chains, ragged, shuffles, tasks, variables
from tvm_ops.expr import dims, intrinsics
from tvm_ops.expr.dims import Dim
from tvm_ops.expr.walk import Expr, Var, dtype_of
from tvm_ops.schedules.cpu import derived_math, math
from tvm_ops.schedules.steps import lower_steps
from tvm_ops.targets import Cpu

_C_CALLING_CONVENTION = 1


@dataclass(frozen=True)
class Lowered:
    module: tvm.IRModule
    complaints: list[str]
    tasks: Dim
    work: Dim
    scratch_bytes: Dim


def llvm_target(cpu: Cpu) -> tvm.target.Target:
    """TVM has no setting that only tunes, so a core to tune for is named as the CPU, without its extensions."""
    core, extensions = cpu.tuned_for or (cpu.llvm_cpu, ())
    features = [*(f"-{name}" for name in extensions), *cpu.llvm_features]
    return tvm.target.Target({"kind": "llvm", "mtriple": cpu.triple, "mcpu": core, "mattr": features})


def lower(scheduled: tirx.PrimFunc, operands: int, symbols: list[Var], name: str, cpu: Cpu) -> Lowered:
    """The first `operands` parameters of `scheduled` are the kernel's buffers."""
    function = _run(
        scheduled,
        s_tir.transform.LowerInitBlock(),
        s_tir.transform.PlanAndUpdateBufferAllocationLocation(),
        s_tir.transform.ConvertBlocksToOpaque(),
        s_tir.transform.CompactBufferAllocation(),
        s_tir.transform.LowerMatchBuffer(),
        s_tir.transform.LowerOpaqueBlock(),
    )
    arguments, scratch, status = (
        _pointer("arguments", "int64"),
        _pointer("scratch", "uint8"),
        _pointer("status", "uint8"),
    )
    first, end = tirx.Var("first_task", "int64"), tirx.Var("end_task", "int64")

    function = function.with_body(markers.lower_stores(function.body))
    function = _run(function, tirx.transform.FlattenBuffer(), tirx.transform.StmtSimplify())
    work = tasks.declared_work(function.body, set(symbols), cpu.vector_bytes)
    body, scratch_bytes = tasks.move_to_scratch(function.body, scratch)
    body, count = tasks.run_range(markers.lower_prefetches(body, cpu.cache_line), first, end)
    body = math_chains.interleave(body, cpu)
    body = ragged.split_vectors(body)
    body = llvm_faults.avoid(body, cpu)
    body, complaints = markers.lower_checks(body, status)
    body = intrinsics.unshield(tvm_ffi.structural_map(intrinsics.define_overflow(body), (ir.Call, _expand_math)))
    body = tvm_ffi.structural_map(variables.lower_lets(body), ((tirx.EQ, tirx.NE), _compare_as_bytes))

    unpacking = _unpack(arguments, list(function.params)[:operands], symbols)
    attributes = {"global_symbol": name, "calling_conv": _C_CALLING_CONVENTION, "tirx.noalias": True}
    function = tirx.PrimFunc([arguments, first, end, scratch, status], tirx.stmt_seq(*unpacking, body))
    function = _run(
        function.with_attrs({**attributes, "target": llvm_target(cpu)}),
        tirx.transform.ConvertSSA(),
        tirx.transform.VectorizeLoop(),
    )
    function = function.with_body(lower_steps(function.body, cpu))
    function = _run(function, tirx.transform.UnrollLoop(), tirx.transform.ConvertSSA())
    function = function.with_body(shuffles.lower_loads(function.body))
    return Lowered(tvm.IRModule({name: function}), complaints, count, work, scratch_bytes)


def generate(module: tvm.IRModule, cpu: Cpu) -> tvm.runtime.Module:
    with llvm_target(cpu) as target:
        module = tirx.transform.ConvertSSA()(tirx.transform.LowerIntrin()(module))
        return tvm.get_global_func("target.build.llvm")(module, target)


def _run(function: tirx.PrimFunc, *passes: Any) -> tirx.PrimFunc:
    return tvm.transform.Sequential(passes)(tvm.IRModule({"main": function}))["main"]


def _pointer(name: str, dtype: str) -> Var:
    return tirx.Var(name, ir.PointerType(ir.PrimType(dtype)))


def _unpack(arguments: Var, buffers: list[Var], symbols: list[Var]) -> list[tirx.Stmt]:
    """LLVM still knows that the buffers don't overlap: TVM gives each one an alias class of its own."""
    words = tirx.decl_buffer([len(buffers) + len(symbols)], "int64", "words", layout=None)
    statements = [tirx.DeclBuffer(words, data=arguments)]
    for index, symbol in enumerate(symbols, len(buffers)):
        # A division is cheaper where TVM can see that its operands are not negative.
        word = tirx.Var("word", "int64")
        value = tirx.Max(word, dims.as_expr(0)) if dims.decide(symbol >= 0) else word
        statements += [tirx.Bind(word, words[dims.as_expr(index)]), tirx.Bind(symbol, value)]
    for index, buffer in enumerate(buffers):
        address = ir.Call("tirx.reinterpret", [words[dims.as_expr(index)]], ret_ty=ir.PointerType(buffer.ty.dtype))
        statements.append(tirx.DeclBuffer(buffer, data=address))
    return statements


def _expand_math(call: Expr) -> Expr:
    """Also takes TVM's own math calls, which a user's operator may have: its expansions of them are inexact."""
    if call.op.name == intrinsics.MATH:
        return derived_math.expand(call.args[0].value, *call.args[1:])
    function = call.op.name.partition(".")[2]
    return derived_math.expand(function, *call.args) if function in math.TVM_FUNCTIONS else call


def _compare_as_bytes(test: Expr) -> Expr:
    """TVM would compare Booleans as floats."""
    return type(test)(test.a.astype("uint8"), test.b.astype("uint8")) if dtype_of(test.a) == "bool" else test
