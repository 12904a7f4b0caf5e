"""One connection's conversation with the server. Every method blocks, and all but `interrupt` run on one thread."""

import contextlib
import math
import os
import select
import socket
import threading
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow
from pymssql import _mssql

from flowgen.errors import TransientError
from flowgen.tasks.mssql import failures, redirect, tsql
from flowgen.tasks.mssql.columns import Columns, Description, Row
from flowgen.tasks.mssql.login import Login, freetds_file

_thread = threading.local()


class Part(NamedTuple):
    """The last part of a result comes only after every statement has run and been committed."""

    batch: pyarrow.RecordBatch
    columns: Columns
    last: bool


def _note_socket(descriptor: int) -> None:
    # pymssql shows its socket nowhere else, and has no call that stops a query from another thread.
    if session := getattr(_thread, "session", None):
        session.note_socket(descriptor)


_mssql.set_wait_callback(_note_socket)


class Session:
    def __init__(self, login: Login, credentials_folder: Path, login_timeout: float) -> None:
        self.login = login
        self._credentials_folder = credentials_folder
        self._login_timeout = login_timeout
        self._settings = freetds_file()
        self._driver: Any = None
        self._socket: socket.socket | None = None
        self._interrupted = False
        self._socket_lock = threading.Lock()

    def open(self) -> None:
        login = self.login
        _thread.session = self
        # One setting serves the whole process. It only frees this thread: the caller keeps the real time limit.
        _mssql.login_timeout = max(_mssql.login_timeout, math.ceil(self._login_timeout))
        try:
            self._connect(login.host, login.port)
        except _mssql.MSSQLException as error:
            node = self._redirect() if login.verifies and failures.may_be_about_tls(error) else None
            if node is None:
                raise TransientError(failures.of_login(error, login)) from None
            try:
                self._connect(*node)
            except _mssql.MSSQLException as second:
                raise TransientError(failures.of_login(second, login, node)) from None

    def _redirect(self) -> redirect.Node | None:
        authorities = self._settings.authorities(self.login, self._credentials_folder)
        return redirect.ask(self.login, None if authorities == "system" else authorities, self._login_timeout)

    def _connect(self, host: str, port: int) -> None:
        login = self.login
        with self._settings.holding(login, host, self._credentials_folder):
            self._driver = _mssql.connect(
                server=login.model_copy(update={"port": port}).address,
                user=login.username,
                password=login.password.get_secret_value(),
                database=login.database,
                appname="flowgen",
                tds_version="7.4",
                encryption="require" if login.encrypt else "request",
            )

    def run(self, query: str, parameters: Sequence[str | None], batch_size: int, transaction: bool) -> Iterator[Part]:
        driver, query = self._driver, tsql.with_whole_row_counts(query, len(parameters))
        try:
            description = self._describe(query, parameters) if tsql.may_give_rows(query) else []
            driver.execute_query(("BEGIN TRANSACTION; " if transaction else "") + tsql.executing(query, parameters))
            header = driver.get_header() or ()
            result: Iterator[Row] = driver.get_iterator(_mssql.ROW_FORMAT_TUPLE) if header else iter(())
            # Once it has ended, the driver's iterator would go on into the next result set. A chain stays ended.
            result = chain(result)
            rows = list(islice(result, batch_size))
            columns = Columns(header, description, rows)
            while (following := next(result, None)) is not None:
                yield Part(columns.batch(rows), columns, last=False)
                rows = [following, *islice(result, batch_size - 1)]
            batch = columns.batch(rows)
            self._read_to_the_end()
            if transaction:
                driver.execute_query("COMMIT TRANSACTION")
                self._read_to_the_end()
        except _mssql.MSSQLException as error:
            raise failures.of_query(error) from None
        yield Part(batch, columns, last=True)

    def _describe(self, query: str, parameters: Sequence[str | None]) -> Description:
        try:
            self._driver.execute_query(tsql.describing(query, parameters))
            description = list(self._driver)
            self._read_to_the_end()
        except _mssql.MSSQLException as error:
            if not failures.is_about_the_query(error):
                raise
            return []  # it uses a temporary table, say, or has a mistake that running it will name
        return description

    def _read_to_the_end(self) -> None:
        # The driver's next call would cancel the statements that are still running, and hide their errors.
        while self._driver.get_header():
            for _ in self._driver.get_iterator(_mssql.ROW_FORMAT_TUPLE):
                pass

    def note_socket(self, descriptor: int) -> None:
        with self._socket_lock:
            if self._socket is None:
                self._socket = socket.socket(fileno=os.dup(descriptor))
        if self._interrupted:
            self.interrupt()

    def was_dropped(self) -> bool:
        """Whether the server hung up on this idle session, which is all that it would have to say."""
        assert self._socket is not None
        poll = select.poll()
        poll.register(self._socket, select.POLLIN)
        return bool(poll.poll(0))

    def interrupt(self) -> None:
        """Hangs up, which wakes the session's thread and makes the server stop the query and roll it back."""
        with self._socket_lock, contextlib.suppress(OSError):
            self._interrupted = True
            if self._socket is not None:
                self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        if self._driver is not None:
            self._driver.close()
        with self._socket_lock:
            if self._socket is not None:
                self._socket.close()
