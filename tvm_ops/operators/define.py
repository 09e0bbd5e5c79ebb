"""The decorators by which users add operators, and replace built-in ones."""

import inspect
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from tvm_ops import plugins, strategy
from tvm_ops.errors import Error, file_errors
from tvm_ops.files import StrPath
from tvm_ops.graph import replacements
from tvm_ops.graph.suggestions import did_you_mean
from tvm_ops.operators.catalog import standard_opsets
from tvm_ops.ops import c_function, registry
from tvm_ops.ops.c_function import CFunction, CSource
from tvm_ops.ops.registry import Pattern
from tvm_ops.schedules.cpu.c_call import CCall

_Function = TypeVar("_Function", bound=Callable[..., Any])


def operator(
    name: str,
    *,
    domain: str = "",
    since: int = 1,
    until: int | None = None,
    aliases: Sequence[str] = (),
    elementwise: bool = False,
    replace: bool = False,
    when: Callable[..., bool] | None = None,
) -> Callable[[_Function], _Function]:
    """Register a function from tensors and attributes to tensor expressions.

    Its positional parameters are the node's inputs, and its keyword-only ones are the attributes. Its docstring is the
    operator's description, and the docstring's `Args:` section documents the arguments.

    Args:
        name: The nodes' `op_type`.
        domain: The nodes' domain.
        since: The first opset of that domain in which the operator has this meaning.
        until: The last one. By default, the meaning lasts until the next one that is registered.
        aliases: Other names of the operator, as `Name` in the same domain or as `domain.Name`.
        elementwise: Whether each output element depends only on the inputs' elements at its own place, after
            broadcasting. Such an operator fuses into the kernel that computes its input.
        replace: Whether this takes the place of an operator that exists. That one still serves the nodes with inputs
            or attributes that this function has no parameter for.
        when: With `replace`, a test of each node. It gets a `TensorInfo` for each input, and the attributes.
    """

    def register(function: _Function) -> _Function:
        pattern = Pattern.ELEMENTWISE if elementwise else Pattern.ANCHOR
        _register(function, name, pattern, domain, since, until, aliases, replace, when)
        plugins.note(function, name, domain, since, until, aliases, elementwise, replace, when)
        return function

    return register


def c_operator(
    name: str,
    *,
    source: StrPath,
    run: str,
    init: str | None = None,
    prepare: str | None = None,
    free: str | None = None,
    domain: str = "",
    since: int = 1,
    until: int | None = None,
    aliases: Sequence[str] = (),
    replace: bool = False,
    when: Callable[..., bool] | None = None,
) -> Callable[[_Function], _Function]:
    """Register C functions, which are compiled for the target and linked into the artifact.

    The decorated function is like that of `operator`, but takes and returns a `TensorInfo` for each tensor.

    Args:
        source: The C file. It may include the C library's headers, and those in its own folder.
        run: The name of the function that computes the outputs.
        init: That of one that runs before all else, once for each node in each context.
        prepare: That of one that runs before `run` whenever the shapes are not those of the node's last call.
        free: That of one that gets the node's state when its context is freed.
    """
    path, steps = Path(source), (init, prepare, run, free)
    if not all(step is None or re.fullmatch(r"[A-Za-z_]\w*", step) for step in steps):
        raise Error(f"the steps of {name} must be names of C functions, and are {steps}")
    with file_errors("read", path):
        files = tuple((each.name, each.read_bytes()) for each in [path, *sorted(path.parent.glob("*.h"))])
    code = CSource(path.name, files, steps)

    def register(function: _Function) -> _Function:
        stand_in = c_function.as_operator(CFunction(code, function))
        entry = _register(stand_in, name, Pattern.FOREIGN, domain, since, until, aliases, replace, when)
        if CCall not in strategy.implementations(entry):
            strategy.register(entry, CCall)
        plugins.note(function, name, domain, since, until, aliases, code, replace, when)
        return function

    return register


def _register(
    function: Callable[..., Any],
    name: str,
    pattern: Pattern,
    domain: str,
    since: int,
    until: int | None,
    aliases: Sequence[str],
    replace: bool,
    when: Callable[..., bool] | None,
) -> str:
    """Returns the name by which the strategy table knows the operator."""
    domain = "" if domain == "ai.onnx" else domain
    if isinstance(aliases, str) or (until is not None and until < since) or domain.startswith(registry.DIALECT):
        raise Error(f"{name} needs a list of aliases, `until` no less than `since`, and a domain of its own")
    if any(each.kind == each.VAR_KEYWORD for each in inspect.signature(function).parameters.values()):
        raise Error(f"the function of {name} must name each attribute that it takes, and has a ** parameter")
    names = [(domain, name), *((alias.rpartition(".")[0] or domain, alias.rpartition(".")[2]) for alias in aliases)]
    if replace:
        if not (_is_built_in(domain, name) or (domain, name) in registry.OPERATORS):
            raise Error(f"there is no operator {name} to replace{did_you_mean(domain, name)}")
        if aliases:
            raise Error(f"the replacement of {name} cannot have aliases")
        domain, names = replacements.domain_for(domain), []
    elif when is not None:
        raise Error(f"`when` chooses between {name} and the operator that it replaces, so it needs replace=True")
    for each in names:
        if _is_built_in(*each):
            raise Error(f"the operator {registry.full_name(*each)} is built in; pass replace=True to take its place")
    registry.operator(
        name, pattern, since=since, until=until, domain=domain, aliases=names[1:], when=when, is_built_in=False
    )(function)
    return registry.full_name(domain, name)


def _is_built_in(domain: str, name: str) -> bool:
    versions = registry.OPERATORS.get((domain, name))
    return any(each.is_built_in for each in versions) if versions else bool(standard_opsets(domain, name))
