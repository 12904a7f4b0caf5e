"""The tools of MCP servers, as a model sees and calls them. Each use is a session of its own."""

import asyncio
import contextlib
import functools
import time
from collections.abc import AsyncIterator
from typing import Any, NamedTuple

import httpx2
from mcp import Client, MCPError, types
from mcp.client.streamable_http import streamable_http_client
from yarl import URL

from flowgen.api import FlowContext, User
from flowgen.clients import proxies
from flowgen.clients.http import HttpClient
from flowgen.clients.http_credentials import HttpCredentials
from flowgen.clients.http_login import Login
from flowgen.clients.redaction import excerpt
from flowgen.errors import FlowgenError, PermanentError, TransientError, describe
from flowgen.events import json_codec
from flowgen.tasks.ai import messages
from flowgen.tasks.ai.config import McpServer

_SECONDS_A_LIST_LASTS = 60.0
_SECONDS_TO_LIST = 30.0
_MAX_EVENT_BYTES = 128 * 2**20
_MAX_PAGES = 100
_tls = functools.cache(httpx2.create_ssl_context)


class Tool(NamedTuple):
    server: "ToolServer"
    name: str  # the server's own
    definition: dict[str, Any]


class ToolServer:
    def __init__(self, config: McpServer, flow: FlowContext, timeout: float) -> None:
        self._config = config
        self._timeout = timeout
        self._shown = f"the MCP server at {URL(config.url).origin()}"
        self._listed: tuple[float, dict[str, Tool]] | None = None
        self._login = None
        if path := config.credentials_path:
            http = flow.per_worker.get(HttpClient)
            make = functools.partial(Login, flow.credentials.open(path, HttpCredentials), http)
            self._login = flow.per_worker.get(Login, make, flow.credentials.resolve(path))
            self._login.check()

    async def tools(self, user: User | None) -> dict[str, Tool]:
        """By the names that the model sees."""
        if self._listed and time.monotonic() - self._listed[0] < _SECONDS_A_LIST_LASTS:
            return self._listed[1]
        config, found, cursor = self._config, {}, None
        async with self._session(user, _SECONDS_TO_LIST) as client:
            for _ in range(_MAX_PAGES):
                page = await client.list_tools(cursor=cursor)
                for tool in page.tools:
                    if config.allowed_tools is None or tool.name in config.allowed_tools:
                        name = config.prefix + tool.name
                        function = {
                            "name": name,
                            "description": tool.description or "",
                            "parameters": tool.input_schema,
                        }
                        found[name] = Tool(self, tool.name, {"type": "function", "function": function})
                if not (cursor := page.next_cursor):
                    break
        if not config.on_behalf_of_user:
            self._listed = (time.monotonic(), found)
        return found

    async def call(self, name: str, arguments: dict[str, Any], user: User | None) -> str:
        async with self._session(user, self._timeout) as client:
            try:
                result = await client.call_tool(name, arguments)
            except MCPError as error:
                if error.code != types.INVALID_PARAMS:
                    raise
                return f"Error: {error.error.message}"
        text = "\n".join(map(_as_text, result.content))
        if not text and result.structured_content is not None:
            text = json_codec.dumps(result.structured_content).decode()
        return "Error: " * result.is_error + text

    @contextlib.asynccontextmanager
    async def _session(self, user: User | None, timeout: float) -> AsyncIterator[Client]:
        headers, refusals = dict(self._config.headers), []
        if self._config.on_behalf_of_user:
            if user is None:
                raise PermanentError(f"{self._shown} is called on_behalf_of_user, but the event has no verified user")
            headers["Authorization"] = f"Bearer {user.token}"
        elif self._login:
            headers["Authorization"] = await self._login.header()

        async def note(response: httpx2.Response) -> None:
            if response.status_code in (401, 403):
                refusals.append(response.status_code)

        try:
            async with (
                asyncio.timeout(timeout),
                httpx2.AsyncClient(
                    headers=headers,
                    timeout=None,
                    verify=_tls(),
                    trust_env=not proxies.exempts_url(self._config.url),
                    event_hooks={"response": [note]},
                ) as http,
                Client(
                    streamable_http_client(self._config.url, http_client=http, max_sse_event_size=_MAX_EVENT_BYTES),
                    validate_tool_results=False,
                ) as client,
            ):
                yield client
        except Exception as error:
            raise self._explained(error, refusals, headers) from None

    def _explained(self, error: BaseException, refusals: list[int], headers: dict[str, str]) -> FlowgenError:
        if refusals:
            renewable = self._login and self._login.refused(headers["Authorization"])
            return (TransientError if renewable else PermanentError)(f"{self._shown} answered {refusals[0]}")
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        secrets = [self._config.url, *(value.rpartition(" ")[2] for value in headers.values())]
        return TransientError(f"{self._shown}: {excerpt(describe(error), secrets)}")


async def run(call: dict[str, Any], tools: dict[str, Tool], user: User | None) -> str:
    """The model is told of its own mistakes, so that it can mend them."""
    tool, arguments = tools.get(call["function"]["name"]), messages.arguments_of(call)
    if tool is None:
        return f"Error: there is no such tool. The tools are {', '.join(tools)}."
    if arguments is None:
        return "Error: the arguments must be a JSON object."
    return await tool.server.call(tool.name, arguments, user)


def _as_text(block: Any) -> str:
    text: str | None = getattr(getattr(block, "resource", block), "text", None)
    return f"[{block.type} {getattr(block, 'uri', 'left out')}]" if text is None else text
