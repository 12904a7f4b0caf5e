"""The one redelivery policy: whose fault a failure is, and what then becomes of the message."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from time import perf_counter
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from flowgen.api.config import RedeliveringConfig
from flowgen.api.inlet import Acknowledger
from flowgen.api.replies import Replies
from flowgen.api.runs import Arrivals, as_payload
from flowgen.delivery.dead_letter_format import Message, Verdict
from flowgen.delivery.dead_letters import DeadLetters
from flowgen.delivery.failure_counts import FailureCounts, Record
from flowgen.delivery.runs import QueueRun
from flowgen.engine.entrance import SHORTEST_RUN, Entrance, MessageAck, size_of
from flowgen.events.event import Failure
from flowgen.events.payloads import Payload

if TYPE_CHECKING:
    from flowgen.engine.runs.feeder import RunFeeder

Key = TypeVar("Key", bound=Hashable)


def one_by_one(arrivals: Arrivals) -> Iterator[tuple[int, tuple[Any, ...]]]:
    """Each index, with the arguments that `submit` takes after a key."""
    for index, data in enumerate(arrivals.data):
        yield index, (as_payload(data), *arrivals.envelope_of(index), arrivals.sizes[index])


class Redelivery(Generic[Key]):
    """A source or a watermark calls `submit` for each delivery, and is told once: `ack`, `retry` or `drop`.

    A message that has failed too often is asked for once more, and that delivery goes to the dead_letter chain.
    An abort of the flow is a `retry` that counts against nobody.
    """

    def __init__(
        self,
        entrance: Entrance,
        config: RedeliveringConfig,
        acknowledger: Acknowledger[Key],
        name_of: Callable[[Key], str],
        dead_letters: DeadLetters | None,
        counts: FailureCounts,
    ) -> None:
        self.counts = counts
        self._entrance = entrance
        self._config = config
        self._acknowledger = acknowledger
        self._name_of = name_of
        self._dead_letters = dead_letters
        entrance.redelivers = True

    def submit(
        self,
        key: Key,
        payload: Payload,
        subject: str | None = None,
        id: str | None = None,
        meta: dict[str, Any] | None = None,
        timestamp: int | None = None,
        size: int | None = None,
        deliveries: int | None = 1,
        replies: Replies | None = None,
    ) -> MessageAck:
        """`deliveries` is None for a message that an earlier worker may or may not have had."""
        record = self.counts.get(key) if self.counts else None
        if deliveries != 1:
            if record is None:
                record = Record(was_delivered_before=deliveries is not None)
                record.suspect = self._name_of(key) if self._dead_letters else None
            if record.verdict is None:
                record.failed_deliveries = max(record.failed_deliveries, (deliveries or 1) - 1)
        if record is None or record.verdict is None:
            timeout = self._config.ack_timeout
            return self._entrance.submit(
                payload, self._settled, key, subject, id, meta, timestamp, timeout, replies, size, record
            )
        assert self._dead_letters is not None
        delivery = MessageAck(
            self._entrance, self._settled, key, size_of(payload) if size is None else size, None, record
        )
        self._dead_letters.send(delivery, Message(payload, subject, id, meta, timestamp), record.verdict)
        return delivery

    def submit_run(self, keys: Sequence[Key], arrivals: Arrivals, ack_all: Callable[[list[Any]], None]) -> None:
        have_failed = self.counts and not self.counts.keys().isdisjoint(keys)
        feeder = None if have_failed else self.feeder_for(arrivals)
        if feeder is None:
            for index, message in one_by_one(arrivals):
                self.submit(keys[index], *message)
        else:
            feeder.submit(arrivals, QueueRun(keys, ack_all, self.new_delivery), self._config.ack_timeout)

    def feeder_for(self, arrivals: Arrivals) -> "RunFeeder | None":
        """None if the messages had better go one by one."""
        feeder = self._entrance.feeder
        # An event could not join the line without making events of all the runs that wait before it.
        if len(arrivals.data) < SHORTEST_RUN and not (feeder and feeder.waiting):
            return None
        from flowgen.engine.runs.feeder import RunFeeder

        if not isinstance(feeder, RunFeeder):
            feeder = self._entrance.feeder = RunFeeder(self._entrance)
        return feeder if feeder.is_worthwhile else None

    def new_delivery(self, key: Key, size: int) -> MessageAck:
        return MessageAck(self._entrance, self._settled, key, size)

    def refuse(self, key: Key, message: Message, size: int, cause: str) -> MessageAck:
        """A delivery that fails in the source itself."""
        record = self.counts.get(key)
        if record is not None and record.verdict is not None:
            return self.submit(key, *message, size)
        context = self._entrance.context
        context.stats.received += 1
        context.log_failure("Task failed", cause, id=message.id)
        delivery = MessageAck(self._entrance, self._settled, key, size, None, record)
        delivery.finish(Failure(context.name, cause, permanent=True))
        return delivery

    def _settled(self, delivery: MessageAck) -> None:
        if delivery.failure is None:
            if self.counts:
                self.counts.pop(delivery.tag, None)
            self._acknowledger.ack(delivery.tag)
        else:
            self._failed(delivery, delivery.failure)

    def _failed(self, delivery: MessageAck, failure: Failure) -> None:
        key, most = delivery.tag, self._config.max_deliver
        record = delivery.history if isinstance(delivery.history, Record) else self.counts.get(key) or Record()
        if delivery.aborted or (delivery.withdrawn and self._entrance.exhausted):
            self._acknowledger.retry(key, 0.0)  # another replica may take it at once
            return
        stats = self._entrance.stats
        if record.acks_at_first_failure is None:
            record.acks_at_first_failure = stats.acked
        stats.overtaken += stats.acked > record.acks_at_first_failure
        record.failed_at = perf_counter()
        record.failed_deliveries += 1
        record.failure = failure
        if failure.inherited:
            # It must come again before the message that failed it, or it would depend on that one each time.
            delay = self._config.redelivery_wait(1) / 4
        else:
            delay = self._config.redelivery_wait(record.failed_deliveries)
        if record.verdict is None and self._counts_against_it(failure):
            record.failure_count += 1
            if self._dead_letters and record.failure_count >= self._dead_letters.config.after:
                record.verdict, record.failed_deliveries, delay = Verdict(failure, record.failure_count), 0, 0.0
            elif most is not None and record.failure_count >= most:
                self.counts.pop(key, None)
                self._entrance.drop(f"{self._name_of(key)} after {most} failed deliveries (max_deliver)", failure)
                self._acknowledger.drop(key)
                return
        self.counts.keep(key, record, delay)
        self._acknowledger.retry(key, delay)

    def _counts_against_it(self, failure: Failure) -> bool:
        if not failure.alone:
            return False
        if failure.permanent or failure.singled_out:
            return True
        # From here on it may as well be an outage.
        if self._dead_letters is None:
            return not failure.timed_out
        return not self._dead_letters.config.waits_out_outages and not failure.cut_short
