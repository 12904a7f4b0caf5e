"""The fields of `http_endpoint` and `http_request`."""

import re
from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, ModelWrapValidatorHandler, model_validator

from flowgen.api import Checking, Finding, ProcessorConfig, ResultShape, SourceConfig
from flowgen.clients.charsets import known_label
from flowgen.errors import PermanentError
from flowgen.events import json_codec
from flowgen.serving.config import CredentialsPath, SignatureSettings, UserAuth
from flowgen.serving.paths import parse_path, without_names
from flowgen.settings import PER_EVENT, POSITIVE, OptionalDuration, Renamed, Settings, Templated, option, required
from flowgen.tasks.http.paging_config import DottedPath, Incremental, Pagination

Method = Literal["GET", "POST", "PUT", "DELETE", "PATCH", "HEAD"]
Timeout = Annotated[OptionalDuration, POSITIVE]

_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")


def _route_path(path: str) -> str:
    parse_path(path)
    return path


def _header_names(headers: Any) -> Any:
    for name in headers:
        if not _HEADER_NAME.fullmatch(name):
            raise ValueError(f"{name!r} cannot be the name of a header")
    return headers


def _booleans_as_text(headers: Any) -> Any:
    if not isinstance(headers, dict):
        return headers
    return {name: str(value).lower() if isinstance(value, bool) else value for name, value in headers.items()}


