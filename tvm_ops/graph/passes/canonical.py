"""One spelling for each computation, so that later passes and the strategy table meet fewer forms."""

import onnx_ir as ir

from tvm_ops.expr import dims, dtypes
from tvm_ops.graph import values
from tvm_ops.graph.building import cast_to, number_like
from tvm_ops.graph.rewrite import Rule, argument, name_of, same_shape, scalar_beside
from tvm_ops.graph.values import Builder
from tvm_ops.ops.registry import DIALECT


def _computes_in_its_own_type(node: ir.Node) -> bool:
    """Splitting a node on a narrow type would round between the parts."""
    return values.info(node.inputs[0]).dtype in ("float32", "float64")


def drop_no_ops(node: ir.Node, op: Builder) -> ir.Value | None:
    if name_of(node) not in ("Identity", "Cast", "Reshape", "Expand", "Flatten", "Squeeze", "Tile"):
        return None
    x, result = values.operands(node)[0], node.outputs[0]
    return x if values.info(x).dtype == values.info(result).dtype and same_shape(x, result) else None


def drop_whole_ranges(node: ir.Node, op: Builder) -> ir.Value | None:
    """Exporters leave these where a model pads to whole windows and crops again."""
    if name_of(node) not in ("Concat", "Pad", "Slice") or not same_shape(node.inputs[0], node.outputs[0]):
        return None
    if name_of(node) == "Pad":
        is_whole = all(dims.is_constant(pad, 0) for pad in argument(node, "pads"))
    elif name_of(node) == "Slice":
        is_whole = all(dims.is_constant(step, 1) for step in argument(node, "steps") or ())
    else:
        is_whole = len(node.inputs) == 1
    return node.inputs[0] if is_whole else None


def cast_like_to_cast(node: ir.Node, op: Builder) -> ir.Value | None:
    if name_of(node) != "CastLike":
        return None
    x, dtype = node.inputs[0], values.info(node.outputs[0]).dtype
    if dtype.endswith("fnuz"):
        return None  # What becomes of infinity there depends on the node's opset.
    return x if values.info(x).dtype == dtype else op("Cast", x, to=dtypes.onnx_code(dtype), **values.attributes(node))


def gather_one_as_view(node: ir.Node, op: Builder) -> ir.Value | None:
    if name_of(node) != "Gather":
        return None
    x, index = values.operands(node)
    if values.info(index).rank or not (values.is_constant(index) or values.numbers(index)):
        return None
    return op(f"{DIALECT}.Pick", x, index, axis=argument(node, "axis"))


def small_powers(node: ir.Node, op: Builder) -> ir.Value | None:
    if name_of(node) != "Pow":
        return None
    x, exponent = values.operands(node)
    match scalar_beside(x, exponent):
        case 1:
            return x
        case 2:
            return op("Mul", x, x)
        case 3 if _computes_in_its_own_type(node):
            return op("Mul", op("Mul", x, x), x)
    return None


def gemm_to_matmul(node: ir.Node, op: Builder) -> ir.Value | None:
    return gemm_in_steps(node, op, "MatMul") if name_of(node) == "Gemm" and _computes_in_its_own_type(node) else None


def gemm_in_steps(node: ir.Node, op: Builder, matmul: str) -> ir.Value:
    """A Gemm as the operator `matmul`, and steps in the type of its result."""

    def scaled(value: ir.Value, factor: float) -> ir.Value:
        return value if factor == 1 else op("Mul", value, number_like(factor, value))

    def swapped(x: ir.Value | None) -> ir.Value:
        axes = list(range(values.info(x).rank))
        return op("Transpose", x, perm=axes[:-2] + axes[-2:][::-1])

    a, b = (swapped(x) if argument(node, flag) else x for x, flag in zip(node.inputs, ("transA", "transB")))
    product, c = scaled(op(matmul, a, b), argument(node, "alpha")), values.operand(node, 2)
    if c is None or argument(node, "beta") == 0:
        return product
    return op("Add", product, scaled(cast_to(op, c, values.info(product).dtype), argument(node, "beta")))


def global_pools_to_reductions(node: ir.Node, op: Builder) -> ir.Value | None:
    reduction = {"GlobalAveragePool": "ReduceMean", "GlobalMaxPool": "ReduceMax"}.get(name_of(node))
    if reduction is None:
        return None
    return op(reduction, node.inputs[0], [*range(2, values.info(node.inputs[0]).rank)], noop_with_empty_axes=1)


def _per_channel(op: Builder, vector: ir.Value | None, x: ir.Value) -> ir.Value:
    return op("Reshape", vector, [-1, *[1] * (values.info(x).rank - 2)])


def batch_norm_to_affine(node: ir.Node, op: Builder) -> ir.Value | None:
    """With constant statistics, all but one Mul and one Add folds away."""
    if name_of(node) != "BatchNormalization" or not _computes_in_its_own_type(node):
        return None
    if argument(node, "training_mode") or not argument(node, "spatial"):
        return None
    x, scale, bias, mean, variance = values.operands(node)
    if any(values.info(each).dtype != values.info(x).dtype for each in node.inputs):
        return None
    factor = op("Div", scale, op("Sqrt", op("Add", variance, number_like(argument(node, "epsilon"), x))))
    shift = op("Sub", bias, op("Mul", mean, factor))
    return op("Add", op("Mul", x, _per_channel(op, factor, x)), _per_channel(op, shift, x))


def instance_norm_to_standardize(node: ir.Node, op: Builder) -> ir.Value | None:
    if name_of(node) != "InstanceNormalization" or not _computes_in_its_own_type(node):
        return None
    x, scale, bias = values.operands(node)
    axes = list(range(2, values.info(x).rank))
    normalized = op(f"{DIALECT}.Standardize", x, axes=axes, epsilon=argument(node, "epsilon"))
    return op("Add", op("Mul", normalized, _per_channel(op, scale, x)), _per_channel(op, bias, x))


RULES: list[Rule] = [
    drop_no_ops,
    drop_whole_ranges,
    cast_like_to_cast,
    gather_one_as_view,
    small_powers,
    gemm_to_matmul,
    global_pools_to_reductions,
    batch_norm_to_affine,
    instance_norm_to_standardize,
]
