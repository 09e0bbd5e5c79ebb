"""What an implementation is given, and how it answers with loop nests."""

import abc
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import tvm_ffi
from numpy.typing import NDArray
from tvm import ir, s_tir, te, tirx

from tvm_ops.expr import dims, dtypes
from tvm_ops.expr.dims import Dim, Shape
from tvm_ops.expr.inline import Reader, Sources, element
from tvm_ops.expr.tensor_info import TensorInfo
from tvm_ops.expr.walk import Expr, Tensor, Var, identity, is_reduction, stages, variables
from tvm_ops.schedules import markers, sizes
from tvm_ops.targets import Cpu

ANY_LENGTH = 1 << 56


class Operand:
    """A tensor in memory. Kernels see a flat buffer, so a strided view costs no more than a dense tensor."""

    def __init__(self, info: TensorInfo, is_constant: bool = False, is_dense: bool = False) -> None:
        self.info, self.is_constant = info.replace(start=0), is_constant
        self.is_dense = is_dense  # Weights of both signs, few of which are near 0. See `values.is_dense`.
        self.flat: Tensor = te.placeholder([dims.as_expr(ANY_LENGTH)], dtypes.storage(info.dtype), "buffer")

    @property
    def shape(self) -> Shape:
        return self.info.shape

    def stored(self, *indices: Dim) -> Expr:
        steps = [0 if dims.is_constant(size, 1) else step for size, step in zip(self.shape, self.info.steps)]
        return self.flat(dims.as_expr(dims.dot(indices, steps)))

    def __call__(self, *indices: Dim) -> Expr:
        return dtypes.decode(self.stored(*indices), self.info.dtype)

    def store(self, indices: Sequence[Dim], value: Expr, conditions: Iterable[Any] = ()) -> Expr:
        return markers.store(self.stored(*indices), value, conditions)


@dataclass(frozen=True)
class Result:
    """A tensor expression, how to read the tensors that it starts from, and where its elements go."""

    tensor: Tensor
    sources: Sources
    destination: Operand

    def store(self, indices: Sequence[Dim], given: Sources, conditions: Iterable[Any] = ()) -> Expr:
        """Finish one element from the stages that are `given`, and store it."""
        return self.destination.store(indices, element(self.tensor, indices, {**self.sources, **given}), conditions)

    @property
    def stages(self) -> list[Tensor]:
        return stages([self.tensor], self.sources)


@dataclass(eq=False)
class Nest:
    """One parallel loop nest, which becomes one kernel."""

    function: tirx.PrimFunc  # Its parameters are the buffers of `operands`, and then perhaps that of its last stage.
    operands: list[Operand]
    written: list[Operand]
    symbols: dict[Var, Dim]
    schedule: Callable[[s_tir.Schedule], None] | None
    description: str  # Says all that the schedule depends on but for the tensors and the target.
    retry: list["Nest"] = field(default_factory=list)  # Runs if one of this nest's checks fails.

    def for_host(self) -> "Nest | None":
        """The form in which it can run while compiling, if it has one."""
        return self


@dataclass(eq=False, kw_only=True)
class Preparation(Nest):
    """Weights that NumPy derives from others while compiling. It never becomes a kernel."""

    derive: Callable[[NDArray[Any]], Sequence[NDArray[Any]]]  # From the first operand to those that are written.


@dataclass
class Problem:
    """An operator with the elementwise operators that are fused after it."""

    target: Cpu
    operator: str
    inputs: list[Any]  # The operator's arguments, with an `Operand` for each tensor.
    attributes: Mapping[str, Any]
    results: list[Result]
    buffers: list[Operand]  # All that the operator and the fused ones read, and then where the results go.
    symbols: dict[Var, Dim]  # Each one's value in the model's symbols. See `sizes.named`.
    nests: list[Nest] = field(default_factory=list)
    temporaries: list[Operand] = field(default_factory=list)

    @property
    def result(self) -> Result:
        return self.results[0]

    @property
    def operands(self) -> list[Operand]:
        return [each for each in self.inputs if isinstance(each, Operand)]

    def stage(self, name: str) -> Tensor:
        return next(stage for stage in self.result.stages if stage.op.name == name)

    def finisher(self) -> Callable[..., Expr]:
        """A function that takes an element of the operator's last reduction through what follows, and stores it.

        Its arguments are the element's indices, its value, and the conditions for it to exist.
        """
        core = identity([stage for stage in self.result.stages if is_reduction(stage)][-1])
        return lambda indices, value, conditions=(): self.result.store(indices, {core: always(value)}, conditions)

    def temporary(self, shape: Sequence[Dim], dtype: str) -> Operand:
        """A buffer between two nests. If it is computed from constants alone, that is done when compiling."""
        # The entry point finds its room, and knows only the model's symbols.
        self.temporaries.append(Operand(TensorInfo(tuple(dims.replace(size, self.symbols) for size in shape), dtype)))
        return self.temporaries[-1]

    def add(self, tiles: Tensor, schedule: Callable[[s_tir.Schedule], None], description: object) -> None:
        """Add a nest whose last stage is `tiles`, which stores through `Operand.store`."""
        known = {identity(operand.flat): operand for operand in (*self.buffers, *self.temporaries)}
        operands = [known[identity(stage)] for stage in stages([tiles]) if identity(stage) in known]
        function = _with_plain_regions(te.create_prim_func([*(operand.flat for operand in operands), tiles]))
        written = known[identity(tiles.op.body[0].args[0].args[0])]
        self._add_nest(function, operands, [written], schedule, str(description))

    def add_function(self, function: tirx.PrimFunc, operands: list[Operand], written: list[Operand]) -> None:
        """Add a nest that needs no schedule. The function's parameters are the flat buffers of `operands`."""
        self._add_nest(function, operands, written, None, "sequential")

    def prepare(
        self, weights: Operand, shapes: Sequence[Shape], derive: Callable[[NDArray[Any]], Sequence[NDArray[Any]]]
    ) -> list[Operand]:
        """Constants of those shapes and the type of `weights`, for what takes statistics of all their elements."""
        written = [self.temporary(shape, weights.info.dtype) for shape in shapes]
        description = f"{derive.__name__}{shapes}"
        self.nests.append(Preparation(None, [weights, *written], written, {}, None, description, derive=derive))
        return written

    def _add_nest(
        self,
        function: tirx.PrimFunc,
        operands: list[Operand],
        written: list[Operand],
        schedule: Callable[[s_tir.Schedule], None] | None,
        description: str,
    ) -> None:
        given = [size for operand in self.buffers for size in (*operand.shape, *operand.info.steps)]
        function = sizes.without_logic(function, self.symbols, given)
        used = variables([function.body, *(buffer.shape for buffer in function.params)])
        symbols = {symbol: self.symbols[symbol] for symbol in used if symbol in self.symbols}
        self.nests.append(Nest(function, operands, written, symbols, schedule, description))

    @contextmanager
    def retrying(self) -> Iterator[None]:
        """The nests that are added inside run only if a check of the previous nest fails."""
        nests, self.nests = self.nests, self.nests[-1].retry
        yield
        self.nests = nests


