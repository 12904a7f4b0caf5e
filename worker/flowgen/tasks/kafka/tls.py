"""The `ssl` block of a credentials file, and the context that it stands for."""

import ssl
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict, SecretStr, model_validator

from flowgen.errors import PermanentError


class Block(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)


class Tls(Block):
    """Its files are relative to `folder`, that of the credentials file."""

    ca_location: str | None = None
    certificate_location: str | None = None
    key_location: str | None = None
    key_password: SecretStr | None = None

    @model_validator(mode="after")
    def _certificate_with_key(self) -> Self:
        if (self.certificate_location is None) != (self.key_location is None):
            raise ValueError("certificate_location and key_location go together")
        return self

    def changed_at(self, folder: Path) -> list[int]:
        try:
            return [path.stat().st_mtime_ns for path in self._paths(folder) if path]
        except OSError as error:
            raise PermanentError(
                f"cannot read {error.filename}, which the credentials file names: {error.strerror}"
            ) from None

    def context(self, folder: Path) -> ssl.SSLContext:
        authority, certificate, key = self._paths(folder)
        try:
            context = ssl.create_default_context(cafile=authority)
        except OSError as error:
            raise PermanentError(f"ca_location {authority} holds no PEM certificate: {error.strerror}") from None
        if certificate is not None:
            # With no password at all, OpenSSL would ask for one on the terminal.
            password = self.key_password.get_secret_value() if self.key_password else ""
            try:
                context.load_cert_chain(certificate, key, password)
            except OSError as error:
                raise PermanentError(
                    f"cannot load {certificate} with the key {key}; both must be PEM, belong together, "
                    f"and open with key_password: {error.strerror}"
                ) from None
        return context

    def _paths(self, folder: Path) -> list[Path | None]:
        places = (self.ca_location, self.certificate_location, self.key_location)
        return [None if place is None else folder / Path(place).expanduser() for place in places]
