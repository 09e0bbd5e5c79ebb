"""Choosing among boxes that overlap."""

from tvm import tirx

from tvm_ops.expr import dims
from tvm_ops.expr.walk import Expr, Tensor
from tvm_ops.ops.build import at, like, one_of, only, require_rank, require_shape, scalar, select, shape_of
from tvm_ops.ops.heap import Entry, Heap, ordinal
from tvm_ops.ops.registry import DIALECT, Dims, operator
from tvm_ops.ops.sequential import Array, Variable, bind, loop, loops, repeat_while, sequential, tasks, when, working

# A candidate meets the chosen boxes in runs: long enough to fill vectors, short enough to stop soon after a hit.
_RUN = 64


@operator("SuppressBoxes", domain=DIALECT)
def suppress_boxes(
    boxes: Tensor,
    scores: Tensor,
    limit: Dims | None = None,
    iou_threshold: Tensor | None = None,
    score_threshold: Tensor | None = None,
    *,
    center_point_box: int,
) -> list[Tensor]:
    """NonMaxSuppression's rows, in room for the most that there can be, and their count."""
    one_of("center_point_box", center_point_box, [0, 1])
    require_rank(scores, "scores", 3, 3)
    batches, classes, count = shape_of(scores)
    require_shape(boxes, "boxes", [batches, count, 4])
    most = dims.minimum(dims.maximum(0 if limit is None else only(limit, "max_output_boxes_per_class"), 0), count)
    threshold = like(0, boxes) if iou_threshold is None else scalar(iou_threshold, "iou_threshold")
    floors = [] if score_threshold is None else [scalar(score_threshold, "score_threshold")]

    def choose(chosen: Array, counts: Array) -> None:
        with tasks([batches, classes]) as (batch, kind):
            # A heap sorts only as far as candidates are taken, and the limit is usually reached early.
            candidates = Heap(count)
            with loop(count) as index:
                score = bind(scores(batch, kind, index))
                with when(*(score > floor for floor in floors)):
                    candidates.append(Entry(~ordinal(score), index))
            candidates.arrange()

            kept, found = working([5, most], "float32"), Variable(0)
            with repeat_while(found.value < most, candidates.size > 0):
                index = candidates.pop().position
                box = _extent([bind(at(boxes, batch, index, part)) for part in range(4)], bool(center_point_box))
                with when(_overlaps(box, kept, bind(found.value), bind(threshold)) == 0):
                    for part, value in enumerate(box):
                        kept[part, found.value] = value
                    chosen[batch, kind, found.value] = index
                    found.value += 1
            counts[batch, kind] = found.value

    chosen, counts = sequential(choose, ([batches, classes, most], "int64"), ([batches, classes], "int64"))

    def collect(rows: Array, total: Array) -> None:
        row = Variable(0)
        with loops([batches, classes]) as (batch, kind), loop(bind(counts(batch, kind))) as rank:
            for column, value in enumerate([batch, kind, chosen(batch, kind, rank)]):
                rows[row.value, column] = value
            row.value += 1
        total[0] = row.value

    return sequential(collect, ([batches * classes * most, 3], "int64"), ([1], "int64"))


def _extent(numbers: list[Expr], is_centered: bool) -> list[Expr]:
    """A box's two lower bounds, its two upper bounds and its area."""
    pairs = list(zip(numbers[:2], numbers[2:]))
    if is_centered:
        lows = [center - size * like(0.5, size) for center, size in pairs]
        highs = [center + size * like(0.5, size) for center, size in pairs]
        area = numbers[2] * numbers[3]
    else:
        lows, highs = [_least(*pair) for pair in pairs], [_most(*pair) for pair in pairs]
        area = (highs[0] - lows[0]) * (highs[1] - lows[1])
    return [*map(bind, [*lows, *highs, area])]


def _overlaps(box: list[Expr], kept: Array, count: Expr, threshold: Expr) -> Expr:
    """0 unless the box overlaps one of the first `count` that were kept by more than the threshold."""
    start, hits = Variable(0), Variable(tirx.const(0, "int32"))
    with repeat_while(start.value < count, hits.value == 0):
        first = bind(start.value)
        start.value = end = bind(tirx.min(first + _RUN, count))
        with loop(end, start=first) as other:
            sides = [_least(box[a + 2], kept[a + 2, other]) - _most(box[a], kept[a, other]) for a in range(2)]
            height, width = (_most(bind(side), like(0, side)) for side in sides)
            shared = bind(height * width)
            hits.value += (shared / (box[4] + kept[4, other] - shared) > threshold).astype("int32")
    return hits.value


def _least(a: Expr, b: Expr) -> Expr:
    return select(a < b, a, b)


def _most(a: Expr, b: Expr) -> Expr:
    return select(a > b, a, b)
