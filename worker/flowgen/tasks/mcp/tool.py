"""mcp_tool: each call becomes an event."""

import itertools
from collections.abc import Awaitable, Callable
from contextlib import aclosing

from mcp import MCPError, types

from flowgen.api import Caller, Replies
from flowgen.errors import PermanentError
from flowgen.events import json_codec
from flowgen.events.json_schemas import JsonSchema
from flowgen.events.payloads import Arrow, Json, Payload
from flowgen.serving.answers import Refusal, TimedOut
from flowgen.serving.source import FlowFailed, results_of
from flowgen.tasks.mcp.config import McpToolConfig
from flowgen.tasks.mcp.entry import Entry
from flowgen.tasks.mcp.methods import TOO_BUSY, Visit


class McpTool(Entry[McpToolConfig]):
    async def start(self) -> None:
        self._schema = JsonSchema(self.config.input_schema)
        server = await self.server(self.config.credentials_path, self.config.auth.required)
        self.publish(server.methods.tools, self.name)

    def listed(self) -> types.Tool:
        schema = {"type": "object", **self.config.input_schema}
        return types.Tool(name=self.name, description=self.config.description, input_schema=schema)

    async def call(
        self, visit: Visit, report: Callable[[float, float | None, str], Awaitable[None]]
    ) -> types.CallToolResult:
        replies, timeout = Replies(Caller(visit.user, listening=True)), self.config.ack_timeout
        meta = self.context.trace_of(visit.headers) if self.context.flow.tracer else {}
        steps = itertools.count(1)
        try:
            if problem := self._schema.problem(visit.arguments):
                return _result(f"Invalid arguments: {problem}", failed=True)
            async with aclosing(self.follow(Json(visit.arguments), visit.size, meta, replies, timeout)) as updates:
                async for progress in updates:
                    calling = "Calling " if progress and progress.kind == "tool" else ""
                    await report(next(steps), None, calling + progress.text if progress else "Working")
            return _result(_as_text(results_of(replies)))
        except (FlowFailed, PermanentError) as error:
            return _result(f"Tool execution failed: {error}", failed=True)
        except TimedOut:
            return _result(f"Tool execution timed out after {timeout:g}s.", failed=True)
        except Refusal as refusal:
            raise MCPError(types.INTERNAL_ERROR, TOO_BUSY, str(refusal)) from None


def _as_text(results: list[Payload]) -> str:
    if not results:
        return "Tool executed successfully."
    if all(isinstance(result, Arrow) for result in results):  # the batches of one table
        return json_codec.pretty([row for result in results for row in result.view()])
    return json_codec.pretty(results[0].view() if len(results) == 1 else [result.view() for result in results])


def _result(text: str, failed: bool = False) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(text=text)], is_error=failed)
