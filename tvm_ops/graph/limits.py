"""How large a model may be. Each limit is checked before the work that it bounds. docs/limits.md lists them."""

import graphlib
from collections.abc import Iterable, Mapping
from typing import NamedTuple, TypeAlias

import onnx

from tvm_ops.errors import Error

MOST_NODES = 200_000
DEEPEST_NESTING = 30  # Protobuf parses a file with no more.
DEEPEST_LOOPS = 8  # A loop whose shapes change has its body built twice, and so on inwards.
DEEPEST_CALLS = 100
HIGHEST_RANK = 64  # That of NumPy.
MOST_SIZES = 4096  # In one input that lists sizes, axes or scales.
MOST_SPARSE_BYTES = 2 << 30

_LOOPS = ("Loop", "Scan", "SequenceMap")

_Name: TypeAlias = tuple[str, str, str]


class _Extent(NamedTuple):
    """That of some nodes, once their functions are inlined."""

    nodes: int = 0
    nesting: int = 0
    loops: int = 0
    calls: int = 0


def require_within(model: onnx.ModelProto) -> None:
    """Count without inlining: forty functions that each call the next twice are a trillion nodes."""
    functions = {(each.domain, each.name, each.overload): each for each in model.functions}
    callees = {name: _callees(each.node) & functions.keys() for name, each in functions.items()}
    try:
        order = list(graphlib.TopologicalSorter(callees).static_order())
    except graphlib.CycleError as error:
        cycle = " calls ".join(repr(name) for _, name, _ in reversed(error.args[1]))
        raise Error(f"the model is not a valid graph: its function {cycle}") from error
    extents: dict[_Name, _Extent] = {}
    for name in order:
        extent = _extent(functions[name].node, extents)
        extents[name] = extent._replace(calls=extent.calls + 1)
    whole = _extent(model.graph.node, extents)
    _require(whole.calls, DEEPEST_CALLS, "levels of functions that call others", "inline some")
    _require(whole.nodes, MOST_NODES, "nodes, with its functions inlined", "split it, or roll what repeats into a Loop")
    _require(whole.nesting, DEEPEST_NESTING, "levels of subgraphs", "flatten its control flow")
    _require(whole.loops, DEEPEST_LOOPS, "levels of loops", "flatten its control flow")


def require_rank(rank: int, owner: str) -> None:
    if rank > HIGHEST_RANK:
        raise Error(f"{owner} has rank {rank}, and the limit is {HIGHEST_RANK}; merge some of its axes")


def require_few_sizes(count: int, name: str) -> None:
    if count > MOST_SIZES:
        raise Error(f"its input {name} lists {count:,} numbers, and the limit is {MOST_SIZES:,}")


def _require(count: int, limit: int, what: str, advice: str) -> None:
    if count > limit:
        raise Error(f"the model has {count:,} {what}, and the limit is {limit:,}; {advice}")


def _name(node: onnx.NodeProto) -> _Name:
    return node.domain, node.op_type, node.overload


def _bodies(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [graph for each in node.attribute for graph in (*[each.g] * each.HasField("g"), *each.graphs)]


def _callees(nodes: Iterable[onnx.NodeProto]) -> set[_Name]:
    inner = (name for node in nodes for body in _bodies(node) for name in _callees(body.node))
    return {*map(_name, nodes), *inner}


def _extent(nodes: Iterable[onnx.NodeProto], functions: Mapping[_Name, _Extent]) -> _Extent:
    parts = [_Extent()]
    for node in nodes:
        # A call counts too, as it is work to inline even if its function is empty.
        parts += [_Extent(nodes=1), functions.get(_name(node), _Extent())]
        for inner in (_extent(body.node, functions) for body in _bodies(node)):
            parts.append(inner._replace(nesting=inner.nesting + 1, loops=inner.loops + (node.op_type in _LOOPS)))
    counts, *depths = zip(*parts)
    return _Extent(sum(counts), *map(max, depths))
