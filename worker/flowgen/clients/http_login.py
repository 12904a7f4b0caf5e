"""The Authorization header that a credentials file gives to outgoing requests."""

import asyncio
import re
import time
from typing import Annotated
from urllib.parse import urlencode

from pydantic import BaseModel, Field, ValidationError
from yarl import URL

from flowgen.clients import charsets
from flowgen.clients.credentials import CredentialsFile
from flowgen.clients.http import HttpClient, Limits
from flowgen.clients.http_credentials import HttpCredentials, OAuthClient, Token
from flowgen.errors import PermanentError, TransientError

_RENEW_SECONDS_EARLY = 60.0
_DEFAULT_LIFETIME = 300.0
_FORM_HEADERS = {"content-type": "application/x-www-form-urlencoded", "accept": "application/json"}
# The rest of a refusal may quote what was sent.
_OAUTH_ERROR = re.compile(rb'"error"\s*:\s*"((?:invalid|unauthorized|unsupported|access)_[a-z_]{1,20})"')


class _Grant(BaseModel):
    access_token: Token
    expires_in: Annotated[float, Field(allow_inf_nan=False)] | None = None


class Login:
    """Shared by every task that names the file, so that they share one OAuth token."""

    def __init__(self, file: CredentialsFile[HttpCredentials], client: HttpClient) -> None:
        self._file = file
        self._client = client
        self._credentials: HttpCredentials | None = None
        self._header = ""
        self._good_until = 0.0
        self._fetch: asyncio.Task[str] | None = None

    def check(self) -> HttpCredentials:
        """Raises unless the file offers a way to log in."""
        credentials = self._file.current()
        if credentials is not self._credentials:
            if not (credentials.oauth2_client_credentials or credentials.bearer_auth or credentials.basic_auth):
                raise PermanentError(
                    f"the credentials file {self._file.path} needs bearer_auth, basic_auth or oauth2_client_credentials"
                )
            self._credentials, self._header, self._good_until, self._fetch = credentials, "", 0.0, None
        return credentials

    async def header(self) -> str:
        try:
            credentials = self.check()
        except PermanentError as error:
            raise TransientError(str(error)) from None  # it was fine at start, so it is being replaced
        if oauth := credentials.oauth2_client_credentials:
            if time.monotonic() < self._good_until:
                return self._header
            if self._fetch is None or self._fetch.done():
                self._fetch = asyncio.create_task(self._fetch_token(oauth))
                # Every waiter may have been cancelled by the time it fails.
                self._fetch.add_done_callback(lambda fetch: fetch.cancelled() or fetch.exception())
            return await asyncio.shield(self._fetch)
        if credentials.bearer_auth:
            return f"Bearer {credentials.bearer_auth}"
        assert credentials.basic_auth
        return f"Basic {credentials.basic_auth.encoded()}"

    def refused(self, header: str) -> bool:
        """Notes a 401, and says whether `header()` can now give another. Many refusals of one token renew it once."""
        if header == self._header:
            self._good_until = 0.0
        return bool(self._credentials and self._credentials.oauth2_client_credentials)

    def secrets(self) -> list[str]:
        """What a server might quote back, besides the header itself."""
        basic = self._credentials and self._credentials.basic_auth
        return [basic.password] if basic else []

    async def close(self) -> None:
        if self._fetch is not None:
            self._fetch.cancel()

    async def _fetch_token(self, oauth: OAuthClient) -> str:
        form = {"grant_type": "client_credentials", **oauth.model_dump(exclude={"token_url"}, exclude_none=True)}
        asked_at = time.monotonic()
        try:
            # A redirect would carry the client secret to wherever it points.
            answer = await self._client.send(
                "POST", URL(oauth.token_url), _FORM_HEADERS, urlencode(form).encode(), Limits(follow_redirects=False)
            )
        except ValueError:
            raise PermanentError(f"token_url in {self._file.path} is not a URL") from None
        except (PermanentError, TransientError) as error:
            raise type(error)(f"cannot get an OAuth token: {error}") from None
        if answer.status != 200:
            code = _OAUTH_ERROR.search(answer.body)
            detail = f" ({code[1].decode()})" if code else ""
            raise answer.error(f"cannot get an OAuth token: status {answer.status}{detail}")
        try:
            grant = _Grant.model_validate_json(charsets.decode(answer.body, answer.charset))
        except (ValidationError, LookupError, UnicodeError):
            raise PermanentError("cannot get an OAuth token: the answer has no usable access_token") from None
        header = f"Bearer {grant.access_token}"
        if self._fetch is asyncio.current_task():  # not so if the file was rotated meanwhile
            lifetime = _DEFAULT_LIFETIME if grant.expires_in is None else grant.expires_in
            self._header = header
            self._good_until = asked_at + max(lifetime - _RENEW_SECONDS_EARLY, lifetime / 2)
        return header
