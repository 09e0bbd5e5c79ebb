"""From a GPU nest to the text of a `__global__` function.

TVM's own CUDA generator simplifies float arithmetic as if it were real, and expands every name in its analysis.
"""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import tvm_ffi
from tvm import ir, tirx

from tvm_ops.codegen.cuda import values
from tvm_ops.codegen.cuda.values import Value, cuda_type
from tvm_ops.errors import Error
from tvm_ops.expr import dims, dtypes, intrinsics
from tvm_ops.expr.walk import Expr, Var, dtype_of, is_call
from tvm_ops.schedules import markers
from tvm_ops.schedules.cpu.math import TVM_FUNCTIONS
from tvm_ops.schedules.cuda.kernel import ADDRESS, DEVICE_CALL, GpuNest

_MOST_BLOCKS = (1 << 31) - 1
_SHARED_ALIGNMENT = 128
_MATH = {intrinsics.FLUSHED_EXP: "exp", intrinsics.FLUSHED_SIGMOID: "sigmoid"}
_TVM_MATH = {*TVM_FUNCTIONS, "fabs", "sqrt", "floor", "ceil", "trunc", "nearbyint", "copysign", "fmod", "fma", "atan2"}
_WRAPPING = intrinsics.declare("unsigned")  # Keeps these from `define_overflow`, which would widen them to 128 bits.


@dataclass(frozen=True)
class Lowered:
    text: str  # From the parameters on: the operands' pointers, the symbols, and a pointer to the status.
    complaints: list[str]
    shared_bytes: int


def lower(nest: GpuNest) -> Lowered:
    body = tvm_ffi.structural_map(nest.function.body, (ir.Call, _keep_wrapping))
    printer = _Printer()
    parameters = printer.parameters(nest)
    printer.statement(intrinsics.unshield(intrinsics.define_overflow(body)))
    text = "\n".join([f"({', '.join(parameters)}) {{", *printer.lines, "}"])
    return Lowered(text, printer.complaints, printer.shared_bytes)


def _keep_wrapping(call: Expr) -> Expr:
    if call.op.name not in intrinsics.WRAPPED:
        return call
    return intrinsics.call(dtype_of(call), _WRAPPING, ir.StringImm(call.op.name), *call.args)


