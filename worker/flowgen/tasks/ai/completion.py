"""ai_completion: asks a model, and runs the tools that it calls until it answers."""

import asyncio
import copy
import time
from collections import Counter
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from flowgen.api import Caller, Processor, Progress, TaskContext
from flowgen.errors import PermanentError, TransientError
from flowgen.events import json_codec
from flowgen.events.event import Event
from flowgen.events.json_schemas import JsonSchema
from flowgen.events.payloads import Json, Partial, Payload
from flowgen.tasks.ai import models
from flowgen.tasks.ai.config import AiCompletionConfig
from flowgen.tasks.ai.messages import Message
from flowgen.tasks.ai.models import Delta, Turn
from flowgen.tasks.ai.questions import Questions
from flowgen.tasks.ai.targets import Target, Targets

if TYPE_CHECKING:
    from flowgen.tasks.ai.tools import Tool, ToolServer

if find_spec("litellm") is None:  # it is imported later, on a thread, but a missing extra must show now
    raise ModuleNotFoundError(name="litellm")

_MOST_METRIC_SERIES = 200


@dataclass(slots=True)
class _Work:
    """What a retry goes on from, so that it repeats no tool that has run and no text that was sent."""

    began: float = field(default_factory=time.monotonic)
    added: list[Message] = field(default_factory=list)
    unanswered: list[dict[str, Any]] = field(default_factory=list)
    turns: int = 0
    deltas: int = 0
    streamed: list[str] = field(default_factory=list)
    usage: Counter[str] = field(default_factory=Counter)
    answer: Turn | None = None


class AiCompletion(Processor[AiCompletionConfig]):
    def __init__(self, config: AiCompletionConfig, context: TaskContext) -> None:
        super().__init__(config, context)
        self._targets = Targets(config, context.flow.credentials)
        self._schema = None if config.output_schema is None else JsonSchema(config.output_schema)
        self._servers: list[ToolServer] = []

    async def start(self) -> None:
        config = self.config
        self._targets.check()
        self._questions = await Questions.load(config, self.context)
        await asyncio.to_thread(models.load)
        if config.mcp_servers:
            from flowgen.tasks.ai.tools import ToolServer

            self._servers = [ToolServer(server, self.context.flow, config.timeout) for server in config.mcp_servers]
            for server, settings in zip(self._servers, config.mcp_servers, strict=True):
                if not settings.on_behalf_of_user:
                    await server.tools(None)

    def preload(self, payload: Payload) -> None:
        payload.view()

    async def process(self, event: Event) -> AsyncIterator[Event]:
        caller = self.context.caller_of(event)
        target, question = self._targets.of(event), self._questions.of(event)
        work = self.context.progress(event, _Work)
        tools = {} if "tools" in question else await self._tools(caller)
        options = question | self._options(target, tools, question)
        while work.answer is None:
            await self._run_tools(work, tools, caller)
            async with aclosing(self._turn(target, options, work, runs_tools=bool(tools))) as deltas:
                async for kind, text in deltas:
                    caller.tell(Progress(self.name, kind, text))
                    data = {"text": "", kind: text, "is_final": False, "index": work.deltas - 1}
                    yield self.output(event, Partial(data))
        yield self._final(event, target, work, work.answer)

    async def _tools(self, caller: Caller) -> "dict[str, Tool]":
        tools: dict[str, Tool] = {}
        for server in self._servers:
            tools |= {name: tool for name, tool in (await server.tools(caller.user)).items() if name not in tools}
        return tools

    def _options(self, target: Target, tools: "dict[str, Tool]", question: dict[str, Any]) -> dict[str, Any]:
        if "tools" in question:  # the caller's own, which pass through
            return {}
        options = models.thinking_options(self.config.thinking, target, question["max_tokens"])
        if tools:
            options["tools"] = [tool.definition for tool in tools.values()]
        if self._schema:
            schema = {"name": "answer", "schema": self.config.output_schema}
            options["response_format"] = {"type": "json_schema", "json_schema": schema}
        return options

    async def _turn(
        self, target: Target, options: dict[str, Any], work: _Work, runs_tools: bool
    ) -> AsyncGenerator[Delta]:
        config, deltas_before = self.config, work.deltas
        options = copy.deepcopy(options | {"messages": options["messages"] + work.added})
        try:
            async with aclosing(models.ask(target, options, config.stream, config.timeout)) as answer:
                async for part in answer:
                    if isinstance(part, Turn):
                        self._take(part, target, work, runs_tools)
                    elif part.kind == "text" or config.thinking is None or config.thinking.include_trace:
                        work.deltas += 1
                        work.streamed += [part.text] if part.kind == "text" else []
                        yield part
        except TransientError as error:
            if work.deltas > deltas_before:
                raise PermanentError(f"{error} (not tried again, since part of the answer has been sent)") from None
            raise

    def _take(self, turn: Turn, target: Target, work: _Work, runs_tools: bool) -> None:
        self._count(target, turn.usage or {})
        work.usage.update(turn.usage)
        if not (runs_tools and turn.tool_calls):
            if self._schema and not turn.tool_calls and (problem := _misfit(turn, self._schema)):
                raise TransientError(f"{target}: the answer does not match output_schema: {problem}")
            work.answer = turn
            return
        work.turns += 1
        if work.turns >= self.config.max_turns:
            raise PermanentError(f"{target} still calls tools after max_turns ({self.config.max_turns})")
        work.added.append(turn.message)
        work.unanswered = turn.tool_calls

    async def _run_tools(self, work: _Work, tools: "dict[str, Tool]", caller: Caller) -> None:
        while work.unanswered:
            from flowgen.tasks.ai.tools import run

            call = work.unanswered[0]
            caller.tell(Progress(self.name, "tool", call["function"]["name"], call["function"]["arguments"]))
            work.added.append(
                {"role": "tool", "tool_call_id": call["id"], "content": await run(call, tools, caller.user)}
            )
            del work.unanswered[0]

    def _count(self, target: Target, usage: dict[str, int]) -> None:
        tokens = self.context.stats.tokens
        for kind in ("prompt", "completion"):
            # Callers may choose the model, and must not be able to fill the metrics.
            is_listed = (target.provider, target.model, kind) in tokens or len(tokens) < _MOST_METRIC_SERIES
            tokens[target.provider, target.model if is_listed else "other", kind] += usage.get(f"{kind}_tokens", 0)

    def _final(self, event: Event, target: Target, work: _Work, turn: Turn) -> Event:
        names = {"model": target.model, "provider": target.provider}
        data: dict[str, Any] = {"text": turn.message.get("content") or "", **names, "usage": dict(work.usage) or None}
        data["finish_reason"] = turn.finish_reason
        if self.config.stream:
            data |= {"is_final": True, "index": work.deltas}
            if not self._schema:
                data["text"] = "".join(work.streamed)  # with what the model said between its tool calls
        if turn.tool_calls:
            data["tool_calls"] = turn.tool_calls
        latency = round((time.monotonic() - work.began) * 1000)
        return self.output(event, Json(data), meta={**event.meta, **names, "latency_ms": latency, **work.usage})


def _misfit(turn: Turn, schema: JsonSchema) -> str | None:
    try:
        return schema.problem(json_codec.loads((turn.message.get("content") or "").encode()))
    except json_codec.InvalidJson as error:
        return "it was cut short by max_tokens" if turn.finish_reason == "length" else f"it is {error}"
