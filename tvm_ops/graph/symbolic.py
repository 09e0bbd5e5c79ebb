"""Following shape arithmetic element by element, by evaluating the operators' own tensor expressions."""

import itertools
from typing import Any

import numpy as np
import onnx_ir as ir
import tvm_ffi
from tvm import ir as tvm_ir
from tvm import sym, te, tirx

from tvm_ops.expr import dims, dtypes, intrinsics
from tvm_ops.expr.inline import body_at
from tvm_ops.expr.requirements import require
from tvm_ops.expr.walk import Expr, Tensor, dtype_of, identity, stages, substitute
from tvm_ops.graph import values
from tvm_ops.graph.calls import Call
from tvm_ops.ops.build import literal
from tvm_ops.ops.shape import listed
from tvm_ops.ops.trace import Stored

# Exporters pass sizes through these.
_FOLLOWED = ("int64", "int32", "bool", "float32", "float64")
_PRINTABLE_MATH = ("floor", "ceil", "sqrt", "fabs")


@tvm_ffi.register_error
class _NotFollowed(Exception):
    """The result depends on something other than numbers that are known."""


def follow(call: Call, is_fixed: bool) -> list[list[Expr]] | None:
    """The elements of each output, if all are expressions of symbols. `is_fixed` says the inputs are constant."""
    if not all(_is_small(value) for value in call.outputs):
        return None
    # TVM would fold constant floats in double precision, so those are left to compiled kernels.
    has_floats = any(dtypes.is_float(values.info(value).dtype) for value in (*call.tensors, *call.outputs))
    if is_fixed and has_floats and call.operator.name not in ("Shape", "Size"):
        return None
    placeholders = {value: Stored.placeholder(values.info(value)) for value in call.tensors}
    inputs = {identity(stored.tensor): value for value, stored in placeholders.items()}
    outputs = call.trace(placeholders.__getitem__).outputs
    read = [inputs[key] for key in map(identity, stages(each.tensor for each in outputs)) if key in inputs]
    if not all(_is_small(value) and (values.is_constant(value) or values.numbers(value) is not None) for value in read):
        return None
    if any(dims.is_long(number) for value in read for number in values.numbers(value) or ()):
        return None
    evaluator = _Evaluator(inputs)
    try:
        return [[evaluator.element(each, index) for index in np.ndindex(*each.info.shape)] for each in outputs]
    except _NotFollowed:
        return None


def _is_small(value: ir.Value) -> bool:
    info = values.info(value)
    return info.dtype in _FOLLOWED and dims.is_static(*info.shape) and info.size <= values.MOST_NUMBERS


class _Evaluator:
    def __init__(self, inputs: dict[int, ir.Value]) -> None:
        self._inputs = inputs

    def element(self, stored: Stored, index: tuple[int, ...]) -> Expr:
        value = self._load(stored.tensor, [dims.as_expr(each) for each in index])
        return self._evaluate(dtypes.decode(value, stored.dtype))

    def _evaluate(self, expr: Expr) -> Expr:
        callbacks = [(tvm_ir.Call, self._call), (tirx.Let, self._let), (tirx.Cast, self._cast)]
        result = tvm_ffi.structural_mutate(intrinsics.shield(expr), callbacks)
        if dtype_of(result) == "int64":
            return dims.as_expr(dims.simplify(result))
        if dtype_of(result) == "bool" and (known := dims.decide(result)) is not None:
            return tirx.const(known)
        return sym.Analyzer().simplify(result)

    def _let(self, node: Expr, _: Any) -> Expr:
        return self._evaluate(substitute(node.body, {node.var: self._evaluate(node.value)}))

    def _cast(self, node: Expr, _: Any) -> Expr:
        value, dtype = self._evaluate(node.value), dtype_of(node)
        if isinstance(value, tirx.IntImm):
            return literal(np.int64(value.value), dtype)
        if (dtype_of(value), dtype) == ("int64", "int32"):
            require(tirx.all(value >= -(1 << 31), value < 1 << 31), "a size does not fit the int32 that it is cast to")
        return dims.widen(value) if (dtype_of(value), dtype) == ("int32", "int64") else tirx.Cast(dtype, value)

    def _call(self, node: Expr, mutator: Any) -> Expr:
        name, args = node.op.name, node.args
        if name == intrinsics.TENSOR_LOAD:
            return self._load(args[0], [self._evaluate(index.astype("int64")) for index in args[1:]])
        if name in intrinsics.WRAPPED:
            return intrinsics.WRAPPED[name](*map(self._evaluate, args))
        if name == intrinsics.CHECKED:
            require(self._evaluate(args[0]), args[2].value)
            return self._evaluate(args[1])
        if name == intrinsics.IF_THEN_ELSE:
            condition = self._evaluate(args[0])
            if isinstance(condition, tirx.IntImm):
                return self._evaluate(args[1] if condition.value else args[2])
            return tirx.Select(condition, self._evaluate(args[1]), self._evaluate(args[2]))
        if name == intrinsics.MATH and args[0].value not in _PRINTABLE_MATH:
            raise _NotFollowed
        if name.startswith(("tirx.", "prim.")) and name != "tirx.reinterpret":
            raise _NotFollowed
        return mutator.default_mutate(node)

    def _load(self, tensor: Tensor, indices: list[Expr]) -> Expr:
        if identity(tensor) in self._inputs:
            return self._input(self._inputs[identity(tensor)], indices)
        if not isinstance(tensor.op, te.ComputeOp):
            raise _NotFollowed
        body = body_at(tensor, indices)
        return self._reduce(body) if isinstance(body, tirx.Reduce) else self._evaluate(body)

    def _reduce(self, reduction: Expr) -> Expr:
        extents = [dims.simplify(axis.dom.extent) for axis in reduction.axis]
        if len(reduction.source) > 1 or not dims.is_static(*extents) or dims.product(extents) > values.MOST_NUMBERS:
            raise _NotFollowed
        combiner = reduction.combiner
        total = combiner.identity_element[0]
        for point in itertools.product(*map(range, extents)):
            at = {axis.var: dims.as_expr(index) for axis, index in zip(reduction.axis, point)}
            term = self._evaluate(substitute(reduction.source[0], at))
            total = self._evaluate(substitute(combiner.result[0], {combiner.lhs[0]: total, combiner.rhs[0]: term}))
        return total

    def _input(self, value: ir.Value, indices: list[Expr]) -> Expr:
        info = values.info(value)
        if not info.size:
            raise _NotFollowed
        storage = dtypes.storage(info.dtype)
        if values.is_constant(value):
            elements = [literal(element, storage) for element in values.constant(value).ravel()]
        else:
            elements = [dtypes.encode(element, info.dtype) for element in values.numbers(value) or ()]
        position = dims.simplify(dims.ravel(indices, info.shape))
        if isinstance(position, int):
            return elements[min(max(position, 0), len(elements) - 1)]
        return listed(elements, position)
