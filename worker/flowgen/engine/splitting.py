"""Finds the messages that spoil a batch, without blaming all of them when the sink refuses everything.

A batch that fails permanently is sent again in halves, until the bad messages fail alone. But a revoked login fails
every part too. So when both halves fail as the whole did, a few messages are tried singly. If those also fail alike,
the search stops, and the messages come again later from their source, with none of them blamed.
"""

import dataclasses
import math
import random
import re
from collections.abc import Callable, Collection

from structlog.typing import FilteringBoundLogger

from flowgen.engine.acks import Ack
from flowgen.engine.batch_ack import BatchAck
from flowgen.events.event import Failure

# How many messages are tried singly. A batch of no more than this is simply split, since it may well be all bad.
SAMPLE = 8
# Request ids and row numbers, which differ between answers that mean the same.
_PARTICULARS = re.compile(r"[0-9a-f-]*\d[0-9a-f-]*", re.IGNORECASE)

_Kind = tuple[str, int | str]
_Failed = tuple[BatchAck, Failure]


def _kind_of(failure: Failure) -> _Kind:
    return failure.task, failure.status or _PARTICULARS.sub("", failure.message)


@dataclasses.dataclass(slots=True)
class _Search:
    """The parts of one batch."""

    kind: _Kind
    # Some part has ended differently, so the fault does lie in the data.
    is_in_data: bool = False
    sampled: bool = False
    met_outage: bool = False  # some part failed transiently, which shows nothing either way
    under_way: int = 0
    held_back: list[_Failed] = dataclasses.field(default_factory=list)


class Splitter:
    """One for each buffer, which tells it how each batch has ended."""

    def __init__(self, log: FilteringBoundLogger, send: Callable[[list[BatchAck]], None]) -> None:
        self.local_tasks: Collection[str] = ()  # those that call no service, and so have no outages
        self._log = log
        self._send = send
        self._refusal: _Kind | None = None  # with which everything has failed since the last success
        self._worked_at = -math.inf

    def batch_ended(self, batch: BatchAck, failure: Failure | None) -> None:
        if failure is None:
            self._refusal, self._worked_at = None, max(self._worked_at, batch.began)
        search: _Search | None = batch.search
        if failure is None or not failure.permanent:
            batch.pass_on(failure and dataclasses.replace(failure, alone=False))
        elif search is None:
            self._begin(batch, failure)
        else:
            search.held_back.append((batch, failure))
        if search is not None:
            search.under_way -= 1
            search.met_outage |= failure is not None and not failure.permanent
            search.is_in_data |= failure is None or (failure.permanent and _kind_of(failure) != search.kind)
            self._go_on(search)

    def _begin(self, batch: BatchAck, failure: Failure) -> None:
        search = _Search(_kind_of(failure))
        is_refused = search.kind == self._refusal
        search.is_in_data = self._has_worked_since_they_failed(batch) or (
            len(batch.members) <= SAMPLE and not is_refused
        )
        if is_refused and not search.is_in_data:
            search.held_back.append((batch, failure))
            self._go_on(search)
        else:
            self._halve(search, batch, failure)

    def _has_worked_since_they_failed(self, batch: BatchAck) -> bool:
        histories = (message.history for message in batch.messages())
        return all(known and (known.failure_count or known.failed_at < self._worked_at) for known in histories)

    def _go_on(self, search: _Search) -> None:
        if search.under_way and not search.is_in_data:
            return
        held_back, search.held_back = search.held_back, []
        if search.is_in_data:
            for batch, failure in held_back:
                self._halve(search, batch, failure)
        elif search.met_outage:
            _excuse(held_back)
        elif not search.sampled:
            search.sampled = True
            members = [member for batch, _ in held_back if len(batch.members) > 1 for member in batch.members]
            self._try_singly(search, held_back, set(random.sample(members, min(SAMPLE, len(members)))))
        elif search.kind[0] in self.local_tasks:
            search.is_in_data = True
            self._try_singly(search, held_back, {member for batch, _ in held_back for member in batch.members})
        else:
            self._back_off(search, held_back)

    def _halve(self, search: _Search, batch: BatchAck, failure: Failure) -> None:
        if len(batch.members) == 1:
            if batch.failed:
                batch.pass_on(failure)
            else:  # it is what a sample left over, and has not been sent on its own
                self._send_parts(search, [batch])
            return
        first_half = set(list(batch.members)[: len(batch.members) // 2])
        halves = [[event for event in batch.events if (event.ack in first_half) is side] for side in (True, False)]
        self._send_parts(search, [batch.part(half) for half in halves])

    def _try_singly(self, search: _Search, held_back: list[_Failed], chosen: set[Ack]) -> None:
        parts = []
        for batch, failure in held_back:
            if len(batch.members) == 1:
                search.held_back.append((batch, failure))
                continue
            parts += [batch.part(events) for member, events in batch.events_by_member().items() if member in chosen]
            if rest := [event for event in batch.events if event.ack not in chosen]:
                search.held_back.append((batch.part(rest), failure))
        self._send_parts(search, parts)
        self._go_on(search)

    def _send_parts(self, search: _Search, parts: list[BatchAck]) -> None:
        search.under_way += len(parts)
        for part in parts:
            part.search = search
        self._send(parts)

    def _back_off(self, search: _Search, held_back: list[_Failed]) -> None:
        if held_back and self._refusal != search.kind:
            self._refusal = search.kind
            self._log.warning(
                "Every part of a batch failed alike, so no message is blamed, and all will be tried again later",
                failed_task=search.kind[0],
                error=held_back[0][1].message,
            )
        _excuse(held_back)


def _excuse(failed: list[_Failed]) -> None:
    for batch, failure in failed:
        batch.pass_on(dataclasses.replace(failure, permanent=False, alone=False))