class HttpEndpointConfig(SourceConfig):
    """Turns each HTTP request into an event, and answers once the flow has finished with it.

    The data is the body: JSON, a form and its files as a map, or text. `meta.params`, `meta.query` and `meta.headers`
    hold the rest.
    """

    listener = "http_server"
    renamed = {
        "path": Renamed("endpoint"),
        "max_concurrent_requests": Renamed("max_in_flight"),
        **dict.fromkeys(("payload", "response_type", "timeout", "connect_timeout"), Renamed()),
    }

    endpoint: Annotated[str, AfterValidator(_route_path)] = required(
        "The path, such as /orders or /orders/{id}; parameters go to meta.params."
    )
    method: Method = option("GET", "The method to answer.")
    headers: Annotated[dict[str, Any] | list[str], AfterValidator(_header_names)] = option(
        {}, "The headers to copy to meta.headers, as a list or as the keys of a map."
    )
    response: Literal["result", "empty"] | None = option(
        None, "Whether the caller gets the flow's result; by default only a GET does."
    )
    credentials_path: CredentialsPath | None = option(
        None, "A file with the bearer token or password that callers must give, instead of the server's."
    )
    auth: UserAuth = option({}, "Whether callers must be signed-in users.")
    ack_timeout: Timeout = option("30s", "How long a caller waits, for the flow to take the request and to finish it.")
    max_body_bytes: int = option(10 * 2**20, "The largest body, after decompression.", ge=1)
    signature: SignatureSettings | None = option(None, "Refuse a body that is not signed with a shared secret.")
    stream: bool = option(False, "Answer with server-sent events: progress, then the result.")

    _written_endpoint: str = ""

    @model_validator(mode="wrap")
    @classmethod
    def _keep_written_endpoint(cls, fields: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        config = validate(fields)
        if isinstance(fields, dict):
            config._written_endpoint = fields["endpoint"]
        return config

    def shown_endpoint(self) -> str:
        """For logs: with `{{env.X}}` left in place, since a webhook's path is often its only secret."""
        return self._written_endpoint

    def needs_user(self) -> bool:
        return self.auth.required is True

    def route(self) -> str:
        return f"{self.method} {without_names(self.endpoint)}"


class RequestPayload(Settings):
    """What to send: one of `from_event`, `object` and `input`."""

    from_event: bool = option(False, "Send the event's data.")
    object: Annotated[Any, PER_EVENT] = option(None, "A map or list whose strings are templates, or one placeholder.")
    input: Templated | None = option(None, "JSON text, in which placeholders are escaped; or raw text.")
    send_as: Literal["json", "urlencoded", "queryparams", "raw"] = option(
        "json", "As JSON, a form or the URL's query, which need a flat map, or text or bytes as they are."
    )


class HttpRequestConfig(ProcessorConfig):
    """Calls an HTTP server for each event, and emits the body of its answer.

    Connection errors, timeouts and the statuses 408, 429 and 5xx are retried. Any other 4xx fails the event at once.
    """

    waits_on_service = True
    result_meta = ("response",)
    renamed = dict.fromkeys(("auth", "ack_timeout", "max_body_bytes", "stream"), Renamed())

    endpoint: Templated = required("The URL. Event values inside it are percent-encoded.")
    method: Method = option("GET", "The method to use.")
    headers: Annotated[dict[str, str], BeforeValidator(_booleans_as_text), AfterValidator(_header_names), PER_EVENT] = (
        option({}, "Headers to send; the values are templates.")
    )
    payload: RequestPayload | None = option(None, "What to send.")
    response_type: Literal["json", "text", "bytes"] = option(
        "json", "How to read the answer; json gives text if it is not JSON. Left unset, one that is not text is bytes."
    )
    response_encoding: Annotated[str, AfterValidator(known_label)] | None = option(
        None, "The answer's charset, such as windows-1252, for a server that names none or a wrong one."
    )
    timeout: Timeout = option("30s", "The longest that one attempt may take, or `none`.")
    connect_timeout: Timeout = option("10s", "The longest that connecting may take, or `none`.")
    max_response_bytes: int = option(64 * 2**20, "The largest answer, after decompression.", ge=1)
    credentials_path: CredentialsPath | None = option(
        None, "A file with a bearer token, a password or an OAuth client to log in with."
    )
    accept_status: list[Annotated[int, Field(ge=200, le=599)]] = option(
        [], "Statuses, such as 404, whose answers are results.", max_length=400
    )
    response_headers: Annotated[list[str], AfterValidator(_header_names)] = option(
        [], "The headers to copy to meta.response.headers.", max_length=100
    )
    records: DottedPath | None = option(None, "The dotted path of the array to emit, or `.` for the whole answer.")
    allow_missing_records: bool = option(False, "Take an answer that lacks `records` as having none.")
    pagination: Pagination | None = option(None, "Fetch page after page, and emit each.")
    incremental: Incremental | None = option(None, "Fetch only the records that are new since the last run.")

    def result_shape(self) -> ResultShape:
        if self.records or self.incremental:
            return "rows"
        return "each" if self.pagination else "one"

    def position_key_prefix(self) -> str | None:
        return f"incremental.{self.name}" if self.incremental else None

    def check_cache_value(self, value: bytes, stored: bytes | None) -> None:
        from flowgen.tasks.http.incremental import check_written

        check_written(value, stored, self.incremental and self.incremental.initial)

    def reads_page(self) -> bool:
        """Whether the task looks into the answer, which must then be JSON."""
        paging = self.pagination
        return bool(self.records or self.incremental or (paging and (paging.counts or paging.from_ or paging.has_more)))

    def check(self, checking: Checking) -> Iterable[Finding]:
        if not re.match(r"\s*(https?://[^/?#\s]|[a-z]*\{\{)", self.endpoint, re.IGNORECASE):
            yield Finding("must be a URL that starts with http:// or https://", ("endpoint",))
        elif re.match(r"\s*\{\{\s*event\b[^}]*\}\}\s*[^\s:]", self.endpoint):
            yield Finding(
                "a value inside a URL is percent-encoded, so it cannot be the URL's beginning; "
                "write {{{triple braces}}} if the event is trusted to choose the server",
                ("endpoint",),
            )
        for name in self.headers:
            if name.lower() in ("content-length", "transfer-encoding"):
                yield Finding(f"{name} is worked out from the payload, and cannot be set", ("headers", name))
        if self.payload is not None:
            yield from self._check_payload(self.payload)
        if self.pagination or self.incremental or self.records or self.allow_missing_records:
            from flowgen.tasks.http.paging_checks import check_paging

            yield from check_paging(self, checking)

    def _check_payload(self, payload: RequestPayload) -> Iterable[Finding]:
        forms = {"from_event": payload.from_event or None, "object": payload.object, "input": payload.input}
        given = [name for name, value in forms.items() if value is not None]
        if not given:
            yield Finding("needs one of from_event: true, object and input", ("payload",))
        for name in given[1:]:
            yield Finding(f"has no effect, since {given[0]} is set", ("payload", name), warning=True)
        if payload.send_as == "raw":
            if given[:1] == ["object"] and not isinstance(payload.object, str):
                yield Finding("send_as raw sends text or bytes; use input or from_event", ("payload", "object"))
        elif given[:1] == ["input"] and payload.input is not None and "{{" not in payload.input:
            try:
                json_codec.loads(payload.input.encode())
            except PermanentError as error:
                yield Finding(str(error), ("payload", "input"))
        if "method" not in self.model_fields_set and payload.send_as != "queryparams":
            yield Finding("this body is sent with GET, the default; did you mean method: POST?", ("payload",), True)
