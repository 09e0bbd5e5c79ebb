"""The memory plan: which temporaries share room."""

from collections.abc import Iterable, Sequence

from tvm_ops.codegen.program import Branch, Deliver, Read, Repeat, Reserve, Step, Temporary, buffers_of
from tvm_ops.expr import dims

_MOST_WASTE = 64


def plan(steps: Sequence[Step], outer: Iterable[Temporary] = ()) -> list[Step]:
    """Put a `Reserve` before the first step that needs room, and again after each step that binds symbols.

    A branch or a loop's body has arenas of its own for all but the `outer` temporaries, which already have room.
    """
    last_use = {buffer: time for time, step in enumerate(steps) for buffer in buffers_of(step)}
    planned: list[Step] = []
    slots: _Slots | None = None
    placed = set(outer)
    for time, step in enumerate(steps):
        if isinstance(step, Branch | Repeat):
            planned.append(_plan_inside(step, placed))
            slots = None
            continue
        used = [buffer for buffer in dict.fromkeys(buffers_of(step)) if isinstance(buffer, Temporary)]
        for buffer in used:
            if buffer not in placed:
                if slots is None:
                    planned.append(Reserve((slots := _Slots()).all))
                slots.take(buffer)
                placed.add(buffer)
        planned.append(step)
        if isinstance(step, Read):
            slots = None
        for buffer in used:
            if slots is not None and last_use[buffer] == time and not isinstance(step, Deliver):
                slots.release(buffer)
    return planned


def _plan_inside(step: Branch | Repeat, outer: set[Temporary]) -> Step:
    if isinstance(step, Branch):
        return Branch(step.condition, plan(step.then, outer), plan(step.otherwise, outer))
    return Repeat(step.condition, plan(step.body, outer))


class _Slots:
    """A slot is as large as its largest temporary, which works for open sizes as well as for known ones."""

    def __init__(self) -> None:
        self.all: list[list[Temporary]] = []
        self._sizes: list[int] = []
        self._free: list[int] = []
        self._taken: dict[Temporary, int] = {}

    def take(self, buffer: Temporary) -> None:
        size = dims.estimate(buffer.nbytes)
        # The slot that was freed last is the likeliest to be in the cache. A small tensor leaves a large slot alone.
        fitting = [slot for slot in self._free if size <= self._sizes[slot] <= _MOST_WASTE * size]
        smaller = [slot for slot in self._free if self._sizes[slot] < size]
        if fitting or smaller:
            slot = fitting[-1] if fitting else max(smaller, key=self._sizes.__getitem__)
            self._free.remove(slot)
        else:
            slot = len(self.all)
            self.all.append([])
            self._sizes.append(0)
        self.all[slot].append(buffer)
        self._sizes[slot] = max(self._sizes[slot], size)
        self._taken[buffer] = slot

    def release(self, buffer: Temporary) -> None:
        if buffer in self._taken:
            self._free.append(self._taken.pop(buffer))
