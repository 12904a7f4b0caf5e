"""Publishes orders at an even pace, and remembers which of them the broker confirmed."""

import asyncio
import itertools
import time

from benchmarks import order

MOST_UNANSWERED = 5000
PATIENCE_SECONDS = 120


class Publisher:
    """An order is sent once. A new one replaces any that is not confirmed, so that no duplicate starts here."""

    def __init__(self, broker):
        self.confirmed = {}  # by number, the time of the confirmation
        self.unconfirmed = 0
        self._broker = broker
        self._numbers = itertools.count()
        self._unanswered = 0
        self._last_error = None

    async def publish(self, count, seconds):
        """Returns once `count` more orders are confirmed, which takes at least `seconds`."""
        before, began = len(self.confirmed), time.monotonic()
        async with asyncio.TaskGroup() as sending:
            while len(self.confirmed) < before + count:
                await asyncio.sleep(0.02)
                elapsed = time.monotonic() - began
                if elapsed > seconds and time.time() - self._last_confirmation(elapsed) > PATIENCE_SECONDS:
                    raise TimeoutError(f"The brokers confirm nothing. The last error was {self._last_error!r}")
                due = before + int(count * min(1, elapsed / seconds)) - len(self.confirmed)
                for _ in range(min(due, MOST_UNANSWERED) - self._unanswered):
                    self._unanswered += 1
                    sending.create_task(self._send(next(self._numbers)))

    def _last_confirmation(self, elapsed):
        return next(reversed(self.confirmed.values()), time.time() - elapsed)

    async def _send(self, number):
        try:
            await self._broker.send(number, order.order(number, "paid"))
        except self._broker.errors as error:
            self.unconfirmed += 1
            self._last_error = error
            # Its replacement would most likely fail too if it followed at once.
            await asyncio.sleep(1)
        else:
            self.confirmed[number] = time.time()
        finally:
            self._unanswered -= 1
