"""Telling rounding from faults.

Two engines that are both right round differently. A sum that cancels magnifies that, and a value beside a tie turns
it into a whole step. So onnxruntime runs the model many times with noise of the size of rounding errors at each node
that rounds. An element is explained if it lies within the range of those runs: a narrow one where the model is well
conditioned, and a single value where nothing rounds.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import onnx_ir as ir

from tvm_ops.cli import parts
from tvm_ops.errors import Error
from tvm_ops.runtime.model import Array

# The largest relative noise. That of float32 is 32 ulp, enough for the errors of some thousand additions.
NOISE = {
    "tensor(float)": (ir.DataType.FLOAT, 2.0**-18),
    "tensor(double)": (ir.DataType.DOUBLE, 2.0**-44),
    "tensor(float16)": (ir.DataType.FLOAT16, 2.0**-8),
    "tensor(bfloat16)": (ir.DataType.BFLOAT16, 2.0**-5),
}
# Each run takes this many random numbers as an input. It is a prime, so that no axis is in step with it.
_DRAWS, _DRAWS_NAME = 4099, "rounding noise"


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Floats that jump as their operand crosses a threshold.
STEPS = _names("Ceil Floor Hardmax Round Sign")
_EXACT = STEPS | _names(
    """Abs Clip Compress Concat Constant ConstantOfShape DepthToSpace Expand Flatten Gather GatherElements GatherND
    GlobalMaxPool Identity Max MaxPool Min Neg Pad ReduceMax ReduceMin Relu Reshape Slice SpaceToDepth Split Squeeze
    Tile TopK Transpose Trilu Unsqueeze Where"""
)
# These add terms that may cancel, or round inside, so their error is that of noise on their operands.
_SUMS = _names(
    """Add Attention AveragePool BatchNormalization Conv ConvTranspose CumSum DynamicQuantizeLinear Einsum Gemm
    GlobalAveragePool GroupNormalization InstanceNormalization LayerNormalization LogSoftmax MatMul Mean QGemm
    QLinearAdd QLinearAveragePool QLinearConcat QLinearConv QLinearGlobalAveragePool QLinearMatMul QLinearMul
    ReduceLogSum ReduceMean ReduceSum Softmax Sub Sum"""
)
# By default these compute in float32, even on float64.
_STASHING = _names("GroupNormalization LayerNormalization RMSNormalization")
# Winograd's transforms and interpolation mix neighbours, so the error is relative to the largest of those.
_MIXING = {"Conv": 4.0, "Resize": 1.0}
# onnxruntime's error in these is relative to 1, however small the result.
_CURVES = _names(
    """Celu Cos Elu Erf Gelu HardSigmoid HardSwish LogSoftmax Mish ReduceLogSumExp Selu Sigmoid Sin Softplus
    Swish Tanh"""
)


def unexplained(
    model: ir.Model, feeds: Mapping[str, Array], ours: Mapping[str, Array], runs: int, narrow: bool = False
) -> dict[str, Array]:
    """For each of `ours` that has elements which rounding does not explain, a mask of those. It alters the model.

    With `narrow`, float32 is taken to be only as exact as float16.
    """
    spreads = {name: _Spread(array) for name, array in ours.items()}
    for results in _results(model, feeds, runs, narrow):
        for value, result in zip(model.graph.outputs, results):
            if value.name in spreads and spreads[value.name].add(result):
                del spreads[value.name]
        if not spreads:
            break
    return {name: spread.outside for name, spread in spreads.items()}


def _results(model: ir.Model, feeds: Mapping[str, Array], runs: int, narrow: bool) -> Iterator[list[Array]]:
    yield parts.engine(model)(feeds)
    _Noise(model, narrow).add()
    noisy, rng = parts.engine(model), np.random.default_rng(0)
    for run in range(runs):
        # Some runs move all elements alike. Independent noise would only ever raise the maximum of many equal ones.
        draws = rng.uniform(-1, 1, _DRAWS) if run % 4 else np.full(_DRAWS, rng.uniform(-1, 1))
        try:
            yield noisy({**feeds, _DRAWS_NAME: draws})
        except Error:
            continue  # The noise has changed a size or an index.


class _Spread:
    """Where our elements stand among the results so far."""

    def __init__(self, ours: Array) -> None:
        self._ours = ours
        self._seen = np.zeros((6, *ours.shape), bool)

    def add(self, theirs: Array) -> bool:
        """Take in one more, and return whether all elements are now explained."""
        if (theirs.shape, theirs.dtype) != (self._ours.shape, self._ours.dtype):
            return False
        is_number = theirs == theirs
        self._seen |= [
            theirs <= self._ours,
            theirs >= self._ours,
            is_number,
            ~is_number,
            theirs == np.inf,
            theirs == -np.inf,
        ]
        return not self.outside.any()

    @property
    def outside(self) -> Array:
        below, above, number, nan, highest, lowest = self._seen
        # An element that is NaN in some runs only, or either infinity, is at a singularity and could be anything.
        is_singular = (number & nan) | (highest & lowest)
        return np.asarray(~((below & above) | (nan & (self._ours != self._ours)) | is_singular))


class _Noise:
    """Adds the nodes that apply noise. They compute in float64, in which onnxruntime has all that they need."""

    def __init__(self, model: ir.Model, narrow: bool) -> None:
        self._graph, self._nodes = model.graph, list[ir.Node]()
        self._types = parts.types(model)
        self._starts = np.random.default_rng(0)
        self._draws = ir.val(_DRAWS_NAME, ir.DataType.DOUBLE, [_DRAWS])
        self._least = NOISE["tensor(float16)"][1] if narrow else 0.0

    def add(self) -> None:
        self._graph.inputs.append(self._draws)
        for node in list(self._graph):
            for position, value in enumerate(node.inputs if node.op_type in _SUMS else ()):
                if value is not None and self._noise_of(value):
                    node.replace_input_with(position, self._noisy(value, None))
            self._graph.insert_before(node, self._taken())
            for value in filter(self._noise_of, node.outputs):
                users, noisy = list(value.uses()), self._noisy(value, node.op_type)
                for user, position in users:
                    user.replace_input_with(position, noisy)
                self._graph.insert_after(node, self._taken())
                self._graph.outputs[:] = [noisy if each is value else each for each in self._graph.outputs]
                noisy.name, value.name = value.name, noisy.name
                self._types[value.name or ""] = self._types[noisy.name or ""]

    def _taken(self) -> list[ir.Node]:
        nodes, self._nodes = self._nodes, []
        return nodes

    def _noise_of(self, value: ir.Value) -> tuple[ir.DataType, float] | None:
        if value.const_value is not None:
            return next((each for each in NOISE.values() if each[0] == value.const_value.dtype), None)
        return NOISE.get(self._types.get(value.name or "", ""))

    def _noisy(self, value: ir.Value, producer: str | None) -> ir.Value:
        op, number, found = self._op, self._number, self._noise_of(value)
        assert found is not None
        dtype, size = found[0], 0.0 if producer in _EXACT else max(found[1], self._least)
        size = max(size, NOISE["tensor(float)"][1]) if producer in _STASHING else size
        x = op("Cast", value, to=ir.DataType.DOUBLE)
        factor = op("Add", number(1.0), op("Mul", drawn := self._drawn(x), number(size)))
        # The standard seldom says which of the two zeros a node gives.
        noisy = op("Mul", x, op("Where", op("Cast", x, to=ir.DataType.BOOL), factor, op("Sign", drawn)))
        if producer in _CURVES:
            noisy = op("Add", noisy, op("Mul", self._drawn(x), number(size / 4)))
        if producer == "Softmax":  # One engine or the other takes what is below the least normal float as 0.
            noisy = op("Add", noisy, op("Mul", self._drawn(x), number(2.0**-120)))
        if producer in _MIXING:
            sizes = op("Where", op("Less", op("Abs", x), number(np.inf)), op("Abs", x), number(0.0))
            share = number(_MIXING[producer] * size if dtype == ir.DataType.FLOAT else size)
            noisy = op("Add", noisy, op("Mul", self._drawn(x), op("Mul", op("ReduceMax", sizes, keepdims=0), share)))
        return op("Cast", noisy, to=dtype)

    def _drawn(self, like: ir.Value) -> ir.Value:
        """A stretch of the repeated draws, in that shape. onnxruntime lacks the random operators of newer opsets."""
        op, number = self._op, self._number
        start = number([self._starts.integers(_DRAWS)])
        # Reshape takes a 0 for its operand's own size, so an empty axis is drawn as one of 1, which broadcasts to it.
        shape = op("Where", op("Cast", shape := op("Shape", like), to=ir.DataType.BOOL), shape, number([1]))
        end = op("Add", start, op("ReduceProd", shape))
        repeated = op("Tile", self._draws, op("Add", op("Div", end, number([_DRAWS])), number([1])))
        return op("Reshape", op("Slice", repeated, start, end), shape)

    def _number(self, number: object) -> ir.Value:
        return self._op("Constant", value=ir.tensor(np.array(number)))

    def _op(self, name: str, *inputs: ir.Value, **attributes: Any) -> ir.Value:
        result = ir.Value(name=f"rounding noise {len(self._types)}")
        self._types[result.name or ""] = ""
        self._nodes.append(ir.node(name, inputs, attributes, outputs=[result]))
        return result
