"""One assigned partition: the records that were fetched from it, and how far the flow has got with them."""

from collections import deque
from collections.abc import Callable
from time import monotonic

from aiokafka import ConsumerRecord, TopicPartition

from flowgen.api import Inlet, Watermark
from flowgen.tasks.kafka.records import decode

_RECORDS_PER_TURN = 128


class Partition:
    """Every offset here is that of the next record, as Kafka commits them."""

    def __init__(
        self,
        name: TopicPartition,
        offset: int,
        committed: int | None,
        inlet: Inlet,
        on_full: Callable[[bool], None],
    ) -> None:
        self.name = name
        self.committed = committed
        self.done = offset
        self.fetched_to = offset
        self.fetched: deque[ConsumerRecord] = deque()
        self.starved_for = 0.0  # how long it has been asking in vain for records that exist
        self.stopped = False
        self.watermark: Watermark[int] = inlet.open_stream(str(self), self._progressed, on_full)
        self._inlet = inlet
        self._starved_since = (-1, 0.0)  # an offset, and when it was first found waiting there

    def __str__(self) -> str:
        return f"partition {self.name.partition} of '{self.name.topic}'"

    def take(self, records: list[ConsumerRecord]) -> None:
        if not self.stopped:
            self.fetched.extend(records)
            self.fetched_to = records[-1].offset + 1

    def skip_to(self, offset: int) -> None:
        """Steps over offsets that hold no record for us: transaction markers, aborted records, compacted holes."""
        if offset > self.fetched_to and not self.fetched and not self.stopped:
            self.fetched_to = offset
            self.watermark.pass_over(offset)

    def note_end(self, end: int | None) -> None:
        now = monotonic()
        if end is None or end <= self.fetched_to or self.fetched or self.stopped:
            self._starved_since = (-1, now)
        elif self._starved_since[0] != self.fetched_to:
            self._starved_since = (self.fetched_to, now)
        self.starved_for = now - self._starved_since[1]

    def feed(self) -> None:
        """Submits some fetched records, as far as there is room."""
        fetched, watermark, inlet = self.fetched, self.watermark, self._inlet
        topic, number = self.name
        room = 0.0  # in bytes; it is looked up again only when it seems used up
        for _ in range(min(len(fetched), _RECORDS_PER_TURN, inlet.room)):
            if watermark.full or (room <= 0 and (room := inlet.room_in_bytes) <= 0):
                return
            record = fetched.popleft()
            offset, key, written = record.offset, record.key, record.timestamp
            headers = {name: _text(value) for name, value in record.headers} if record.headers else {}
            size = len(record.value or b"")
            room -= size
            watermark.submit(
                offset + 1,
                decode(record.value, headers),
                topic,
                f"{topic}-{number}-{offset}",
                {"partition": number, "offset": offset, "key": _text(key), "headers": headers},
                None if written is None or written < 0 else written * 1000,
                size,
            )

    def stop(self) -> None:
        """Submits nothing more. What is in the flow still counts."""
        self.stopped = True
        self.fetched.clear()
        self.watermark.stop()

    def close(self) -> None:
        self.stop()
        self.watermark.close()

    def _progressed(self, offset: int) -> None:
        self.done = offset


def _text(raw: bytes | None) -> str | None:
    return None if raw is None else raw.decode(errors="replace")
