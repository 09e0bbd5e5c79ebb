"""The random operators, and Dropout."""

import math
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from tvm_ops.errors import Error
from tvm_ops.expr import dtypes
from tvm_ops.expr.dims import Dim
from tvm_ops.graph import values
from tvm_ops.graph.building import cast_to, narrowed_like, widened
from tvm_ops.graph.values import Builder
from tvm_ops.ops.build import one_of
from tvm_ops.ops.cast import dtype_named
from tvm_ops.ops.registry import DIALECT, Pattern, operator


def _unit(op: Builder, shape: Sequence[Dim], dtype: str, seed: float | None) -> ir.Value:
    """Uniform between 0 and 1, in the arithmetic type of `dtype`."""
    one_of("the element type", dtype, ("float32", "float64", "float16", "bfloat16"))
    key = op(f"{DIALECT}.RandomKey", seed=seed)
    return op(f"{DIALECT}.Uniform", key, list(shape), dtype=dtypes.arithmetic(dtype))


def _stretched(op: Builder, x: ir.Value, factor: float, offset: float = 0) -> ir.Value:
    dtype = values.info(x).dtype
    return op("Add", op("Mul", x, np.array(factor, dtype)), np.array(offset, dtype))


@operator("RandomUniform", Pattern.COMPOSITE)
def random_uniform(
    op: Builder, *, shape: Sequence[Dim], dtype: int = 1, low: float = 0, high: float = 1, seed: float | None = None
) -> ir.Value:
    name = dtype_named(dtype)
    return cast_to(op, _stretched(op, _unit(op, shape, name, seed), high - low, low), name)


@operator("RandomNormal", Pattern.COMPOSITE)
def random_normal(
    op: Builder, *, shape: Sequence[Dim], dtype: int = 1, mean: float = 0, scale: float = 1, seed: float | None = None
) -> ir.Value:
    """By the Box-Muller transform."""
    name = dtype_named(dtype)
    radius = op("Sqrt", _stretched(op, op("Log", _unit(op, shape, name, seed)), -2))
    cosine = op("Cos", _stretched(op, _unit(op, shape, name, seed), math.tau))
    return cast_to(op, _stretched(op, op("Mul", radius, cosine), scale, mean), name)


def _code_or_own(dtype: int | None, x: ir.Value) -> int:
    return dtypes.onnx_code(values.info(x).dtype) if dtype is None else dtype


@operator("RandomUniformLike", Pattern.COMPOSITE)
def random_uniform_like(
    op: Builder, x: ir.Value, *, dtype: int | None = None, low: float = 0, high: float = 1, seed: float | None = None
) -> ir.Value:
    return random_uniform(op, shape=values.info(x).shape, dtype=_code_or_own(dtype, x), low=low, high=high, seed=seed)


@operator("RandomNormalLike", Pattern.COMPOSITE)
def random_normal_like(
    op: Builder, x: ir.Value, *, dtype: int | None = None, mean: float = 0, scale: float = 1, seed: float | None = None
) -> ir.Value:
    shape = values.info(x).shape
    return random_normal(op, shape=shape, dtype=_code_or_own(dtype, x), mean=mean, scale=scale, seed=seed)


@operator("Bernoulli", Pattern.COMPOSITE)
def bernoulli(op: Builder, chance: ir.Value, *, dtype: int | None = None, seed: float | None = None) -> ir.Value:
    info = values.info(chance)
    happens = op("Less", _unit(op, info.shape, info.dtype, seed), widened(op, chance))
    return op("Cast", happens, to=_code_or_own(dtype, chance))


@operator("Multinomial", Pattern.COMPOSITE)
def multinomial(
    op: Builder, logits: ir.Value, *, dtype: int = 6, sample_size: int = 1, seed: float | None = None
) -> ir.Value:
    """The class whose logit is largest after adding Gumbel noise."""
    info = values.info(logits)
    if info.rank != 2:
        raise Error(f"the input has rank {info.rank}, and must have rank 2")
    one_of("dtype", dtype_named(dtype), ("int32", "int64"))
    unit = _unit(op, [info.shape[0], sample_size, info.shape[1]], info.dtype, seed)
    noisy = op("Sub", op("Unsqueeze", widened(op, logits), [1]), op("Log", op("Neg", op("Log", unit))))
    return op("Cast", op("ArgMax", noisy, axis=2, keepdims=0), to=dtype)


@operator("Dropout", Pattern.COMPOSITE, since=12)
def dropout(
    op: Builder,
    x: ir.Value,
    ratio: ir.Value | None = None,
    training_mode: ir.Value | None = None,
    *,
    seed: int | None = None,
) -> list[ir.Value]:
    shape, wide = list(values.info(x).shape), dtypes.arithmetic(values.info(x).dtype)
    if training_mode is None or values.scalar(training_mode) == 0:
        return [op("Identity", x), op("Expand", np.array(True), shape)]
    given = np.array(0.5, wide) if ratio is None else cast_to(op, ratio, wide)
    share = op("Reshape", op("Where", training_mode, given, np.array(0, wide)), [])
    mask = op("Greater", _unit(op, shape, wide, seed), share)
    factor = op("Div", cast_to(op, mask, wide), op("Sub", np.array(1, wide), share))
    return [narrowed_like(op, op("Mul", widened(op, x), factor), x), mask]


@operator("Dropout", Pattern.COMPOSITE, since=10)
def dropout_at_inference(op: Builder, x: ir.Value, *, ratio: float = 0.5) -> list[ir.Value]:
    return dropout(op, x)


@operator("Dropout", Pattern.COMPOSITE)
def dropout_with_numeric_mask(op: Builder, x: ir.Value, *, ratio: float = 0.5) -> list[ir.Value]:
    y, mask = dropout(op, x)
    return [y, narrowed_like(op, mask, x)]
