"""The worker's HTTP client. Its errors never hold a URL or a header, since either may be a secret."""

import asyncio
import os
import ssl
import time
import urllib.request
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from typing import IO, NamedTuple
from urllib.parse import quote

import aiohttp
from yarl import URL

from flowgen.clients import charsets, proxies
from flowgen.clients.content_encodings import Damaged, unpacker_for
from flowgen.clients.http_credentials import BasicAuth
from flowgen.errors import FlowgenError, PermanentError, TransientError

MAX_REDIRECTS = 10
URL_PUNCTUATION = "!$%&'()*+,/:;=?@[]"

_REDIRECTS = (301, 302, 303, 307, 308)
_ERROR_BODY_BYTES = 64 * 1024
# Any other header may be a credential, whatever it is called.
PUBLIC_HEADERS = frozenset({"accept", "accept-encoding", "accept-language", "content-type", "range", "user-agent"})


class NotSent(TransientError):
    """The server was never reached, so it cannot have acted."""


class Limits(NamedTuple):
    timeout: float | None = 30.0
    connect_timeout: float | None = 10.0
    max_bytes: int = 2**20
    follow_redirects: bool = True
    use_proxy: bool = True
    too_large: str | None = None  # the error for a body past `max_bytes`
    accepted: frozenset[int] = frozenset()  # statuses that are neither followed nor cut short like errors


class Answer(NamedTuple):
    status: int
    headers: Mapping[str, str]
    charset: str | None
    body: bytes  # only its beginning, when the status is an error
    url: URL | None = None  # where redirects led

    def text(self) -> str:
        """For an error's message only, since it replaces what it cannot read. Data goes through `charsets.decode`."""
        try:
            return charsets.decode(self.body, self.charset)
        except (LookupError, UnicodeError):
            return self.body.decode("utf-8-sig", "replace")

    def error(self, message: str) -> FlowgenError:
        """An error that says whether this status is worth another try."""
        if self.status in (408, 429) or self.status >= 500:
            return TransientError(message, self.retry_after(), status=self.status)
        return PermanentError(message, status=self.status)

    def header_values(self, name: str) -> list[str]:
        """One for each time that the header was sent. `name` is in lowercase."""
        return [value for sent, value in self.headers.items() if sent.lower() == name]

    def retry_after(self) -> float:
        return _seconds_until(self.headers.get("Retry-After", ""))


class _Response(aiohttp.ClientResponse):
    """Keeps hold of the connection, which alone knows whether it was closed or broken."""

    async def start(self, connection: aiohttp.connector.Connection) -> aiohttp.ClientResponse:
        self._carrier = connection.protocol
        return await super().start(connection)

    def ends_with_connection(self) -> bool:
        sized = "Content-Length" in self.headers or "Transfer-Encoding" in self.headers
        return not (sized or self.method == "HEAD" or self.status in (204, 205, 304))

    def was_reset(self) -> bool:
        return self._carrier is not None and isinstance(self._carrier.exception(), aiohttp.ClientOSError)


class HttpClient:
    """Pools connections, and keeps nothing else between requests: one event's cookies are not another's."""

    def __init__(self, tls: ssl.SSLContext | None = None) -> None:
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=tls or True),  # each task's max_in_flight is the limit
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"User-Agent": "flowgen", "Accept-Encoding": "gzip, deflate, br"},
            auto_decompress=False,
            response_class=_Response,
            max_field_size=64 * 1024,
        )
        # Read once: aiohttp's own `trust_env` takes two threads a request, and sends logins from ~/.netrc.
        self._proxies = urllib.request.getproxies()

    async def close(self) -> None:
        await self._session.close()

    async def send(
        self,
        method: str,
        url: URL,
        headers: dict[str, str],
        body: bytes | None,
        limits: Limits,
        into: IO[bytes] | None = None,
    ) -> Answer:
        """Returns the answer whatever its status. Header names are in lowercase. `into` takes a success's body."""
        if url.raw_user is not None or url.raw_password is not None:
            login = BasicAuth(username=url.user or "", password=url.password or "")
            url, headers = url.with_user(None), {"authorization": f"Basic {login.encoded()}", **headers}
        try:
            async with asyncio.timeout(limits.timeout):
                return await self._follow(method, url, headers, body, limits, into)
        except aiohttp.ConnectionTimeoutError:
            raise NotSent(f"no connection within connect_timeout ({limits.connect_timeout or 0:g}s)") from None
        except TimeoutError:
            raise TransientError(f"no complete answer within timeout ({limits.timeout or 0:g}s)") from None
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise _without_secrets(error) from None

    async def _follow(
        self, method: str, url: URL, headers: dict[str, str], body: bytes | None, limits: Limits, into: IO[bytes] | None
    ) -> Answer:
        timeout = aiohttp.ClientTimeout(total=None, connect=limits.connect_timeout)
        for _ in range(MAX_REDIRECTS + 1):
            async with self._session.request(
                method,
                url,
                headers=headers,
                data=body,
                timeout=timeout,
                allow_redirects=False,
                proxy=self._proxy_for(url) if self._proxies and limits.use_proxy else None,
            ) as response:
                status = response.status
                if status not in _REDIRECTS or not limits.follow_redirects or status in limits.accepted:
                    assert isinstance(response, _Response)
                    return Answer(status, response.headers, response.charset, await _read(response, limits, into), url)
                target = _redirect_target(url, response)
            if status == 301 and method == "POST":
                # Browsers go on with a GET, which here would count as delivered what no server has taken.
                raise PermanentError("status 301: the address has moved, so the POST was not taken; use the new one")
            if (status == 303 and method != "HEAD") or (status == 302 and method == "POST"):
                method, body = "GET", None
                headers = {name: value for name, value in headers.items() if not name.startswith("content-")}
            if not is_same_origin(target, url):
                headers = {name: value for name, value in headers.items() if name in PUBLIC_HEADERS}
            url = target
        raise PermanentError(f"more than {MAX_REDIRECTS} redirects")

    def _proxy_for(self, url: URL) -> str | None:
        proxy = self._proxies.get(url.scheme)
        if not proxy or proxies.is_exempt(url.raw_host or "", url.port, self._proxies.get("no", "")):
            return None
        if "no" not in self._proxies and urllib.request.proxy_bypass(f"{url.host}:{url.port}"):
            return None  # by the system's settings, on macOS and Windows
        return proxy if "://" in proxy else f"http://{proxy}"


