"""The worker's MCP endpoint. It keeps no sessions, so any replica can answer any request."""

import asyncio
import contextlib
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

from aiohttp import web
from mcp.server.lowlevel import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.server.transport_security import TransportSecuritySettings

from flowgen.clients.loopback import is_loopback
from flowgen.serving.access import Access
from flowgen.serving.answers import Refusal
from flowgen.serving.bodies import as_utf8, parse_json
from flowgen.serving.config import McpServerSettings
from flowgen.serving.intake import Intake
from flowgen.serving.listeners import Listener
from flowgen.tasks.mcp import bridge
from flowgen.tasks.mcp.methods import TOO_BUSY, Methods, Visit

_ERROR_CODES = {400: -32700, 401: -32000, 413: -32600}
_LOCAL_HOSTS = ["127.0.0.1:*", "localhost:*", "[::1]:*"]


class McpServer:
    has_room = True
    access: Access  # by the server's own settings

    def __init__(self, listener: Listener) -> None:
        settings = listener.settings
        assert isinstance(settings, McpServerSettings)
        self.settings = settings
        self.methods = Methods()
        self._listener = listener
        self._intake = Intake(settings, settings.max_body_bytes)
        server = Server("flowgen", version=version("flowgen-operator"), **self.methods.handlers())
        # On a laptop, any web page could otherwise reach the server by pointing its own name at 127.0.0.1.
        security = TransportSecuritySettings(
            enable_dns_rebinding_protection=is_loopback(listener.host),
            allowed_hosts=[*_LOCAL_HOSTS, f"{listener.host}:*"],
            allowed_origins=[f"http://{host}" for host in _LOCAL_HOSTS],
        )
        self._streaming, self._plain = (
            StreamableHTTPSessionManager(
                server,
                json_response=plain,
                stateless=True,
                security_settings=security,
                max_request_body_size=settings.max_body_bytes,
                json_cancel_on_disconnect=plain,
            )
            for plain in (False, True)
        )
        self._started = asyncio.Event()
        self._running = asyncio.create_task(self._run())
        path = settings.path.rstrip("/")
        for spelling in {path or "/", f"{path}/"}:
            listener.routes.add("POST", spelling, "the MCP server", self)

    async def close(self) -> None:
        await self._listener.close()  # first, so that the last answers are written
        self._running.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await self._running

    async def answer(self, request: web.BaseRequest, parameters: Sequence[str]) -> web.StreamResponse:
        message: dict[str, Any] = {}
        try:
            tools = self.methods.tools
            # Before the body, which may be large.
            if not any(tool.access.has_key(request.headers) for tool in tools.all()):
                self.access.check_key(request.headers)
            body = as_utf8(await self._intake.read(request))
            message = _parsed(body)
            params = _inner(message, "params")
            name = params.get("name") if message.get("method") == "tools/call" else None
            tool = tools.find(name) if isinstance(name, str) else None
            tool = tool if tool and tool.is_visible(request.headers) else None
            try:
                user = await (tool or self).access.check(request.headers)
            except Refusal as refusal:
                if tool:
                    tool.count_refusal(refusal)
                raise
        except Refusal as refusal:
            text = f"{TOO_BUSY}: {refusal}" if refusal.status == 503 else str(refusal)
            error = {"code": _ERROR_CODES.get(refusal.status, -32603), "message": text}
            refusal.body = {"jsonrpc": "2.0", "id": message.get("id"), "error": error}
            raise
        await self._started.wait()
        # Clients limit the size of a server-sent event, so a stream is used only where progress is wanted.
        manager = self._streaming if "progressToken" in _inner(params, "_meta") else self._plain
        visit = Visit(request.headers, user, tool, _inner(params, "arguments"), len(body))
        return await bridge.serve(manager.handle_request, request, body, visit, self._listener.closing)

    async def _run(self) -> None:
        async with self._streaming.run(), self._plain.run():
            self._started.set()
            await asyncio.Future()


def _parsed(body: bytes) -> dict[str, Any]:
    message = parse_json(body)
    return message if isinstance(message, dict) else {}


def _inner(fields: dict[str, Any], key: str) -> dict[str, Any]:
    return value if isinstance(value := fields.get(key), dict) else {}
