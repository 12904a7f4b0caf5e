"""Connections that are kept between events, and the limit on how long the server may take."""

import asyncio
import contextlib
import select
import socket
from collections.abc import AsyncIterator, Iterator

import psycopg
from psycopg.pq import TransactionStatus

from flowgen.api import CANNOT_CONNECT, TaskContext, TransientError
from flowgen.tasks.postgres.config import PostgresProcessorConfig
from flowgen.tasks.postgres.connecting import Connection, Connector, explain, is_outage
from flowgen.tasks.postgres.login import Login
from flowgen.tasks.postgres.types import Types

# The server's own timeout comes first, since it also ends the statement.
_SECONDS_OF_GRACE = 1.0
_LONGEST_TIMEOUT_MS = 2**31 - 1
_TIMED_OUT = "57014"
_REPORTED_SETTINGS = (b"DateStyle", b"IntervalStyle", b"TimeZone", b"client_encoding", b"standard_conforming_strings")


class Session:
    """A connection in autocommit, and what is known of it."""

    def __init__(self, connection: Connection, login: Login, timeout: float) -> None:
        self.connection = connection
        self.login = login
        self.types = Types(connection)
        self.stage: str | None = None  # the columns of its temporary table
        self.is_reusable = True
        self.timed_out = False
        self._timeout = timeout
        self._settings = self._reported_settings()

    @contextlib.contextmanager
    def deadline(self) -> Iterator[None]:
        """Breaks the connection if the block outlasts `query_timeout`. Asking a silent server to cancel would hang."""
        timer = asyncio.get_running_loop().call_later(self._timeout + _SECONDS_OF_GRACE, self._time_out)
        try:
            yield
        finally:
            timer.cancel()

    async def roll_back(self) -> None:
        self.stage = None
        if self.connection.pgconn.transaction_status != TransactionStatus.IDLE:
            await self.connection.execute("ROLLBACK")

    def is_as_new(self) -> bool:
        """False also once the server has hung up, which is all that it says to an idle connection."""
        pgconn = self.connection.pgconn
        if not self.is_reusable or pgconn.transaction_status != TransactionStatus.IDLE:
            return False
        news = select.poll()
        news.register(pgconn.socket, select.POLLIN)
        return not news.poll(0) and self._reported_settings() == self._settings

    def cut(self) -> None:
        """Ends the connection under whoever waits on it, who then closes it."""
        with (
            contextlib.suppress(OSError, psycopg.Error),
            socket.socket(fileno=socket.dup(self.connection.pgconn.socket)) as duplicate,
        ):
            duplicate.shutdown(socket.SHUT_RDWR)

    def _time_out(self) -> None:
        self.timed_out = True
        self.cut()

    def _reported_settings(self) -> list[bytes | None]:
        return list(map(self.connection.pgconn.parameter_status, _REPORTED_SETTINGS))


class Pool:
    """Make it in `start`, since it reads the credentials."""

    def __init__(self, config: PostgresProcessorConfig, context: TaskContext) -> None:
        self._connector = Connector(config, context)
        self._context = context
        self._timeout = config.query_timeout
        self._room = asyncio.Semaphore(config.max_connections)
        self._idle: list[Session] = []
        self._busy: set[Session] = set()

    async def check_login(self) -> None:
        async with self.session():
            pass

    @contextlib.asynccontextmanager
    async def session(self) -> AsyncIterator[Session]:
        """Explains the driver's errors. A connection that is left in a transaction is closed, which rolls it back."""
        async with self._room:
            session = await self._kept() or await self._opened()
            self._busy.add(session)
            try:
                yield session
            except psycopg.Error as error:
                raise self._explained(error, session) from None
            else:
                self._context.recover(CANNOT_CONNECT)
            finally:
                self._busy.discard(session)
                if session.is_as_new():
                    self._idle.append(session)
                else:
                    await session.connection.close()

    async def close(self) -> None:
        for session in self._busy:
            session.is_reusable = False
            session.cut()
        while self._idle:
            await self._idle.pop().connection.close()

    async def _kept(self) -> Session | None:
        while self._idle:
            login = self._connector.login
            session = self._idle.pop()
            if session.login is login and session.is_as_new():
                return session
            await session.connection.close()
        return None

    async def _opened(self) -> Session:
        login = self._connector.login
        # A cursor is read to its end, and rests for as long as the flow is slow to take its rows.
        settings = (
            f"SET statement_timeout = {min(max(round(self._timeout * 1000), 1), _LONGEST_TIMEOUT_MS)}; "
            "SET cursor_tuple_fraction = 1; SET idle_in_transaction_session_timeout = 0"
        )
        try:
            connection = await self._connector.connect(settings=settings)
        except TransientError as error:
            self._context.report(CANNOT_CONNECT, str(error))
            raise
        self._context.recover(CANNOT_CONNECT)
        return Session(connection, login, self._timeout)

    def _explained(self, error: psycopg.Error, session: Session) -> Exception:
        limit = f"query_timeout ({self._timeout:g}s)"
        if session.timed_out:
            session.is_reusable = False
            return TransientError(f"PostgreSQL at {session.login.address} did not answer within {limit}")
        if is_outage(error):
            session.is_reusable = False
        elif error.sqlstate == _TIMED_OUT:
            return explain(error, f"A statement may take as long as {limit}")
        elif error.sqlstate == "25006":  # read-only: after a failover, a new connection may reach the new primary
            session.is_reusable = False
        return explain(error)
