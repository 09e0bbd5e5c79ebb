"""Operators that select elements by their values.

Where the data decides how many, the operator here gives room for the most that there can be, and a count.
`graph/composites/selection.py` cuts the one by the other.
"""

from tvm import tirx

from tvm_ops.expr import dims
from tvm_ops.expr.requirements import require
from tvm_ops.expr.walk import Expr, Tensor, dtype_of
from tvm_ops.ops.build import all_of, at, axis_index, compute, guarded, like, only, replaced, select, shape_of
from tvm_ops.ops.heap import Entry, Heap, is_before, ordinal
from tvm_ops.ops.registry import DIALECT, Dims, Pattern, operator
from tvm_ops.ops.sequential import Array, Variable, bind, loop, loops, repeat_while, sequential, tasks, when, working
from tvm_ops.ops.shape import listed

# TopK first looks at so many elements in vectors. Soon, most runs hold none that could enter the heap.
_RUN = 64


@operator("TopK")
def top_k(x: Tensor, k: Dims, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> list[Tensor]:
    """The result is always sorted, which is one of the orders that `sorted=0` allows."""
    axis, shape = axis_index(axis, x.ndim), shape_of(x)
    count, length = only(k, "K"), shape[axis]
    require(all_of([count >= 0, count <= length]), f"K is {count}, and must be between 0 and the axis's size, {length}")

    def fill(values: Array, indices: Array) -> None:
        with tasks([*shape[:axis], *shape[axis + 1 :]]) as row, when(count > 0):

            def place(position: Expr) -> list[Expr]:
                return [*row[:axis], position, *row[axis:]]

            def entry(position: Expr) -> Entry:
                key = ordinal(bind(x(*place(position))))
                return Entry(bind(~key if largest else key), position)

            # The best so far, with the worst of them on top: most elements are compared with that one alone.
            best = Heap(count, lambda a, b: is_before(b, a))
            with loop(count) as position:
                best.append(entry(position))
            best.arrange()
            with loop(dims.ceil_div(length - count, _RUN)) as run:
                start = count + run * _RUN
                end, worst = bind(tirx.min(start + _RUN, dims.as_expr(length))), bind(x(*place(best.top.position)))
                rivals = Variable(tirx.const(0, "int32"))
                with loop(end, start) as position:
                    value = x(*place(position))
                    rivals.value += tirx.Not(value <= worst if largest else value >= worst).astype("int32")
                with when(rivals.value > 0), loop(end, start) as position:
                    candidate = entry(position)
                    with when(candidate.key < best.top.key):
                        best.replace_top(candidate)
            with loop(count) as done:
                position = best.pop().position
                values[place(count - 1 - done)], indices[place(count - 1 - done)] = x(*place(position)), position

    result = replaced(shape, axis, count)
    return sequential(fill, (result, dtype_of(x)), (result, "int64"))


@operator("Head", Pattern.VIEW, domain=DIALECT)
def head(x: Tensor, count: Dims) -> Tensor:
    """The first rows. Slice would do, with a size that drags its clamps through every later shape."""
    rows, *rest = shape_of(x)
    require(count[0] <= rows, "there are fewer rows than were counted")
    return compute([dims.maximum(count[0], 0), *rest], x)


@operator("FindNonZero", domain=DIALECT)
def find_non_zero(x: Tensor) -> list[Tensor]:
    """The row-major positions of the elements that are not zero, and their count."""
    shape = shape_of(x)

    def fill(positions: Array, count: Array) -> None:
        found = Variable(0)
        with loops(shape) as i:
            # A position that is not wanted is overwritten by the next, which costs less than a mispredicted branch.
            positions[found.value] = dims.ravel(i, shape)
            found.value += select(x(*i) == like(0, x), dims.as_expr(0), 1)
        count[0] = found.value

    return sequential(fill, ([dims.product(shape)], "int64"), ([1], "int64"))


@operator("Unravel", domain=DIALECT)
def unravel(positions: Tensor, shape: Dims) -> Tensor:
    """The indices of row-major positions, with a row for each axis."""
    extents = [dims.maximum(size, 1) for size in shape] or [1]
    return compute(
        [len(shape), *shape_of(positions)], lambda axis, i: listed(dims.unravel(positions(i), extents), axis)
    )


@operator("FindUnique", domain=DIALECT)
def find_unique(x: Tensor, *, sorted: int) -> list[Tensor]:
    """Of a matrix's distinct rows: the first place of each, which one each row is, their counts, and how many."""
    rows, columns = shape_of(x)

    def first_key(row: Expr) -> Expr:
        return guarded([columns > 0], ordinal(at(x, row, 0)), 0)

    def compared(a: Entry, b: Entry) -> tuple[Entry, Entry]:
        """The entries with the keys of the first column in which their rows differ, if there is one."""
        if dims.is_constant(columns, 1):
            return a, b
        left, right, column = Variable(a.key), Variable(b.key), Variable(1)
        with repeat_while(left.value == right.value, column.value < columns):
            left.value, right.value = (ordinal(bind(x(each.position, column.value))) for each in (a, b))
            column.value += 1
        return Entry(bind(left.value), a.position), Entry(bind(right.value), b.position)

    def fill(firsts: Array, inverse: Array, counts: Array, total: Array) -> None:
        heap = Heap(rows, lambda a, b: is_before(*compared(a, b)))
        with loop(rows) as row:
            heap.append(Entry(first_key(row), row))
        heap.arrange()

        # Equal rows leave the heap together, led by the one that occurs first.
        order, leaders = working([rows], "int64"), working([rows], "int64")
        leader = Variable(0)
        with loop(rows) as rank:
            entry = heap.pop()
            a, b = compared(entry, Entry(first_key(leader.value), bind(leader.value)))
            with when(tirx.any(rank == 0, a.key != b.key)):
                leader.value = entry.position
            order[rank], leaders[entry.position] = entry.position, leader.value

        found = Variable(0)
        with loop(rows) as rank:
            row = bind(order[rank] if sorted else rank)
            with when(leaders[row] == row):
                firsts[found.value], counts[found.value], inverse[row] = row, 0, found.value
                found.value += 1
            inverse[row] = group = bind(inverse[leaders[row]])
            counts[group] += 1
        total[0] = found.value

    return sequential(fill, *[([rows], "int64")] * 3, ([1], "int64"))
