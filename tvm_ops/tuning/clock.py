"""The budget, and the progress bar that shows it."""

import threading
import time
from typing import Self

from tvm_ops.progress import Bar


class Clock:
    def __init__(self, budget: float, shows: bool) -> None:
        self._began, self._budget = time.monotonic(), budget
        form = "tuning {bar} {n:.0f}/{total:.0f} s{postfix}"
        self._bar = Bar(total=budget, leave=False, bar_format=form, disable=not shows)
        self._has_ended = threading.Event()
        self._ticker = threading.Thread(target=self._tick, daemon=True)

    def __enter__(self) -> Self:
        self._ticker.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._has_ended.set()
        self._ticker.join()
        self._bar.close()

    @property
    def left(self) -> float:
        return self._began + self._budget - time.monotonic()

    def say(self, text: str) -> None:
        self._bar.set_postfix_str(text)

    def _tick(self) -> None:
        while not self._has_ended.wait(1):
            self._bar.n = self._budget - max(self.left, 0)
            self._bar.refresh()
