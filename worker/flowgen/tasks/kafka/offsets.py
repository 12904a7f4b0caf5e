"""Where a group reads from when it has no offset, or one that the topic no longer holds."""

from datetime import datetime

from aiokafka import TopicPartition

from flowgen.api import TaskContext
from flowgen.tasks.kafka.clients import Consumer
from flowgen.tasks.kafka.config import KafkaSubscribeConfig

Offsets = dict[TopicPartition, int]


class Starts:
    def __init__(self, config: KafkaSubscribeConfig, context: TaskContext, group: str) -> None:
        self.group = group
        self.has_read = False
        self._config = config
        self._context = context
        self._first_seen: Offsets = {}

    async def commit_first(self, consumer: Consumer, generation: int) -> bool:
        """Commits `start_offset` for all partitions at once, so that one without an offset is known to be newer."""
        topic = self._config.topic
        # Offsets that vanish under a running task went with their topic, so all of the new one is unread.
        start = "earliest" if self.has_read else self._config.start_offset
        # If it has to be tried again, `latest` is still the moment at which the task started.
        if self.has_read or not self._first_seen:
            self._first_seen = await _look_up(consumer, consumer.partitions_of(topic), start)
        if not await consumer.commit_as(generation, self._first_seen):
            return False
        self._context.log.info(
            f"The group has no offsets, so it starts at {start}",
            group=self.group,
            topic=topic,
            offsets={str(name.partition): offset for name, offset in sorted(self._first_seen.items())},
        )
        self._first_seen = {}
        return True

    async def after_loss(self, consumer: Consumer, name: TopicPartition, offset: int) -> int:
        """Where to go on when the broker says that `offset` is out of range."""
        where = f"partition {name.partition} of '{name.topic}'"
        first: int = (await consumer.beginning_offsets([name]))[name]
        if offset < first:
            self._context.report_gap(
                f"Offsets {offset} to {first - 1} of {where} were deleted before they were read; going on after them",
                first - offset,
                str(name.partition),
            )
            return first
        if offset <= (await consumer.end_offsets([name]))[name]:
            return offset  # a new leader has caught up
        start = (await _look_up(consumer, [name], self._config.start_offset))[name]
        self._context.report_gap(
            f"Offset {offset} is past the end of {where}, which was truncated or created anew; "
            f"going on at {start} ({self._config.start_offset})",
            part=str(name.partition),
        )
        return start


async def _look_up(consumer: Consumer, names: list[TopicPartition], start: str) -> Offsets:
    if start == "earliest":
        return dict(await consumer.beginning_offsets(names))
    ends: Offsets = await consumer.end_offsets(names)
    if start == "latest":
        return ends
    milliseconds = max(round(datetime.fromisoformat(start).timestamp() * 1000), 0)
    found = await consumer.offsets_for_times(dict.fromkeys(names, milliseconds))
    return {name: ends[name] if found[name] is None else found[name].offset for name in names}
