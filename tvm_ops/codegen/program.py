"""What the entry point does: a list of steps on buffers."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import TypeAlias

from tvm import ir

from tvm_ops.codegen.kernels import Kernel
from tvm_ops.expr.dims import Dim
from tvm_ops.expr.requirements import Requirement
from tvm_ops.expr.tensor_info import TensorInfo
from tvm_ops.expr.walk import Expr, Var
from tvm_ops.graph.fuse import Group
from tvm_ops.graph.values import Array


@dataclass(frozen=True, eq=False)
class Argument:
    """The caller's memory: an input, or one of the outputs, which are numbered after the inputs."""

    index: int


@dataclass(frozen=True, eq=False)
class Weights:
    """Part of the artifact. The elements are computed when it is written, one buffer at a time."""

    nbytes: int
    elements: Callable[[], Array]


@dataclass(frozen=True, eq=False)
class Temporary:
    """Part of the context's arena."""

    nbytes: Dim


@dataclass(frozen=True, eq=False)
class Cell:
    """An arena of its own, for a value that leaves a branch or an iteration. A `Resize` gives it room."""


Buffer: TypeAlias = Argument | Weights | Temporary | Cell


@dataclass(frozen=True)
class Place:
    buffer: Buffer
    info: TensorInfo

    @staticmethod
    def temporary(info: TensorInfo) -> "Place":
        return Place(Temporary(info.nbytes), TensorInfo(info.shape, info.dtype))

    def seen_as(self, info: TensorInfo) -> "Place":
        return Place(self.buffer, info)


@dataclass(frozen=True, eq=False)
class Origin:
    """The group that some launches carry out together."""

    group: Group
    places: list[Place]  # Of the group's inputs, and then of its outputs.
    workload: str  # Its name in tuning logs.
    reason: str  # Why its implementation was chosen.


@dataclass(frozen=True)
class Launch:
    kernel: Future[Kernel]
    places: list[Place]
    sizes: list[Dim]  # The values of the kernel's symbols.
    origin: Origin
    implementation: str
    retry: list["Launch"] = field(default_factory=list)

    @property
    def label(self) -> str:
        """The node that messages name."""
        return self.origin.group.label

    @property
    def reason(self) -> str:
        return self.origin.reason


@dataclass(frozen=True)
class Read:
    """Give symbols the values of a tensor's elements."""

    place: Place
    symbols: list[Var]


@dataclass(frozen=True)
class Reserve:
    """Find room for the temporaries that are first used before the next `Read`, whose sizes are known by now."""

    slots: list[list[Temporary]]  # Those in one slot are never alive together.


@dataclass(frozen=True)
class Deliver:
    """Report an output whose shape depends on data. It stays in the context for the caller to copy."""

    output: int
    place: Place


@dataclass(frozen=True)
class Resize:
    cell: Cell
    nbytes: Dim
    keeps: bool = False  # Whether what the cell holds is still needed.


@dataclass(frozen=True)
class Swap:
    a: Cell
    b: Cell


@dataclass(frozen=True)
class Assign:
    """Give symbols new values, all at once."""

    symbols: list[Var]
    sizes: list[Expr]


@dataclass(frozen=True)
class Branch:
    condition: Expr
    then: list["Step"]
    otherwise: list["Step"]


@dataclass(frozen=True)
class Repeat:
    condition: Expr  # Tested before each iteration.
    body: list["Step"]


Step: TypeAlias = Launch | Read | Requirement | Reserve | Deliver | Resize | Swap | Assign | Branch | Repeat


@dataclass(frozen=True)
class Port:
    """An input or an output of the model."""

    name: str
    info: TensorInfo
    is_deferred: bool = False  # An output whose shape is known only after the run.

    @property
    def declared_shape(self) -> list[int | str | None]:
        """A dimension is its size, the name of an open one, or None if it is computed."""
        return [
            size if isinstance(size, int) else size.name if isinstance(size, ir.Var) and not self.is_deferred else None
            for size in self.info.shape
        ]


@dataclass(frozen=True)
class Program:
    inputs: list[Port]
    outputs: list[Port]
    requirements: list[Requirement]  # Of the inputs' shapes.
    steps: list[Step]

    def sizes_given(self, shapes: Iterable[Sequence[int]]) -> dict[Var, Dim]:
        """The values of the open sizes, for inputs of these shapes."""
        pairs = (pair for port, shape in zip(self.inputs, shapes) for pair in zip(port.info.shape, shape))
        return {symbol: size for symbol, size in pairs if isinstance(symbol, ir.Var)}


def all_steps(steps: Sequence[Step]) -> Iterator[Step]:
    """The steps, each followed by those inside it."""
    for step in steps:
        yield step
        match step:
            case Launch():
                yield from all_steps(step.retry)
            case Branch():
                yield from all_steps([*step.then, *step.otherwise])
            case Repeat():
                yield from all_steps(step.body)


def launches(steps: Sequence[Step]) -> Iterator[Launch]:
    return (step for step in all_steps(steps) if isinstance(step, Launch))


def buffers_of(step: Step) -> list[Buffer]:
    read = [each.place for each in all_steps([step]) if isinstance(each, Read | Deliver)]
    return [place.buffer for place in (*read, *(place for launch in launches([step]) for place in launch.places))]
