"""A stand-in for SQL Server that the real driver talks to, or a real server when the environment names one.

with sql_server(tmp_path) as server:
    server.execute("CREATE TABLE orders (id bigint, total decimal(12,2), placed datetime2(6))")
    server.execute("INSERT INTO orders VALUES (1, '19.90', '2026-01-31T10:00:00')")
    server.write_login(tmp_path)  # as mssql.json
"""

import contextlib
import json
import os
import re
import select
import socket
import ssl
import threading
import uuid
from pathlib import Path

from tests.support import tds
from tests.support.tsql import Database, SqlError, arguments_of, statements_in

REAL_CREDENTIALS = os.environ.get("FLOWGEN_TEST_MSSQL_CREDENTIALS")
DESCRIPTION = {"system_type_name": "nvarchar(256)", "precision": "tinyint", "scale": "tinyint"}
GIVES_ROWS = re.compile(r"select|with", re.IGNORECASE)


def sql_server(folder):
    return RealServer(Path(REAL_CREDENTIALS)) if REAL_CREDENTIALS else Responder(folder)


class Server:
    def write_login(self, folder, name="mssql.json", **changes):
        draft = folder / f"{name}.draft"
        draft.write_text(json.dumps(self.login | changes))
        draft.replace(folder / name)

    def execute(self, query):
        """Runs and commits a query on a connection of its own, and returns its rows."""
        from pymssql import _mssql

        login = self.login
        names = {"server": "host", "user": "username", "password": "password", "database": "database"}
        options = {option: login[key] for option, key in names.items()}
        with _mssql.connect(**options, port=str(login.get("port", 1433)), tds_version="7.4") as connection:
            connection.execute_query("EXEC sp_executesql %s, N''", (query,))
            rows = []
            while connection.get_header():
                rows += connection.get_iterator(_mssql.ROW_FORMAT_TUPLE)
            return rows


class RealServer(Server):
    """A new database on the server of a credentials file, dropped afterwards."""

    def __init__(self, path):
        self._given = self.login = json.loads(path.read_text())
        if "ca_file" in self.login:
            self.login["ca_file"] = str(path.resolve().parent / self.login["ca_file"])
        self._name = f"flowgen_test_{uuid.uuid4().hex[:8]}"

    def __enter__(self):
        self.execute(f"CREATE DATABASE {self._name}")
        self.login = self._given | {"database": self._name}
        return self

    def __exit__(self, *_):
        self.login = self._given
        self.execute(f"DROP DATABASE {self._name}")


class Responder(Server):
    """`certificate` is a PEM file with the key in it, and turns TLS on."""

    def __init__(self, folder, certificate=None, password="secret"):
        self.path = folder / f"mssql-{uuid.uuid4().hex[:8]}.sqlite"
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.login = {"host": "127.0.0.1", "port": self._listener.getsockname()[1], "database": "shop"}
        self.login |= {"username": "flowgen", "password": password, "encrypt": certificate is not None}
        self.tls = None
        if certificate:
            self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            self.tls.maximum_version = ssl.TLSVersion.TLSv1_2  # as in TDS 7
            self.tls.load_cert_chain(certificate)
        self.logins = []  # every attempt, and whether it was encrypted
        self.queries = []  # each query that was run, with its parameters
        self.sessions = set()
        self.redirect = None  # the host and port to which a login is sent on
        self.rows_sent = 0
        self.waiting = 0  # sessions that are in a WAITFOR
        self.before_batch = lambda batch: None  # may raise SqlError, or ConnectionError to hang up
        self.answer_encryption = lambda asked: asked if self.tls else tds.NO_TLS

    def __enter__(self):
        with contextlib.closing(Database(self.path)) as database:
            database.execute("PRAGMA journal_mode=WAL")
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.hang_up()

    def hang_up(self):
        for session in list(self.sessions):
            with contextlib.suppress(OSError):
                session.wire.socket.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=Session(self, self._listener.accept()[0]).serve, daemon=True).start()


