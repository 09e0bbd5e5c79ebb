"""A graph that grows a node at a time. onnxruntime runs each node at once, which gives its shapes and validates it."""

import math
import re
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tests.differential import undefined
from tests.differential.nesting import nested
from tvm_ops import Error
from tvm_ops.cli import reference

# Around the vector widths and tile heights. Small ones are likelier, so that shapes often happen to fit.
SIZES = [1, 1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 9, 12, 16, 17, 24, 33]
MOST_ELEMENTS = 40_000


class Unfit(Exception):
    """This step does not apply to these values."""


def require(condition):
    if not condition:
        raise Unfit


@dataclass(frozen=True, eq=False)
class Value:
    name: str
    array: np.ndarray

    def __getattr__(self, name):
        return getattr(self.array, name)


@dataclass(frozen=True)
class Case:
    model: onnx.ModelProto
    feeds: dict
    nested: frozenset = frozenset()  # The results of the last nodes, if we compile those as the body of a node.
    is_loop: bool = False

    def __str__(self):
        """The model as text, without its larger constants' elements."""
        return re.sub(r"\{[^{}\n]{80,}\}", "{...}", onnx.printer.to_text(nested(self)[0]))


def port(name, array, shape=None):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), shape or array.shape)


def model_of(nodes, inputs, outputs, constants, opset):
    graph = helper.make_graph(nodes, "random", inputs, [onnx.ValueInfoProto(name=name) for name in outputs], constants)
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", opset)])


def code_of(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class Draft:
    def __init__(self, rng, opset):
        self.rng, self.opset = rng, opset
        self.nodes, self.inputs, self.constants, self.results = [], [], [], []
        self._count = 0

    def attempt(self, step, *arguments):
        """The step's result, or None and no trace of it if it does not fit."""
        lists = self.nodes, self.inputs, self.constants, self.results
        lengths = [len(each) for each in lists]
        try:
            return step(self, *arguments)
        except Unfit:
            for each, length in zip(lists, lengths):
                del each[length:]
            return None

    def chance(self, probability):
        return self.rng.random() < probability

    def choice(self, *options):
        return options[self.rng.integers(len(options))]

    def near(self, right, *wrong):
        """What a rewrite looks for, or now and then a near miss."""
        return self.choice(*wrong) if self.chance(0.1) else right

    def between(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def size(self, most=33):
        return self.choice(*(size for size in SIZES if size <= most))

    def axis(self, x):
        require(x.ndim)
        return self.between(-x.ndim, x.ndim - 1)

    def axes(self, x):
        require(x.ndim)
        chosen = self.rng.permutation(x.ndim)[: self.choice(1, 1, self.between(1, x.ndim))]
        return [int(axis) - self.choice(0, x.ndim) for axis in chosen]

    def broadcasting(self, shape):
        """A shape that broadcasts to this one."""
        kept = self.choice(1, 1, 0.5, 0.5, 0)
        return [size if self.chance(kept) else 1 for size in shape][self.choice(0, 0, self.between(0, len(shape))) :]

    def array(self, shape, dtype):
        dtype = np.dtype(dtype)
        require(math.prod(shape) <= MOST_ELEMENTS)
        if dtype.kind == "f":
            numbers = self.rng.standard_normal(shape) * self.choice(1, 1, 1, 0.2, 4)
            # Halves make exact ties, zeros and equal elements.
            return np.array(np.round(2 * numbers) / 2 if self.chance(0.2) else numbers, dtype)
        if dtype.kind == "b":
            return np.array(self.rng.random(shape) < self.choice(0.5, 0.8))
        limits = np.iinfo(dtype)
        low, high = (limits.min, limits.max) if dtype.itemsize == 1 or self.chance(0.15) else (max(limits.min, -9), 9)
        return np.array(self.rng.integers(low, high, shape, dtype, endpoint=True))

    def input(self, array):
        self.inputs.append(self._named("x", array))
        return self.inputs[-1]

    def constant(self, array):
        self.constants.append(self._named("w", array))
        return self.constants[-1]

    def given(self, array, at_run_time=0.25):
        return self.input(array) if self.chance(at_run_time) else self.constant(array)

    def operand(self, shape, dtype):
        """A value of the graph if one fits, or else a new input or constant."""
        fitting = [x for x in (*self.inputs, *self.results) if x.shape == tuple(shape) and x.dtype == dtype]
        return self.choice(*fitting) if fitting and self.chance(0.6) else self.given(self.array(shape, dtype), 0.4)

    def number(self, number, like):
        return self.constant(np.full([1] * self.choice(0, 0, 0, 0, 1, self.near(0, like.ndim + 1)), number, like.dtype))

    def either(self, name, a, b):
        return self.op(name, *self.choice((a, b), (b, a)))

    def op(self, name, /, *inputs, outputs=1, **arguments):
        """Arrays become constants. A keyword is an input or an attribute, whichever the opset makes it."""
        require(onnx.defs.has(name, self.opset))
        formals = [formal.name for formal in onnx.defs.get_schema(name, self.opset).inputs]
        arguments = {key: value for key, value in arguments.items() if value is not None}
        operands = dict(enumerate(inputs)) | {formals.index(k): arguments.pop(k) for k in formals if k in arguments}
        operands = [self._as_value(operands.get(position)) for position in range(max(operands) + 1)]
        require(not any(isinstance(value, Value) or np.size(value) == 0 for value in arguments.values()))
        attributes = {key: np.asarray(value).tolist() for key, value in arguments.items()}
        names = [f"v{self._count}_{index}".removesuffix("_0") for index in range(outputs)]
        self._count += 1
        node = helper.make_node(name, [each.name if each else "" for each in operands], names, **attributes)
        results = [Value(*each) for each in zip(names, self._run(node, [each for each in operands if each]))]
        self.nodes.append(node)
        self.results += results
        return results[0] if outputs == 1 else results

    def _run(self, node, operands):
        feeds = {each.name: each.array for each in operands}
        require(not undefined.applies(node, feeds))
        model = model_of([node], [port(*each) for each in feeds.items()], node.output, [], self.opset)
        try:
            arrays = reference.onnxruntime(model.SerializeToString(), 1, optimize=False)(feeds)
        except Error as error:
            raise Unfit from error
        require(all(array.size <= MOST_ELEMENTS and array.ndim <= 6 for array in arrays))
        return arrays

    def _as_value(self, operand):
        if isinstance(operand, list):
            operand = np.array(operand, np.int64)
        return operand if operand is None or isinstance(operand, Value) else self.constant(operand)

    def _named(self, prefix, array):
        self._count += 1
        return Value(f"{prefix}{self._count}", np.array(array, order="C"))

    def case(self, open_sizes):
        """Inputs' dimensions of those sizes are open. Some results that nodes use are outputs too."""
        used = {name for node in self.nodes for name in node.input}
        outputs = [x.name for x in self.results if x.name not in used or self.chance(0.05)]
        inputs = [port(x.name, x.array, _dimensions(x, open_sizes)) for x in self.inputs]
        constants = [numpy_helper.from_array(x.array, x.name) for x in self.constants if x.name in used]
        model = model_of(self.nodes, inputs, outputs, constants, self.opset)
        return Case(model, {x.name: x.array for x in self.inputs})


def _dimensions(x, open_sizes):
    """The length of a list of integers may decide a rank, which must be known."""
    is_list = x.dtype == np.int64 and x.ndim == 1
    return [f"n{size}" if size in open_sizes and not is_list else size for size in x.shape]
