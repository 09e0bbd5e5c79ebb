"""LinearAttention, as its recurrence. Each head's state stays in one thread's cache for the whole sequence."""

from collections.abc import Callable

from tvm import tirx

from tvm_ops.errors import Error
from tvm_ops.expr import dims
from tvm_ops.expr.dims import Dim
from tvm_ops.expr.intrinsics import math
from tvm_ops.expr.requirements import require
from tvm_ops.expr.walk import Expr, Tensor
from tvm_ops.ops.broadcast import elementwise
from tvm_ops.ops.build import at, element_type, kept, like, one_of, require_rank, require_shape, shape_of, typed
from tvm_ops.ops.registry import operator
from tvm_ops.ops.sequential import Array, bind, loop, loops, sequential, tasks, working


@operator("LinearAttention")
def linear_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    past_state: Tensor | None = None,
    decay: Tensor | None = None,
    beta: Tensor | None = None,
    *,
    q_num_heads: int,
    kv_num_heads: int,
    v_num_heads: int = 0,
    update_rule: str = "gated_delta",
    scale: float = 0.0,
    chunk_size: int = 64,
    outputs: int,
) -> list[Tensor]:
    """`chunk_size` is a hint that has no bearing on the result."""
    one_of("update_rule", update_rule, ("linear", "gated", "delta", "gated_delta"))
    if ("gated" in update_rule, "delta" in update_rule) != (decay is not None, beta is not None):
        raise Error(f"decay goes with the gated rules and beta with the delta rules, and the rule is {update_rule}")
    heads, readers = _state_heads(q_num_heads, kv_num_heads, v_num_heads)
    for name, tensor in (("query", query), ("value", value)):
        require_rank(tensor, name, 3, 3)
    batch, length, _ = shape_of(query)
    depth, width = shape_of(query)[2] // q_num_heads, shape_of(value)[2] // heads
    require_shape(query, "query", [batch, length, q_num_heads * depth])
    require_shape(key, "key", [batch, length, kv_num_heads * depth])
    require_shape(value, "value", [batch, length, heads * width])
    if past_state is not None:
        require_shape(past_state, "past_state", [batch, heads, depth, width])
    gates = None if decay is None else kept(elementwise(lambda v: math("exp", v), decay))
    gate = _shared_or_own(gates, "decay", [batch, length], heads, depth)
    rate = _shared_or_own(beta, "beta", [batch, length], 1, heads)
    factor = like(scale, query) if scale else like(1, query) / math("sqrt", like(depth, query))

    def update(state: Array, row: Expr, token: Expr, head: Expr) -> None:
        first_key, written = head // (heads // kv_num_heads) * depth, working([width], "float32")
        with loop(width) as j:
            written[j] = value(row, token, head * width + j)
        with loop(depth) as i:
            kept_share, weight = bind(gate(row, token, head, i)), bind(key(row, token, first_key + i))
            with loop(width) as j:
                state[i, j] *= kept_share
                if beta is not None:
                    written[j] -= weight * state[i, j]
        with loop(depth) as i:
            weight = bind(key(row, token, first_key + i) * rate(row, token, 0, head))
            with loop(width) as j:
                state[i, j] += weight * written[j]

    def read(state: Array, y: Array, row: Expr, token: Expr, reader: Expr) -> None:
        first_query, total = reader // (heads * readers // q_num_heads) * depth, working([width], "float32")
        with loop(width) as j:
            total[j] = 0
        with loop(depth) as i:
            weight = bind(query(row, token, first_query + i))
            with loop(width) as j:
                total[j] += weight * state[i, j]
        with loop(width) as j:
            y[row, token, reader * width + j] = total[j] * factor

    def fill(y: Array, present: Array, history: Array | None = None) -> None:
        with tasks([batch, heads]) as (row, head):
            state = working([depth, width], "float32")
            with loops([depth, width]) as place:
                state[place] = 0 if past_state is None else past_state(row, head, *place)
            with loop(length) as token:
                update(state, row, token, head)
                with loop(readers) as reader:
                    read(state, y, row, token, head * readers + reader)
                if history is not None:
                    with loops([depth, width]) as place:
                        history[row, token, head, *place] = state[place]
            with loops([depth, width]) as place:
                present[row, head, *place] = state[place]

    shapes = [[batch, length, heads * readers * width], [batch, heads, depth, width]]
    shapes += [[batch, length, heads, depth, width]] * (outputs > 2)
    y, *states = sequential(fill, *((shape, "float32") for shape in shapes))
    return [y, *(typed(each, element_type(query if past_state is None else past_state)) for each in states)]


def _state_heads(queries: int, keys: int, values: int) -> tuple[int, int]:
    """How many there are, and how many heads of the output read each."""
    if min(queries, keys) < 1 or values < 0 or queries % keys or values % keys or (values and queries != keys):
        raise Error("one of q_num_heads and v_num_heads may be a multiple of kv_num_heads; the other must equal it")
    return values or keys, queries // keys


def _shared_or_own(x: Tensor | None, name: str, lead: list[Dim], groups: int, members: Dim) -> Callable[..., Expr]:
    """Read by (row, token, group, member) a tensor with an entry for each group or for each member. None is 1."""
    if x is None:
        return lambda *_: tirx.const(1, "float32")
    require_rank(x, name, 3, 3)
    size = dims.as_expr(shape_of(x)[2])
    require_shape(x, name, [*lead, dims.simplify(size)])
    require(tirx.any(size == groups, size == groups * members), f"the last size of {name} does not fit the heads")
    return lambda row, token, group, member: at(
        x, row, token, dims.choose(size == groups, group, group * members + member)
    )
