"""ConvTranspose as a direct convolution for each phase of the outputs, so no inserted zero is ever multiplied."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tvm_ops.expr import dims
from tvm_ops.expr.dims import Dim
from tvm_ops.expr.tensor_info import TensorInfo
from tvm_ops.expr.walk import Expr, identity, is_reduction
from tvm_ops.ops.build import guarded, literal
from tvm_ops.ops.transposed_convolution import Spread, spreads
from tvm_ops.schedules.cpu.elementwise import add_result, materialize
from tvm_ops.schedules.cpu.loops import below
from tvm_ops.schedules.cpu.product import Factors, Product, Sizes
from tvm_ops.schedules.cpu.tile import Panels
from tvm_ops.schedules.problem import Operand, Problem, Result, always, decline_unless_float32
from tvm_ops.targets import Cpu


@dataclass(frozen=True)
class _Phases:
    """Consecutive phases of one axis that have as many taps as each other, and so share a nest."""

    axis: Spread
    first: int
    count: int
    taps: int

    @classmethod
    def of(cls, axis: Spread) -> Iterator["_Phases"]:
        taps, longer = divmod(axis.kernel, axis.period)
        if longer:
            yield cls(axis, 0, longer, taps + 1)
        if taps:
            yield cls(axis, longer, axis.period - longer, taps)

    @property
    def outputs(self) -> Dim:
        """The most that one phase has."""
        return dims.ceil_div(self.axis.output, self.axis.stride)

    def tap(self, phase: Dim, step: Dim) -> Dim:
        return self.first + phase + step * self.axis.period

    def source(self, phase: Dim, output: Dim, step: Dim) -> Dim:
        return output - self._shift(phase) // self.axis.stride - step * (self.axis.dilation // self.axis.spacing)

    def destination(self, phase: Dim, output: Dim) -> Dim:
        return output * self.axis.stride + self._shift(phase) % self.axis.stride

    def _shift(self, phase: Dim) -> Dim:
        return (self.first + phase) * self.axis.dilation - self.axis.before


def _axes(problem: Problem) -> list[Spread]:
    image, weights = problem.operands[:2]
    return spreads(image.shape[1:-1], weights.shape[2:], **problem.attributes)


def _border(axis: Spread) -> tuple[Dim, Dim]:
    """The zeros before the image and the length with those after it, for all phases to read without a test."""
    runs = list(_Phases.of(axis))
    before: Dim = 0
    for run in runs:
        before = dims.maximum(before, dims.simplify(-run.source(run.count - 1, 0, run.taps - 1)))
    return before, dims.simplify(before + dims.maximum(runs[0].source(0, runs[0].outputs - 1, 0) + 1, 0))


def _bordered(problem: Problem, axes: Sequence[Spread]) -> Operand:
    image = problem.operands[0]
    befores, lengths = zip(*map(_border, axes))
    is_inside = all(dims.decide(length <= axis.image) for length, axis in zip(lengths, axes))
    if is_inside and all(dims.is_constant(before, 0) for before in befores):
        return image

    def element(n: Expr, *rest: Expr) -> Expr:
        pixel = [index - before for index, before in zip(rest, befores)]
        inside = [test for index, axis in zip(pixel, axes) for test in (index >= 0, index < axis.image)]
        return guarded(inside, image(n, *pixel, rest[-1]), 0)

    return materialize(problem, [image.shape[0], *lengths, image.shape[-1]], element)


@dataclass(frozen=True)
class PhasedConvolution(Product):
    """Each nest is a product of its own: its problem has the bordered image, and its `phases` as an attribute."""

    name = "phases"

    @classmethod
    def validate(cls, problem: Problem) -> str | None:
        channels, filters, *kernel = problem.operands[1].shape
        if not dims.is_static(*kernel):
            return "the kernel's size is open"
        if dims.is_constant(filters, 1) and dims.same(channels, problem.attributes.get("group", 1)):
            return "it is depthwise, so vectors run across the groups"
        return decline_unless_float32(problem)

    @classmethod
    def reads_any_layout(cls, position: int, info: TensorInfo, target: Cpu) -> bool:
        return position > 0

    @classmethod
    def sizes(cls, problem: Problem) -> Sizes:
        """Without `phases`, those of the nest with the most taps, by which the tile is chosen."""
        image, weights = problem.operands[:2]
        groups = problem.attributes.get("group", 1)
        runs = problem.attributes.get("phases") or [next(_Phases.of(axis)) for axis in _axes(problem)]
        return Sizes(
            batch=dims.product([groups, *(run.count for run in runs)]),
            rows=dims.product([image.shape[0], *(run.outputs for run in runs)]),
            columns=weights.shape[1],
            depth=(*(run.taps for run in runs), dims.simplify(weights.shape[0] // groups)),
        )

    def emit(self, problem: Problem) -> None:
        axes = _axes(problem)
        if any(axis.spacing > 1 or axis.kernel < axis.period for axis in axes):
            _fill(problem)
        inputs = [_bordered(problem, axes), *problem.inputs[1:]]
        for runs in itertools.product(*map(_Phases.of, axes)):
            part = dataclasses.replace(problem, inputs=inputs, attributes={**problem.attributes, "phases": runs})
            # Phases with fewer taps may not divide into the slabs of those with the most.
            slabs = max(count for count in self.slab_counts(self.sizes(part)) if count <= self.slabs)
            Product.emit(dataclasses.replace(self, slabs=slabs), part)

    def factors(self, problem: Problem) -> Factors:
        image, weights = problem.operands[:2]
        runs: Sequence[_Phases] = problem.attributes["phases"]
        sizes, finisher = self.sizes(problem), problem.finisher()
        matrices = [problem.attributes.get("group", 1), *(run.count for run in runs)]
        pixels = [image.shape[0], *(run.outputs for run in runs)]
        befores = [_border(run.axis)[0] for run in runs]

        def read(batch: Expr, row: Expr, k: Sequence[Expr]) -> Expr:
            (group, *phase), (n, *pixel) = dims.unravel(batch, matrices), dims.unravel(row, pixels)
            source = map(_Phases.source, runs, phase, pixel, k)
            return image(
                n, *(index + before for index, before in zip(source, befores)), group * sizes.depth[-1] + k[-1]
            )

        def weight(matrix: Sequence[Expr], k: Sequence[Expr], column: Expr) -> Expr:
            group, *phase = matrix
            return weights(group * sizes.depth[-1] + k[-1], column, *map(_Phases.tap, runs, phase, k))

        def finish(batch: Expr, row: Expr, column: Expr, total: Expr, exists: Sequence[Expr]) -> Expr:
            (group, *phase), (n, *pixel) = dims.unravel(batch, matrices), dims.unravel(row, pixels)
            place = list(map(_Phases.destination, runs, phase, pixel))
            for index, run in zip(place, runs):
                exists = [*exists, *below(index, run.axis.output, run.outputs * run.axis.stride)]
            return finisher([n, *place, group * sizes.columns + column], total, exists)

        packed = Panels.pack(problem, matrices, sizes.depth, sizes.columns, self.tile.columns, weight)
        return Factors(left=read, right=packed, matrix=lambda batch: dims.unravel(batch, matrices), finish=finish)


def _fill(problem: Problem) -> None:
    """Give every output the value of those that no tap reaches. The phases then overwrite the others."""
    result = problem.result
    total = identity(next(filter(is_reduction, result.stages)))
    sources = {**result.sources, total: always(literal(0, "float32"))}
    add_result(problem, Result(result.tensor, sources, result.destination))
