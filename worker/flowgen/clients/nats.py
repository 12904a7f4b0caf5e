"""A NATS connection that lasts: it reconnects for ever, and logs in each time with what the credentials file holds."""

import asyncio
import base64
import contextlib
import inspect
import os
import ssl
from collections.abc import Callable
from typing import Any
from urllib.parse import unquote, urlsplit

import nats.errors
import nats.js.errors
import structlog
from nats.aio.client import Client
from nats.aio.msg import Msg

from flowgen.clients.credentials import Credentials
from flowgen.clients.nats_credentials import NatsLogin, read_login
from flowgen.errors import FlowgenError, PermanentError, TransientError

Callback = Callable[[], object]  # a plain function or a coroutine function

_SECONDS_TO_CONNECT = 2
_SECONDS_BETWEEN_ATTEMPTS = 0.25
_SECONDS_TO_CLOSE = 1.0
# A server that vanished without closing the socket is given up after three unanswered pings.
_SECONDS_BETWEEN_PINGS = 5

_PERMANENT = (nats.errors.BadSubjectError, nats.errors.MaxPayloadError, nats.js.errors.InvalidBucketNameError)
_UNANSWERED = (nats.errors.NoRespondersError, nats.js.errors.NoStreamResponseError)

# JetStream's error codes
_MESSAGE_TOO_LARGE = 10054
NOT_A_CLUSTER = 10074

_NEEDS_A_CLUSTER = "replicas above 1 need a NATS cluster, and this is a single server; remove replicas, or set it to 1"


async def connect(
    url: str,
    credentials: Credentials,
    credentials_path: str | None,
    name: str,
    *,
    on_reconnect: Callback | None = None,
    on_disconnect: Callback | None = None,
) -> Client:
    """Tries each of the comma-separated servers once, and raises `TransientError` if none lets us in."""
    client = _LastingClient(_servers(url), credentials, credentials_path, on_reconnect, on_disconnect)
    try:
        await client.start(name)
    except BaseException:
        await close(client)
        raise
    return client


async def close(client: Client) -> None:
    """Sends what is still buffered if the server takes it at once, and never raises."""
    closing = asyncio.create_task(_flush_and_close(client))
    # Not a timeout, since nats-py swallows a cancellation in places.
    await asyncio.wait([closing], timeout=2 * _SECONDS_TO_CLOSE)
    closing.cancel()
    if writer := getattr(client._transport, "_io_writer", None):
        with contextlib.suppress(Exception):
            writer.transport.abort()


async def _flush_and_close(client: Client) -> None:
    if client.is_connected:
        with contextlib.suppress(Exception):
            await client.flush(_SECONDS_TO_CLOSE)  # type: ignore[arg-type]
    # nats-py would write these to a dead socket, fail, and leave its subscriptions' tasks behind.
    client._pending, client._pending_data_size = [], 0
    client._reconnection_task_future = None
    with contextlib.suppress(Exception):
        await client.close()


def api_prefix(domain: str | None) -> str:
    """With no domain, the JetStream of the server that we are connected to answers."""
    return f"$JS.{domain}.API." if domain else "$JS.API."


def reason_of(code: int | None, description: str) -> str:
    """Why JetStream refused a request."""
    return _NEEDS_A_CLUSTER if code == NOT_A_CLUSTER else description


def explain(error: BaseException, domain: str | None = None) -> FlowgenError:
    """An error of nats-py in plain words, as transient or permanent."""
    if isinstance(error, FlowgenError):
        return error
    # nats-py's JetStream calls turn a request that nobody hears into an error with no code.
    if isinstance(error, nats.js.errors.ServiceUnavailableError) and error.code is None:
        error = nats.errors.NoRespondersError()
    if domain and isinstance(error, _UNANSWERED):
        return TransientError(
            f"NATS: nothing answers in the JetStream domain '{domain}'; "
            "its name is wrong, the leaf node is cut off from it, or it is electing a leader"
        )
    if isinstance(error, nats.js.errors.APIError):
        # 404 is a stream or consumer that someone may be about to create; 408, 409 and 429 are passing states.
        refused = error.err_code == _MESSAGE_TOO_LARGE or error.code in (400, 403, 413)
        text = f"JetStream answered: {reason_of(error.err_code, error.description or type(error).__name__)}"
        return PermanentError(text) if refused else TransientError(text)
    if isinstance(error, nats.errors.Error | OSError) and not isinstance(error, _PERMANENT):
        return TransientError(f"NATS: {_cause(error)}")
    return PermanentError(f"NATS: {_cause(error)}")


def without_secrets(url: str) -> str:
    """The hosts and ports of a `url` setting."""
    return ",".join(urlsplit(server).netloc.rpartition("@")[2] for server in _servers(url))


def _cause(error: BaseException) -> str:
    if isinstance(error, TimeoutError):
        return "no answer in time"
    if isinstance(error, _UNANSWERED):
        return "nothing answers; JetStream is off, starting or electing a leader, or no stream has the subject"
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"the server's certificate is not trusted: {error.verify_message}"
    if isinstance(error, ssl.SSLError):
        return f"TLS failed: {error.reason or error}"
    if isinstance(error, ConnectionError) and error.errno:
        return os.strerror(error.errno).lower()
    return str(error).removeprefix("nats: ").strip("'") or type(error).__name__


