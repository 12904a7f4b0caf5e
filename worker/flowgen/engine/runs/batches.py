"""A batch that holds records of runs. It makes events of them only if it fails, or a task asks for its members."""

from collections import Counter
from collections.abc import Iterator
from time import perf_counter
from typing import Any

from flowgen.api.task import Batcher
from flowgen.engine.acks import Ack
from flowgen.engine.batch_ack import BatchAck, Owner
from flowgen.engine.batching import events_of
from flowgen.engine.runs.records import Records
from flowgen.events.event import Event, Failure
from flowgen.events.payloads import Payload


class RestingRecords(Records):
    """It implements `HeldRun`."""

    __slots__ = ()

    def wake(self) -> None:
        self.ack.wake(self.numbers)

    def acks(self) -> Iterator[Ack]:
        return map(self.ack.single, self.numbers)

    def batch(self, owner: Owner, pieces: list[Any], reason: str) -> BatchAck:
        return RunBatchAck(owner, pieces, reason)


class RunBatchAck(BatchAck):
    """`events` and `members` are unset until they are first read, and it is an ordinary batch from then on."""

    __slots__ = ("_pieces",)

    def __init__(self, owner: Owner, pieces: list[Event | Records], reason: str) -> None:
        Ack.__init__(self, None)
        self._owner, self.partition, self.reason = owner, None, reason
        self.began = perf_counter()
        self.search = self._wanted = None
        self._members_rest = False
        self._pieces = pieces

    def __getattr__(self, name: str) -> Any:
        if name not in ("events", "members"):
            raise AttributeError(name)
        self._make_events()
        return getattr(self, name)

    def dissolve_runs(self) -> None:
        if self._pieces:
            self._make_events()

    def _make_events(self) -> None:
        self.events, self._pieces = events_of(self._pieces), []
        self.members = dict(Counter(event.ack for event in self.events))

    @property
    def abandoned(self) -> bool:
        runs = (piece for piece in self._pieces if isinstance(piece, Records))
        return not any(run.numbers[0] not in run.ack.singles for run in runs) and super().abandoned

    @property
    def first_meta(self) -> dict[str, Any]:
        if not self._pieces:
            return super().first_meta
        first = self._pieces[0]
        return (first if isinstance(first, Event) else first.preview(0)).meta

    def combine(self, task: Batcher[Any]) -> Payload:
        if not self._pieces:
            return super().combine(task)
        payloads: list[Payload] = []
        for piece in self._pieces:
            payloads += [piece.payload] if isinstance(piece, Event) else piece.payloads()
        return task.combine_data(payloads, self.reason)

    def pass_on(self, failure: Failure | None) -> None:
        if failure is not None or not self._pieces:
            super().pass_on(failure)
            return
        pieces, self._pieces = self._pieces, []
        for piece in pieces:
            if isinstance(piece, Event):
                piece.ack.release()
            else:
                piece.ack.release(piece.numbers)
