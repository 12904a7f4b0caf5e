"""The fields that every PostgreSQL task has."""

from typing import Annotated

from flowgen.api import Duration, Settings, option, required
from flowgen.settings import POSITIVE


class PostgresLogin(Settings):
    credentials_path: str = required("A JSON file with the login or a `url`, or a folder with a file for each key.")
    ca_certificate_path: str | None = option(None, "The authority that signed the server's certificate, as PEM.")
    connection_timeout: Annotated[Duration, POSITIVE] = option("30s", "How long a login may take.")