def _servers(url: str) -> list[str]:
    servers = [part if "://" in part else f"nats://{part}" for part in map(str.strip, url.split(",")) if part]
    try:
        places = [urlsplit(server) for server in servers]
        schemes = {place.scheme for place in places}
        sound = all(place.hostname and place.port != 0 and "@" not in "".join(place[2:]) for place in places)
        if places and sound and (schemes <= {"nats", "tls"} or schemes <= {"ws", "wss"}):
            return servers
    except ValueError:
        pass
    # The text is not shown, since it may hold a password.
    raise PermanentError(
        "the NATS url must be like nats://host:4222 or tls://host:4222, with commas between several; "
        "percent-encode any punctuation in a password"
    )


async def _call(callback: Callback | None) -> None:
    try:
        if callback and inspect.isawaitable(result := callback()):
            await result
    except Exception:
        # It runs inside the client's reconnection, which must go on.
        structlog.get_logger().exception("A NATS callback failed")


class _LastingClient(Client):
    def __init__(
        self,
        servers: list[str],
        credentials: Credentials,
        credentials_path: str | None,
        on_reconnect: Callback | None,
        on_disconnect: Callback | None,
    ) -> None:
        super().__init__()
        self._addresses = servers
        self._place = without_secrets(",".join(servers))
        self._credentials = credentials
        self._credentials_path = credentials_path
        self._on_reconnect = on_reconnect
        self._on_disconnect = on_disconnect
        self._started = False
        self._causes: list[str] = []  # of the failures since the last good connection
        self._log = structlog.get_logger()

    async def start(self, name: str) -> None:
        self._load_login()  # a bad file is named even when the server is down
        await self.connect(
            self._addresses,
            name=name,
            connect_timeout=_SECONDS_TO_CONNECT,
            max_reconnect_attempts=-1,
            reconnect_time_wait=_SECONDS_BETWEEN_ATTEMPTS,  # type: ignore[arg-type]
            ping_interval=_SECONDS_BETWEEN_PINGS,
            error_cb=self._failed,
            disconnected_cb=self._lost,
            reconnected_cb=self._regained,
        )
        self._started = True
        self._causes.clear()

    def _load_login(self) -> None:
        if self._credentials_path is None:
            return
        login = read_login(self._credentials, self._credentials_path)
        self.options.update(user=login.user, password=login.password, token=login.token)
        self._auth_configured = True
        self._use_nkey(login)
        if login.tls:
            self.options["tls"] = login.tls.context(self._credentials.resolve(self._credentials_path).parent)
            self._tls_required = True

    def _use_nkey(self, login: NatsLogin) -> None:
        self._signature_cb = self._user_jwt_cb = None
        if login.nkey is None:
            return
        import nkeys  # type: ignore[import-untyped]  # it takes a megabyte, which only this login needs

        try:
            pair = nkeys.from_seed(bytearray(login.nkey.seed.encode()))
            self._public_nkey = pair.public_key.decode()
        except (nkeys.NkeysError, ValueError):
            raise PermanentError(f"the nkey seed in {self._credentials_path} is damaged") from None
        self._signature_cb = lambda nonce: base64.b64encode(pair.sign(nonce.encode()))
        if jwt := login.nkey.jwt:
            self._user_jwt_cb = jwt.encode

    async def _process_connect_init(self) -> None:
        server = self._current_server
        if server and server.uri.username:
            # nats-py would send a url's password still percent-encoded.
            password = server.uri.password
            server.url_credentials = unquote(server.uri.username), password and unquote(password)
        try:
            self._load_login()
            await super()._process_connect_init()
            if not self.is_connected:
                raise ConnectionError("the server closed the connection while we logged in")
        except Exception as error:
            if self._transport:
                self._transport.close()  # type: ignore[no-untyped-call]
            cause = _cause(error)
            dropped = isinstance(error, OSError) and not isinstance(error, ssl.SSLCertVerificationError)
            if dropped and self._server_info.get("tls_verify"):
                cause += " (the server wants a client certificate that it trusts)"
            # nats-py stops reconnecting at any error that is not its own.
            raise nats.errors.Error(cause) from None

    def _build_message(self, sid: int, subject: bytes, reply: bytes, data: bytes, headers: Any) -> Msg:
        # At a subject that is not UTF-8, nats-py would stop reading for good.
        subject = subject if subject.isascii() else subject.decode(errors="backslashreplace").encode()
        message: Msg = super()._build_message(sid, subject, reply, data, headers)
        return message

    async def _process_err(self, err_msg: str) -> None:
        error = nats.errors.Error(err_msg)
        await self._failed(error)
        # nats-py would close for good, as when the server withdraws a login that is about to be rotated.
        if "permissions violation" not in err_msg.lower():
            await self._process_op_err(error)
        else:
            self._err = error

    async def _failed(self, error: Exception) -> None:
        cause = _cause(error)
        if not self._started:
            self._causes.append(cause)
            if len(self._causes) >= len(self._addresses):
                causes = "; ".join(dict.fromkeys(self._causes))
                raise TransientError(f"cannot connect to NATS at {self._place}: {causes}") from None
        elif cause not in self._causes and not self.is_closed and not isinstance(error, nats.errors.UnexpectedEOF):
            self._causes = [*self._causes[-15:], cause]
            self._log.warning("The NATS connection has a problem", server=self._place, error=cause)

    async def _lost(self) -> None:
        if not self.is_closed:
            self._log.warning("Lost the NATS connection; reconnecting", server=self._place)
            for request in self._resp_map.values():
                if not request.done():
                    request.set_exception(nats.errors.Error("the connection was lost"))
                    request.exception()  # one that failed to publish has nobody waiting for it
            await _call(self._on_disconnect)

    async def _regained(self) -> None:
        self._causes.clear()
        self._log.info("Reconnected to NATS", server=self._place)
        await _call(self._on_reconnect)
