"""End-to-end acknowledgement: one counter per source message, and one per batch.

Each live event holds one count of its `Ack`. Tasks that copy or split an event add counts, and every event that ends
(at a leaf, filtered, or failed) gives one back. An event that nobody settled leaves its message unsettled, never
successful, until its flow stops and aborts it.
"""

import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial

from flowgen.api.context import IdempotencyKey, Staged
from flowgen.api.replies import Replies
from flowgen.api.staging import StagedWrites
from flowgen.engine.premises import Premise
from flowgen.engine.supervisor import Supervisor, as_exception, is_being_cancelled
from flowgen.errors import describe, is_shortage, is_transient, status_of
from flowgen.events.event import Failure
from flowgen.events.payloads import Payload

# An aborted ack has this many counts, so that whatever still gives one back cannot end it again.
_NEVER_ENDS = sys.maxsize // 2


@dataclass(slots=True, eq=False)
class History:
    """What is known of a message's earlier deliveries. The redelivery policy keeps it, and the engine reads it."""

    failed_at: float = math.inf  # on the clock of `perf_counter`
    failure_count: int = 0  # the failures that were its own fault


def failure_of(task: str, error: Exception, replaces: Failure | None = None, singled_out: bool = False) -> Failure:
    permanent, alone = not is_transient(error), not is_shortage(error)
    return Failure(task, describe(error), permanent, alone, replaces, status_of(error), singled_out)


