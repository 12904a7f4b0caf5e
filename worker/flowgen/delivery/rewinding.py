"""The watermark of a stream above a task that `needs_order`. After any failure it goes back, and delivers in order.

It waits until the failed round has left the flow. The next round begins with one message, and doubles after each
success. So everything before a bad message gets through, and the bad one is then tried alone.
"""

import asyncio
from collections import deque
from typing import Any

from flowgen.delivery.stream_messages import StreamMessage, UndecodedMessage
from flowgen.delivery.watermark import Position, StreamWatermark
from flowgen.engine.in_order import Round
from flowgen.events.event import Failure


class RewindingWatermark(StreamWatermark[Position]):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._round = Round()
        self._unsent: deque[StreamMessage] = deque()  # of this round
        self._step = 1
        self._failed_rounds = 0  # since the position last moved
        self._next: asyncio.Handle | None = None

    def stop(self) -> None:
        super().stop()
        if self._next is not None:
            self._next.cancel()

    def close(self) -> None:
        self._round.end(Failure(self._inlet.context.name, "its source has started again", permanent=False))
        super().close()

    def ack(self, message: StreamMessage, /) -> None:
        super().ack(message)
        self._go_on()

    def retry(self, message: StreamMessage, delay: float, /) -> None:
        message.delivery = None
        self.in_flow -= 1
        record = self._policy.counts.pop(message, None)
        stopped = Failure(self._inlet.context.name, "the flow stopped", permanent=False)
        self._round.end((record and record.failure) or stopped)
        self._pause()
        self._go_on()

    def _deliver(self, message: StreamMessage, deliveries: int | None) -> None:
        if self._is_behind():
            self._unsent.append(message)
            self._pause()
        else:
            self._send(message)

    def _decode_and_deliver(self, message: UndecodedMessage) -> None:
        self._deliver(message, 1)

    def _send(self, message: StreamMessage) -> None:
        message.round = self._round
        if isinstance(message, UndecodedMessage):
            super()._decode_and_deliver(message)
        else:
            super()._deliver(message, 1)

    def _is_behind(self) -> bool:
        return self._round.ended_by is not None or bool(self._unsent)

    def _has_room(self) -> bool:
        return super()._has_room() and not self._is_behind()

    def _pause(self) -> None:
        """This also makes buffers let go of what they hold."""
        if not self.full and not self._stopped:
            self._fill()

    def _advance(self) -> None:
        self._failed_rounds = 0
        super()._advance()

    def _go_on(self) -> None:
        if self.in_flow or self._next is not None or self._stopped:
            return
        if (failure := self._round.ended_by) is not None:
            self._failed_rounds += 1
            self._report(f"must come again before any later one, after an error in '{failure.task}': {failure.message}")
            self._next = self._inlet.supervisor.later(self._config.redelivery_wait(self._failed_rounds), self._rewind)
        elif self._unsent:
            self._step *= 2
            self._next = self._inlet.supervisor.soon(self._send_step)

    def _rewind(self) -> None:
        # Copies, since a delivery that timed out may still be in the flow, and must stay in the round that has ended.
        copies = [_copy(message) for message in self._messages if isinstance(message, StreamMessage)]  # it has no runs
        self._messages = deque(copies)
        self._unsent = deque(message for message in copies if message.content is not None)
        self._round, self._step = Round(), 1
        self._send_step()

    def _send_step(self) -> None:
        for _ in range(self._step):
            if not self._unsent or self._round.ended_by is not None:
                break
            self._send(self._unsent.popleft())
        self._next = None
        self._go_on()


def _copy(message: StreamMessage) -> StreamMessage:
    copy = type(message)(message.position, message.content)
    if isinstance(message, UndecodedMessage) and isinstance(copy, UndecodedMessage):
        copy.decode = message.decode
    return copy
