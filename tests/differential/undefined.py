"""Operands for which onnxruntime is no reference: the standard leaves the result open, or onnxruntime breaks it."""

import numpy as np
from onnx import helper

# The standard does not say how NaN orders, and onnxruntime's answer depends on where it stands in a vector.
_ORDERING = {"ArgMax", "ArgMin", "GlobalMaxPool", "Hardmax", "MaxPool", "ReduceMax", "ReduceMin", "TopK"}
_QUANTIZING = {"DynamicQuantizeLinear", "QuantizeLinear"}


def applies(node, values):
    """`values` has the node's inputs, by name."""
    name, (x, *others) = node.op_type, [values.get(each) for each in node.input]
    attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    if name in _ORDERING | _QUANTIZING and np.isnan(x).any():
        return True
    if name == "DynamicQuantizeLinear":
        return not np.isfinite(x).all() or not x.any()
    if name == "Cast" and x.dtype.kind == "f":
        return not _fits(x, helper.tensor_dtype_to_np_dtype(attributes["to"]))
    if name in ("Div", "Mod") and x.dtype.kind != "f":
        return (others[0] == 0).any() or ((others[0] == -1).any() and (x == np.iinfo(x.dtype).min).any())
    return False


def _fits(x, dtype):
    if dtype.kind not in "iu":
        return True
    whole = np.trunc(x.astype(np.float64))
    return bool(((np.iinfo(dtype).min <= whole) & (whole < np.iinfo(dtype).max)).all())
