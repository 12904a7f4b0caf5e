"""`http_endpoint`: each request becomes an event, and its caller waits for the outcome."""

from collections.abc import Sequence
from contextlib import aclosing
from functools import partial
from typing import Any

from aiohttp import hdrs, web

from flowgen._rhai import count_json
from flowgen.api import Caller, Delivery, Progress, Replies, TaskContext, User
from flowgen.errors import PermanentError
from flowgen.events.payloads import Json
from flowgen.serving import answers
from flowgen.serving.admission import Admission
from flowgen.serving.answers import Refusal
from flowgen.serving.bodies import parse_body, parse_query
from flowgen.serving.paths import parse_path
from flowgen.serving.routes import Answer, Step, response_of
from flowgen.serving.signatures import Signature
from flowgen.serving.source import FlowFailed, ServingSource, results_of
from flowgen.serving.streams import HEARTBEAT, EventStream, frame
from flowgen.tasks.http.config import HttpEndpointConfig

# Parsed JSON takes many times the memory of its text, so a larger body is not read ahead, and queues as text.
_SMALL_BODY_BYTES = 2048


class HttpEndpoint(ServingSource[HttpEndpointConfig]):
    def __init__(self, config: HttpEndpointConfig, context: TaskContext) -> None:
        super().__init__(config, context)
        self.max_body_bytes = config.max_body_bytes
        self._parameter_names = parse_path(config.endpoint).names
        self._header_names = [name.lower() for name in config.headers]
        self._sends_result = config.response == "result" or (config.response is None and config.method == "GET")

    async def start(self) -> None:
        config = self.config
        self._verify = Signature(config.signature, self.context).check if config.signature else None
        await self.listen(config.credentials_path, config.auth.required)
        self._may_wait = config.stream or self.access.has_users
        self.route = self.listener.routes.add(config.method, config.endpoint, self.owner, self)
        if len(self.route.handlers) == 1:
            self.log.info(f"Listening on {config.method} {self.listener.address(config.shown_endpoint())}")

    def answer(self, request: web.BaseRequest, parameters: Sequence[str]) -> Answer | Step:
        admission = self.admission
        if admission is None or not admission.open:
            raise answers.not_running()
        content = request.content
        if self._may_wait or not content.is_eof():
            return self._answer_in_task(admission, request, parameters)
        body = content.read_nowait()
        if len(body) > _SMALL_BODY_BYTES or hdrs.CONTENT_ENCODING in request.headers:
            return partial(self._read_and_submit, admission, request, parameters, body)
        return self._read(admission, request, parameters, body)

    def _read(self, admission: Admission, request: web.BaseRequest, parameters: Sequence[str], body: bytes) -> Step:
        try:
            if not self.access.is_open:
                self.access.check_key(request.headers)
            body = admission.accept(request, body, self._verify)
            payload = _parse(body, request)
        except Refusal as refusal:
            self.count_refusal(refusal)
            raise
        size = len(body)
        if size > _SMALL_BODY_BYTES:
            payload, size = _as_held(payload, size, request, admission)
        return partial(self._submit, admission, payload, size, self._meta(request, parameters), None)

    def _read_and_submit(
        self, admission: Admission, request: web.BaseRequest, parameters: Sequence[str], body: bytes
    ) -> Answer:
        """For a body that may take much memory, which must be counted before the next is parsed."""
        return self._read(admission, request, parameters, body)()

    async def _answer_in_task(
        self, admission: Admission, request: web.BaseRequest, parameters: Sequence[str]
    ) -> web.StreamResponse:
        try:
            user = None if self.access.is_open else await self.access.check(request.headers)
            body = await admission.read(request, self._verify)
            payload = _parse(body, request)
        except Refusal as refusal:
            self.count_refusal(refusal)
            raise
        size, meta = len(body), self._meta(request, parameters)
        if size > _SMALL_BODY_BYTES:
            payload, size = _as_held(payload, size, request, admission)
        if self.config.stream:
            return await self._stream(request, payload, size, meta, user)
        answer = self._submit(admission, payload, size, meta, user)
        del body, payload
        return await response_of(answer)

    def _submit(
        self, admission: Admission, payload: Json, size: int, meta: dict[str, Any], user: User | None
    ) -> Answer:
        try:
            if size <= _SMALL_BODY_BYTES:  # others that were read with it may have taken its room
                admission.check_room(size)
        except Refusal as refusal:
            self.count_refusal(refusal)
            raise
        if user is None:
            replies = Replies() if self._sends_result else None
        else:
            replies, meta["auth"] = Replies(Caller(user)), user.as_meta()
        delivery = admission.submit(payload, size, meta, replies)
        if not delivery.settled:
            return self._wait(admission, delivery, replies)
        return self._outcome(admission, delivery, replies)

    async def _wait(self, admission: Admission, delivery: Delivery, replies: Replies | None) -> web.StreamResponse:
        await admission.wait(delivery, self.config.ack_timeout)
        return self._outcome(admission, delivery, replies)

    def _outcome(self, admission: Admission, delivery: Delivery, replies: Replies | None) -> web.StreamResponse:
        if delivery.withdrawn:
            raise answers.too_busy() if admission.open else answers.not_running()
        if (failure := delivery.failure) is not None:
            raise Refusal(422, failure.for_caller) if failure.for_caller else Refusal(500, "the flow failed")
        return self._results(replies) if replies and self._sends_result else answers.empty()

    async def _stream(
        self, request: web.BaseRequest, payload: Json, size: int, meta: dict[str, Any], user: User | None
    ) -> web.StreamResponse:
        stream, replies = EventStream(request, self.listener), Replies(Caller(user, listening=True))
        try:
            async with aclosing(self.follow(payload, size, meta, replies, self.config.ack_timeout)) as updates:
                async for progress in updates:
                    await stream.send(frame(_shown(progress)) if progress else HEARTBEAT)
            results = [] if self.config.response == "empty" else results_of(replies)
            ending = b"".join(frame(result.view()) for result in results)
        except answers.TimedOut:
            ending = frame({"error": "Flow completion timed out."})
        except FlowFailed as failed:
            if failed.for_caller and not stream.response.prepared:
                raise Refusal(422, failed.for_caller) from None
            ending = frame({"error": failed.for_caller or "the flow failed"})
        except Refusal as refusal:
            if not stream.response.prepared:
                raise
            ending = frame(refusal.body)
        await stream.send(ending)
        return stream.response

    def _meta(self, request: web.BaseRequest, parameters: Sequence[str]) -> dict[str, Any]:
        headers = {}
        for name in self._header_names:
            if (value := request.headers.get(name)) is not None:
                headers[name] = value if value.isascii() else _header_text(value)
        query = request.rel_url.raw_query_string
        meta = {
            "headers": headers,
            "params": dict(zip(self._parameter_names, parameters, strict=True)) if parameters else {},
            "query": parse_query(query) if query else {},
        }
        return meta | self.context.trace_of(request.headers) if self.context.flow.tracer else meta

    def _results(self, replies: Replies) -> web.StreamResponse:
        try:
            return answers.results(replies.payloads())
        except PermanentError as error:
            self.context.log_failure("The flow finished, but its result cannot be returned", str(error))
            raise Refusal(500, "the flow finished, but its result cannot be returned") from None


