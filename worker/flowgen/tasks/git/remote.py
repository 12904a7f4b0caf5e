"""Git's smart HTTP, in dulwich's framing over the worker's HTTP client, which keeps a login to its own host."""

import contextlib
import io
import re
from collections.abc import Iterator
from typing import IO

from dulwich.client import read_pkt_refs_v1, read_pkt_refs_v2
from dulwich.errors import GitProtocolError
from dulwich.protocol import Protocol, pkt_line
from pydantic import BaseModel, ConfigDict, Field, SecretStr
from yarl import URL

from flowgen.clients.credentials import CredentialsFile
from flowgen.clients.http import Answer, HttpClient, Limits
from flowgen.clients.http_credentials import BasicAuth
from flowgen.clients.loopback import is_loopback, is_private_channel
from flowgen.errors import PermanentError, TransientError
from flowgen.tasks.git.config import CLEAR_TEXT, GitSyncConfig
from flowgen.tasks.syncing.syncer import NotPublished

_SERVICE = "git-upload-pack"
_REFS = Limits(max_bytes=64 * 2**20, too_large="the server's list of branches and tags is larger than 64 MiB")
_VERSION_2 = {"git-protocol": "version=2"}


class Login(BaseModel):
    model_config = ConfigDict(frozen=True, str_strip_whitespace=True, hide_input_in_errors=True)

    token: SecretStr = Field(min_length=1)
    username: str | None = None


