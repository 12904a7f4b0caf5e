"""The credentials file, and how its TLS settings reach FreeTDS, the library inside pymssql.

FreeTDS checks a certificate only if its configuration file names an authority. It reads that file at each login, from
the path in FREETDSCONF, and takes the section that has the host's name.
"""

import contextlib
import functools
import hashlib
import os
import re
import ssl
import tempfile
import threading
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field, SecretStr, field_validator

from flowgen.errors import PermanentError

HOST = re.compile(r"[\w.-]{1,200}|[0-9a-fA-F]*:[0-9a-fA-F]*:[0-9a-fA-F:.]*", re.ASCII)
_LONGEST_LOGIN_TEXT_BYTES = 128  # FreeTDS silently leaves out anything longer


class Login(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, hide_input_in_errors=True)

    host: str
    port: int = Field(1433, ge=1, le=65535)
    database: str
    username: str = Field(min_length=1)
    password: SecretStr
    encrypt: bool = True
    trust_server_certificate: bool = False
    ca_file: str | None = None

    @field_validator("host")
    @classmethod
    def _is_only_a_host(cls, host: str) -> str:
        if not HOST.fullmatch(host):
            raise ValueError("must be a name or an address alone; give the port, also of a named instance, as `port`")
        return host.lower()

    @field_validator("database", "username", "password")
    @classmethod
    def _fits_a_login(cls, value: str | SecretStr) -> str | SecretStr:
        text = value if isinstance(value, str) else value.get_secret_value()
        if "\0" in text or len(text.encode()) > _LONGEST_LOGIN_TEXT_BYTES:
            raise ValueError(f"the driver takes at most {_LONGEST_LOGIN_TEXT_BYTES} bytes, and no NUL")
        return value

    @property
    def address(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def verifies(self) -> bool:
        return self.encrypt and not self.trust_server_certificate


class _FreeTdsFile:
    def __init__(self) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="flowgen-mssql-")
        self._path = Path(self._folder.name, "freetds.conf")
        self._sections: dict[str, str] = {}
        self._logins: Counter[str] = Counter()
        self._turn = threading.Condition()
        os.environ["FREETDSCONF"] = str(self._path)

    @contextlib.contextmanager
    def holding(self, login: Login, node: str, credentials_folder: Path) -> Iterator[None]:
        """Keeps the host's section as this login needs it. Logins to that host that need another wait their turn.

        FreeTDS connects to `node`, and checks the certificate against that name.
        """
        host = login.host
        section = f"[{host}]\nhost = {node}\n"
        if login.verifies:
            section += f"ca file = {self.authorities(login, credentials_folder)}\ncheck certificate hostname = yes\n"
        with self._turn:
            self._turn.wait_for(lambda: not self._logins[host] or self._sections[host] == section)
            self._sections[host] = section
            self._write(self._path, "".join(self._sections.values()).encode())
            self._logins[host] += 1
        try:
            yield
        finally:
            with self._turn:
                self._logins[host] -= 1
                self._turn.notify_all()

    def authorities(self, login: Login, credentials_folder: Path) -> str:
        if login.ca_file is None:
            # The OpenSSL inside pymssql looks where the machine that built it kept them.
            return ssl.get_default_verify_paths().cafile or "system"
        source = credentials_folder / login.ca_file
        try:
            content = source.read_bytes()
        except OSError as error:
            raise PermanentError(f"cannot read the ca_file {source}: {error.strerror}") from None
        # A copy, since FreeTDS ends a path at ; or #.
        copy = self._path.with_name(hashlib.sha256(content).hexdigest()[:16])
        self._write(copy, content)
        return str(copy)

    def _write(self, path: Path, content: bytes) -> None:
        with self._turn:
            draft = self._path.with_name("draft")
            draft.write_bytes(content)
            draft.replace(path)


freetds_file = functools.cache(_FreeTdsFile)