class _Printer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.complaints: list[str] = []
        self.shared_bytes = 0
        self._depth = 1
        self._names: dict[Var, Value] = {}
        self._numbers = itertools.count()

    def parameters(self, nest: GpuNest) -> list[str]:
        declared = []
        for operand, buffer in zip(nest.operands, nest.function.params):
            pointer = self._names[buffer] = Value(self._fresh("p"), str(buffer.dtype))
            declared.append(f"{'const ' * (operand not in nest.written)}{pointer.kind} *__restrict__ {pointer.text}")
        for symbol in nest.symbols:
            size = Value(self._fresh("s"), "int64")
            # A division is cheaper where its operands cannot be negative.
            natural = values.binary(tirx.Max, size, values.constant(0, "int64"))
            self._names[symbol] = self._named(natural) if dims.decide(symbol >= 0) else size
            declared.append(f"int64_t {size.text}")
        blocks = min(nest.blocks, _MOST_BLOCKS) if isinstance(nest.blocks, int) else _MOST_BLOCKS
        self._names[nest.block] = Value("(int)blockIdx.x", "int64", 0, max(blocks - 1, 0))
        self._names[nest.thread] = Value("(int)threadIdx.x", "int64", 0, nest.threads - 1)
        return [*declared, "int32_t *status"]

    def statement(self, statement: tirx.Stmt) -> None:
        match statement:
            case tirx.SeqStmt():
                for each in statement.seq:
                    self.statement(each)
            case tirx.For():
                self._loop(statement)
            case tirx.While():
                with self._block("for (;;)"):
                    self._line(f"if (!{self._value(statement.condition).text}) break;")
                    self.statement(statement.body)
            case tirx.IfThenElse():
                with self._block(f"if ({self._value(statement.condition).text})"):
                    self.statement(statement.then_case)
                if statement.else_case is not None:
                    with self._block("else"):
                        self.statement(statement.else_case)
            case tirx.Bind():
                self._names[statement.var] = self._named(self._value(statement.value))
            case tirx.AllocBuffer():
                self._allocate(statement.buffer)
            case tirx.BufferStore():
                self._store(statement.buffer[tuple(statement.indices)], statement.value)
            case tirx.Evaluate() if is_call(statement.value, markers.STORE):
                place, value, condition = statement.value.args
                with self._block(f"if ({self._value(condition).text})"):
                    self._store(place, value)
            case tirx.Evaluate():
                if not isinstance(statement.value, tirx.IntImm):
                    self._line(f"{self._value(statement.value).text};")
            case _:
                raise Error(f"its statement {type(statement).__name__} has no form in CUDA; compile for a CPU")

    def _loop(self, loop: tirx.For) -> None:
        first, end = (self._named(self._value(dims.widen(each))) for each in (loop.min, loop.min + loop.extent))
        counter = Value(self._fresh("i"), "int64", first.low, max(end.high, first.high))
        index = values.ranged(counter.text, counter.kind, first.low, max(end.high - 1, first.low))
        self._names[loop.loop_var] = values.cast(index, dtype_of(loop.loop_var))
        if loop.kind == tirx.ForKind.UNROLLED:
            self._line("#pragma unroll")
        name = counter.text
        with self._block(f"for ({counter.kind} {name} = {first.text}; {name} < {end.text}; {name}++)"):
            self.statement(loop.body)

    def _allocate(self, buffer: Var) -> None:
        array = self._names[buffer] = Value(self._fresh("a"), str(buffer.dtype))
        size = int(dims.product(buffer.shape))
        if not buffer.scope().startswith("shared"):
            self._line(f"{array.kind} {array.text}[{size}];")
            return
        start = 0 if buffer.scope() == "shared.overlay" else self.shared_bytes
        self._line(f"{array.kind} *const {array.text} = ({array.kind} *)(shared_memory + {start});")
        end = start + dims.ceil_div(size * dtypes.itemsize(array.dtype), _SHARED_ALIGNMENT) * _SHARED_ALIGNMENT
        self.shared_bytes = max(self.shared_bytes, end)

    def _store(self, place: Expr, value: Expr) -> None:
        self._line(f"{self._value(place).text} = {self._value(value).text};")

    def _value(self, expr: Expr) -> Value:
        """Adds the statements that must run first."""
        match expr:
            case ir.Var():
                return self._names[expr]
            case tirx.IntImm() | tirx.FloatImm():
                return values.constant(expr.value, dtype_of(expr))
            case ir.TensorLoad():
                return self._element(expr)
            case ir.Call():
                return self._call(expr)
            case tirx.Let():
                return self._let(expr)
            case tirx.Cast():
                return values.cast(self._value(expr.value), dtype_of(expr))
            case tirx.Select():
                return values.either(*map(self._value, (expr.condition, expr.true_value, expr.false_value)))
            case tirx.Not() | tirx.BitwiseNot():
                dtype, operand = dtype_of(expr), self._value(expr.a).exact
                return Value(f"!{operand}" if dtype == "bool" else f"({cuda_type(dtype)})~{operand}", dtype)
        return values.binary(type(expr), self._value(expr.a), self._value(expr.b))

    def _element(self, load: ir.TensorLoad) -> Value:
        position, *others = (values.cast(self._value(index), "int64") for index in load.indices or [dims.as_expr(0)])
        for index, size in zip(others, load.source.shape[1:]):
            position = values.binary(tirx.Add, values.binary(tirx.Mul, position, self._value(size)), index)
        return Value(f"{self._names[load.source].text}[{position.text}]", dtype_of(load))

    def _let(self, expr: Expr) -> Value:
        """A loop, as a fused group makes a chain that is too long to recurse into. A copy may bind a name again."""
        hidden = {}
        while isinstance(expr, tirx.Let):
            if expr.var in self._names:
                hidden[expr.var] = self._names[expr.var]
            self._names[expr.var], expr = self._named(self._value(expr.value)), expr.body
        result = self._value(expr)
        self._names |= hidden
        return result

    def _call(self, call: Expr) -> Value:
        name, dtype = call.op.name, dtype_of(call)
        if name in (intrinsics.IF_THEN_ELSE, intrinsics.CHECKED):
            return self._guarded(call)
        if name == ADDRESS:
            return Value(f"&{self._value(call.args[0]).text}", dtype)
        function = next((each.value for each in call.args[:1] if isinstance(each, ir.StringImm)), "")
        arguments = [*map(self._value, call.args[bool(function) :])]
        if name == _WRAPPING:
            return values.wrapping(intrinsics.WRAPPED[function], *arguments)
        if name == "tirx.reinterpret":
            function = f"reinterpreted<{cuda_type(dtype)}>"
        elif name == intrinsics.MATH or name.partition(".")[2] in _TVM_MATH:
            function = (_MATH.get(function, function) or name.partition(".")[2]) + "f" * (dtype == "float32")
        elif name == "tirx.isnan":
            function = "isnan"
        elif name != DEVICE_CALL:
            raise Error(f"it calls {function or name}, which has no form in CUDA; compile for a CPU")
        return Value(f"{function}({', '.join(each.exact for each in arguments)})", dtype)

    def _guarded(self, call: Expr) -> Value:
        """An arm may read out of bounds where it is not taken. A check that fails sets the status, and gives 0."""
        condition, value, other = call.args
        result = Value(self._fresh("v"), dtype_of(call))
        self._line(f"{result.kind} {result.text};")
        with self._block(f"if ({self._value(condition).text})"):
            self._line(f"{result.text} = {self._value(value).text};")
        with self._block("else"):
            if call.op.name == intrinsics.CHECKED:
                if other.value not in self.complaints:
                    self.complaints.append(other.value)
                self._line(f"*status = {self.complaints.index(other.value) + 1};")
                other = tirx.const(0, result.dtype)
            self._line(f"{result.text} = {self._value(other).text};")
        return result

    def _named(self, value: Value) -> Value:
        if value.text.isdigit():
            return value
        self._line(f"const {value.kind} {(name := self._fresh('v'))} = {value.text};")
        return replace(value, text=name)

    def _fresh(self, prefix: str) -> str:
        return f"{prefix}{next(self._numbers)}"

    def _line(self, text: str) -> None:
        self.lines.append("  " * self._depth + text)

    @contextmanager
    def _block(self, head: str) -> Iterator[None]:
        self._line(f"{head} {{")
        self._depth += 1
        yield
        self._depth -= 1
        self._line("}")