class Remote:
    def __init__(self, config: GitSyncConfig, http: HttpClient, login: CredentialsFile[Login] | None) -> None:
        url = URL(config.repository_url.rstrip("/"))
        if login and not is_private_channel(url.scheme, url.host):
            raise PermanentError(CLEAR_TEXT)
        self._config = config
        self._http = http
        self._login = login
        self._url_login = BasicAuth(username=url.user or "", password=url.password or "") if url.user else None
        self._home = url.with_user(None)
        self._ref = f"refs/heads/{config.branch}".encode()
        self._base = self._home  # where redirects led
        self._lists_one_ref = False

    async def head(self) -> str:
        """One request, once it is known which version of the protocol the server speaks."""
        try:
            refs, default = await (self._ask_for_ref() if self._lists_one_ref else self._discover())
        except Exception:
            self._lists_one_ref = False
            raise
        commit = refs.get(self._ref)
        if commit is None:
            hint = f"; its default branch is {_shown(default.removeprefix(b'refs/heads/'))}" if default else ""
            raise NotPublished(f"{self._home} has no branch '{self._config.branch}'{hint}")
        if not re.fullmatch(rb"[0-9a-f]{40}", commit):
            raise PermanentError(f"{self._home} does not name its commits by SHA-1, and no other hash is supported")
        return commit.decode()

    async def download(self, commit: str, into: IO[bytes]) -> None:
        """The commit without its history, in the first version of the protocol, which every server speaks."""
        want = f"want {commit} multi_ack_detailed side-band-64k ofs-delta shallow no-progress\n".encode()
        most = self._config.max_repository_size
        too_large = f"the commit is larger than max_repository_size ({most:,} bytes)"
        limits = Limits(self._config.timeout, max_bytes=most, too_large=too_large)
        await self._post(b"".join(map(pkt_line, (want, b"deepen 1\n", None, b"done\n"))), {}, limits, into)

    async def _discover(self) -> tuple[dict[bytes, bytes | None], bytes | None]:
        url = (self._home / "info/refs").with_query(service=_SERVICE)
        answer = await self._send("GET", url, _VERSION_2, None, _REFS)
        if not answer.headers.get("Content-Type", "").startswith(f"application/x-{_SERVICE}"):
            raise PermanentError(f"{self._home} does not answer as a Git repository over smart HTTP")
        self._base = (answer.url or url).parent.parent
        with _understood():
            protocol = _reader(io.BytesIO(answer.body))
            lines = list(protocol.read_pkt_seq())
            if lines and lines[0].startswith(b"# service="):
                lines = list(protocol.read_pkt_seq())
            if not lines or lines[0].strip() != b"version 2":
                refs, capabilities = read_pkt_refs_v1(lines)
                defaults = (item.partition(b":")[2] for item in capabilities if item.startswith(b"symref=HEAD:"))
                return {bytes(name): commit for name, commit in refs.items()}, next(defaults, None)
        self._lists_one_ref = True
        return await self._ask_for_ref()

    async def _ask_for_ref(self) -> tuple[dict[bytes, bytes | None], bytes | None]:
        arguments = (b"symrefs\n", b"ref-prefix HEAD\n", b"ref-prefix %b\n" % self._ref, None)
        body = pkt_line(b"command=ls-refs\n") + b"0001" + b"".join(map(pkt_line, arguments))
        answer = await self._post(body, _VERSION_2, _REFS)
        with _understood():
            refs, links, _ = read_pkt_refs_v2(_reader(io.BytesIO(answer.body)).read_pkt_seq())
        default = next((target for name, target in links.items() if name == b"HEAD"), None)
        return {bytes(name): commit for name, commit in refs.items()}, default

    async def _post(
        self, body: bytes, headers: dict[str, str], limits: Limits, into: IO[bytes] | None = None
    ) -> Answer:
        kinds = {"content-type": f"application/x-{_SERVICE}-request", "accept": f"application/x-{_SERVICE}-result"}
        limits = limits._replace(follow_redirects=False)
        return await self._send("POST", self._base / _SERVICE, headers | kinds, body, limits, into)

    async def _send(
        self,
        method: str,
        url: URL,
        headers: dict[str, str],
        body: bytes | None,
        limits: Limits,
        into: IO[bytes] | None = None,
    ) -> Answer:
        # Some hosts speak the smart protocol only to an agent that starts with `git/`.
        headers = {**headers, "user-agent": "git/flowgen"}
        login = self._basic_auth()
        if login and url.origin() == self._home.origin():
            headers["authorization"] = f"Basic {login.encoded()}"
        limits = limits._replace(use_proxy=not is_loopback(url.host))
        answer = await self._http.send(method, url, headers, body, limits, into)
        if answer.status == 200:
            return answer
        if 300 <= answer.status < 400:
            self._lists_one_ref = False
            raise TransientError(f"{self._home} has moved; the next attempt looks for its new address")
        hint = ""
        if answer.status in (401, 403, 404):
            if (answer.url or url).origin() != self._home.origin():
                hint = "; it redirects to another host, which is sent no credentials, so use that address"
            elif login:
                hint = "; check the address, and that the token may read the repository"
            else:
                hint = "; check the address, and set credentials_path if the repository is private"
        raise answer.error(f"{self._home} answered with status {answer.status}{hint}")

    def _basic_auth(self) -> BasicAuth | None:
        if self._login is None:
            return self._url_login
        login = self._login.current()
        return BasicAuth(username=login.username or "x-access-token", password=login.token.get_secret_value())


def extract_pack(response: IO[bytes], pack: IO[bytes]) -> None:
    """Copies the pack out of what `download` wrote."""
    response.seek(0)
    protocol = _reader(response)
    with _understood():
        # First come the commits at which history is cut off, then the pack in pieces.
        for _ in range(2):
            for line in protocol.read_pkt_seq():
                if line.startswith(b"\x01"):
                    pack.write(line[1:])
                elif line.startswith((b"\x03", b"ERR ")):
                    raise TransientError("the Git server could not send the commit; the branch may just have moved")
    pack.flush()


def _reader(stream: IO[bytes]) -> Protocol:
    return Protocol(stream.read, lambda data: None)


def _shown(name: bytes) -> str:
    return repr(name[:100].decode(errors="replace"))


@contextlib.contextmanager
def _understood() -> Iterator[None]:
    try:
        yield
    except (GitProtocolError, ValueError, AssertionError, IndexError):
        # The server's words are left out, since it could be echoing the login.
        raise TransientError("the Git server's answer was cut short, or is an error") from None
