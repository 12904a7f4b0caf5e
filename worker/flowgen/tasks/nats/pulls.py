"""Standing pull requests, which together ask for no more messages and bytes than the window has room for."""

import asyncio
import math
from collections.abc import Callable
from typing import Any

from flowgen.api import Inlet
from flowgen.errors import TransientError
from flowgen.tasks.nats.config import NatsSubscriberConfig
from flowgen.tasks.nats.consumer import Consumer
from flowgen.tasks.nats.link import Link
from flowgen.tasks.nats.streams import nanoseconds
from flowgen.tasks.nats.wire import read_headers

_SECONDS_OVERDUE = 2.0
_FEW_WAITING = 64
# The server disconnects a client for which 64 MB are waiting to be written.
_BYTES_ASKED_FOR = 16 * 2**20
# The count of a pull follows the size of recent messages. Its limit in bytes is for when they suddenly grow.
_FEWEST_BYTES_PER_PULL, _BYTES_PER_PULL = 64 * 2**10, 4 * 2**20
# Once a consumer's subject has been changed, a server before 2.10 may notice new messages only at a new pull.
_SHORT_PULL, _SHORT_PULL_WHEN_IDLE = 1.0, 10.0


class Pulls:
    """Pulls into one inbox, until `stop`."""

    def __init__(
        self,
        config: NatsSubscriberConfig,
        consumer: Consumer,
        link: Link,
        inlet: Inlet,
        inbox: bytes,
        on_trouble: Callable[[], None],
    ) -> None:
        settings: dict[str, Any] = consumer.settings
        self.asked = 0  # messages requested and not yet received
        self.count = 0  # messages received
        self.is_idle = False
        self._trouble: str | None = None
        self._on_trouble = on_trouble
        self._consumer = consumer
        self._link = link
        self._inlet = inlet
        self._loop = asyncio.get_running_loop()
        subject = f"{link.api_prefix}CONSUMER.MSG.NEXT.{consumer.stream}.{consumer.name}"
        self._command = b"PUB %b %b " % (subject.encode(), inbox)
        self._expires = max(min(config.batch_expires, settings.get("max_expires", math.inf) / 1e9), 0.01)
        # Answers have `ts` from 2.10 on. The version of the server that we are connected to may be a leaf node's.
        self._needs_short_pulls = "ts" not in consumer.info
        self._throttle = config.throttle
        batch = min(config.max_messages_per_batch, settings.get("max_batch") or inlet.window)
        self._batch = 1 if self._throttle else batch
        one_at_a_time = self._throttle or settings["max_waiting"] < _FEW_WAITING
        # While a pull is waiting, a further one is worth sending only for this many.
        self._least = math.inf if one_at_a_time else max(min(batch, inlet.window // 4), 1)
        self._most_bytes_per_pull = settings.get("max_bytes") or math.inf
        self._bytes_per_pull = min(max(inlet.max_bytes / 4, _FEWEST_BYTES_PER_PULL), _BYTES_PER_PULL)
        self._usual_size: float = link.max_payload  # until some messages have come
        self._bytes_received = self._counted = 0
        self._next_is_large = False
        self._not_before = 0.0
        self._overdue_at = math.inf
        self._scheduled: asyncio.Handle | None = None
        self._stopped = False

    def received(self, size: int, count: int = 1) -> None:
        self.asked -= count
        self.count += count
        self._bytes_received += size
        if self._throttle:
            self._not_before = self._loop.time() + self._throttle
        if self._scheduled is None:
            self._scheduled = self._loop.call_soon(self._top_up)

    def top_up_soon(self) -> None:
        if self._scheduled is None:
            self._scheduled = self._loop.call_soon(self._top_up)

    def take_status(self, block: bytes) -> None:
        status = block.partition(b"\r\n")[0].removeprefix(b"NATS/1.0 ").decode(errors="replace")
        is_cut_short = status.lower().startswith("409 message size exceeds")
        if is_cut_short or status.lower().startswith(("404", "408", "409 batch completed")):
            unused = str(read_headers(block).get("Nats-Pending-Messages"))
            self.asked -= int(unused) if unused.isdecimal() else self.asked
            self._next_is_large |= is_cut_short
            self.top_up_soon()
        elif not status.startswith("100"):
            self.fail(f"the server ended a pull with {status}")

    def fail(self, trouble: str) -> None:
        self._trouble = trouble
        self._on_trouble()

    def check(self) -> None:
        """Raises if nothing more can be expected from these pulls."""
        if self._trouble is not None:
            raise TransientError(self._trouble)
        if self.asked > 0 and self._loop.time() > self._overdue_at:
            self.start_over()

    def start_over(self) -> None:
        """For when the server has forgotten the pulls without saying so."""
        self.asked = 0
        self.top_up_soon()

    def stop(self) -> None:
        self._stopped = True

    def _top_up(self) -> None:
        self._scheduled = None
        if self._stopped or self._trouble:
            return
        if (wait := self._not_before - self._loop.time()) > 0:
            self._scheduled = self._loop.call_later(wait, self._top_up)
            return
        self.asked = max(self.asked, 0)
        most = min(self._inlet.room, 2 * self._batch)
        if self.asked and most - self.asked < self._least:
            return
        most = min(most, self._fitting_in_bytes())
        while (count := min(most - self.asked, self._batch)) >= (self._least if self.asked else 1):
            self._pull(1 if self._next_is_large else count)

    def _fitting_in_bytes(self) -> int:
        if self.count > self._counted:
            recent = self._bytes_received / (self.count - self._counted)
            # One small message says little, so the estimate rises at once and falls by steps.
            self._usual_size = max(recent, self._usual_size / 2 ** min(self.count - self._counted, 20), 1)
            self._bytes_received, self._counted, self.is_idle = 0, self.count, False
        return math.ceil(min(self._inlet.room_in_bytes, _BYTES_ASKED_FOR) / self._usual_size)

    def _pull(self, count: int) -> None:
        expires = self._expires
        if self._needs_short_pulls:
            is_idle = self.is_idle and not self._consumer.has_new_subject
            expires = min(expires, _SHORT_PULL_WHEN_IDLE if is_idle else _SHORT_PULL)
        # A pull for one has no limit in bytes, so that a message of any size gets through.
        most_bytes = min(max(self._bytes_per_pull, 2 * count * self._usual_size), self._most_bytes_per_pull)
        limit = b',"max_bytes":%d' % most_bytes if count > 1 else b""
        request = b'{"batch":%d,"expires":%d%b}' % (count, nanoseconds(expires), limit)
        self._link.send(b"%b%d\r\n%b\r\n" % (self._command, len(request), request))
        self.asked += count
        self._next_is_large = False
        self._overdue_at = self._loop.time() + expires + _SECONDS_OVERDUE
