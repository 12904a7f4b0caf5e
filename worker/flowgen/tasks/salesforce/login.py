"""The one login that all tasks with the same credentials file share."""

import asyncio
import re
import time
from typing import Annotated, NamedTuple
from urllib.parse import urlencode

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError
from yarl import URL

from flowgen.api import FlowContext
from flowgen.clients.credentials import CredentialsFile
from flowgen.clients.http import HttpClient, Limits
from flowgen.clients.http_credentials import Token
from flowgen.clients.redaction import excerpt
from flowgen.errors import FlowgenError, TransientError
from flowgen.tasks.salesforce.config import private_url

_FORM = {"content-type": "application/x-www-form-urlencoded", "accept": "application/json"}
_SECONDS_EARLY = 300.0
# Salesforce locks out a client that logs in too often.
_SECONDS_AFTER_A_REFUSAL = 1.0


class _File(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)

    client_id: Token
    client_secret: Token = Field(repr=False)
    instance_url: Annotated[str, AfterValidator(private_url)]
    tenant_id: Token | None = None
    username: str | None = None
    password: str | None = Field(None, repr=False)


class _Grant(BaseModel):
    access_token: Token
    id: str = ""
    expires_in: float = 7200


class Session(NamedTuple):
    token: str
    instance_url: str
    tenant_id: str


class Login:
    def __init__(self, file: CredentialsFile[_File], http: HttpClient) -> None:
        self.http = http
        self._file = file
        self._turn = asyncio.Lock()
        self._made_with: _File | None = None
        self._outcome: Session | str = ""  # or why there is none
        self._good_until = 0.0

    @staticmethod
    def shared(flow: FlowContext, path: str) -> "Login":
        http = flow.per_worker.get(HttpClient)
        return flow.per_worker.get(
            Login, lambda: Login(flow.credentials.open(path, _File), http), flow.credentials.resolve(path)
        )

    async def session(self) -> Session:
        async with self._turn:
            try:
                file = self._file.current()
                if file is not self._made_with or time.monotonic() >= self._good_until:
                    self._made_with, self._good_until = file, 0.0
                    await self._log_in(file)
            except FlowgenError as error:
                self._outcome = f"cannot log in to Salesforce: {error}"
                self._good_until = time.monotonic() + _SECONDS_AFTER_A_REFUSAL
                self._made_with = self._made_with if isinstance(error, TransientError) else None
            if isinstance(self._outcome, str):
                raise TransientError(self._outcome)
            return self._outcome

    def refused(self, session: Session) -> None:
        """Many refusals of one session lead to one new login."""
        if session is self._outcome:
            self._good_until = 0.0

    async def _log_in(self, file: _File) -> None:
        form = {"grant_type": "client_credentials", "client_id": file.client_id, "client_secret": file.client_secret}
        url = URL(f"{file.instance_url}/services/oauth2/token")
        answer = await self.http.send("POST", url, _FORM, urlencode(form).encode(), Limits(follow_redirects=False))
        if answer.status != 200:
            raise TransientError(f"status {answer.status}: {excerpt(answer.text(), [file.client_secret])}")
        try:
            grant = _Grant.model_validate_json(answer.body)
        except ValidationError:
            raise TransientError("the answer has no access_token; check instance_url") from None
        org = re.search(r"/id/(\w+)/", grant.id)
        self._outcome = Session(grant.access_token, file.instance_url, file.tenant_id or (org[1] if org else ""))
        self._good_until = time.monotonic() + max(grant.expires_in - _SECONDS_EARLY, grant.expires_in / 2)
