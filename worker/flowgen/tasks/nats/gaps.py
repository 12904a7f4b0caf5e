"""Notices messages that a stream's limits removed before the consumer was given them.

The server skips them in silence, so this compares the consumer's counters with the stream's.
"""

import asyncio
from time import monotonic
from typing import Any, NamedTuple

from flowgen.api import TaskContext
from flowgen.errors import TransientError, describe
from flowgen.tasks.nats.consumer import Consumer
from flowgen.tasks.nats.link import Link
from flowgen.tasks.nats.subjects import covers

# A login may lack the right to read a stream's state, and the server then logs each try.
_SECONDS_AFTER_NO_ANSWER = 60.0
# That a stream holds fewer messages than this, and all are for one consumer, may be chance.
_LEAST_FOR_A_CLUE = 100


class _Place(NamedTuple):
    sequence: int  # in the stream, up to which the server has given out or skipped messages
    deliveries: int
    pending: int


def _place_of(info: dict[str, Any]) -> _Place:
    return _Place(info["delivered"]["stream_seq"], info["delivered"]["consumer_seq"], info["num_pending"])


class Gaps:
    def __init__(self, consumer: Consumer, link: Link, context: TaskContext) -> None:
        self._consumer = consumer
        self._link = link
        self._context = context
        self._seen: _Place | None = None
        # For a consumer of only some subjects: a place, and the stream's last sequence as of just after it.
        self._mark: tuple[_Place, int] | None = None
        self._looking: asyncio.Task[None] | None = None
        self._not_before = 0.0

    def forget(self) -> None:
        self._seen = self._mark = None

    def stop(self) -> None:
        if self._looking is not None:
            self._looking.cancel()

    def look_soon(self) -> asyncio.Task[None] | None:
        """Call it when the consumer's info is fresh. It asks the server only if messages wait or were skipped."""
        now, seen = _place_of(self._consumer.info), self._seen
        if seen is not None and not now.pending and _skipped(seen, now) <= 0 and self._mark is None:
            self._seen = now._replace(sequence=max(now.sequence, seen.sequence))
        elif monotonic() >= self._not_before and (self._looking is None or self._looking.done()):
            self._looking = asyncio.create_task(self._look(now))
            return self._looking
        return None

    async def _look(self, before: _Place) -> None:
        name = self._consumer.stream
        try:
            stream = await self._link.ask(f"STREAM.INFO.{name}")
            # In this order, whatever the stream has lost and the consumer has not reached was never given out.
            now = _place_of(await self._link.ask(f"CONSUMER.INFO.{name}.{self._consumer.name}"))
        except TransientError as error:
            if self._link.up:
                self._not_before = monotonic() + _SECONDS_AFTER_NO_ANSWER
                self._context.log.debug("Cannot look for deleted messages", error=describe(error))
            return
        seen, first = self._seen or before, stream["state"]["first_seq"]
        reached = now._replace(sequence=max(now.sequence, seen.sequence, first - 1))
        if stream["config"].get("max_msgs_per_subject", -1) > 0:
            lost = 0  # such a stream is meant to replace older messages
        elif self._reads_all(stream, now):
            lost, self._mark = min(_skipped(seen, reached), first - 1 - seen.sequence), None
        else:
            lost = self._lost_since_mark(now, first)
            if self._mark is None and before.pending:
                self._mark = (before, stream["state"]["last_seq"])
        self._seen = reached
        if lost > 0:
            text = f"{lost:,} messages" if lost > 1 else "1 message"
            self._context.report_gap(
                f"The stream '{name}' lost {text} before the consumer '{self._consumer.name}' read them; "
                f"it now starts at sequence {first}. Raise the stream's limits, or read faster",
                lost,
            )

    def _reads_all(self, stream: dict[str, Any], now: _Place) -> bool:
        """Whether every message of the stream is this consumer's. At the start, what it holds is the only clue."""
        subject, subjects = self._consumer.settings.get("filter_subject") or ">", stream["config"].get("subjects")
        if all(covers(subject, held) for held in subjects or [">"]):
            return True
        if stream["config"]["retention"] != "limits":
            return False  # the messages of other subjects go as soon as their own consumers have read them
        messages: int = stream["state"]["messages"]
        return self._seen is None and _LEAST_FOR_A_CLUE <= messages <= now.pending

    def _lost_since_mark(self, now: _Place, first: int) -> int:
        """Messages that were pending at the mark, and have been neither given out nor kept."""
        if self._mark is None:
            return 0
        mark, last = self._mark
        owed = mark.pending - (now.deliveries - mark.deliveries)
        lost = owed if max(now.sequence, first - 1) >= last else owed - now.pending
        if owed <= 0 or lost > 0:
            self._mark = None
        return lost if first - 1 > mark.sequence else 0


def _skipped(before: _Place, now: _Place) -> int:
    """At least this many sequences were passed over, since redeliveries count among the deliveries."""
    return now.sequence - before.sequence - (now.deliveries - before.deliveries)
