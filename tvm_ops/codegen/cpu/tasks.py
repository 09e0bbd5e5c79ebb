"""A kernel's share of the threading: it runs a range of tasks, in scratch memory that it is handed."""

import tvm_ffi
from tvm import ir, tirx

from tvm_ops.expr import dims, dtypes, intrinsics
from tvm_ops.expr.dims import Dim
from tvm_ops.expr.walk import Var, dtype_of, find_all, substitute, variables
from tvm_ops.schedules.cpu.loops import PROLOGUE
from tvm_ops.schedules.problem import ANY_LENGTH

# Register tiles stay below this. Threads may have small stacks, so anything larger goes to scratch.
_LARGEST_ON_STACK = 4096
_ALIGNMENT = 64
# Half of the runtime's WORK_PER_CLAIM, so that a claim covers the tasks of two prologues.
_WORK_PER_PROLOGUE = 100_000
# A guard means a copy with a border, and half of what that reads is in another core's cache.
_CYCLES_PER_CALL = {intrinsics.MATH: 10, intrinsics.IF_THEN_ELSE: 5}
# A tensor between two layers lies in the caches of all threads, so even a copy is worth sharing among them.
_CYCLES_PER_SHARED_VECTOR = 6


def move_to_scratch(body: tirx.Stmt, scratch: Var) -> tuple[tirx.Stmt, Dim]:
    """Return the body, and the bytes of scratch that one thread needs."""
    total: Dim = 0
    moved: dict[Var, Var] = {}

    def move(allocation: tirx.AllocBuffer) -> tirx.Stmt:
        nonlocal total
        buffer = allocation.buffer
        size = dims.product([*buffer.shape, dtypes.itemsize(str(buffer.dtype))])
        if isinstance(size, int) and size <= _LARGEST_ON_STACK:
            return allocation
        offset, total = total, dims.simplify(total + dims.ceil_div(size, _ALIGNMENT) * _ALIGNMENT)
        # TVM would lower a division in an open shape at the declaration alone, and so part it from its uses.
        moved[buffer] = tirx.decl_buffer([dims.as_expr(ANY_LENGTH)], buffer.dtype, buffer.name, layout=None)
        return tirx.DeclBuffer(moved[buffer], data=tirx.handle_add_byte_offset(scratch, dims.as_expr(offset)))

    return substitute(tvm_ffi.structural_map(body, (tirx.AllocBuffer, move)), moved), total


def run_range(body: tirx.Stmt, first: Dim, end: Dim) -> tuple[tirx.Stmt, Dim]:
    """Number the iterations of the outermost parallel loops, and run those from `first` to `end`.

    Return the body and the number of tasks. A body with no such loops is one task. See `loops.mark_prologue`.
    """
    declarations, loops, prologue, inner = _parts(body)
    if not loops:
        return _serial(body), 1
    if prologue:
        run, count = tirx.Var("run", "int64"), _count_tasks(inner)
        own = tirx.max(first - run * count, dims.as_expr(0)), tirx.min(end - run * count, dims.as_expr(count))
        statements = [*_indices_of(run, loops), *map(_serial, prologue), run_range(inner, *own)[0]]
        return tirx.stmt_seq(*declarations, _runs(run, first, end, count, statements)), _count_tasks(body)
    # The last loop stays a loop, so that the divisions are paid for once for each of its runs.
    *outer, last = loops
    run, length = tirx.Var("run", "int64"), last.extent
    start, stop = tirx.max(first - run * length, dims.as_expr(0)), tirx.min(end - run * length, length)
    within = _count(last.loop_var, start, stop, [_serial(inner)])
    runs = _runs(run, first, end, length, [*_indices_of(run, outer), within])
    return tirx.stmt_seq(*declarations, runs), _count_tasks(body)


def _parts(body: tirx.Stmt) -> tuple[list[tirx.Stmt], list[tirx.For], list[tirx.Stmt], tirx.Stmt]:
    """The declarations, the outermost parallel loops, their prologue, and what follows it."""
    *declarations, inner = body.seq if isinstance(body, tirx.SeqStmt) else [body]
    loops = []
    if all(isinstance(each, tirx.DeclBuffer | tirx.AllocBuffer) for each in declarations):
        while _is_parallel(inner):
            loops.append(inner)
            inner = inner.body
    if loops and PROLOGUE in loops[-1].annotations and isinstance(inner, tirx.SeqStmt) and _is_parallel(inner.seq[-1]):
        return declarations, loops, [*inner.seq][:-1], inner.seq[-1]
    return declarations, loops, [], inner


def _is_parallel(statement: tirx.Stmt) -> bool:
    return isinstance(statement, tirx.For) and statement.kind == tirx.ForKind.PARALLEL


