"""Refusing the attributes that no operator could make sense of, as a damaged file has them."""

import inspect
import re

import onnx_ir as ir

from tvm_ops.errors import Error
from tvm_ops.graph import load, support
from tvm_ops.ops.registry import DIALECT


def require_attributes(node: ir.Node) -> None:
    """A user's operator gets what the file holds, which may be bytes."""
    operator = support.operator_of(node)
    is_ours = operator is None or operator.is_built_in
    for name, attribute in node.attributes.items():
        owner = f"the attribute {name!r}"
        if attribute.value is None:
            raise Error(f"{owner} has no value")
        if attribute.type == ir.AttributeType.TENSOR and (is_ours or attribute.value.dtype != ir.DataType.STRING):
            load.tensor_info(attribute.value, owner)
            load.elements(attribute.value, owner)
        if is_ours and isinstance(attribute.value, bytes):
            raise Error(f"{owner} is not text in UTF-8")
        has_own_types = is_ours and node.domain != DIALECT and support.schema_of(node) is None
        if has_own_types and operator and attribute.type != _type_of(operator.attributes.get(name), attribute.type):
            raise Error(f"{owner} is of the wrong type, {attribute.type.name.lower()}")


def _type_of(parameter: inspect.Parameter | None, otherwise: ir.AttributeType) -> ir.AttributeType:
    """Where ONNX has no schema, the function's annotation says it."""
    found = parameter and re.search(r"(\[)?\b(int|float|str)\b", str(parameter.annotation))
    return ir.AttributeType[found[2].replace("str", "string").upper() + "S" * bool(found[1])] if found else otherwise
