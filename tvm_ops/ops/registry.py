"""The operators, by domain, name and opset.

An operator is a function whose signature says how a node's inputs and attributes reach it:

- A positional parameter is the input at that place. Where an older opset has it as an attribute of the same name,
  the attribute is passed. Its annotation says how: `Tensor`; `Dims`, integers that may be known only at run time;
  `Reals`, the same for floats; or `Constant`, a NumPy array that must be known when compiling.
- A keyword-only parameter is an attribute, but for `outputs`, the number of the node's outputs.

It returns a tensor or a sequence of them, of the arithmetic types of `expr.dtypes`.
"""

import enum
import importlib
import inspect
import pkgutil
import typing
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Annotated, Any, TypeAlias, TypeVar

import numpy.typing as npt

from tvm_ops.errors import Error
from tvm_ops.expr.dims import Dim

DIALECT = "tvm_ops"


class Kind(enum.Enum):
    """How an input reaches an operator."""

    TENSOR = enum.auto()
    DIMS = enum.auto()
    REALS = enum.auto()
    CONSTANT = enum.auto()


Dims: TypeAlias = Annotated[list[Dim], Kind.DIMS]
Reals: TypeAlias = Annotated[list[Any], Kind.REALS]
Constant: TypeAlias = Annotated[npt.NDArray[Any], Kind.CONSTANT]


class Pattern(enum.Enum):
    """How an output element depends on the inputs, which decides what fuses and what needs no kernel."""

    ELEMENTWISE = enum.auto()  # On the elements at its own place, after broadcasting. Fuses into its producer.
    RESHAPE = enum.auto()  # The first input's elements, in the same order. A view.
    VIEW = enum.auto()  # The first input's element at an index that is linear in its own. A view.
    REDUCTION = enum.auto()  # On all the elements along some axes. Elementwise producers fuse into it too.
    ANCHOR = enum.auto()  # In any other way. Elementwise consumers fuse into it.
    RANDOM = enum.auto()  # Never folded, merged or fused.
    FOREIGN = RANDOM  # A user's C function, which may keep state, and so is treated the same.
    COMPOSITE = enum.auto()  # Is written with other operators, in `graph/composites`, and is replaced by them.


@dataclass(frozen=True)
class Input:
    name: str
    kind: Kind
    default: Any

    @property
    def required(self) -> bool:
        return self.default is inspect.Parameter.empty


@dataclass(frozen=True)
class Operator:
    name: str
    domain: str
    since: int
    pattern: Pattern
    function: Callable[..., Any]
    inputs: tuple[Input, ...]
    variadic: bool  # Whether the last input repeats.
    attributes: dict[str, inspect.Parameter]
    until: int | None = None  # The last opset, where that is not just before the next version's first.
    when: Callable[..., bool] | None = None  # Which nodes a replacement takes. See graph/replacements.py.
    is_built_in: bool = True

    @property
    def full_name(self) -> str:
        return full_name(self.domain, self.name)

    def input_at(self, position: int) -> Input | None:
        if position < len(self.inputs):
            return self.inputs[position]
        return self.inputs[-1] if self.variadic else None


OPERATORS: dict[tuple[str, str], list[Operator]] = {}

_Function = TypeVar("_Function", bound=Callable[..., Any])


def operator(
    name: str,
    pattern: Pattern = Pattern.ANCHOR,
    *,
    since: int = 1,
    until: int | None = None,
    domain: str = "",
    aliases: Sequence[tuple[str, str]] = (),
    when: Callable[..., bool] | None = None,
    is_built_in: bool = True,
) -> Callable[[_Function], _Function]:
    """Register a function as the meaning of `name`, from opset `since` to `until` or the next registered one.

    An alias is a domain and a name. Users have the decorators of `tvm_ops.operators`, which also tell the cache.
    """

    def register(function: _Function) -> _Function:
        keys = list(dict.fromkeys([(domain, name), *aliases]))
        for key in keys:
            for other in OPERATORS.get(key, []):
                if max(since, other.since) <= min(until or since, other.until or other.since):
                    raise Error(
                        f"the operator {full_name(*key)} is already registered for opset {max(since, other.since)}"
                    )
        parameters = list(inspect.signature(function, eval_str=True).parameters.values())
        parameters = parameters[pattern == Pattern.COMPOSITE :]
        inputs = tuple(_input(p) for p in parameters if p.kind != p.KEYWORD_ONLY)
        variadic = any(p.kind == p.VAR_POSITIONAL for p in parameters)
        attributes = {p.name: p for p in parameters if p.kind == p.KEYWORD_ONLY}
        entry = Operator(name, domain, since, pattern, function, inputs, variadic, attributes, until, when, is_built_in)
        for key in keys:
            OPERATORS[key] = sorted([*OPERATORS.get(key, []), entry], key=lambda each: each.since)
        return function

    return register


def import_families(package: ModuleType) -> None:
    """Have each module in a package register what it defines, so that a new family is one new file."""
    for module in pkgutil.iter_modules(package.__path__):
        importlib.import_module(f"{package.__name__}.{module.name}")


def find(domain: str, name: str, opset: int) -> Operator | None:
    entry = next((entry for entry in reversed(OPERATORS.get((domain, name), [])) if entry.since <= opset), None)
    return entry if entry is not None and opset <= (entry.until or opset) else None


def full_name(domain: str, name: str) -> str:
    return f"{domain}.{name}" if domain else name


def _input(parameter: inspect.Parameter) -> Input:
    """One that may be None is optional even without a default, which Python forbids before a required one."""
    is_optional = parameter.default is parameter.empty and type(None) in typing.get_args(parameter.annotation)
    return Input(parameter.name, _kind(parameter.annotation), None if is_optional else parameter.default)


def _kind(annotation: Any) -> Kind:
    """The `Kind` inside an annotation such as `Dims | None`."""
    if isinstance(annotation, Kind):
        return annotation
    return next((kind for kind in map(_kind, typing.get_args(annotation)) if kind != Kind.TENSOR), Kind.TENSOR)
