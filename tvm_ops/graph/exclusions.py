"""The parts of ONNX that are no arithmetic on tensors of numbers, and are refused by name."""

import onnx_ir as ir

from tvm_ops.ops.registry import full_name

_DOMAINS = {
    "ai.onnx.ml": "classical machine learning",
    "ai.onnx.preview.training": "training",
    "ai.onnx.training": "training",
}
_OPERATORS = {
    "ImageDecoder": "image decoding",
    "RegexFullMatch": "strings",
    "StringConcat": "strings",
    "StringNormalizer": "strings",
    "StringSplit": "strings",
    "TfIdfVectorizer": "text processing",
}
_CONTAINERS: dict[type, str] = {ir.SequenceType: "a sequence", ir.OptionalType: "an optional"}


def of_node(node: ir.Node) -> str | None:
    name = full_name(node.domain, node.op_type)
    if kind := _DOMAINS.get(node.domain) or _OPERATORS.get(name):
        return f"{kind} ({name})"
    values = [value for value in (*node.inputs, *node.outputs) if value is not None]
    if _makes_strings(node) or any(map(_holds_strings, values)):
        return f"strings ({name})"
    return None


def of_port(value: ir.Value, side: str) -> str | None:
    """`side` says whether the value is an input or an output of the model."""
    if value.type is not None and not isinstance(value.type, ir.TensorType):
        kind = _CONTAINERS.get(type(value.type), "a sparse tensor")
        return f"{kind} as the model's {side} {value.name!r}"
    return f"strings as the model's {side} {value.name!r}" if _holds_strings(value) else None


def _holds_strings(value: ir.Value) -> bool:
    return (value if value.const_value is None else value.const_value).dtype == ir.DataType.STRING


def _makes_strings(node: ir.Node) -> bool:
    if node.domain:
        return False
    if node.op_type == "Cast":
        return "to" in node.attributes and node.attributes["to"].value == ir.DataType.STRING
    return node.op_type == "Constant" and any(
        name.startswith("value_string") or getattr(attribute.value, "dtype", None) == ir.DataType.STRING
        for name, attribute in node.attributes.items()
    )
