"""Opens connections, and turns the driver's errors into ones that say whether a retry may help."""

import asyncio
import ssl
from pathlib import Path
from typing import Any

import psycopg

from flowgen.api import PermanentError, TaskContext, TransientError
from flowgen.tasks.postgres.login import Login, open_credentials
from flowgen.tasks.postgres.login_config import PostgresLogin

Connection = psycopg.AsyncConnection[tuple[Any, ...]]

# With these, a value has one text, which every server reads back as the same value.
PINNED_SETTINGS = {
    "DateStyle": "ISO,MDY",
    "IntervalStyle": "postgres",
    "TimeZone": "UTC",
    "bytea_output": "hex",
    "extra_float_digits": "3",
    "standard_conforming_strings": "on",
    "array_nulls": "on",
}
_PIN = "; ".join(f"SET {name} = '{value}'" for name, value in PINNED_SETTINGS.items())
_DEFAULTS = {
    "fallback_application_name": "flowgen",
    "gssencmode": "disable",
    "keepalives_idle": "30",
    "keepalives_interval": "10",
    "keepalives_count": "3",
}
_KEPT_AT_EACH_END = 250
_OFFERS_NO_TLS = "server does not support SSL"
# Connection, rollback, resources, operator and system; then read-only after a failover, timeouts, and objects in use.
_TRANSIENT_STATES = ("08", "40", "53", "57", "58", "25006", "25P03", "25P04", "55006", "55P03")


class Connector:
    """Make it in `start`, since it reads the credentials. Each login uses them as they are then."""

    def __init__(self, config: PostgresLogin, context: TaskContext) -> None:
        credentials = context.flow.credentials
        self._credentials = open_credentials(credentials.resolve(config.credentials_path))
        self._authority = credentials.resolve(config.ca_certificate_path) if config.ca_certificate_path else None
        self._timeout = config.connection_timeout

    @property
    def login(self) -> Login:
        """The same object until the credentials are rotated."""
        return self._credentials.current()

    async def connect(self, replication: bool = False, settings: str = "") -> Connection:
        """A connection in autocommit that has run `settings`. One for replication takes no parameters."""
        login = self.login
        parameters = _DEFAULTS | login.parameters() | {"client_encoding": "UTF8"}
        if replication:
            parameters["replication"] = "database"
        try:
            async with asyncio.timeout(self._timeout):
                return await _pinned(await self._log_in(parameters), settings)
        except TimeoutError:
            cause = f"no answer within connection_timeout ({self._timeout:g}s)"
        except psycopg.Error as error:
            cause = " ".join(str(error).rpartition("failed: ")[2].split())
            if "certificate" in cause:
                cause += ". The certificate is always checked; name its authority in `ca_certificate_path`"
        raise TransientError(f"cannot log in to PostgreSQL at {login.address}: {cause}")

    async def _log_in(self, parameters: dict[str, str]) -> Connection:
        mode = parameters.pop("sslmode", "prefer")
        authority = parameters.pop("sslrootcert", None)
        if mode != "disable":
            # libpq's own `prefer` and `require` accept any certificate.
            checked = {"sslmode": mode if mode == "verify-ca" else "verify-full"}
            try:
                return await _open(parameters | checked | {"sslrootcert": self._authorities(authority)})
            except psycopg.OperationalError as error:
                if mode not in ("prefer", "allow") or _OFFERS_NO_TLS not in str(error):
                    raise
        return await _open(parameters | {"sslmode": "disable"})

    def _authorities(self, in_credentials: str | None) -> str:
        file: Path | None = self._authority
        if file is None and in_credentials not in (None, "system"):
            path = self._credentials.path
            file = (path if path.is_dir() else path.parent) / str(in_credentials)
        if file is None:
            # The OpenSSL inside psycopg looks where the machine that built it kept them.
            return ssl.get_default_verify_paths().cafile or "system"
        if not file.is_file():
            raise PermanentError(f"ca_certificate_path: there is no file {file}")
        return str(file)


async def _open(parameters: dict[str, Any]) -> Connection:
    return await psycopg.AsyncConnection.connect(autocommit=True, prepare_threshold=None, **parameters)


async def _pinned(connection: Connection, settings: str) -> Connection:
    try:
        await connection.execute(f"{_PIN}; {settings}")
    except BaseException:
        await connection.close()
        raise
    return connection


def is_outage(error: psycopg.Error) -> bool:
    """Whether the connection was lost, as opposed to a statement being refused."""
    if error.sqlstate is None:
        return isinstance(error, psycopg.OperationalError | psycopg.InterfaceError)
    return error.sqlstate.startswith(("08", "57P")) and error.sqlstate != "08P01"


def explain(error: psycopg.Error, advice: str = "") -> PermanentError | TransientError:
    """`advice` takes the place of the server's hint. Use it as `raise explain(error) from None`."""
    state, said = error.sqlstate, error.diag
    message = said.message_primary or " ".join(str(error).split())
    parts = (f"{message} (SQLSTATE {state})" if state else message, said.message_detail, advice or said.message_hint)
    text = "PostgreSQL: " + ". ".join(_shortened(part.rstrip(".")) for part in parts if part)
    is_transient = is_outage(error) or (state not in (None, "08P01") and str(state).startswith(_TRANSIENT_STATES))
    return (TransientError if is_transient else PermanentError)(text)


def _shortened(text: str) -> str:
    """The server quotes a refused value whole, however long it is."""
    return text if len(text) <= 2 * _KEPT_AT_EACH_END else f"{text[:_KEPT_AT_EACH_END]}…{text[-_KEPT_AT_EACH_END:]}"
