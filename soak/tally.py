"""Compares what reached an output with what the broker confirmed."""

import math
from dataclasses import dataclass

import orjson

from benchmarks import order


@dataclass
class Tally:
    lost: list  # the numbers of confirmed orders that never arrived
    duplicated: int
    wrong: int
    # In seconds: the longest that orders were due and no new one arrived, and the longest that one order took.
    longest_stall: float
    longest_delay: float


class Output:
    """The results that one output has received. Times are seconds since the epoch."""

    def __init__(self):
        self._first_arrivals = {}
        self._duplicated = 0
        self._wrong = 0

    def add(self, result, at):
        number = result.get("id") if isinstance(result, dict) else None
        if not isinstance(number, int) or result != order.transform(orjson.loads(order.order(number, "paid"))):
            self._wrong += 1
        elif number in self._first_arrivals:
            self._duplicated += 1
            self._first_arrivals[number] = min(at, self._first_arrivals[number])
        else:
            self._first_arrivals[number] = at

    def tally(self, confirmed):
        """`confirmed` has the time at which the broker confirmed each order. Other orders may arrive or not."""
        arrivals = sorted((at, confirmed[number]) for number, at in self._first_arrivals.items() if number in confirmed)
        return Tally(
            lost=sorted(confirmed.keys() - self._first_arrivals.keys()),
            duplicated=self._duplicated,
            wrong=self._wrong,
            longest_stall=_longest_stall(arrivals),
            longest_delay=max((arrived - due for arrived, due in arrivals), default=0),
        )


def _longest_stall(arrivals):
    longest, due_since = 0, math.inf
    for index in reversed(range(len(arrivals))):
        arrived, due = arrivals[index]
        due_since = min(due_since, due)
        previous = arrivals[index - 1][0] if index else -math.inf
        longest = max(longest, arrived - max(previous, due_since))
    return longest
