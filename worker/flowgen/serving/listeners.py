"""The ports on which a worker's serving sources answer."""

import asyncio
import errno
import functools
import logging
import os
from collections.abc import Mapping

import structlog
from aiohttp import web

from flowgen.api import TaskContext
from flowgen.clients.credentials import Credentials
from flowgen.errors import PermanentError, describe
from flowgen.serving.access import Access
from flowgen.serving.answers import Refusal
from flowgen.serving.auth import Gate
from flowgen.serving.config import ServerSettings
from flowgen.serving.connections import listen
from flowgen.serving.dispatch import Dispatcher
from flowgen.serving.routes import Routes

_SECONDS_TO_FINISH_WRITING = 3.0
_READ_BUFFER_BYTES = 64 * 1024
_BACKLOG = 2048
# Longer than load balancers keep an idle connection (up to 10 minutes), so that they close it first.
_IDLE_SECONDS = 620
# aiohttp would log each malformed request with a traceback and the caller's bytes, credentials among them.
_SILENT = logging.Logger("flowgen.serving", logging.CRITICAL + 1)


class Listener:
    def __init__(self, section: str, host: str, settings: ServerSettings) -> None:
        self.section = section
        self.settings = settings
        self.routes = Routes(settings.prefixes())
        self.port = settings.port
        self.closing = False
        self.host = host
        self._starting = asyncio.Lock()
        self._servers: tuple[asyncio.Server, web.Server] | None = None

    def address(self, path: str) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"http://{host}:{self.port}{self.settings.prefixes()[0]}{path}"

    async def start(self) -> None:
        async with self._starting:
            if self._servers is not None:
                return
            self._dispatcher = Dispatcher(self.routes)
            http = web.Server(self._handle, request_factory=self._dispatcher.make_request, handler_cancellation=True)
            try:
                sockets = await listen(
                    http,
                    self.host,
                    self.port,
                    _BACKLOG,
                    logger=_SILENT,
                    keepalive_timeout=_IDLE_SECONDS,
                    read_bufsize=_READ_BUFFER_BYTES,
                    auto_decompress=False,  # it would also inflate the bodies of refused requests, to discard them
                )
            except OSError as error:
                raise PermanentError(self._cannot_listen(error)) from None
            self.port = sockets.sockets[0].getsockname()[1]
            self._servers = sockets, http

    async def close(self) -> None:
        self.closing = True
        servers, self._servers = self._servers, None
        if servers is not None:
            sockets, http = servers
            sockets.close()
            await asyncio.sleep(0)  # lets a request that has just been read reach its handler
            http.pre_shutdown()
            await http.shutdown(_SECONDS_TO_FINISH_WRITING)

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        try:
            answer = self._dispatcher.answer(request)
            response = answer if isinstance(answer, web.StreamResponse) else await answer
        except Refusal as refusal:
            response = refusal.response()
            if not request.content.is_eof():
                response.force_close()  # the rest of its body may never be sent
        except ConnectionError:  # the caller left in the middle of a stream
            raise asyncio.CancelledError from None
        except Exception as error:
            structlog.get_logger().error("Could not answer a request", error=describe(error), exc_info=error)
            response = Refusal(500, "the request could not be handled").response()
        if self.closing:
            response.force_close()
        return response

    def _cannot_listen(self, error: OSError) -> str:
        where = f"{self.section} cannot listen on {self.host}:{self.port}"
        if error.errno == errno.EADDRINUSE:
            return f"{where}: the port is in use. Choose another with {self.section}.port in the app config."
        return f"{where}: {os.strerror(error.errno) if error.errno and error.errno > 0 else error}"


class Listeners:
    """One listener for each server section of the app config, started when a task first needs it."""

    def __init__(self, host: str, servers: Mapping[str, ServerSettings], credentials: Credentials) -> None:
        self._credentials = credentials
        self._listeners = {section: Listener(section, host, settings) for section, settings in servers.items()}

    async def open(self, section: str) -> Listener:
        listener = self._listeners[section]
        if not listener.settings.enabled:
            raise PermanentError(f"it needs {section}, which the app config switches off with enabled: false")
        await listener.start()
        return listener

    async def access(
        self, section: str, credentials_path: str | None, needs_user: bool, context: TaskContext
    ) -> Access:
        """The checks for a task. Its own credentials file replaces its server's, which must be sound all the same."""
        settings = self._listeners[section].settings
        gates = [Gate(self._credentials, path) for path in (credentials_path, settings.credentials_path) if path]
        if gates:
            gates[0].refresh(context)
        if settings.auth is None:
            if needs_user:
                raise PermanentError(f"auth.required needs {section}.auth in the app config")
            return Access(gates[0] if gates else None, None, False, context)
        from flowgen.serving.users import Users

        users = context.flow.per_worker.get(Users, functools.partial(Users, settings.auth, self._credentials), section)
        await users.start()
        return Access(gates[0] if gates else None, users, needs_user or settings.auth.required, context)

    def port(self, section: str) -> int:
        """Once the listener has started, the real port, even if 0 was asked for."""
        return self._listeners[section].port

    def announce_shutdown(self) -> None:
        """Has every later answer close its connection, so that callers move to another replica."""
        for listener in self._listeners.values():
            listener.closing = True

    async def close(self) -> None:
        await asyncio.gather(*(listener.close() for listener in self._listeners.values()))