class Ack(ABC):
    """Nodes call `release`, `fail`, `rest` and `wake` as its events move. The last `release` ends it.

    It then waits for the acks that it follows, commits or discards its staged effects, and calls `_settle`. `abort`
    cuts that short at any point. Either way `_settle` runs exactly once, and no effect is left staged.
    """

    __slots__ = (
        "_awaited",
        "_counts",
        "_ending",
        "_failures",
        "_followed",
        "_premise",
        "_staged",
        "ended_well",
        "history",
        "pending",
        "replies",
        "resting",
    )

    def __init__(self, replies: Replies | None, history: History | None = None) -> None:
        self.pending = 1
        self.resting = 0  # of the pending events, those that lie in a buffer
        self.replies = replies
        self.history = history
        self.ended_well: bool | None = None  # how its own events ended; None while some are alive
        self._failures: dict[Failure, None] | None = None
        self._staged: list[Staged] | None = None
        self._ending: Premise | None = None  # that its own events end well; made for its first follower
        self._premise: Premise | None = None  # that all which it has followed so far ends well
        self._followed: dict[Ack, Premise | None] | None = None  # each writer, with the premise that it then had
        self._counts: dict[Hashable, int] | None = None
        self._awaited = 0

    @property
    def failed(self) -> bool:
        return self.ended_well is False

    @property
    def failures(self) -> Iterable[Failure]:
        return self._failures or ()

    @property
    @abstractmethod
    def abandoned(self) -> bool:
        """No source waits for it any longer, so its events are not retried."""

    @property
    @abstractmethod
    def may_have_come_again(self) -> bool: ...

    @property
    def original(self) -> Payload | None:
        return None

    def idempotency_key(self) -> IdempotencyKey | None:
        return None

    def count(self, thing: Hashable) -> int:
        if self._counts is None:
            self._counts = {}
        number = self._counts[thing] = self._counts.get(thing, 0) + 1
        return number

    def release(self, count: int = 1) -> None:
        pending = self.pending = self.pending - count
        if pending == 0:
            self._end()
        elif pending == self.resting:
            self._set_resting(True)

    def rest(self, count: int = 1) -> None:
        self.resting += count
        if self.resting == self.pending:
            self._set_resting(True)

    def wake(self, count: int = 1) -> None:
        if self.resting == self.pending:
            self._set_resting(False)
        self.resting -= count

    def fail(self, failure: Failure) -> None:
        """Records a failure, which stands unless a handler settles it. It gives no count back."""
        if self._failures is None:
            self._failures = {}
        self._failures[failure] = None

    def forgive(self, failure: Failure | None) -> None:
        while failure is not None and self._failures:
            self._failures.pop(failure, None)
            failure = failure.replaces

    def stage(self, effect: Staged) -> None:
        if self.ended_well is not None:  # an attempt that was cancelled has gone on for a moment
            self._discard([effect])
        elif self._premise is not None and self._premise.holds is False and isinstance(effect, StagedWrites):
            self._discard([effect])  # its message will fail, so no other may build on it
        elif self._staged is None:
            self._staged = [effect]
        else:
            self._staged.append(effect)

    def follow(self, writer: "Ack", task: str) -> None:
        """Makes success here wait for, and depend on, the writer's own events and all that it has followed so far.

        What the writer follows later is left out, so cycles are harmless.
        """
        if writer is self or self.ended_well is not None:
            return
        if self._followed is None:
            self._followed = {}
        elif writer in self._followed and self._followed[writer] is writer._premise:
            return
        self._followed[writer] = writer._premise
        if writer._ending is None:
            writer._ending = Premise(writer.ended_well)
        premise = Premise.all_of(writer._ending, writer._premise)
        self._premise = Premise.all_of(premise, self._premise)
        # Only source messages wait. A batch that waited could be holding the very events that it waits for.
        for message in self.messages():
            message._awaited += 1
            premise.when_known(partial(message._writer_ended, task))

    def messages(self) -> Iterator["Ack"]:
        """The source messages that this stands for."""
        yield self

    def abort(self) -> None:
        """Lets go of its effects and followers, whatever is left of its events. A subclass then settles it."""
        self.pending, self.resting = _NEVER_ENDS, 0
        self._awaited = _NEVER_ENDS
        self.ended_well = False
        self._discard_staged()
        self._tell_followers()

    def _end(self) -> None:
        self.ended_well = not self._failures
        self._followed = None
        if self._awaited:
            if self._failures:
                self._discard_cache_writes()
            self._set_resting(True)
        elif self._failures or self._staged:
            self._conclude()
        else:
            self._settle(None)
        if self._ending is not None:
            self._tell_followers()

    def _tell_followers(self) -> None:
        ending, self._ending = self._ending, None
        if ending is not None:
            ending.decide(bool(self.ended_well))

    def _writer_ended(self, task: str, well: bool) -> None:
        if not well:
            self.fail(_writer_failed(task))
            self._discard_cache_writes()
        self._awaited -= 1
        if not self._awaited and self.ended_well is not None:
            self._set_resting(False)
            self._conclude()

    def _conclude(self) -> None:
        if self._failures:
            self._discard_staged()
            self._settle(max(self._failures, key=_gravity))
        elif self._staged:
            self._supervisor().spawn(self._commit(self._staged))
        else:
            self._settle(None)

    async def _commit(self, effects: list[Staged]) -> None:
        failure = None
        effects.reverse()  # so that each leaves from the end once it is made, and `abort` discards just the rest
        while effects and failure is None and self._staged is effects:
            effect = effects[-1]
            try:
                await effect.commit()
            except BaseException as raised:
                if is_being_cancelled():
                    raise
                error = as_exception(raised)
                permanent = not is_transient(error)
                failure = Failure(effect.task, describe(error), permanent, alone=permanent)
                self._log_failure(failure)
            else:
                effects.pop()
        if self._staged is effects:  # else it was aborted meanwhile
            self._discard_staged()
            self._settle(failure)

    def _discard_staged(self) -> None:
        effects, self._staged = self._staged, None
        self._discard(effects or [])

    def _discard_cache_writes(self) -> None:
        """Or new messages would keep reading them, and failing in turn, until it is settled."""
        if effects := self._staged:
            self._staged = [effect for effect in effects if not isinstance(effect, StagedWrites)]
            self._discard([effect for effect in effects if isinstance(effect, StagedWrites)])

    def _discard(self, effects: list[Staged]) -> None:
        for effect in effects:
            try:
                effect.discard()
            except BaseException as error:  # what the effect shares with other messages is now in doubt
                self._supervisor().crash(error)

    @abstractmethod
    def _supervisor(self) -> Supervisor: ...

    @abstractmethod
    def _set_resting(self, resting: bool) -> None:
        """Called when all of its events have come to rest, and when one moves again."""

    @abstractmethod
    def _settle(self, failure: Failure | None) -> None:
        """Called exactly once, with the worst outcome."""

    @abstractmethod
    def _log_failure(self, failure: Failure) -> None: ...


def _writer_failed(task: str) -> Failure:
    cause = "it was filtered because of an earlier message, which then failed"
    return Failure(task, cause, permanent=False, alone=False, inherited=True)


def _gravity(failure: Failure) -> tuple[bool, ...]:
    return failure.alone, failure.permanent, failure.singled_out, not failure.inherited