class Session:
    def __init__(self, server, client):
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        client.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 65536)
        self.server = server
        self.wire = tds.Wire(client)
        server.sessions.add(self)

    def serve(self):
        self.database = Database(self.server.path)
        try:
            with contextlib.suppress(OSError):
                if self._log_in():
                    while True:
                        self._answer(*self.wire.receive())
        finally:
            self.database.close()
            self.wire.socket.close()
            self.server.sessions.discard(self)

    def _log_in(self):
        server, wire = self.server, self.wire
        encryption = server.answer_encryption(tds.asked_encryption(wire.receive()[1]))
        wire.send(tds.prelogin_answer(encryption), last=True)
        if encryption != tds.NO_TLS:
            wire.start_tls(server.tls)
        login = tds.read_login(wire.receive()[1])
        server.logins.append(login | {"encrypted": wire.tls is not None})
        if encryption == tds.LOGIN_ONLY:
            wire.tls = None
        accepted = all(login[key] == server.login[key] for key in ("username", "password", "database"))
        refusal = tds.error(18456, f"Login failed for user '{login['username']}'.", 14) + tds.done(tds.FAILED)
        wire.send(tds.welcome(server.redirect) if accepted else refusal, last=True)
        return accepted and not server.redirect

    def _answer(self, kind, body):
        try:
            ending = tds.done(tds.CANCELLED) if kind == tds.ATTENTION else self._run_batch(tds.read_batch(body))
        except SqlError as error:
            ending = tds.error(*error.args) + tds.done(tds.FAILED)
        self.wire.send(ending, last=True)

    def _run_batch(self, batch):
        self.server.before_batch(batch)
        if transaction := re.match(r"(BEGIN|COMMIT) TRANSACTION(; )?", batch):
            self.database.execute(transaction[1])
            batch = batch[transaction.end() :]
            self.wire.send(tds.done(tds.MORE) if batch else b"")
        if batch.startswith("EXEC sp_describe_first_result_set"):
            return self._describe(arguments_of(batch)[0])
        if batch.startswith("EXEC sp_executesql"):
            return self._execute(*arguments_of(batch))
        if batch and not batch.startswith(("SET ", "use ")):
            raise SqlError(102, f"The responder does not understand: {batch[:50]}", 15)
        return tds.done()

    def _describe(self, query):
        statements = statements_in(query)
        if any(statement.startswith('CREATE TABLE "#') for statement in statements):
            raise SqlError(11525, "The metadata could not be determined because a statement uses a temp table.")
        first = next(filter(GIVES_ROWS.match, statements), None)
        rows = [(kind.declared, kind.precision, kind.scale) for kind in self.database.types_of(first)] if first else []
        self._send_rows(DESCRIPTION, [tds.ColumnType(kind) for kind in DESCRIPTION.values()], rows)
        return tds.procedure_done()

    def _execute(self, query, declarations, *values):
        parameters = {}
        for (name, size), value in zip(re.findall(r"@(\w+) nvarchar\((\w+)\)", declarations), values, strict=True):
            # The server cuts a value to its declared size without a word.
            cut = value and size != "max"
            parameters[name] = value.encode("utf-16-le")[: 2 * int(size)].decode("utf-16-le") if cut else value
        self.server.queries.append((query, parameters))
        for statement in statements_in(query):
            if thrown := re.fullmatch(r"THROW (\d+), '(.*)', \d+", statement):
                raise SqlError(int(thrown[1]), thrown[2])
            if delay := re.fullmatch(r"WAITFOR DELAY '00:(\d+):([\d.]+)'", statement):
                self._wait(60 * int(delay[1]) + float(delay[2]))
                continue
            try:
                self._run_statement(statement, parameters)
            except SqlError as error:
                # Most errors end only their own statement.
                self.wire.send(tds.error(*error.args) + tds.statement_done(tds.FAILED))
        return tds.procedure_done()

    def _run_statement(self, statement, parameters):
        if GIVES_ROWS.match(statement):
            types = self.database.types_of(statement)
            rows = self.database.execute(statement, parameters)
            names = [column[0] if re.fullmatch(r"[\w ]+", column[0]) else "" for column in rows.description]
            self._send_rows(names, types, rows)
        else:
            self.wire.send(tds.statement_done(count=max(0, self.database.execute(statement, parameters).rowcount)))

    def _send_rows(self, names, types, rows):
        self.wire.send(tds.result(names, types))
        for cells in rows:
            self.wire.send(tds.row(types, cells))
            self.server.rows_sent += 1
        self.wire.send(tds.statement_done())

    def _wait(self, seconds):
        self.server.waiting += 1
        interrupted = select.select([self.wire.socket], [], [], seconds)[0]
        self.server.waiting -= 1
        if interrupted:
            raise ConnectionResetError
