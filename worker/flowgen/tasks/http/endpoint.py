"""`http_endpoint`: each request becomes an event, and its caller waits for the outcome."""

from collections.abc import Sequence
from contextlib import aclosing
from typing import Any

from aiohttp import web

from flowgen.api import Caller, Progress, Replies, TaskContext, User
from flowgen.errors import PermanentError
from flowgen.events.payloads import Json
from flowgen.serving import answers
from flowgen.serving.answers import Refusal
from flowgen.serving.bodies import parse_body, parse_query
from flowgen.serving.paths import parse_path
from flowgen.serving.signatures import Signature
from flowgen.serving.source import FlowFailed, ServingSource, results_of
from flowgen.serving.streams import HEARTBEAT, EventStream, frame
from flowgen.tasks.http.config import HttpEndpointConfig

# Parsed JSON takes many times the memory of its text, so a larger body that has to queue does so as text.
_QUEUE_AS_TEXT_FROM = 2048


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
        self.route = self.listener.routes.add(config.method, config.endpoint, self.owner, self)
        if len(self.route.handlers) == 1:
            self.log.info(f"Listening on {config.method} {self.listener.address(config.shown_endpoint())}")

    async def answer(self, request: web.BaseRequest, parameters: Sequence[str]) -> web.StreamResponse:
        admission = self.admission
        if admission is None or not admission.open:
            raise answers.not_running()
        try:
            user = None if self.access.is_open else await self.access.check(request.headers)
            body = await admission.read(request, self._verify)
            payload = parse_body(body, request)
        except Refusal as refusal:
            self.count_refusal(refusal)
            raise
        size = len(body)
        if size > _QUEUE_AS_TEXT_FROM:
            if request.headers.get("Content-Type", "").lower().startswith("multipart/"):
                size = payload.size()  # its files have grown
            elif admission.inlet.queued:
                payload = Json(text=payload.json())
        meta = self._meta(request, parameters)
        if self.context.flow.tracer:
            meta |= self.context.trace_of(request.headers)
        if self.config.stream:
            return await self._stream(request, payload, size, meta, user)
        if user is None:
            replies = Replies() if self._sends_result else None
        else:
            replies, meta["auth"] = Replies(Caller(user)), user.as_meta()
        delivery = admission.submit(payload, size, meta, replies)
        if not delivery.settled:
            del body, payload
            await admission.wait(delivery, self.config.ack_timeout)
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
        return {
            "headers": headers,
            "params": dict(zip(self._parameter_names, parameters, strict=True)) if parameters else {},
            "query": parse_query(query) if query else {},
        }

    def _results(self, replies: Replies) -> web.StreamResponse:
        try:
            return answers.results(replies.payloads())
        except PermanentError as error:
            self.context.log_failure("The flow finished, but its result cannot be returned", str(error))
            raise Refusal(500, "the flow finished, but its result cannot be returned") from None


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
