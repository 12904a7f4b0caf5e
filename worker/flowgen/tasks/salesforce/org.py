"""Calls to an org over HTTP, and which failures may be tried again."""

import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

from yarl import URL

from flowgen.api import Processor
from flowgen.clients.http import Answer, Limits, NotSent
from flowgen.clients.redaction import excerpt
from flowgen.errors import FlowgenError, PermanentError, TransientError
from flowgen.events import json_codec
from flowgen.tasks.salesforce.config import SalesforceConfig
from flowgen.tasks.salesforce.login import Login, Session

VERSION = "68.0"
DATA = f"/services/data/v{VERSION}"
# After these, nothing has been done.
PASSING_CODES = frozenset({"REQUEST_LIMIT_EXCEEDED", "UNABLE_TO_LOCK_ROW", "SERVER_UNAVAILABLE"})
_LIMITS = Limits(600.0, max_bytes=2**30, follow_redirects=False, too_large="Salesforce's answer is larger than 1 GiB")
_CODE = re.compile(rb'"(?:errorCode|statusCode)"\s*:\s*"(\w+)"|<faultcode>(?:\w+:)?(\w+)<')
_FAULT = re.compile(r"<faultstring>([^<]*)<")

Config = TypeVar("Config", bound=SalesforceConfig)


class Refused(PermanentError):
    def __init__(self, message: str, code: str, answer: Answer) -> None:
        super().__init__(message, status=answer.status)
        self.code = code
        self.answer = answer


class Org:
    def __init__(self, login: Login, allow_duplicates: bool = False) -> None:
        self._login = login
        self._headers = {"content-type": "application/json", "accept": "application/json"}
        if allow_duplicates:
            self._headers["sforce-duplicate-rule-header"] = "allowSave=true"

    async def json(
        self, method: str, path: str, query: Mapping[str, Any] | None = None, body: Any = None, *, once: bool = False
    ) -> Any:
        """`path` is under the REST API's root, and already encoded."""
        content = None if body is None else json_codec.dumps(body)
        answer = await self.send(method, DATA + path, query, {}, lambda _: content, once)
        try:
            return json_codec.loads(answer.body or b"{}")
        except json_codec.InvalidJson:
            raise _uncertain(TransientError("Salesforce's answer is not JSON"), once) from None

    async def send(
        self,
        method: str,
        path: str,
        query: Mapping[str, Any] | None,
        headers: dict[str, str],
        body: Callable[[Session], bytes | None] = lambda _: None,
        once: bool = False,
    ) -> Answer:
        """`once` is for a call that would act twice if it were repeated."""
        given = {name: value for name, value in (query or {}).items() if value is not None}
        target = f"{path}?{urlencode(given, quote_via=quote, safe=',')}" if given else path
        for _ in range(2):
            session = await self._login.session()
            sent = {**self._headers, **headers, "authorization": f"Bearer {session.token}"}
            url = URL(session.instance_url + target, encoded=True)
            try:
                answer = await self._login.http.send(method, url, sent, body(session), _LIMITS)
            except TransientError as error:
                raise _uncertain(
                    TransientError(f"Salesforce: {error}"), once and not isinstance(error, NotSent)
                ) from None
            if answer.status < 300:
                return answer
            found = _CODE.search(answer.body)
            code = (found[1] or found[2]).decode() if found else ""
            if answer.status != 401 and code != "INVALID_SESSION_ID":
                raise _error(answer, code, session, once)
            self._login.refused(session)
        raise TransientError("Salesforce refuses a session that it has just granted")


class OrgTask(Processor[Config]):
    org: Org

    async def start(self) -> None:
        self.login = Login.shared(self.context.flow, self.config.credentials_path)
        self.org = Org(self.login, getattr(self.config, "allow_duplicate_save", False))
        await self.login.session()


def explained(errors: Any) -> str:
    """Salesforce's list of errors, on one line."""
    return "; ".join(
        f"{error.get('errorCode') or error.get('statusCode')}: {error.get('message')}"
        + (f" ({', '.join(error['fields'])})" if error.get("fields") else "")
        for error in errors or ()
    )


def _error(answer: Answer, code: str, session: Session, once: bool) -> FlowgenError:
    text = answer.text()
    if answer.status == 300:
        text = "more than one record has this external id"
    elif fault := _FAULT.search(text):
        text = fault[1]
    elif code and text.startswith("["):
        try:
            text = explained(json_codec.loads(answer.body))
        except (json_codec.InvalidJson, AttributeError):
            text = code
    message = f"Salesforce answered {answer.status}: {excerpt(text, [session.token])}"
    if code in PASSING_CODES or answer.status in (429, 503):
        return TransientError(message, answer.retry_after(), status=answer.status)
    is_fault = _FAULT.search(answer.text()) is not None  # SOAP sends every refusal as a 500
    if (answer.status >= 500 or answer.status == 408) and not is_fault:
        return _uncertain(TransientError(message, status=answer.status), once)
    return Refused(message, code, answer)


def _uncertain(error: TransientError, once: bool) -> FlowgenError:
    return (
        PermanentError(f"{error}. The call may have taken effect, so it is not tried again", status=error.status)
        if once
        else error
    )