def _count_tasks(body: tirx.Stmt) -> Dim:
    _, loops, prologue, inner = _parts(body)
    return dims.product([*(loop.extent for loop in loops), _count_tasks(inner) if prologue else 1])


def _runs(run: Var, first: Dim, end: Dim, length: Dim, statements: list[tirx.Stmt]) -> tirx.For:
    """A loop over the runs of `length` tasks that have some from `first` to `end`."""
    length = dims.as_expr(length)
    return _count(run, tirx.max(tirx.truncdiv(first, length), dims.as_expr(0)), tirx.ceildiv(end, length), statements)


def declared_work(body: tirx.Stmt, symbols: set[Var], vector_bytes: int) -> Dim:
    """The work by which the runtime sizes claims. Each claim repeats a prologue, so then they must be long."""
    _, loops, prologue, _ = _parts(body)
    whole = work(body, symbols, vector_bytes)
    if not find_all(prologue, tirx.BufferStore):
        return whole
    return dims.minimum(whole, dims.product([_WORK_PER_PROLOGUE, *(loop.extent for loop in loops)]))


def _indices_of(run: Var, loops: list[tirx.For]) -> list[tirx.Stmt]:
    """Bind the loops' variables to those of their `run`th iteration."""
    extents = [dims.simplify(loop.extent) for loop in loops]
    if dims.is_static(*extents[1:]):
        return [tirx.Bind(loop.loop_var, index) for loop, index in zip(loops, dims.unravel(run, extents))]
    # Through a variable, as TVM takes time exponential in the depth of nested divisions by symbols.
    rest, zero = tirx.decl_buffer([1], "int64", "rest", layout=None), dims.as_expr(0)
    statements = [tirx.AllocBuffer(rest), tirx.BufferStore(rest, run, [zero])]
    for loop in reversed(loops):
        index, is_first = tirx.Var("index", "int64"), loop is loops[0]
        statements += [
            tirx.Bind(index, rest[zero] if is_first else tirx.truncmod(rest[zero], loop.extent)),
            tirx.Bind(loop.loop_var, tirx.Max(index, zero)),
            tirx.BufferStore(rest, tirx.truncdiv(rest[zero], loop.extent), [zero]),
        ]
    return statements


def _count(index: Var, start: Dim, stop: Dim, statements: list[tirx.Stmt]) -> tirx.For:
    """The loop starts at 0: TVM simplifies the end of any other one late, and fails if a division is lowered there."""
    step = tirx.Var("step", "int64")
    body = tirx.stmt_seq(tirx.Bind(index, start + step), *statements)
    return tirx.For(step, dims.as_expr(0), stop - start, tirx.ForKind.SERIAL, body)


def _serial(body: tirx.Stmt) -> tirx.Stmt:
    def demote(loop: tirx.For) -> tirx.For:
        is_parallel = loop.kind == tirx.ForKind.PARALLEL
        return tirx.For(loop.loop_var, loop.min, loop.extent, tirx.ForKind.SERIAL, loop.body) if is_parallel else loop

    return tvm_ffi.structural_map(body, (tirx.For, demote))


def work(statement: tirx.Stmt, symbols: set[Var], vector_bytes: int) -> Dim:
    """Roughly the cycles that a statement takes, for deciding how many threads it is worth."""
    match statement:
        case tirx.For() if statement.kind == tirx.ForKind.VECTORIZED:
            stores = find_all(statement.body, tirx.BufferStore)
            stored = [dtypes.itemsize(dtype_of(store.value)) for store in stores]
            vectors = dims.ceil_div(int(statement.extent) * max(stored, default=1), vector_bytes)
            is_shared = any(dims.same(store.buffer.shape[0], ANY_LENGTH) for store in stores)
            cycles = dims.maximum(work(statement.body, symbols, vector_bytes), _CYCLES_PER_SHARED_VECTOR * is_shared)
            return dims.product([vectors, cycles])
        case tirx.For():
            is_counted = symbols.issuperset(variables(statement.extent))
            return dims.product([statement.extent if is_counted else 1, work(statement.body, symbols, vector_bytes)])
        case tirx.SeqStmt():
            return dims.simplify(sum(work(each, symbols, vector_bytes) for each in statement.seq))
        case tirx.IfThenElse():
            return work(statement.then_case, symbols, vector_bytes)
        case tirx.While():
            return work(statement.body, symbols, vector_bytes)
        case tirx.BufferStore():
            return 1 + sum(_CYCLES_PER_CALL.get(call.op.name, 0) for call in find_all(statement.value, ir.Call))
    return 0
