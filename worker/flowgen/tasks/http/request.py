"""`http_request`: one call for each event, whose answer becomes the next event."""

from collections.abc import AsyncIterator, Callable

from yarl import URL

from flowgen.api import Processor, Result, TaskContext
from flowgen.clients import charsets, redaction
from flowgen.clients.http import Answer, HttpClient, Limits
from flowgen.clients.http_credentials import HttpCredentials
from flowgen.clients.http_login import Login
from flowgen.errors import FlowgenError, PermanentError, TransientError
from flowgen.events.event import Event
from flowgen.events.json_codec import InvalidJson, TooDeep
from flowgen.events.payloads import Bytes, Json, Payload
from flowgen.tasks.http.config import HttpRequestConfig
from flowgen.tasks.http.outgoing import HeaderTemplates, Request, as_raw, compile_payload, encode_fields
from flowgen.tasks.http.urls import UrlTemplate, with_query

_HEADERS_OF = {
    "json": {"content-type": "application/json"},
    "urlencoded": {"content-type": "application/x-www-form-urlencoded"},
}


class HttpRequest(Processor[HttpRequestConfig]):
    _client: HttpClient

    def __init__(self, config: HttpRequestConfig, context: TaskContext) -> None:
        super().__init__(config, context)
        payload = config.payload
        self._url = UrlTemplate(config.endpoint)
        self._send_as = payload.send_as if payload else ""
        self._payload = compile_payload(payload) if payload else None
        self._headers = HeaderTemplates(config.headers, _HEADERS_OF.get(self._send_as, {}))
        accepted = frozenset(config.accept_status)
        self._limits = Limits(config.timeout, config.connect_timeout, config.max_response_bytes, accepted=accepted)
        self._label = f"{config.method} {self._url.label}"
        self._secrets = list(
            redaction.secrets_in_environment(config.endpoint, config.headers, payload and payload.model_dump())
        )
        self._login: Login | None = None
        self._told_of_bytes = False
        self._sets_response = bool(config.response_headers or accepted or config.pagination or config.into)
        self._pages: Callable[[Event], AsyncIterator[Event]] | None = None
        if config.result_shape() != "one":
            from flowgen.tasks.http.pulling import Puller

            self._pages = Puller(self).pages

    async def start(self) -> None:
        flow, path = self.context.flow, self.config.credentials_path
        client = self._client = flow.per_worker.get(HttpClient)
        if path is not None:
            self._login = flow.per_worker.get(
                Login,
                lambda: Login(flow.credentials.open(path, HttpCredentials), client),
                flow.credentials.resolve(path),
            )
            self._login.check()

    def preload(self, payload: Payload) -> None:
        if self.config.payload and self.config.payload.from_event and self._send_as != "raw":
            payload.json() if self._send_as == "json" else payload.view()

    def process(self, event: Event) -> Result:
        return self._call_once(event) if self._pages is None else self._pages(event)

    async def _call_once(self, event: Event) -> Event:
        request = self.render(event)
        try:
            answer = await self.call(request)
            return self.result(event, answer, self.read(answer))
        except (TransientError, PermanentError) as error:
            raise self.labelled(error) from None

    def render(self, event: Event) -> Request:
        url, headers, payload = self._url.render(event), self._headers.render(event), None
        if self.context.flow.tracer:
            headers = self.context.trace_of(event.meta) | headers
        if self._payload is not None:
            payload = self._payload(event)
            if self._send_as == "queryparams":
                url, payload = with_query(url, encode_fields(payload.view(), self._send_as)), None
            elif self._send_as == "raw":
                payload, content_type = as_raw(payload)
                headers.setdefault("content-type", content_type)
        return Request(self.config.method, url, headers, payload, self._send_as)

    async def call(self, request: Request) -> Answer:
        """Raises unless the answer is a result."""
        method, url, headers, body = request.method, request.url, request.headers, request.body()
        login = self._login if request.is_trusted else None
        if login is not None:
            headers["authorization"] = await login.header()
        answer = await self._client.send(method, url, headers, body, self._limits)
        if answer.status == 401 and login is not None and login.refused(headers["authorization"]):
            await self.context.wait_for_turn()
            headers["authorization"] = await login.header()
            answer = await self._client.send(method, url, headers, body, self._limits)
        if answer.status >= 400 and answer.status not in self._limits.accepted:
            cause = self._describe_refusal(answer, url, headers)
            if not request.is_trusted:
                cause += " (a next URL led to another scheme, host or port, so no credentials were sent)"
            raise answer.error(cause)
        return answer

    def result(self, event: Event, answer: Answer, payload: Payload) -> Event:
        if not self._sets_response:
            return self.output(event, payload)
        sent = ((name, answer.header_values(name)) for name in map(str.lower, self.config.response_headers))
        headers = {name: _header_text(", ".join(values)) for name, values in sent if values}
        meta = {**event.meta, "response": {"status": answer.status, "headers": headers}}
        return self.output(event, payload, meta=meta)

    def labelled(self, error: FlowgenError, place: str = "") -> FlowgenError:
        message = f"{self._label}{place}: {error}"
        if isinstance(error, TransientError):
            return TransientError(message, error.retry_after, status=error.status)
        return PermanentError(message, status=error.status)

    def read(self, answer: Answer) -> Payload:
        kind = self.config.response_type
        if kind == "bytes":
            return Bytes(answer.body)
        charset = self.config.response_encoding or answer.charset
        in_utf8 = charset is None or charset.lower() in ("utf-8", "utf8")
        if kind != "text" and in_utf8 and (payload := _as_json(answer.body)):
            return payload
        try:
            text = charsets.decode(answer.body, charset) if answer.body else ""
            encoded = text.encode()
        except LookupError:
            return self._as_bytes(answer, "the response names an unknown charset")
        except UnicodeError:
            return self._as_bytes(answer, f"the response is not text in {(charset or 'UTF-8')[:40]}")
        if kind != "text" and (not in_utf8 or encoded != answer.body) and (payload := _as_json(encoded)):
            return payload
        return Json(text)

    def _as_bytes(self, answer: Answer, cause: str) -> Bytes:
        advice = "set response_encoding to its charset, or response_type: bytes to take it as it is"
        if "response_type" in self.config.model_fields_set:
            raise PermanentError(f"{cause}; {advice}")
        # The server has acted, so failing the event would only repeat the request.
        if not self._told_of_bytes:
            self._told_of_bytes = True
            self.log.warning("A response is not text; such go on as bytes", cause=f"{cause}; {advice}")
        return Bytes(answer.body)

    def _describe_refusal(self, answer: Answer, url: URL, headers: dict[str, str]) -> str:
        secrets = [*self._secrets, *redaction.secrets_in_request(url, headers)]
        if self._login is not None:
            secrets += self._login.secrets()
        # A page may repeat the UTF-8 that it was sent, and name another charset.
        sent = [secret.encode(errors="surrogateescape") for secret in secrets if not secret.isascii()]
        secrets += [answer._replace(body=secret).text() for secret in sent]
        page = redaction.excerpt(answer.text(), secrets)
        return f"status {answer.status}: {page}" if page else f"status {answer.status}"


def _header_text(value: str) -> str:
    sent = value.encode(errors="surrogateescape")
    try:
        return sent.decode()
    except UnicodeError:
        return sent.decode("latin-1")


def _as_json(text: bytes) -> Json | None:
    try:
        return Json.parse(text)
    except TooDeep:
        raise
    except InvalidJson:
        return None
