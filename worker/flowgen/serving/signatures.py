"""Checks that a webhook's body was signed with a shared secret."""

import base64
import hmac
import time
from collections.abc import Mapping

from flowgen.api import TaskContext
from flowgen.errors import PermanentError
from flowgen.serving.answers import Refusal, unavailable
from flowgen.serving.config import SignatureSettings
from flowgen.serving.secrets import SigningSecrets

_HEADERS = {"stripe": "Stripe-Signature", "github": "X-Hub-Signature-256", "hmac_sha256": "X-Signature"}
_PROBLEM = "SigningSecretUnusable"


class Signature:
    def __init__(self, settings: SignatureSettings, context: TaskContext) -> None:
        self._settings = settings
        self._context = context
        self._file = context.flow.credentials.open(settings.credentials_path, SigningSecrets)

    def check(self, headers: Mapping[str, str], body: bytes) -> None:
        """`body` is as it came, before decompression."""
        settings = self._settings
        written = headers.get(settings.header or _HEADERS[settings.scheme], "").strip()
        moment: str | None
        if settings.scheme == "stripe":
            parts = [part.strip().partition("=") for part in written.split(",")]
            moment = next((value for name, _, value in parts if name == "t"), "")
            given = [value for name, _, value in parts if name == "v1"]
        else:
            moment = headers.get(settings.timestamp_header, "") if settings.timestamp_header else None
            given = [written.removeprefix("sha256=")]
        if moment is not None:
            if not (moment.isascii() and moment.isdecimal()) or abs(time.time() - float(moment)) > settings.tolerance:
                raise Refusal(401, "the signature's time is missing or too far from now")
            body = b"%b.%b" % (moment.encode(), body)
        digests = [hmac.digest(secret.encode(), body, "sha256") for secret in self._secrets()]
        if not any(
            hmac.compare_digest(text.lower().encode(errors="replace"), digest.hex().encode())
            or hmac.compare_digest(text.encode(errors="replace"), base64.b64encode(digest))
            for text in given
            for digest in digests
        ):
            raise Refusal(401, "the signature is missing or wrong")

    def _secrets(self) -> list[str]:
        try:
            secrets = self._file.current().all()
        except PermanentError as error:
            self._context.report(_PROBLEM, str(error))
            raise unavailable("signatures cannot be checked at the moment") from None
        self._context.recover(_PROBLEM)
        return secrets
