"""llm_proxy: each request for its model becomes an event."""

from contextlib import aclosing
from typing import Any

from aiohttp import web

from flowgen.api import Caller, Progress, Replies, User
from flowgen.errors import PermanentError
from flowgen.events.payloads import Json
from flowgen.serving import answers
from flowgen.serving.answers import Refusal
from flowgen.serving.source import FlowFailed, ServingSource, results_of
from flowgen.serving.streams import HEARTBEAT, EventStream
from flowgen.tasks.ai.config import LlmProxyConfig
from flowgen.tasks.ai.gateway import Gateway
from flowgen.tasks.ai.replies import Exchange, reply_of


class LlmProxy(ServingSource[LlmProxyConfig]):
    async def start(self) -> None:
        shared_access = await self.server_access()
        await self.listen(self.config.credentials_path, self.config.auth.required)
        self.max_body_bytes = getattr(self.listener.settings, "max_body_bytes", 0)
        gateway = self.context.flow.per_worker.get(Gateway, lambda: Gateway(self.listener))
        gateway.access = shared_access
        self.route = gateway.proxies.add(self.name, self.owner, self)
        if len(self.route.handlers) == 1:
            self.log.info(f"Serving the model '{self.name}' at {self.listener.address('')}")

    async def answer(
        self,
        request: web.BaseRequest,
        exchange: Exchange,
        payload: Json,
        size: int,
        meta: dict[str, Any],
        user: User | None,
    ) -> web.StreamResponse:
        if self.context.flow.tracer:
            meta |= self.context.trace_of(request.headers)
        if user:
            meta["user_id"] = user.id
        replies = Replies(Caller(user, listening=exchange.streams))
        stream = EventStream(request, self.listener, exchange.opening())
        streamed: list[str] = []
        try:
            async with aclosing(self.follow(payload, size, meta, replies, self.config.ack_timeout)) as updates:
                async for progress in updates:
                    if exchange.streams:
                        streamed += [progress.text] if progress and progress.kind == "text" else []
                        await stream.send(exchange.progress(progress) if progress else HEARTBEAT)
            reply = reply_of(results_of(replies))
        except (FlowFailed, PermanentError, Refusal) as error:
            refusal = self._refusal_for(error)
            if not exchange.streams or (refusal.status == 503 and not stream.response.prepared):
                raise refusal from None
            await stream.send(exchange.failure(str(refusal)))
            return stream.response
        if not exchange.streams:
            return answers.results([Json(exchange.whole(reply))])
        # A later task may have added to the text. What it changed cannot be taken back.
        sent = "".join(streamed)
        if rest := reply.text[len(sent) :] if reply.text.startswith(sent) else "":
            await stream.send(exchange.progress(Progress(self.name, "text", rest)))
        await stream.send(exchange.closing(reply))
        return stream.response

    def _refusal_for(self, error: Exception) -> Refusal:
        if isinstance(error, Refusal):
            return error
        if isinstance(error, FlowFailed):
            return Refusal(502, f"the flow failed: {error}")
        self.context.log_failure("The flow finished, but its result is no answer", str(error))
        return Refusal(500, str(error))
