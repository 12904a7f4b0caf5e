"""The fast path through a nats-py connection, and the only file that reaches into the client.

nats-py logs in, pings, reconnects and serves ordinary requests. Messages for our inboxes skip its queue and task for
each subscription and go straight to a plain function, and what is sent in one turn of the loop is one socket write.
"""

import asyncio
import contextlib
import itertools
import secrets
from collections.abc import Callable
from typing import Any

import nats.errors
import orjson
from nats.aio.client import Client
from nats.aio.transport import Transport, WebSocketTransport
from nats.protocol.parser import Parser

from flowgen.api import CANNOT_CONNECT, TaskContext
from flowgen.clients import nats as nats_client
from flowgen.errors import TransientError

# The subject, the reply subject, the header block and the body.
Message = tuple[bytes, bytes, bytes, bytes]
# Takes the messages that have arrived together. It must not raise.
Handler = Callable[[list[Message]], None]

SECONDS_TO_ANSWER = 5


class Refused(TransientError):
    """JetStream understood a request and said no."""

    def __init__(self, error: dict[str, Any]) -> None:
        self.code: int = error.get("code", 0)
        self.err_code: int = error.get("err_code", 0)
        self.description = nats_client.reason_of(self.err_code, error.get("description", ""))
        super().__init__(f"JetStream answered: {self.description}")


class Link:
    def __init__(
        self, context: TaskContext, domain: str | None, on_lost: Callable[[], None], is_source: bool = False
    ) -> None:
        """A source tells of its connection itself, since it is back only once it reads again."""
        self.api_prefix = nats_client.api_prefix(domain)
        self.max_payload = 0
        self.up = False
        self._context = context
        self._domain = domain
        self._on_lost = on_lost
        self._is_source = is_source
        self._client: Client | None = None
        self._handlers: dict[bytes, Handler] = {}
        self._listening: dict[bytes, bytes] = {}
        self._ids = itertools.count()
        self._outgoing: list[bytes] = []
        self._draining: asyncio.Task[None] | None = None
        self._loop = asyncio.get_running_loop()

    @property
    def client(self) -> Client:
        assert self._client is not None
        return self._client

    async def open(self, url: str, credentials_path: str | None) -> None:
        if self._client is not None:
            return
        flow = self._context.flow
        self._client = await nats_client.connect(
            url,
            flow.credentials,
            credentials_path,
            f"flowgen {flow.name} {self._context.name}",
            on_reconnect=self._regained,
            on_disconnect=self._lost,
        )
        self._client._ps = _Reader(self._client, self._handlers)
        self._connected()

    async def close(self) -> None:
        if self._client is not None:
            self._write()
            self.up = False
            await nats_client.close(self._client)
            self._stop_draining()

    def listen(self, handler: Handler, suffix: bytes = b"") -> bytes:
        """Subscribes to a new inbox, and returns its name."""
        inbox = b"_INBOX." + secrets.token_hex(8).encode()
        sid = b"f%d" % next(self._ids)
        self._handlers[sid] = handler
        self._listening[inbox] = command = b"SUB %b%b %b\r\n" % (inbox, suffix, sid)
        self.send(command)
        return inbox

    def stop_listening(self, inbox: bytes, stragglers: Handler) -> None:
        """What is already on its way goes to `stragglers`."""
        sid = self._listening.pop(inbox).split()[-1]
        self._handlers[sid] = stragglers
        self._loop.call_later(60, self._handlers.pop, sid, None)
        self.send(b"UNSUB %b\r\n" % sid)

    def send(self, command: bytes) -> None:
        """Never waits. A command is lost if the connection is."""
        if not self._outgoing:
            self._loop.call_soon(self._write)
        self._outgoing.append(command)

    async def flush(self) -> None:
        """Returns once the server has read all that was sent."""
        if not self.up:
            raise TransientError("not connected to NATS")
        self._write()
        try:
            await self.client.flush(SECONDS_TO_ANSWER)
        except nats.errors.Error as error:
            raise nats_client.explain(error) from None

    async def ask(
        self, what: str, request: dict[str, Any] | None = None, timeout: float = SECONDS_TO_ANSWER
    ) -> dict[str, Any]:
        """One call of the JetStream API."""
        if not self.up:
            raise TransientError("not connected to NATS")
        self._write()
        try:
            body = orjson.dumps(request) if request else b""
            answer: dict[str, Any] = orjson.loads(
                (await self.client.request(self.api_prefix + what, body, timeout)).data
            )
        except nats.errors.Error as error:
            raise nats_client.explain(error, self._domain) from None
        if "error" in answer:
            raise Refused(answer["error"])
        return answer

    def _write(self) -> None:
        commands, self._outgoing = self._outgoing, []
        if commands and self.up and self.client.is_connected:
            transport = self.client._transport
            try:
                transport.write(b"".join(commands))  # type: ignore[union-attr]
            except (OSError, RuntimeError):
                return  # the socket has just closed, which the client is about to notice
            # A WebSocket only queues what is written.
            if type(transport) is WebSocketTransport and (self._draining is None or self._draining.done()):
                self._draining = self._loop.create_task(_drain(transport))

    def _stop_draining(self) -> None:
        if self._draining is not None:
            self._draining.cancel()
            self._draining = None

    def _connected(self) -> None:
        self.up = True
        self.max_payload = self.client.max_payload
        self._outgoing = list(self._listening.values())
        self._write()

    def _regained(self) -> None:
        self._connected()
        if not self._is_source:
            self._context.recover(CANNOT_CONNECT)

    def _lost(self) -> None:
        self.up = False
        self._stop_draining()
        if not self._is_source:
            self._context.report(CANNOT_CONNECT, "lost the connection to NATS")
        self._on_lost()


