"""The ack of a batch, which stands for the acks of its events."""

from collections.abc import Iterator
from time import perf_counter
from typing import Any, Protocol

from flowgen.api.context import TaskContext
from flowgen.api.replies import Replies
from flowgen.api.task import Batcher
from flowgen.engine.acks import Ack
from flowgen.engine.supervisor import Supervisor
from flowgen.events.event import Event, Failure
from flowgen.events.payloads import Payload


class Owner(Protocol):
    context: TaskContext
    supervisor: Supervisor

    def batch_ended(self, batch: "BatchAck", failure: Failure | None) -> None:
        """It must see to it that the batch is either passed on, or replaced by its parts."""


class BatchAck(Ack):
    """It holds one count of a member's ack for each of that member's events. A member is a message, or a batch."""

    __slots__ = ("_members_rest", "_owner", "_wanted", "began", "events", "members", "partition", "reason", "search")

    def __init__(self, owner: Owner, events: list[Event], partition: str | None, reason: str) -> None:
        self._owner = owner
        self.events = events
        self.partition = partition
        self.reason = reason
        self.began = perf_counter()
        self.search: Any = None  # the splitter's, while this is a part of a batch that failed
        self.members: dict[Ack, int] = {}
        for event in events:
            self.members[event.ack] = self.members.get(event.ack, 0) + 1
        self._members_rest = False
        self._wanted: list[Ack] | None = None
        # A caller must not be sent a result that was made from other callers' data.
        replies = events[0].ack.replies if len(self.members) == 1 else None
        super().__init__(replies and Replies(replies.caller))

    @property
    def abandoned(self) -> bool:
        if self._wanted is None:
            self._wanted = list(self.members)
        while self._wanted and self._wanted[-1].abandoned:
            self._wanted.pop()
        return not self._wanted

    @property
    def may_have_come_again(self) -> bool:
        return any(member.may_have_come_again for member in self.members)

    @property
    def first_meta(self) -> dict[str, Any]:
        return self.events[0].meta

    def combine(self, task: Batcher[Any]) -> Payload:
        return task.combine(self.events, self.partition, self.reason)

    def dissolve_runs(self) -> None:
        """Makes events of the records of runs, if it has any."""

    def messages(self) -> Iterator[Ack]:
        for member in self.members:
            yield from member.messages()

    def events_by_member(self) -> dict[Ack, list[Event]]:
        grouped: dict[Ack, list[Event]] = {member: [] for member in self.members}
        for event in self.events:
            grouped[event.ack].append(event)
        return grouped

    def part(self, events: list[Event]) -> "BatchAck":
        """A batch that takes over these events' counts."""
        return BatchAck(self._owner, events, self.partition, self.reason)

    def pass_on(self, failure: Failure | None) -> None:
        """Gives its outcome, and their counts, to its members."""
        for member, count in self.members.items():
            if failure is not None:
                member.fail(failure)
            elif self.replies is not None and member.replies is not None:
                self.replies.pass_to(member.replies, self.events[0].position)
            member.release(count)

    def _supervisor(self) -> Supervisor:
        return self._owner.supervisor

    def _set_resting(self, resting: bool) -> None:
        # Telling the members takes a pass over all of them, so a rest that ends within this turn is not passed on.
        if resting:
            self._owner.supervisor.soon(self._rest_members)
        elif self._members_rest:
            self._members_rest = False
            for member, count in self.members.items():
                member.wake(count)

    def _rest_members(self) -> None:
        if self.pending and self.pending == self.resting and not self._members_rest:
            self._members_rest = True
            for member, count in self.members.items():
                member.rest(count)

    def _settle(self, failure: Failure | None) -> None:
        self.ended_well = self.ended_well and failure is None  # a commit may have failed it since its events ended
        self._owner.batch_ended(self, failure)

    def _log_failure(self, failure: Failure) -> None:
        self._owner.context.log_failure("Task failed", failure.message, task=failure.task)
