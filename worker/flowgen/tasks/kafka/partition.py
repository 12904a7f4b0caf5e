"""One assigned partition: the records that were fetched from it, and how far the flow has got with them."""

import asyncio
from bisect import bisect_left
from collections import deque
from collections.abc import Callable
from itertools import accumulate, islice
from time import monotonic
from typing import TYPE_CHECKING, Any

from aiokafka import TopicPartition

from flowgen.api import UNDECODED, Arrivals, Bytes, Inlet, Payload, PermanentError, Watermark
from flowgen.tasks.kafka.binary import to_meta
from flowgen.tasks.kafka.clients import FetchedRecord
from flowgen.tasks.kafka.records import LONGEST_NULL, count_plain, decode
from flowgen.tasks.kafka.registry.pending import Pending

if TYPE_CHECKING:
    from flowgen.tasks.kafka.registry.decoding import Decoder

_RECORDS_PER_TURN = 128
_SHORTEST_RUN, _LONGEST_RUN = 4, 512
_SECONDS_OF_A_LONG_TURN = 0.05
# Where odd records are too close together for runs, this many go one by one before the next look.
_ODD_ONES_AT_A_TIME = 32


class Partition:
    """Every offset here is that of the next record, as Kafka commits them."""

    def __init__(
        self,
        name: TopicPartition,
        offset: int,
        committed: int | None,
        inlet: Inlet,
        on_full: Callable[[bool], None],
        decoder: "Decoder | None",
    ) -> None:
        self.name = name
        self.committed = committed
        self.done = offset
        self.fetched_to = offset
        self.fetched: deque[FetchedRecord] = deque()
        self.starved_for = 0.0  # how long it has been asking in vain for records that exist
        self.stopped = False
        self.watermark: Watermark[int] = inlet.open_stream(str(self), self._progressed, on_full)
        self._inlet = inlet
        self._decoder = decoder
        self._longest_run = _RECORDS_PER_TURN
        self._lookup: asyncio.Task[None] | None = None
        self._starved_since = (-1, 0.0)  # an offset, and when it was first found waiting there

    def __str__(self) -> str:
        return f"partition {self.name.partition} of '{self.name.topic}'"

    @property
    def waits_for_a_schema(self) -> bool:
        return self._lookup is not None and not self._lookup.done()

    def take(self, records: list[FetchedRecord]) -> None:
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
        most = min(len(self.fetched), self.watermark.room, self._longest_run)
        # A single event that joins waiting runs would make events of them all.
        shortest = 1 if self._inlet.queued else _SHORTEST_RUN
        if most < shortest or self._decoder is not None or self._inlet.rewinds:
            self._feed_singly(_RECORDS_PER_TURN)
        elif (count := self._feed_run(shortest, most)) < most:
            self._feed_singly(1 if count else _ODD_ONES_AT_A_TIME)

    def _feed_run(self, shortest: int, most: int) -> int:
        """Submits the first records together, as far as they are plain JSON. Returns how many."""
        records = list(islice(self.fetched, most))
        values = [record.value or b"" for record in records]
        sizes = list(map(len, values))
        if sum(sizes) > (room := self._inlet.room_in_bytes):
            del values[bisect_left(list(accumulate(sizes)), room) + 1 :]  # the last one may pass the limit
        count = count_plain(records, values, min(sizes))
        if count < shortest:
            return 0
        del records[count:], values[count:], sizes[count:]
        take, name = self.fetched.popleft, self.name
        for _ in records:
            take()
        arrivals = Arrivals([*values], sizes, lambda at: _envelope(name, records[at]))
        began = monotonic()
        self.watermark.submit_run(lambda at: records[at].offset + 1, arrivals)
        # A flow that cannot carry runs handles all these records in that call, and heartbeats wait meanwhile.
        is_quick = (monotonic() - began) / count * _LONGEST_RUN < _SECONDS_OF_A_LONG_TURN
        self._longest_run = _LONGEST_RUN if is_quick else _RECORDS_PER_TURN
        return count

    def _feed_singly(self, most: int) -> None:
        fetched, watermark, inlet, decoder = self.fetched, self.watermark, self._inlet, self._decoder
        room = 0.0  # in bytes; it is looked up again only when it seems used up
        for _ in range(min(len(fetched), most, inlet.room)):
            if watermark.full or (room <= 0 and (room := inlet.room_in_bytes) <= 0):
                return
            record = fetched.popleft()
            topic, id, meta, timestamp = _envelope(self.name, record)
            offset, value = record.offset, record.value
            size = len(value or b"")
            room -= size
            if decoder is None:
                payload = decode(value, meta["headers"])
                if size < LONGEST_NULL and (value is None or value.strip() == b"null"):
                    meta["tombstone"] = value is None
            else:
                try:
                    payload, meta = decoder.decode(value, meta)
                except Pending as pending:
                    self._lookup = pending.lookup
                    fetched.appendleft(record)
                    return
                except PermanentError as error:
                    raw = decode(None, {}) if value is None else Bytes(value)
                    again = _decoding_again(decoder, value, meta, str(error))
                    watermark.submit_undecoded(offset + 1, raw, again, topic, id, {**meta, UNDECODED: True}, timestamp)
                    continue
            watermark.submit(offset + 1, payload, topic, id, meta, timestamp, size)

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


def _envelope(partition: TopicPartition, record: FetchedRecord) -> tuple[str, str, dict[str, Any], int | None]:
    """A record's subject, id, meta and timestamp."""
    topic, number = partition
    offset, written = record.offset, record.timestamp
    headers = {name: to_meta(content) for name, content in record.headers} if record.headers else {}
    meta = {"partition": number, "offset": offset, "key": to_meta(record.key), "headers": headers}
    return topic, f"{topic}-{number}-{offset}", meta, None if written is None or written < 0 else written * 1000


def _decoding_again(
    decoder: "Decoder", value: bytes | None, meta: dict[str, Any], cause: str
) -> Callable[[], tuple[Payload, dict[str, Any]]]:
    """A schema that is missing may yet be imported."""

    def again() -> tuple[Payload, dict[str, Any]]:
        try:
            return decoder.decode(value, meta)
        except Pending:
            raise PermanentError(cause) from None

    return again
