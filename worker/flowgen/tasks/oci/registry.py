"""Pulls from a registry, and verifies what it gets.

oras supplies the addresses and reads the login challenges. The requests go through the worker's HTTP client, because
those of oras have no timeout or size limit, retry by sleeping, and take the password to any token service.
"""

import asyncio
import hashlib
import re
from typing import IO

from oras.auth.utils import parse_auth_header
from oras.container import Container
from pydantic import BaseModel, ValidationError
from yarl import URL

from flowgen.clients.credentials import CredentialsFile
from flowgen.clients.http import Answer, HttpClient, Limits
from flowgen.clients.loopback import is_loopback, is_private_channel
from flowgen.errors import PermanentError, TransientError
from flowgen.tasks.oci import manifests
from flowgen.tasks.oci.config import DIGEST, OciSyncConfig
from flowgen.tasks.oci.login import DOCKER_HUB, Login, api_host
from flowgen.tasks.oci.manifests import Descriptor
from flowgen.tasks.syncing.syncer import NotPublished

_MAX_INDEX_DEPTH = 4
_SMALL = Limits(max_bytes=4 * 2**20, too_large="the registry's manifest or token is larger than 4 MiB")


class _Grant(BaseModel):
    token: str | None = None
    access_token: str | None = None


class Registry:
    def __init__(self, config: OciSyncConfig, http: HttpClient, login: CredentialsFile[Login] | None) -> None:
        host, _, name = config.artifact.partition("/")
        self._host = api_host(host)
        if self._host == DOCKER_HUB and "/" not in name:
            name = f"library/{name}"
        # oras would take a dot in the first step of a repository's name for a host, so it is given one.
        self._container = Container(f"{DOCKER_HUB}/{name}")
        self._container.registry = self._host
        self._scheme = "http" if is_loopback(URL(f"//{self._host}").host) else "https"
        self._config = config
        self._http = http
        self._login = login
        self._basic: str | None = None
        self._authorization: str | None = None

    async def digest(self) -> str:
        address = self._container.manifest_url()
        answer = await self._get("HEAD", address, self._config.artifact, _SMALL)
        digest: str = self._container.digest or answer.headers.get("Docker-Content-Digest", "")
        if re.fullmatch(DIGEST, digest):
            return digest
        answer = await self._get("GET", address, self._config.artifact, _SMALL)
        return f"sha256:{hashlib.sha256(answer.body).hexdigest()}"

    async def layers(self, digest: str) -> list[Descriptor]:
        for _ in range(_MAX_INDEX_DEPTH + 1):
            what = f"the manifest {digest}"
            answer = await self._get("GET", self._container.manifest_url(digest), what, _SMALL)
            algorithm, _, expected = digest.partition(":")
            if hashlib.new(algorithm, answer.body).hexdigest() != expected:
                raise TransientError(f"what the registry sent as {what} does not match that digest")
            manifest = manifests.parse(answer.body)
            if manifest.manifests is None:
                return manifest.layers or []
            digest = manifests.choose(manifest.manifests).digest
        raise PermanentError(f"the image indexes are nested more than {_MAX_INDEX_DEPTH} deep")

    async def download(self, layer: Descriptor, into: IO[bytes]) -> None:
        what = f"the layer {layer.digest}"
        too_large = f"{what} is larger than the {layer.size:,} bytes that its manifest declares"
        limits = Limits(self._config.timeout, max_bytes=layer.size, too_large=too_large)
        await self._get("GET", self._container.get_blob_url(layer.digest), what, limits, into)
        if not await asyncio.to_thread(_matches, into, layer.digest):
            raise TransientError(f"what the registry sent as {what} does not match that digest")

    async def _get(self, method: str, address: str, what: str, limits: Limits, into: IO[bytes] | None = None) -> Answer:
        url = URL(f"{self._scheme}://{address}")
        basic = self._login.current().basic_for(self._host) if self._login else None
        if basic != self._basic:
            self._basic, self._authorization = basic, None
        answer = await self._send(method, url, self._authorization, limits, into)
        # A host that the registry redirects to has no say in where the login goes.
        if answer.status == 401 and (answer.url or url).origin() == url.origin():
            self._authorization = await self._meet(answer.headers.get("WWW-Authenticate", ""))
            if self._authorization:
                answer = await self._send(method, url, self._authorization, limits, into)
        if answer.status == 404:
            raise NotPublished(f"the registry does not have {what}")
        if answer.status != 200:
            raise answer.error(f"the registry answered with status {answer.status} for {what}{self._hint(answer)}")
        return answer

    async def _meet(self, challenge: str) -> str | None:
        if not challenge.lower().startswith("bearer"):
            return self._basic
        asked = parse_auth_header(challenge)
        try:
            realm = URL(asked.realm or "").with_user(None)
        except ValueError:
            raise PermanentError("the registry names no valid address for its token service") from None
        # Plain HTTP is for a registry on this machine. One elsewhere must not direct requests at local ports.
        if not is_private_channel(realm.scheme, realm.host) or realm.scheme not in ("https", self._scheme):
            raise PermanentError("the registry's token service does not use HTTPS, so it is not asked")
        query = {"scope": f"repository:{self._container.api_prefix}:pull"}
        if asked.service:
            query["service"] = asked.service
        answer = await self._send("GET", realm.update_query(query), self._basic, _SMALL)
        if answer.status != 200:
            raise answer.error(f"the registry's token service answered with status {answer.status}{self._hint(answer)}")
        try:
            grant = _Grant.model_validate_json(answer.body)
        except ValidationError:
            grant = _Grant()
        if not (token := grant.token or grant.access_token):
            raise TransientError("the registry's token service gave no token")
        return f"Bearer {token}"

    async def _send(
        self, method: str, url: URL, authorization: str | None, limits: Limits, into: IO[bytes] | None = None
    ) -> Answer:
        headers = {"accept": ", ".join((*manifests.MEDIA_TYPES, "*/*")), "accept-encoding": "identity"}
        if authorization:
            headers["authorization"] = authorization
        limits = limits._replace(use_proxy=not is_loopback(url.host))
        return await self._http.send(method, url, headers, None, limits, into)

    def _hint(self, answer: Answer) -> str:
        if answer.status not in (401, 403):
            return ""
        if self._basic:
            return "; check that the login in credentials_path may pull it"
        if self._login:
            return f"; the credentials file has no username and password for {self._host}"
        return "; set credentials_path if it is private"


def _matches(blob: IO[bytes], digest: str) -> bool:
    algorithm, _, expected = digest.partition(":")
    found = hashlib.new(algorithm)
    blob.seek(0)
    while chunk := blob.read(2**20):
        found.update(chunk)
    return found.hexdigest() == expected
