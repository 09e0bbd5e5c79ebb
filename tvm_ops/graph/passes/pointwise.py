"""A pointwise convolution mixes channels, and resizing or averaging mixes pixels. So either may go first.

Both orders add up the same terms, and so agree on where the result is infinite or NaN.
"""

import itertools

import onnx_ir as ir

from tvm_ops.expr import dims
from tvm_ops.graph import values
from tvm_ops.graph.rewrite import Rule, argument, made_by, made_only_for_us, name_of, repeated
from tvm_ops.graph.values import Builder
from tvm_ops.ops.registry import DIALECT
from tvm_ops.ops.resize_axes import CROP

# With fewer, the multiplications that are saved cost less than one more pass over the result.
_FEWEST_CHANNELS = 32


def pool_first(node: ir.Node, op: Builder) -> ir.Value | None:
    """A pooling that shrinks the image leaves the convolution fewer pixels."""
    conv = made_only_for_us(values.operand(node, 0), "Conv") if name_of(node) == "AveragePool" else None
    if conv is None or not _is_pointwise(conv) or max(argument(node, "strides") or [1]) == 1:
        return None
    if made_by(conv.inputs[0], f"{DIALECT}.Dequantize"):
        return None  # It is about to run in integers.
    # Padding that counts would take a share of the bias.
    has_padding = any(argument(node, "pads") or ()) or argument(node, "auto_pad").startswith("SAME")
    if _channels(node.outputs[0]) < _FEWEST_CHANNELS or (has_padding and argument(node, "count_include_pad")):
        return None
    return op("Conv", _mixed(op, node, values.operands(conv)[0]), *conv.inputs[1:])


def convolve_first(node: ir.Node, op: Builder) -> ir.Value | None:
    """Channels that have been upsampled are convolved while they are small, also if a Concat has joined others."""
    if not _is_pointwise(node):
        return None
    x, weights, bias = values.operands(node)[0], node.inputs[1], values.operand(node, 2)
    if x.is_graph_output() or values.is_widely_used(x) or not all(map(_is_pointwise, x.consumers())):
        return None
    concat, rank = made_by(x, "Concat"), values.info(x).rank
    parts = values.operands(concat) if concat and argument(concat, "axis") % rank == 1 else [x]
    filters = sum(_channels(user.outputs[0]) for user in x.consumers())
    mixers = [_better_after(part, filters) if part is x or len(part.uses()) == 1 else None for part in parts]
    if not any(mixers) or not dims.is_static(*(values.info(part).shape[1] for part in parts)):
        return None
    bounds = itertools.pairwise(itertools.accumulate(map(_channels, parts), initial=0))
    shares = [op("Slice", weights, [start], [end], [1]) for start, end in bounds]
    terms = [_mixed(op, mixer, op("Conv", mixer.inputs[0], share)) for mixer, share in zip(mixers, shares) if mixer]
    if others := [(part, share) for part, share, mixer in zip(parts, shares, mixers) if not mixer]:
        joined = (each[0] if len(each) == 1 else op("Concat", *each, axis=1) for each in zip(*others))
        terms.append(op("Conv", *joined, bias))
    elif bias is not None:
        terms.append(op("Reshape", bias, [-1, *[1] * (rank - 2)]))
    total, *rest = terms
    for term in rest:
        total = op("Add", total, term)
    return total


def _is_pointwise(node: ir.Node) -> bool:
    if name_of(node) != "Conv" or not all(map(values.is_constant, values.operands(node)[1:])):
        return False
    weights = values.info(node.inputs[1])
    is_plain = {*weights.shape[2:], *(argument(node, "strides") or ()), argument(node, "group")} == {1}
    return is_plain and weights.dtype == "float32" and not any(argument(node, "pads") or ())


def _channels(image: ir.Value) -> int:
    return dims.estimate(values.info(image).shape[1])


def _better_after(part: ir.Value, filters: int) -> ir.Node | None:
    """The node that mixes a part's pixels, if it had better follow convolutions with so many filters in all."""
    mixer = None if part.is_graph_output() else made_by(part, "AveragePool", "Resize")
    if mixer is None or _channels(part) < _FEWEST_CHANNELS:
        return None
    if name_of(mixer) == "AveragePool":
        return mixer if max(argument(mixer, "strides") or [1]) == 1 and 2 * filters <= _channels(part) else None
    growth = dims.estimate(values.info(part).size) / max(dims.estimate(values.info(mixer.inputs[0]).size), 1)
    return mixer if growth >= 2 and _resizes_pixels_alone(mixer) else None


def _resizes_pixels_alone(resize: ir.Node) -> bool:
    attributes, sizes = values.attributes(resize), values.operand(resize, 3)
    if "axes" in attributes or attributes.get("keep_aspect_ratio_policy", "stretch") != "stretch":
        return False
    if attributes.get("coordinate_transformation_mode") == CROP:
        return False
    if sizes is not None and argument(resize, "sizes"):
        return dims.same(argument(resize, "sizes")[1], values.info(resize.inputs[0]).shape[1])
    scales = values.operands(resize)[-1]
    return values.is_constant(scales) and values.constant(scales).ravel()[1:2].tolist() == [1]


def _mixed(op: Builder, mixer: ir.Node, x: ir.Value) -> ir.Value:
    """What a pooling or a Resize makes of another image, with other channels."""
    others: list[object] = [*mixer.inputs[1:]]
    if values.operand(mixer, 3) is not None and (sizes := argument(mixer, "sizes")):
        others[2] = [sizes[0], values.info(x).shape[1], *sizes[2:]]
    return repeated(op, mixer, [x, *others])


RULES: list[Rule] = [pool_first, convolve_first]
