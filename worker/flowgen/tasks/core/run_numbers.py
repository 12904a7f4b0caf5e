"""Numbers the runs of `generate`, so that each number up to `count` succeeds even if runs settle out of order."""

import heapq


class RunNumbers:
    def __init__(self, done: int) -> None:
        self.done = done  # every run up to this number has succeeded
        self._highest = done
        self._succeeded_early: set[int] = set()
        self._failed: list[int] = []

    def take(self) -> int:
        if self._failed:
            return heapq.heappop(self._failed)
        self._highest += 1
        return self._highest

    def succeeded(self, number: int) -> None:
        self._succeeded_early.add(number)
        while self.done + 1 in self._succeeded_early:
            self.done += 1
            self._succeeded_early.remove(self.done)

    def failed(self, number: int) -> None:
        heapq.heappush(self._failed, number)
