"""The credentials file, and the OAuth request that it makes: client credentials, or a signed JWT."""

import re
import time
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, field_validator, model_validator
from yarl import URL

from flowgen.clients.http_credentials import Token
from flowgen.errors import PermanentError
from flowgen.tasks.salesforce.config import private_url

_PRODUCTION, _SANDBOX = "https://login.salesforce.com", "https://test.salesforce.com"
_SANDBOX_HOST = re.compile(r"(?:test|cs\d+|.*\.(?:sandbox|scratch)\.my|.*--.*\.my)\.salesforce\.com")
_SECONDS_AN_ASSERTION_LASTS = 180
# By words in Salesforce's refusals of a JWT, which do not say what to change.
_ADVICE = {
    "approved this consumer": "Pre-authorize the user's profile or permission set in the app, and check username",
    "audience": f"Set audience to {_PRODUCTION}, or for a sandbox to {_SANDBOX}",
    "invalid assertion": "Check that the app has the certificate of this private key, and check username",
    "invalid client credentials": "Check that the app has the certificate of this private key",
    "client identifier": "client_id must be the app's consumer key",
    "expired": "Check this machine's clock",
    "refresh_token scope": "Give the app the refresh_token scope, and pre-authorize the user",
}


class OrgCredentials(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)

    client_id: Token
    instance_url: Annotated[str, AfterValidator(private_url)]
    tenant_id: Token | None = None
    client_secret: Token | None = Field(None, repr=False)
    username: str | None = None
    password: str | None = Field(None, repr=False)
    private_key: str | None = Field(None, repr=False)
    private_key_file: str | None = None
    private_key_password: str | None = Field(None, repr=False)
    audience: Token | None = None

    @field_validator("private_key_file")
    @classmethod
    def _is_a_path(cls, path: str | None) -> str | None:
        # Errors quote the path, so a key in its place must not get that far.
        if path and ("PRIVATE KEY" in path or len(path) > 512 or not path.isprintable()):
            raise ValueError("must be a path; the key itself goes in private_key")
        return path

    @model_validator(mode="after")
    def _has_one_way_in(self) -> Self:
        if sum(map(bool, (self.client_secret, self.private_key, self.private_key_file))) != 1:
            raise ValueError("set exactly one of client_secret, private_key and private_key_file")
        if self.signs and not self.username:
            raise ValueError("a private key needs username, the user to log in as")
        return self

    @property
    def signs(self) -> bool:
        return self.client_secret is None

    def unused(self) -> list[str]:
        fields = ("password",) if self.signs else ("username", "password", "private_key_password", "audience")
        return [field for field in fields if getattr(self, field)]

    def token_request(self, folder: Path) -> dict[str, str]:
        """`folder` holds the credentials file."""
        if self.client_secret:
            return {
                "grant_type": "client_credentials",
                "client_id": self.client_id,
                "client_secret": self.client_secret,
            }
        return {"grant_type": "urn:ietf:params:oauth:grant-type:jwt-bearer", "assertion": self._assertion(folder)}

    def advice(self, refusal: str) -> str:
        """A sentence to follow Salesforce's refusal, or nothing."""
        if not self.signs:
            return ""
        found = next((f". {advice}" for words, advice in _ADVICE.items() if words in refusal), "")
        return f"{found} (the audience was {self._audience()})"

    def _audience(self) -> str:
        return self.audience or (
            _SANDBOX if _SANDBOX_HOST.fullmatch(URL(self.instance_url).host or "") else _PRODUCTION
        )

    def _assertion(self, folder: Path) -> str:
        import jwt
        from cryptography.exceptions import UnsupportedAlgorithm
        from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey
        from cryptography.hazmat.primitives.serialization import load_pem_private_key

        source, pem = "private_key", (self.private_key or "").encode()
        if self.private_key_file:
            source = f"the private_key_file {folder / self.private_key_file}"
            try:
                pem = (folder / self.private_key_file).read_bytes()
            except OSError as error:
                raise PermanentError(f"cannot read {source}: {error.strerror}") from None
        password = self.private_key_password.encode() if self.private_key_password else None
        try:
            key = load_pem_private_key(pem, password)
        except TypeError:
            mend = "is not encrypted, so remove" if password else "is encrypted, so it needs"
            raise PermanentError(f"{source} {mend} private_key_password") from None
        except (ValueError, UnsupportedAlgorithm):
            other_cause = ", or private_key_password is wrong" if password else ""
            raise PermanentError(f"{source} is not a private key in PEM format{other_cause}") from None
        if not isinstance(key, RSAPrivateKey):
            raise PermanentError(f"{source} is not an RSA key, which Salesforce requires")
        expiry = int(time.time()) + _SECONDS_AN_ASSERTION_LASTS
        claims = {"iss": self.client_id, "sub": self.username, "aud": self._audience(), "exp": expiry}
        return jwt.encode(claims, key, "RS256")
