"""The messages of a COPY, read through libpq itself. Replication is a COPY too, and psycopg has no cursor for it."""

import asyncio
from collections.abc import Callable

from psycopg import errors, pq

from flowgen.tasks.postgres.connecting import Connection


class CopyChannel:
    def __init__(self, connection: Connection) -> None:
        self._libpq = connection.pgconn
        # Gives the next message and its length. That is 0 if it has yet to arrive, and -1 after the last.
        self.take: Callable[[int], tuple[int, memoryview]] = self._libpq.get_copy_data

    async def begin(self, statement: str) -> None:
        self._libpq.send_query(statement.encode())
        while self._libpq.flush():
            await asyncio.sleep(0.01)
        await self._result()

    async def receive(self) -> None:
        """Waits for more bytes from the server."""
        loop, socket = asyncio.get_running_loop(), self._libpq.socket
        arrived = asyncio.Event()
        loop.add_reader(socket, arrived.set)
        try:
            await arrived.wait()
        finally:
            loop.remove_reader(socket)
        self.read_arrived()

    def read_arrived(self) -> None:
        """Reads from the socket, and never waits."""
        self._libpq.consume_input()

    def send(self, message: bytes) -> None:
        self._libpq.put_copy_data(message)
        self._libpq.flush()

    async def end(self) -> None:
        """Call it after the last message. It raises the error that ended the COPY, if one did."""
        while await self._result() == pq.ExecStatus.COMMAND_OK:
            pass

    async def _result(self) -> int | None:
        while self._libpq.is_busy():
            await self.receive()
        if (result := self._libpq.get_result()) is None:
            return None
        if result.status == pq.ExecStatus.FATAL_ERROR:
            raise errors.error_from_result(result)
        return result.status
