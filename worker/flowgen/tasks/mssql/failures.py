"""The driver's errors in plain words, and which of them a retry may cure."""

import re

from pymssql._mssql import MSSQLDatabaseException

from flowgen.errors import FlowgenError, PermanentError, TransientError
from flowgen.tasks.mssql.login import Login

_LOCKS_AND_CONFLICTS = {601, 1204, 1205, 1222, 3960, 41301, 41302, 41305, 41325, 41839}
_FAILOVER = {596, 615, 921, 922, 926, 927, 942, 952, 976, 978, 983, 3906, 4060, 4221, 6005, 40143, 40197, 40613}
_OVERLOAD = {8645, 8651, 10928, 10929, 10936, 40501, 49918, 49919, 49920}
_TRANSIENT = _LOCKS_AND_CONFLICTS | _FAILOVER | _OVERLOAD
# Below these, the error is the driver's own, about the connection. Above, the server is short of something or broken.
_SEVERITIES_OF_A_BAD_QUERY = range(11, 17)
_WRONG_TYPE = {1060, 8116, 8117, 10743}
_HANDSHAKE_FAILED = 20002
_DRIVER_NOISE = re.compile(
    r"DB-Lib error message \d+, severity \d+:|General SQL Server error: Check messages from the SQL Server"
)


def _explained(error: Exception) -> str:
    if not isinstance(error, MSSQLDatabaseException):
        return str(error)
    lines = _DRIVER_NOISE.sub("\n", error.args[0][1].decode(errors="replace")).splitlines()
    return f"{'; '.join(dict.fromkeys(filter(None, lines)))} (error {error.number})"


def is_about_the_query(error: Exception) -> bool:
    return (
        isinstance(error, MSSQLDatabaseException)
        and error.severity in _SEVERITIES_OF_A_BAD_QUERY
        and error.number not in _TRANSIENT
    )


def may_be_about_tls(error: Exception) -> bool:
    return getattr(error, "number", None) == _HANDSHAKE_FAILED


def of_query(error: Exception) -> FlowgenError:
    message = f"SQL Server: {_explained(error)}"
    if getattr(error, "number", None) in _WRONG_TYPE:
        message += (
            ". Each of `parameters` is nvarchar; where another type is needed, write CAST(@p1 AS int) or the like"
        )
    return (PermanentError if is_about_the_query(error) else TransientError)(message)


def of_login(error: Exception, login: Login, node: tuple[str, int] | None = None) -> str:
    redirected = f", which redirects to {node[0]}:{node[1]}" if node else ""
    message = f"cannot log in to SQL Server at {login.address}{redirected}: {_explained(error)}"
    if not login.encrypt or not may_be_about_tls(error):
        return message
    # The driver has one error for every way in which TLS can fail.
    if not login.verifies:
        return f"{message}. The server may not offer TLS, which `encrypt` asks for"
    return (
        f"{message}. The server may not offer TLS, or its certificate may be out of date, for another host, or from an "
        "unknown authority; see `ca_file` and `trust_server_certificate`"
    )
