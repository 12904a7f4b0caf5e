"""Erases expired entries and old markers from a NATS bucket.

A server erases single keys far more slowly than it writes them, but one request erases all of a flow's records up to a
revision. So the sweep reads the bucket in order, picks such a cut for each flow, and writes the few live entries that
lie before the cut again, which moves them behind it.
"""

import asyncio
import contextlib
import time
from array import array
from bisect import bisect_right
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from flowgen.errors import FlowgenError, PermanentError, TransientError
from flowgen.store import nats_format
from flowgen.store.nats_bucket import Bucket, Record
from flowgen.store.nats_format import ROOT

T = TypeVar("T")

# Costs, counted in single erasures. For a cut the server looks at every key in the bucket.
_COST_OF_A_MOVE = 1
_COST_OF_A_CUT = 20
_COST_OF_A_CUT_PER_RECORD = 0.003
_MOST_SINGLE_ERASURES = 5000  # for one flow in one sweep; more wait until a cut is worth its moves
_AT_ONCE = 32


class _Survey:
    """One flow's records of one kind, added oldest first, and the cut that saves the most work."""

    def __init__(self, root: str, may_move: bool) -> None:
        self.pattern = f"{root}.>"
        self.cut = 0
        self.saving = 0
        self.live = array("Q")
        # Where the scan may have left out a record of this flow: after one of `gap_starts`, before its `gap_ends`.
        self.gap_starts = array("Q")
        self.gap_ends = array("Q")
        self.last_dead: deque[tuple[str, int]] = deque(maxlen=_MOST_SINGLE_ERASURES)
        self._may_move = may_move
        self._blocked = False
        self._balance = 0
        self._latest = 0

    def add(self, name: str, revision: int, dead: bool | None, unbroken_since: int) -> None:
        """The scan has given every revision from `unbroken_since` to this one."""
        if dead:
            self.last_dead.append((name, revision))
        elif dead is None or not self._may_move:
            self._blocked = True
        if self._blocked:
            return
        if unbroken_since > self._latest + 1:
            self.gap_starts.append(self._latest)
            self.gap_ends.append(revision)
        self._latest = revision
        if dead:
            self._balance += 1
            if self._balance > self.saving:
                self.cut, self.saving = revision, self._balance
        else:
            self._balance -= _COST_OF_A_MOVE
            self.live.append(revision)


async def sweep(bucket: Bucket, marker_ttl: float) -> float:
    """Sweeps for all flows, even those that are gone. Returns the share of the records that were alive."""
    created = await bucket.created()
    surveys, records, dead = await _survey(bucket, marker_ttl)
    failure: FlowgenError | None = None
    for survey in surveys:
        erased_to = 0
        if survey.saving > _COST_OF_A_CUT + records * _COST_OF_A_CUT_PER_RECORD:
            try:
                await _cut(bucket, survey, created)
                erased_to = survey.cut
            except FlowgenError as error:  # a full bucket refuses moves, and single erasures make room for them
                failure = error
        await _erase_singly(bucket, [name for name, revision in survey.last_dead if revision > erased_to], marker_ttl)
    if failure:
        raise failure
    return 1 - dead / max(records, 1)


async def _survey(bucket: Bucket, marker_ttl: float) -> tuple[list[_Survey], int, int]:
    """Also counts all records, and the dead ones."""
    surveys: dict[tuple[str, str], _Survey] = {}
    records = dead_records = latest = 0
    unbroken_since = 1
    async with contextlib.aclosing(bucket.scan()) as batches:
        async for batch in batches:
            records += len(batch)
            for name, record in batch:
                if record.revision <= latest:  # a consumer that starts over
                    continue
                if record.revision != latest + 1:
                    unbroken_since = record.revision
                latest = record.revision
                parts = name.split(".", 3)
                if len(parts) < 4 or parts[0] != ROOT:
                    continue
                _, kind, flow, _ = parts
                if (survey := surveys.get((kind, flow))) is None:
                    # The holder of a cursor or lease relies on its revision, and a move would restart a bucket's TTL.
                    may_move = kind == "cache" and not bucket.max_age
                    survey = surveys[kind, flow] = _Survey(f"{ROOT}.{kind}.{flow}", may_move)
                dead = _is_dead(record, marker_ttl)
                dead_records += bool(dead)
                survey.add(name, latest, dead, unbroken_since)
    return list(surveys.values()), records, dead_records


async def _cut(bucket: Bucket, survey: _Survey, created: str) -> None:
    async def check_gap(index: int) -> None:
        found = await bucket.read_from(survey.pattern, survey.gap_starts[index] + 1)
        if found and found[1].revision < survey.gap_ends[index]:
            raise TransientError("another client erased keys while the bucket was being read")

    async def move(revision: int) -> None:
        found = await bucket.read_from(survey.pattern, revision)
        if found is None or found[1].revision != revision:
            return
        name, record = found
        # A refusal means that the key has been written since, or, on a cluster, only that someone is trying to.
        if await bucket.write(name, record.value, revision) is None and await bucket.read(name) == record:
            raise TransientError("a key was being written while it was moved")

    await _for_each(range(bisect_right(survey.gap_ends, survey.cut)), check_gap)
    await _for_each(survey.live[: bisect_right(survey.live, survey.cut)], move)
    if await bucket.created() != created:
        raise TransientError("the bucket was made anew while it was being read")
    await bucket.erase(survey.pattern, survey.cut)


async def _erase_singly(bucket: Bucket, names: list[str], marker_ttl: float) -> None:
    async def erase(name: str) -> None:
        if (record := await bucket.read(name)) and _is_dead(record, marker_ttl):
            await bucket.erase(name, record.revision)

    await _for_each(list(dict.fromkeys(names)), erase)


async def _for_each(items: Sequence[T], work: Callable[[T], Awaitable[None]]) -> None:
    for start in range(0, len(items), _AT_ONCE):
        await asyncio.gather(*map(work, items[start : start + _AT_ONCE]))


def _is_dead(record: Record, marker_ttl: float) -> bool | None:
    """None for a later release's entry, which is not ours to judge or to move."""
    if record.value is None:
        return record.written + marker_ttl <= time.time()
    try:
        return nats_format.decode(record.value).expired
    except PermanentError:
        return None