def _with_plain_regions(function: tirx.PrimFunc) -> tirx.PrimFunc:
    """Declare that a block reads all of each axis that it does not index by one of its own axes.

    Stages share their outer axes and are whole along the others, so `compute_at` needs no more. TVM's own bounds of
    computed indices are too loose to prove anything with where sizes are open, and may hold let-bound names.
    """

    def simplify(block: s_tir.SBlock) -> s_tir.SBlock:
        own = {axis.var for axis in block.iter_vars}

        def plain(span: ir.Range, extent: Expr) -> ir.Range:
            return span if isinstance(span.min, ir.Var) and span.min in own else ir.Range(extent)

        reads = [tirx.BufferRegion(read.source, [*map(plain, read.region, read.source.shape)]) for read in block.reads]
        parts = (block.writes, block.name_hint, block.body, block.init, block.alloc_buffers, block.match_buffers)
        return s_tir.SBlock(block.iter_vars, reads, *parts, block.annotations)

    return tvm_ffi.structural_map(function, (s_tir.SBlock, simplify))


def always(value: Expr) -> Reader:
    return lambda *_: value


class Implementation(abc.ABC):
    """A way to run an operator. A subclass is a frozen dataclass, whose fields are the knobs that can be tuned."""

    name: ClassVar[str]
    is_for_gpu: ClassVar[bool] = False

    @classmethod
    @abc.abstractmethod
    def validate(cls, problem: Problem) -> str | None:
        """Why this does not apply, or None if it does. Builds nothing."""

    @classmethod
    def candidates(cls, problem: Problem) -> Iterable[Self]:
        """Each setting of the knobs that is worth considering."""
        return [cls()]

    def alternatives(self, problem: Problem) -> Mapping[str, Sequence[Any]]:
        """Other values for knobs of this candidate, by name. Only tuning tries them, and in any combination."""
        return {}

    @classmethod
    def reads_any_layout(cls, position: int, info: TensorInfo, target: Cpu) -> bool:
        """Whether that input is read a scalar at a time or is packed, so that transposing it first gains nothing."""
        return False

    def cost(self, problem: Problem) -> float:
        """Modelled cycles on one core. Implementations that cost the same rank as the strategy table lists them."""
        return math.inf

    @abc.abstractmethod
    def emit(self, problem: Problem) -> None:
        """Add the nests that compute the results."""


class TiledImplementation(Implementation):
    """An implementation with one main nest."""

    @abc.abstractmethod
    def compute(self, problem: Problem) -> Tensor:
        """The main nest's last stage. Nests that prepare its operands may be added to the problem on the way."""

    @abc.abstractmethod
    def schedule(self, sch: s_tir.Schedule) -> None: ...

    def emit(self, problem: Problem) -> None:
        problem.add(self.compute(problem), self.schedule, self)


def decline_unless_float32(problem: Problem) -> str | None:
    """The common reasons for a float kernel to decline."""
    if any(dtypes.arithmetic(operand.info.dtype) != "float32" for operand in problem.operands[:2]):
        return "it computes in float32 only"
    return decline_unless_plain(problem)


def decline_unless_plain(problem: Problem) -> str | None:
    if any(dims.is_constant(operand.info.size, 0) for operand in problem.operands):
        return "an input is empty"
    return "it has one output only" if len(problem.results) > 1 else None
