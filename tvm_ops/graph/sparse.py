"""Sparse constants and initializers, which are made dense as the model is loaded."""

import math
from collections.abc import Iterator

import numpy as np
import onnx
from onnx import numpy_helper

from tvm_ops.errors import Error
from tvm_ops.graph.limits import MOST_SPARSE_BYTES


def densified(model: onnx.ModelProto) -> onnx.ModelProto:
    """The model itself if nothing in it is sparse, and else a copy."""
    if not (tensors := [tensor for scope in _scopes(model) for tensor in _sparse_tensors(scope)]):
        return model
    if (size := sum(map(_dense_bytes, tensors))) >= MOST_SPARSE_BYTES:
        raise Error(
            f"the model's sparse tensors take {size:,} bytes when dense, and must take under {MOST_SPARSE_BYTES:,}; "
            "store them dense, as external data"
        )
    dense = onnx.ModelProto()
    dense.CopyFrom(model)
    for scope in _scopes(dense):
        if isinstance(scope, onnx.GraphProto):
            scope.initializer.extend(map(_dense, scope.sparse_initializer))
            scope.ClearField("sparse_initializer")
        for attribute in _sparse_values(scope):
            attribute.CopyFrom(onnx.helper.make_attribute("value", _dense(attribute.sparse_tensor)))
    return dense


def _scopes(model: onnx.ModelProto) -> Iterator[onnx.GraphProto | onnx.FunctionProto]:
    pending: list[onnx.GraphProto | onnx.FunctionProto] = [model.graph, *model.functions]
    while pending:
        yield (scope := pending.pop())
        pending += [each.g for node in scope.node for each in node.attribute if each.HasField("g")]


def _sparse_values(scope: onnx.GraphProto | onnx.FunctionProto) -> list[onnx.AttributeProto]:
    constants = (node for node in scope.node if node.op_type == "Constant")
    return [each for node in constants for each in node.attribute if each.HasField("sparse_tensor")]


def _sparse_tensors(scope: onnx.GraphProto | onnx.FunctionProto) -> list[onnx.SparseTensorProto]:
    return [*(each.sparse_tensor for each in _sparse_values(scope)), *getattr(scope, "sparse_initializer", ())]


def _dense_bytes(sparse: onnx.SparseTensorProto) -> int:
    if (code := sparse.values.data_type) not in onnx.helper.get_all_tensor_dtypes():
        raise Error(f"the sparse tensor {sparse.values.name!r} is not valid: it has no element type")
    return abs(math.prod(sparse.dims)) * onnx.helper.tensor_dtype_to_np_dtype(code).itemsize


def _dense(sparse: onnx.SparseTensorProto) -> onnx.TensorProto:
    owner = f"the sparse tensor {sparse.values.name!r}"
    if any(map(onnx.external_data_helper.uses_external_data, (sparse.values, sparse.indices))):
        raise Error(f"{owner} has external data, which is not supported; store it in the model")
    try:
        elements = numpy_helper.to_array(sparse.values)
        dense = np.zeros(tuple(sparse.dims), elements.dtype)
        if elements.size:
            indices = numpy_helper.to_array(sparse.indices)
            dense[np.unravel_index(indices, dense.shape) if indices.ndim == 1 else tuple(indices.T)] = elements
    except (ValueError, TypeError, IndexError, MemoryError) as error:
        raise Error(f"{owner} is not valid: {error}") from error
    return numpy_helper.from_array(dense, sparse.values.name)
