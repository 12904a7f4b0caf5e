"""A real PostgreSQL on loopback that requires a password and allows logical replication."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import tempfile
import uuid
from pathlib import Path

import psycopg

from flowgen.store.memory import MemoryBackend
from tests.support.flows import running, through
from tests.support.servers import Conda, Process, free_port, require, run

PACKAGES = Conda("postgresql=17")
USERNAME = "flowgen"
PASSWORD = "p@ss:/?#[]%41 'wörd"
SETTINGS = {
    "listen_addresses": "127.0.0.1",
    "unix_socket_directories": "",
    "wal_level": "logical",
    "fsync": "off",
    "full_page_writes": "off",
    "shared_buffers": "32MB",
    "dynamic_shared_memory_type": "mmap",
    "max_replication_slots": 50,
    "max_wal_senders": 50,
    "jit": "off",
}
_NOBODY = 65534
_IS_ROOT = os.geteuid() == 0  # PostgreSQL refuses to run as root
# Its programs are in the checkout, which may lie in a folder that only root can enter. The securebit makes access(2)
# honour that capability too.
_MAY_READ = ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search", "--securebits=+no_setuid_fixup"]
_UNPRIVILEGED = ["setpriv", f"--reuid={_NOBODY}", f"--regid={_NOBODY}", "--clear-groups", *_MAY_READ] * _IS_ROOT


class PostgresServer:
    """Use it with `with`. Keyword arguments are settings, which then cannot be changed by ALTER SYSTEM."""

    launcher = ()  # a command that runs the server

    def __init__(self, **settings):
        self.port = free_port()
        self._program = require("postgres", PACKAGES)
        self._settings = {**SETTINGS, "port": self.port, **settings}

    def __enter__(self):
        with contextlib.ExitStack() as on_error:
            # Not under pytest's folder, which only its owner may enter.
            self.folder = Path(on_error.enter_context(tempfile.TemporaryDirectory(prefix="flowgen-postgres-")))
            if _IS_ROOT:
                os.chown(self.folder, _NOBODY, _NOBODY)
            self.data = self.folder / "data"
            run(
                *(*_UNPRIVILEGED, require("initdb", PACKAGES), "-D", self.data, "-U", USERNAME, "--no-sync"),
                *("--auth=scram-sha-256", f"--pwfile={self.give('password', PASSWORD)}", "-E", "UTF8", "--locale=C"),
                cwd=self.folder,
            )
            flags = [f"--{name}={value}" for name, value in self._settings.items()]
            command = [*self.launcher, *_UNPRIVILEGED, self._program, "-D", self.data, *flags]
            self.process = Process(command, self.folder / "postgres.log", ready=self._is_ready, cwd=self.folder)
            self.start()
            self._cleanup = on_error.pop_all()
        return self

    def __exit__(self, *_):
        with self._cleanup:
            self.kill()

    def give(self, name, text):
        """Writes a file that only the server's user can read."""
        file = self.folder / name
        file.write_text(text)
        file.chmod(0o600)
        shutil.chown(file, self.folder.stat().st_uid)
        return file

    def start(self):
        self.process.start()

    def stop(self):
        """A fast shutdown. It waits for replication clients, so after 5 s it becomes a crash."""
        self.process.send_signal(signal.SIGINT)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(5)
        self.kill()

    def kill(self):
        """A crash: no checkpoint is written, and the next start recovers from the WAL."""
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait()

    def restart(self):
        self.stop()
        self.start()

    def connect(self, database="postgres", **options):
        """A blocking connection in autocommit, with every right."""
        login = {"host": "127.0.0.1", "port": self.port, "user": USERNAME, "password": PASSWORD}
        return psycopg.connect(**{**login, "dbname": database, "autocommit": True, **options})

    def _is_ready(self):
        with contextlib.suppress(psycopg.OperationalError), self.connect():
            return True


class Database:
    """A database of its own, and flows that use it and share their stored state. Use it with `with`."""

    def __init__(self, server, folder, credentials="postgres.json"):
        self.server = server
        self.folder = folder
        self.name = f"test_{uuid.uuid4().hex[:8]}"
        self.backend = MemoryBackend()
        self.fields = {"credentials_path": credentials}
        self._connection = None

    def __enter__(self):
        with self.server.connect() as admin:
            admin.execute(f"CREATE DATABASE {self.name}")
        self.write_login()
        return self

    def __exit__(self, *_):
        if self._connection:
            self._connection.close()
        if not self.server.process.running:
            self.server.start()
        with self.server.connect() as admin:
            sessions = "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = %s"
            admin.execute(sessions, [self.name])
            slots = "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE database = %s"
            admin.execute(slots, [self.name])
            admin.execute(f"DROP DATABASE {self.name} WITH (FORCE)")

    def connect(self, **options):
        return self.server.connect(self.name, **options)

    def sql(self, statement, *parameters):
        """The rows of a statement, or of the first of several. It connects again after a restart of the server."""
        if self._connection is None or self._connected_to != self.server.process.pid or self._connection.closed:
            if self._connection:
                self._connection.close()
            self._connection, self._connected_to = self.connect(), self.server.process.pid
        cursor = self._connection.execute(statement, parameters or None)
        return cursor.fetchall() if cursor.description is not None else []

    def value(self, statement, *parameters):
        [(value,)] = self.sql(statement, *parameters)
        return value

    def login(self, **changes):
        login = {"host": "127.0.0.1", "port": self.server.port, "database": self.name}
        return {**login, "username": USERNAME, "password": PASSWORD, **changes}

    def write_login(self, **changes):
        """Writes the credentials file, all at once as the kubelet does."""
        draft = self.folder / "postgres.draft"
        draft.write_text(json.dumps(self.login(**changes)))
        draft.replace(self.folder / self.fields["credentials_path"])

    def log_in_as_new_role(self, attributes=""):
        """Makes flows use a role that has been granted nothing, and returns its name."""
        role = f"role_{uuid.uuid4().hex[:8]}"
        self.sql(f"CREATE ROLE {role} LOGIN PASSWORD 'secret' {attributes}")
        self.write_login(username=role, password="secret")
        return role

    def run(self, tasks, **options):
        return running(tasks, credentials=self.folder, backend=self.backend, **options)

    def through(self, *tasks, **options):
        return through(*tasks, credentials=self.folder, **options)