def is_same_origin(one: URL, other: URL) -> bool:
    return (one.scheme, one.raw_host, one.port) == (other.scheme, other.raw_host, other.port)


def resolve(base: URL, link: str) -> URL | None:
    """Where a server's link leads, without any login in it. None unless that is an http or https address."""
    try:
        # Taken as encoded, because a signed URL breaks when it is normalised.
        target = base.join(URL(quote(link, URL_PUNCTUATION + "#", errors="surrogateescape"), encoded=True))
        is_valid = target.scheme in ("http", "https") and target.raw_host and target.port is not None
    except ValueError:
        return None
    return target.with_user(None) if is_valid else None


def _redirect_target(url: URL, response: aiohttp.ClientResponse) -> URL:
    location = response.headers.get("Location")
    if location and (target := resolve(url, location)) is not None:
        return target
    raise PermanentError(f"status {response.status} with no http or https address to go to")


async def _read(response: _Response, limits: Limits, into: IO[bytes] | None) -> bytes:
    failed, limit = response.status >= 400 and response.status not in limits.accepted, limits.max_bytes
    encoding = response.headers.get("Content-Encoding")
    unpacker = unpacker_for(encoding) if encoding else None
    pieces, size, has_body = [], 0, False
    try:
        while chunk := await response.content.readany():
            has_body = True
            for piece in unpacker.feed(chunk) if unpacker else (chunk,):
                size += len(piece)
                if size > limit and not failed:
                    raise PermanentError(
                        limits.too_large or f"the response is larger than max_response_bytes ({limit:,})"
                    )
                if into is None or failed:
                    pieces.append(piece)
                else:
                    into.write(piece)
                if failed and size >= _ERROR_BODY_BYTES:
                    return b"".join(pieces)
        # Some servers name an encoding for no body at all, and only a GET is harmless to repeat.
        if unpacker and (has_body or (response.method == "GET" and response.ends_with_connection())):
            unpacker.finish()
    except Damaged as damage:
        if not failed:  # or the status says more
            raise TransientError(f"the response {damage}") from None
    # A server also resets when it has answered in full without reading a request's body, so only a GET can tell.
    if response.method == "GET" and not failed and response.was_reset() and response.ends_with_connection():
        raise TransientError("the response was cut short: the connection was reset")
    return b"".join(pieces)


def _without_secrets(error: Exception) -> FlowgenError:
    """aiohttp's messages quote the URL, so only the kind of trouble is passed on."""
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        reason = getattr(error.certificate_error, "verify_message", "").partition(",")[0]
        return NotSent(f"the server's certificate is not trusted: {reason}")
    if isinstance(error, aiohttp.ClientSSLError | ssl.SSLError):
        return TransientError("the TLS handshake failed")
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return NotSent("the host name could not be resolved")
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return NotSent(f"the proxy answered with status {error.status}")
    if isinstance(error, aiohttp.ClientConnectorError):
        peer = "the proxy" if isinstance(error, aiohttp.ClientProxyConnectionError) else "the server"
        reason = os.strerror(error.errno) if error.errno else "none of its addresses answers"
        return NotSent(f"cannot connect to {peer}: {reason}")
    if isinstance(error, aiohttp.ClientPayloadError):
        return TransientError("the response was cut short")
    if isinstance(error, aiohttp.ClientResponseError):
        return TransientError("the answer is not valid HTTP")
    if isinstance(error, ValueError):
        return PermanentError("the URL, a header or a redirect's address is not valid")
    return TransientError("the connection was lost before the answer was complete")


def _seconds_until(retry_after: str) -> float:
    try:
        if retry_after.isdecimal():
            return float(retry_after)
        return max(parsedate_to_datetime(retry_after).timestamp() - time.time(), 0.0)
    except (ValueError, OverflowError):
        return 0.0
