"""The credentials: a JSON file, or a folder with a file for each key, as a Secret is mounted."""

import json
import re
from pathlib import Path
from typing import Literal, Self

from psycopg import ProgrammingError
from psycopg.conninfo import conninfo_to_dict
from pydantic import AliasChoices, BaseModel, ConfigDict, Field, SecretStr, model_validator

from flowgen.api import PermanentError
from flowgen.clients.credentials import CredentialsFile

_PORTS = re.compile(r"[\d,]*")
_KEYS_IN_A_FOLDER = ("host", "port", "ssl_mode", "ca_certificate_path", "password")
# The first that the folder has is read. CloudNativePG gives some under two names.
_SYNONYMS_IN_A_FOLDER = (("database", "dbname"), ("username", "user"), ("url", "uri"))


class Login(BaseModel):
    """A key beside `url` replaces that part of it."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, hide_input_in_errors=True)

    url: SecretStr | None = Field(None, validation_alias=AliasChoices("url", "uri"))
    host: str | None = Field(None, min_length=1)
    port: int | None = Field(None, ge=1, le=65535)
    database: str | None = Field(None, validation_alias=AliasChoices("database", "dbname"))
    username: str | None = Field(None, validation_alias=AliasChoices("username", "user"))
    password: SecretStr | None = None
    ssl_mode: Literal["disable", "prefer", "require"] | None = None
    ca_certificate_path: str | None = None

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        parameters = self.parameters()
        # What is left of such a password would show in errors, as the host or the port.
        if "@" in parameters.get("host", "") or not _PORTS.fullmatch(parameters.get("port", "")):
            raise ValueError("the host or port is not valid. In the password of a `url`, write @ as %40 and / as %2F")
        needed = {"host": "host", "dbname": "database", "user": "username"}
        if missing := [key for parameter, key in needed.items() if not parameters.get(parameter)]:
            raise ValueError(f"it gives no {' or '.join(missing)}")
        if any("\0" in value for value in parameters.values()):
            raise ValueError("a login cannot hold a NUL character")
        return self

    def parameters(self) -> dict[str, str]:
        """In the words of libpq."""
        try:
            from_url = conninfo_to_dict(self.url.get_secret_value()) if self.url else {}
        except ProgrammingError:  # its text quotes the URL
            raise ValueError("`url` is not like postgresql://user:password@host:5432/database") from None
        own = {
            "host": self.host,
            "port": self.port,
            "dbname": self.database,
            "user": self.username,
            "password": self.password and self.password.get_secret_value(),
            "sslmode": self.ssl_mode,
            "sslrootcert": self.ca_certificate_path,
        }
        return {key: str(value) for source in (from_url, own) for key, value in source.items() if value is not None}

    @property
    def address(self) -> str:
        parameters = self.parameters()
        return f"{parameters['host']}:{parameters.get('port', 5432)}"


class _CredentialsFolder(CredentialsFile[Login]):
    def _read(self) -> str:
        try:
            present = {file.name for file in self.path.iterdir()}
            keys = [key for key in _KEYS_IN_A_FOLDER if key in present]
            for synonyms in _SYNONYMS_IN_A_FOLDER:
                keys += [key for key in synonyms if key in present][:1]
            return json.dumps({key: (self.path / key).read_text("utf-8").rstrip("\r\n") for key in keys})
        except OSError as error:
            raise PermanentError(f"cannot read the credentials in {error.filename}: {error.strerror}") from None
        except UnicodeDecodeError:
            raise PermanentError(f"the credentials in {self.path} are not UTF-8 text") from None


def open_credentials(path: Path) -> CredentialsFile[Login]:
    return (_CredentialsFolder if path.is_dir() else CredentialsFile)(path, Login.model_validate_json)
