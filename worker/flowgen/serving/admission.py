"""Lets a bounded number of requests and bytes into a flow, and waits with each caller for the outcome."""

import asyncio
from typing import Any

from flowgen.api import Delivery, Inlet, Replies, TaskContext
from flowgen.events.payloads import Payload
from flowgen.serving.answers import TimedOut, not_running, too_busy, unavailable
from flowgen.serving.config import ServerSettings
from flowgen.serving.intake import Intake


class Admission(Intake):
    """A request counts from its first byte until it leaves the flow, even if its caller has gone by then."""

    def __init__(
        self, inlet: Inlet, context: TaskContext, settings: ServerSettings, max_body_bytes: int, max_bytes: float | None
    ) -> None:
        super().__init__(settings, max_body_bytes, max_bytes)
        self.inlet = inlet
        self._context = context
        self._paused = False
        self._callers: dict[Delivery, asyncio.Future[None]] = {}
        self._loop = asyncio.get_running_loop()

    @property
    def has_room(self) -> bool:
        return self.open and not self.inlet.full

    def submit(self, payload: Payload, size: int, meta: dict[str, Any], replies: Replies | None) -> Delivery:
        self._held += size
        if self._held + size > self._max_held:
            self._pause()  # another like it would not fit
        # The bytes are counted here and not by the inlet, since they count from a request's first one.
        return self.inlet.submit(payload, self._settled, size, meta=meta, replies=replies, size=0)

    async def wait(self, delivery: Delivery, timeout: float | None) -> None:
        """Returns once the delivery has settled. Cancelled or out of time, it withdraws what no task has started on.

        The inlet's own timeout would report a delivery that runs on as settled, and so free bytes that are still held.
        """
        if not delivery.settled:
            await self._wait_until_settled(delivery, timeout)
        if delivery.aborted:
            raise unavailable("the flow stopped before it finished")

    async def _wait_until_settled(self, delivery: Delivery, timeout: float | None) -> None:
        outcome = self._callers[delivery] = self._loop.create_future()
        timer = None if timeout is None else self._loop.call_later(timeout, _wake, outcome)
        try:
            await outcome
        finally:
            del self._callers[delivery]
            if timer is not None:
                timer.cancel()
            if not delivery.settled:
                delivery.withdraw()
        if delivery.settled:
            return
        self._context.log_failure("A request is still in the flow after ack_timeout", f"no result within {timeout:g}s")
        raise TimedOut

    def _settled(self, delivery: Delivery) -> None:
        self._held -= delivery.tag
        if self._paused:
            self._paused = False
            self.inlet.set_paused(False)
        if (outcome := self._callers.get(delivery)) is not None:
            _wake(outcome)

    def check_room(self, size: int) -> None:
        if not self.open:
            raise not_running()
        if not self.inlet.room:
            raise too_busy()
        if self._held + size > self._max_held:
            self._check_bytes(size)

    def _check_bytes(self, size: int) -> None:
        if self._held + size > self._max_held:
            if self.inlet.unfinished:
                self._pause()
            raise too_busy()

    def _pause(self) -> None:
        self._paused = True
        self.inlet.set_paused(True)


def _wake(outcome: asyncio.Future[None]) -> None:
    if not outcome.done():
        outcome.set_result(None)
