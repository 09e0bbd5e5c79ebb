"""Writing C: text as escaped data, and expressions of symbols as arithmetic that cannot trap."""

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

import tvm_ffi
from tvm import ir, tirx

from tvm_ops.expr import intrinsics
from tvm_ops.expr.dims import Dim
from tvm_ops.expr.walk import Expr, Var, dtype_of

_OPERATORS = {
    tirx.Add: "+",
    tirx.Sub: "-",
    tirx.Mul: "*",
    tirx.Div: "/",
    tirx.And: "&&",
    tirx.Or: "||",
    tirx.EQ: "==",
    tirx.NE: "!=",
    tirx.LT: "<",
    tirx.LE: "<=",
    tirx.GT: ">",
    tirx.GE: ">=",
    tirx.BitwiseAnd: "&",
    tirx.BitwiseOr: "|",
    tirx.BitwiseXor: "^",
}
# These are in model.h. They saturate, so a size that overflows is too large rather than small and wrong.
_INTEGER_FUNCTIONS = {
    tirx.Add: "size_add",
    tirx.Sub: "size_sub",
    tirx.Mul: "size_mul",
    tirx.Div: "size_div",
    tirx.Mod: "size_mod",
    tirx.FloorDiv: "size_floor_div",
    tirx.FloorMod: "size_floor_mod",
}


def string(text: str) -> str:
    """A string literal. All but letters and the tamest punctuation is escaped, whatever the text holds."""
    data = text.encode(errors="backslashreplace")
    return (
        '"'
        + "".join(chr(b) if b < 128 and (chr(b).isalnum() or b in b" _.,:'()[]{}=<>+-") else f"\\{b:03o}" for b in data)
        + '"'
    )


def initializer(fields: Mapping[str, object]) -> str:
    """That of a structure."""
    return "{\n" + "".join(f"  .{name} = {value},\n" for name, value in fields.items()) + "}"


def array(kind: str, items: Iterable[object]) -> str:
    """A literal that ends with a 0, and so is never empty."""
    return f"(const {kind}[]){{{', '.join(map(str, [*items, 0]))}}}"


def c_type(dtype: str) -> str:
    return {"float32": "float", "float64": "double", "bool": "uint8_t"}.get(dtype, f"{dtype}_t")


class Function:
    """The body of a C function. Each distinct expression is computed once in a block, into a variable."""

    def __init__(self, symbols: dict[Var, int]) -> None:
        self._symbols = symbols
        self._lines: list[str] = []
        self._scopes: list[dict[tvm_ffi.StructuralKey, str]] = [{}]
        self._variables = 0

    def line(self, text: str) -> None:
        self._lines.append("  " * len(self._scopes) + text)

    @contextmanager
    def block(self, head: str) -> Iterator[None]:
        self.line(f"{head} {{")
        self._scopes.append({})
        yield
        self._scopes.pop()
        self.line("}")

    def variable(self, kind: str, value: str) -> str:
        self._variables += 1
        self.line(f"const {kind} v{self._variables} = {value};")
        return f"v{self._variables}"

    def symbol(self, symbol: Var) -> str:
        assert symbol in self._symbols, f"{symbol} is read before anything gives it a value"
        return f"symbols[{self._symbols[symbol]}]"

    def assign(self, symbol: Var, value: str) -> None:
        self.line(f"symbols[{self._symbols.setdefault(symbol, len(self._symbols))}] = {value};")

    def value(self, expr: Dim) -> str:
        if isinstance(expr, int | tirx.IntImm):
            return f"{int(expr)}" if abs(int(expr)) < 1 << 31 else f"(int64_t){int(expr) % (1 << 64)}u"
        if isinstance(expr, ir.Var):
            return self.symbol(expr)
        key = tvm_ffi.StructuralKey(expr)
        if (known := next((scope[key] for scope in self._scopes if key in scope), None)) is None:
            known = self._scopes[-1][key] = self.variable(
                c_type(dtype_of(expr)), self._operation(intrinsics.unshield(expr))
            )
        return known

    def _operation(self, expr: Expr) -> str:
        match expr:
            case tirx.FloatImm():
                return (
                    expr.value.hex()
                    if math.isfinite(expr.value)
                    else f"{float(expr.value > 0) - (expr.value < 0)} / 0.0"
                )
            case tirx.Cast() if "float" in dtype_of(expr.value) and "int" in dtype_of(expr):
                return f"size_of_float({self.value(expr.value)})"
            case tirx.Cast():
                return self.value(expr.value) + " != 0" * (dtype_of(expr) == "bool")
            case tirx.Not() | tirx.BitwiseNot():
                return ("!" if isinstance(expr, tirx.Not) else "~") + self.value(expr.a)
            case tirx.Select():
                return "{} ? {} : {}".format(*map(self.value, (expr.condition, expr.true_value, expr.false_value)))
            case ir.Call() if expr.op.name == intrinsics.MATH:
                return f"__builtin_{expr.args[0].value}({self.value(expr.args[1])})"
            case ir.Call() if expr.op.name == "tirx.reinterpret":
                return f"float_of_bits({self.value(expr.args[0])})"
            case ir.Var() | tirx.IntImm():
                return self.value(expr)
        a, b = self.value(expr.a), self.value(expr.b)
        if isinstance(expr, tirx.Min | tirx.Max):
            return f"{a} {'<' if isinstance(expr, tirx.Min) else '>'} {b} ? {a} : {b}"
        if type(expr) in _INTEGER_FUNCTIONS and "int" in dtype_of(expr):
            return f"{_INTEGER_FUNCTIONS[type(expr)]}({a}, {b})"
        return f"{a} {_OPERATORS[type(expr)]} {b}"

    def text(self, head: str) -> str:
        return "\n".join([f"{head} {{", *self._lines, "}"])