def _parse(body: bytes, request: web.BaseRequest) -> Json:
    if request.headers.get(hdrs.CONTENT_TYPE) == "application/json" and count_json([body]):
        return Json(text=body)  # checked without building its value
    return parse_body(body, request)


def _as_held(payload: Json, size: int, request: web.BaseRequest, admission: Admission) -> tuple[Json, int]:
    """A large body as the flow will hold it, and the bytes that it counts for."""
    if request.headers.get("Content-Type", "").lower().startswith("multipart/"):
        return payload, payload.size()  # its files have grown
    return Json(text=payload.json()) if admission.inlet.queued else payload, size


def _header_text(value: str) -> str:
    """aiohttp keeps bytes that are not UTF-8 as surrogates. Such a header is in HTTP's own charset, ISO-8859-1."""
    sent = value.encode("utf-8", "surrogateescape")
    try:
        return sent.decode()
    except UnicodeDecodeError:
        return sent.decode("latin-1")


def _shown(progress: Progress) -> dict[str, Any]:
    if progress.kind == "tool":
        tool = {"name": progress.text, "arguments": progress.arguments}
        return {"task": progress.task, "status": "", "tool": tool}
    if progress.kind == "reasoning":
        return {"task": progress.task, "status": "", "reasoning": progress.text}
    return {"task": progress.task, "status": progress.text}
