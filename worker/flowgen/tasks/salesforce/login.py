"""The one login that all tasks with the same credentials file share."""

import asyncio
import re
import time
from typing import Annotated, NamedTuple
from urllib.parse import urlencode

import structlog
from pydantic import AfterValidator, BaseModel, ValidationError
from yarl import URL

from flowgen.api import FlowContext
from flowgen.clients.credentials import CredentialsFile
from flowgen.clients.http import HttpClient, Limits
from flowgen.clients.http_credentials import Token
from flowgen.clients.redaction import excerpt
from flowgen.errors import FlowgenError, TransientError
from flowgen.tasks.salesforce.config import private_url
from flowgen.tasks.salesforce.credentials import OrgCredentials

_FORM = {"content-type": "application/x-www-form-urlencoded", "accept": "application/json"}
_SECONDS_EARLY = 300.0
# Salesforce locks out a client that logs in too often.
_SECONDS_AFTER_A_REFUSAL = 1.0


class _Grant(BaseModel):
    access_token: Token
    id: str = ""
    expires_in: float = 7200


class _JwtGrant(_Grant):
    # A JWT may be sent to login.salesforce.com, which is not the org.
    instance_url: Annotated[str, AfterValidator(private_url)]


class Session(NamedTuple):
    token: str
    instance_url: str
    tenant_id: str


class Login:
    def __init__(self, file: CredentialsFile[OrgCredentials], http: HttpClient) -> None:
        self.http = http
        self._file = file
        self._turn = asyncio.Lock()
        self._made_with: OrgCredentials | None = None
        self._warned_of: OrgCredentials | None = None
        self._outcome: Session | str = ""  # or why there is none
        self._good_until = 0.0

    @staticmethod
    def shared(flow: FlowContext, path: str) -> "Login":
        http = flow.per_worker.get(HttpClient)
        return flow.per_worker.get(
            Login, lambda: Login(flow.credentials.open(path, OrgCredentials), http), flow.credentials.resolve(path)
        )

    async def session(self) -> Session:
        async with self._turn:
            try:
                file = self._file.current()
                if file is not self._made_with or time.monotonic() >= self._good_until:
                    self._made_with, self._good_until = file, 0.0
                    self._warn_of_unused_fields(file)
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

    def _warn_of_unused_fields(self, file: OrgCredentials) -> None:
        if file is not self._warned_of and (unused := file.unused()):
            self._warned_of = file
            login = "signs a JWT" if file.signs else "uses client_secret, and acts as the app's Run As user"
            structlog.get_logger().warning(
                f"The Salesforce login ignores {' and '.join(unused)}: it {login}", path=str(self._file.path)
            )

    async def _log_in(self, file: OrgCredentials) -> None:
        form = await asyncio.to_thread(file.token_request, self._file.path.parent)  # checking an RSA key is slow
        url = URL(f"{file.instance_url}/services/oauth2/token")
        answer = await self.http.send("POST", url, _FORM, urlencode(form).encode(), Limits(follow_redirects=False))
        if answer.status != 200:
            refusal = excerpt(answer.text(), [file.client_secret or "", *form.get("assertion", "").split(".")])
            raise TransientError(f"status {answer.status}: {refusal}{file.advice(refusal)}")
        try:
            grant = (_JwtGrant if file.signs else _Grant).model_validate_json(answer.body)
        except ValidationError as error:
            raise TransientError(f"the answer has no valid {_lacking(error)}; check instance_url") from None
        org = re.search(r"/id/(\w+)/", grant.id)
        address = grant.instance_url if isinstance(grant, _JwtGrant) else file.instance_url
        self._outcome = Session(grant.access_token, address, file.tenant_id or (org[1] if org else ""))
        self._good_until = time.monotonic() + max(grant.expires_in - _SECONDS_EARLY, grant.expires_in / 2)


def _lacking(error: ValidationError) -> str:
    return str(next(iter(error.errors()[0]["loc"]), "access_token"))