async def _drain(transport: Transport) -> None:
    # The client notices a closed socket itself. Once it has, the transport has no socket: an AttributeError.
    with contextlib.suppress(OSError, RuntimeError, AttributeError):
        await transport.drain()  # type: ignore[no-untyped-call]


class _Reader(Parser):
    """Cuts messages out of the bytes from the socket, and leaves every other command to nats-py."""

    def __init__(self, client: Client, handlers: dict[bytes, Handler]) -> None:
        unread = bytes(client._ps.buf)
        super().__init__(client)
        self._handlers = handlers
        self._parts.append(unread)

    def reset(self) -> None:
        super().reset()
        self._parts: list[bytes] = []
        self._missing = 0  # bytes of a message whose start is in the parts

    async def parse(self, data: bytes = b"") -> None:
        parts = self._parts
        if parts:
            parts.append(data)
            self._missing -= len(data)
            if self._missing > 0:
                return
            data = b"".join(parts)
            parts.clear()
        at = 0
        while True:
            at, sid, messages = self._cut_messages(data, at)
            if handler := self._handlers.get(sid):
                handler(messages)
            elif sid.isdigit():
                for subject, reply, headers, body in messages:
                    await self.nc._process_msg(int(sid), subject, reply, body, headers)
            elif not messages:
                if data.startswith((b"MSG ", b"HMSG "), at) or (line_end := data.find(b"\r\n", at)) < 0:
                    break
                await super().parse(data[at : line_end + 2])
                at = line_end + 2
            if parts is not self._parts:  # that ended the connection
                return
        if at < len(data):
            parts.append(data[at:])

    def _cut_messages(self, data: bytes, at: int) -> tuple[int, bytes, list[Message]]:
        """The whole messages of one subscription that start at `at`, with where they end."""
        size, sid, find = len(data), b"", data.find
        messages: list[Message] = []
        while (line_end := find(b"\r\n", at)) >= 0:
            words = data[at:line_end].split(b" ")
            start = line_end + 2
            if words[0] == b"MSG":
                body_start, headers = start, b""
                reply = words[3] if len(words) > 4 else b""
            elif words[0] == b"HMSG":
                body_start = start + int(words[-2])
                headers = data[start:body_start]
                reply = words[3] if len(words) > 5 else b""
            else:
                break
            end = start + int(words[-1])
            if end + 2 > size:
                self._missing = end + 2 - size
                break
            if words[2] != sid:
                if messages:
                    break
                sid = words[2]
            messages.append((words[1], reply, headers, data[body_start:end]))
            at = end + 2
        return at, sid, messages
