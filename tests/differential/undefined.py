"""Operands for which onnxruntime is no reference: the standard leaves the result open, or onnxruntime breaks it."""

import numpy as np
from onnx import helper

# The standard does not say how NaN orders, and onnxruntime's answer depends on where it stands in a vector.
_ORDERING = {"ArgMax", "ArgMin", "GlobalMaxPool", "Hardmax", "MaxPool", "ReduceMax", "ReduceMin", "TopK"}
_QUANTIZING = {"DynamicQuantizeLinear", "QuantizeLinear"}


def applies(node, values):
    """`values` has the node's inputs by name, and may have its results."""
    name, (x, *others) = node.op_type, [values.get(each) for each in node.input]
    attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    if name in _ORDERING | _QUANTIZING and np.isnan(x).any():
        return True
    # onnxruntime keeps float32 between nodes on float16, and so misses an overflow.
    if (result := values.get(node.output[0])) is not None and result.dtype == np.float16 and np.isinf(result).any():
        return True
    if name == "DynamicQuantizeLinear":
        return not np.isfinite(x).all() or not x.any()
    if name == "Cast" and x.dtype.kind == "f":
        return not _fits(x, helper.tensor_dtype_to_np_dtype(attributes["to"]))
    if name == "PRelu":  # onnxruntime broadcasts both ways.
        return others[0].ndim > x.ndim or any(a not in (1, b) for a, b in zip(others[0].shape[::-1], x.shape[::-1]))
    if name in ("ReduceMean", "GlobalAveragePool") and not x.size:
        return True
    if "kernel_shape" in attributes and not _window_fits(x, attributes):
        return True
    if name == "Resize":  # Nothing says whether a neighbour of weight 0 counts.
        return attributes["mode"] != b"nearest" and not np.isfinite(x).all()
    if name.startswith("Reduce") and name not in _ORDERING and x.dtype.kind in "iu":
        return name == "ReduceLogSumExp" or _may_overflow(name, x)
    if name in ("Div", "Mod") and x.dtype.kind != "f":
        return (others[0] == 0).any() or ((others[0] == -1).any() and (x == np.iinfo(x.dtype).min).any())
    return False


def _window_fits(x, attributes):
    """Where none does, the standard rounds the count of windows down, and onnxruntime towards zero."""
    if attributes.get("auto_pad", b"").startswith(b"SAME"):
        return True
    kernel = np.array(attributes["kernel_shape"])
    pads = np.reshape(attributes.get("pads", [0] * 2 * len(kernel)), (2, -1)).sum(0)
    return ((kernel - 1) * attributes.get("dilations", 1) < x.shape[2:] + pads).all()


def _may_overflow(name, x):
    """onnxruntime reduces integers in float64, and saturates. In ReduceLogSumExp it truncates each term."""
    sizes = np.abs(x.astype(np.float64))
    with np.errstate(over="ignore"):
        bound = np.maximum(sizes, 1).prod() if name == "ReduceProd" else (sizes**2).sum()
    return bound > min(np.iinfo(x.dtype).max, 2**53)


def _fits(x, dtype):
    if dtype.kind not in "iu":
        return True
    whole = np.trunc(x.astype(np.float64))
    return bool(((np.iinfo(dtype).min <= whole) & (whole < np.iinfo(dtype).max)).all())
