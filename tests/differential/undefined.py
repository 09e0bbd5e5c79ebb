"""Operands for which onnxruntime is no reference: the standard leaves the result open, or onnxruntime breaks it."""

import math

import numpy as np
from onnx import helper

_RULES = []


def applies(node, values):
    """`values` has the node's inputs by name, and may have its results."""
    # onnxruntime keeps float32 between nodes on float16, and so misses an overflow.
    if (result := values.get(node.output[0])) is not None and result.dtype == np.float16 and np.isinf(result).any():
        return True
    operands = [values.get(name) for name in node.input]
    attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    with np.errstate(all="ignore"):
        return any(rule(*operands, **attributes) for names, rule in _RULES if node.op_type in names)


def _rule(names):
    return lambda rule: _RULES.append((names.split(), rule))


@_rule("ArgMax ArgMin GlobalMaxPool Hardmax MaxPool QuantizeLinear ReduceMax ReduceMin TopK")
def _nan_has_no_order(x, *_, **__):
    return np.isnan(x).any()


@_rule("MaxPool")
def _onnxruntime_starts_from_the_lowest_finite_number(x, **_):
    return np.isneginf(x).any()


@_rule("Sign")
def _nan_has_no_sign(x):
    return np.isnan(x).any()


@_rule("DynamicQuantizeLinear")
def _no_scale_fits(x):
    return not np.isfinite(x).all() or not x.any()


@_rule("GlobalAveragePool InstanceNormalization ReduceMean")
def _nothing_has_no_mean(x, *_, **__):
    return not x.size


@_rule("Resize")
def _a_neighbour_of_weight_zero_may_count(x, *_, mode, **__):
    return mode != b"nearest" and not np.isfinite(x).all()


@_rule("Cast")
def _out_of_range(x, *, to):
    if x.dtype.kind != "f" or (dtype := helper.tensor_dtype_to_np_dtype(to)).kind not in "iu":
        return False
    whole = np.trunc(x.astype(np.float64))
    return not ((np.iinfo(dtype).min <= whole) & (whole < np.iinfo(dtype).max)).all()


@_rule("Div Mod")
def _no_integer_quotient(a, b, **_):
    return a.dtype.kind != "f" and ((b == 0).any() or ((b == -1).any() and (a == np.iinfo(a.dtype).min).any()))


@_rule("Cast Equal")
def _all_but_equal(a, b=0, *, to=helper.TensorProto.BOOL):
    """Other roundings could make them equal, which noise never does."""
    if a.dtype.kind != "f" or to != helper.TensorProto.BOOL:
        return False
    distance = np.abs(a - b)
    return ((distance > 0) & (distance < 16 * np.finfo(a.dtype).eps * np.abs(a[np.isfinite(a)]).max(initial=0))).any()


@_rule("PRelu")
def _the_slope_is_larger(x, slope):
    return slope.ndim > x.ndim or any(a not in (1, b) for a, b in zip(slope.shape[::-1], x.shape[::-1]))


@_rule("Concat")
def _an_empty_part_has_other_sizes(*parts, axis):
    return len({tuple(np.delete(part.shape, axis)) for part in parts}) > 1


@_rule("Einsum")
def _a_letter_has_two_sizes(*operands, equation):
    terms = equation.split(b"->")[0].split(b",")
    pairs = {pair for term, operand in zip(terms, operands) for pair in zip(term, operand.shape)}
    return len(pairs) > len(dict(pairs))


@_rule("AveragePool Conv ConvInteger MaxPool QLinearConv")
def _no_window_fits(x, *_, kernel_shape=(), pads=None, dilations=1, auto_pad=b"", **__):
    """The standard rounds the count of windows down, and onnxruntime towards zero."""
    if not kernel_shape or auto_pad.startswith(b"SAME"):
        return False
    border = np.reshape(pads or [0, 0], (2, -1)).sum(0)
    return ((np.array(kernel_shape) - 1) * dilations >= x.shape[2:] + border).any()


@_rule("AveragePool")
def _an_overhang_may_count(x, *, ceil_mode=0, count_include_pad=0, dilations=(1,), **_):
    return ceil_mode and count_include_pad and max(dilations) > 1


@_rule("Einsum ReduceL1 ReduceL2 ReduceMean ReduceSum ReduceSumSquare")
def _onnxruntime_sums_integers_as_floats(x, other=None, *, equation=None, **_):
    sizes = [np.abs(each.astype(np.float64)) for each in (x, other if equation else x)]
    bound = sizes[0].sum() * sizes[1].sum() if equation else (sizes[0] ** 2).sum()
    return x.dtype.kind in "iu" and bound > min(np.iinfo(x.dtype).max, 2**53)


@_rule("ReduceProd")
def _onnxruntime_multiplies_integers_as_floats(x, *_, **__):
    return x.dtype.kind in "iu" and math.prod(abs(int(n)) or 1 for n in x.flat) > min(np.iinfo(x.dtype).max, 2**53)


@_rule("ReduceLogSumExp")
def _onnxruntime_truncates_each_term(x, *_, **__):
    return x.dtype.kind in "iu"


@_rule("InstanceNormalization")
def _onnxruntime_scales_before_it_subtracts_the_mean(x, scale, *_, epsilon=1e-5):
    rows = x.reshape(*x.shape[:2], math.prod(x.shape[2:])).astype(np.float64)
    return np.isinf(scale).any() or (x.size and (np.abs(rows.mean(2)) > 16 * np.sqrt(rows.var(2) + epsilon)).any())


@_rule("LogSoftmax")
def _onnxruntime_keeps_nan_from_the_rest_of_a_row(x, **_):
    """In float64 only. The standard's function body makes the whole row NaN."""
    return x.dtype == np.float64 and not (x < np.inf).all()
