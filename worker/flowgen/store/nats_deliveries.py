"""Receives what a bucket's consumers deliver."""

import asyncio

from nats.aio.msg import Msg

from flowgen.errors import TransientError

SECONDS_BETWEEN_HEARTBEATS = 2


class Hints:
    """The subjects that were written to, from a consumer that tells when it may have missed some."""

    def __init__(self) -> None:
        self._subjects: set[str] = set()
        self._delivered = 0
        self._lost = False
        self._heard = asyncio.Event()

    async def receive(self, message: Msg) -> None:
        if message.reply:
            self._delivered += 1
            self._subjects.add(message.subject)
            sent = message.metadata.sequence.consumer
        else:
            sent = int((message.headers or {}).get("Nats-Last-Consumer", -1))
        self._lost |= sent != self._delivered
        self._heard.set()

    def lose(self) -> None:
        self._lost = True
        self._heard.set()

    async def take(self) -> set[str]:
        """Empty after a heartbeat."""
        try:
            async with asyncio.timeout(2.5 * SECONDS_BETWEEN_HEARTBEATS):
                await self._heard.wait()
        except TimeoutError:
            self._lost = True
        if self._lost:
            raise TransientError("the watch of a NATS bucket was interrupted")
        self._heard.clear()
        subjects, self._subjects = self._subjects, set()
        return subjects


class Batches:
    """The answers to pull requests for `size` messages each. A status message ends a shorter one."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._messages: list[Msg] = []
        self._whole: asyncio.Queue[list[Msg]] = asyncio.Queue()

    async def receive(self, message: Msg) -> None:
        if message.reply:
            self._messages.append(message)
        elif (message.headers or {}).get("Description") == "Batch Completed":
            return  # later servers say so after a full batch
        if not message.reply or len(self._messages) == self._size:
            self._whole.put_nowait(self._messages)
            self._messages = []

    async def take(self, timeout: float) -> list[Msg]:
        try:
            async with asyncio.timeout(timeout):
                return await self._whole.get()
        except TimeoutError:
            if not self._messages:
                raise TransientError("the reading of a NATS bucket was interrupted") from None
        messages, self._messages = self._messages, []  # no status follows a batch that just fills its bytes
        return messages
