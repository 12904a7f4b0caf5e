"""What a message's success rests on when it has read the staged writes of other messages.

A message may read a write that was made from another staged write, and so on through a whole window of messages. Each
link of such a chain costs the same, however long the chain is.
"""

from collections import deque
from collections.abc import Callable


class Premise:
    """Something that will turn out true or false, once."""

    __slots__ = ("_conclusions", "_listeners", "_open", "holds")

    def __init__(self, holds: bool | None = None) -> None:
        self.holds = holds  # None until it is known
        self._open = 0  # the parts that are not yet known
        self._conclusions: list[Premise] = []  # those that it is a part of
        self._listeners: list[Callable[[bool], None]] = []

    @staticmethod
    def all_of(first: "Premise", second: "Premise | None") -> "Premise":
        """Is false as soon as one of them is."""
        if second is None or second.holds or first.holds is False:
            return first
        if first.holds or second.holds is False:
            return second
        both = Premise()
        both._open = 2
        first._conclusions.append(both)
        second._conclusions.append(both)
        return both

    def when_known(self, listener: Callable[[bool], None]) -> None:
        if self.holds is None:
            self._listeners.append(listener)
        else:
            listener(self.holds)

    def decide(self, holds: bool) -> None:
        """Also decides what follows from it, in a loop because a chain can be longer than the stack allows."""
        if self.holds is not None:
            return
        self.holds = holds
        decided = deque([self])
        while decided:
            premise = decided.popleft()
            for conclusion in premise._conclusions:
                conclusion._open -= 1
                if conclusion.holds is None and not (holds and conclusion._open):
                    conclusion.holds = holds
                    decided.append(conclusion)
            listeners, premise._listeners, premise._conclusions = premise._listeners, [], []
            for listener in listeners:
                listener(holds)
