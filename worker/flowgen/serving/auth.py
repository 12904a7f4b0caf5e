"""Checks callers against a credentials file."""

import hashlib
import hmac

from pydantic import Field

from flowgen.api import TaskContext
from flowgen.clients.credentials import Credentials
from flowgen.clients.http_credentials import HttpCredentials, Token
from flowgen.errors import PermanentError
from flowgen.serving.answers import Refusal, unavailable

_PROBLEM = "CredentialsUnusable"


class _Keys(HttpCredentials):
    api_keys: list[Token] = Field([], repr=False)


class Gate:
    def __init__(self, folder: Credentials, path: str) -> None:
        self._file = folder.open(path, _Keys)
        self._credentials: _Keys | None = None
        self._digests: dict[str, list[bytes]] = {}

    def refresh(self, context: TaskContext) -> None:
        """Takes up a rotated file. While it cannot be read nobody is let in, and callers are told to try again."""
        try:
            credentials = self._file.current()
        except PermanentError as error:
            self._credentials = None
            context.report(_PROBLEM, str(error))
            raise unavailable("credentials cannot be checked at the moment") from None
        if credentials is self._credentials:
            return
        self._credentials = credentials
        self._digests = {}
        if keys := [key for key in (credentials.bearer_auth, *credentials.api_keys) if key]:
            self._digests["bearer"] = [_digest(key) for key in keys]
        if credentials.basic_auth:
            self._digests["basic"] = [_digest(credentials.basic_auth.encoded())]
        if self._digests:
            context.recover(_PROBLEM)
        else:
            context.report(
                _PROBLEM, f"{self._file.path} has no bearer_auth, basic_auth or api_keys, so nobody is let in"
            )

    def admits(self, authorization: str, context: TaskContext) -> bool:
        self.refresh(context)
        scheme, _, secret = authorization.partition(" ")
        given = _digest(secret.strip())
        return sum(hmac.compare_digest(given, expected) for expected in self._digests.get(scheme.lower(), ())) > 0

    def check(self, authorization: str, context: TaskContext) -> None:
        if not self.admits(authorization, context):
            challenge = 'Basic realm="flowgen"' if "basic" in self._digests else "Bearer"
            raise Refusal(401, "credentials are missing or wrong", {"WWW-Authenticate": challenge})


def _digest(secret: str) -> bytes:
    # Digests are compared, so that timing does not give away even the secret's length.
    return hashlib.sha256(secret.encode("utf-8", "surrogateescape")).digest()
