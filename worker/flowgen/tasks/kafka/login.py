"""The client options that a credentials file stands for."""

import time
from pathlib import Path
from typing import Any

from flowgen.clients.credentials import Credentials
from flowgen.tasks.kafka.credentials import KafkaCredentials
from flowgen.tasks.kafka.tls import Tls
from flowgen.tasks.kafka.tokens import tokens_for

_SECONDS_BETWEEN_LOOKS = 1.0


class Login:
    def __init__(self, credentials: Credentials, path: str | None) -> None:
        self._file = None if path is None else credentials.open(path, KafkaCredentials)
        self._options: dict[str, Any] = {}
        self._made_from: object = None
        self._next_look = 0.0

    def options(self) -> dict[str, Any]:
        """aiokafka's keyword arguments, renewed when the file or a certificate that it names has changed."""
        if self._file is not None and time.monotonic() >= self._next_look:
            credentials, path = self._file.current(), self._file.path
            made_from = (credentials, (credentials.ssl or Tls()).changed_at(path.parent))
            if made_from != self._made_from:
                self._options = _options(credentials, path)
                self._made_from = made_from
            self._next_look = time.monotonic() + _SECONDS_BETWEEN_LOOKS
        return self._options


def _options(credentials: KafkaCredentials, path: Path) -> dict[str, Any]:
    sasl, tls = credentials.sasl, credentials.ssl or Tls()
    tokens = tokens_for(sasl, path) if sasl else None
    return {
        "security_protocol": credentials.protocol,
        "ssl_context": tls.context(path.parent) if credentials.protocol.endswith("SSL") else None,
        "sasl_mechanism": "OAUTHBEARER" if tokens else sasl.mechanism if sasl else "PLAIN",
        "sasl_plain_username": sasl.username if sasl else None,
        "sasl_plain_password": sasl.password.get_secret_value() if sasl and sasl.password is not None else None,
        "sasl_oauth_token_provider": tokens,
    }
