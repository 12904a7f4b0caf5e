"""Finds out whose a bearer token is: a JWT signed with a secret or a published key, or a session."""

import asyncio
import contextlib
import re
import time
from typing import Any

import jwt
import structlog
from yarl import URL

from flowgen.api import User
from flowgen.clients.credentials import Credentials
from flowgen.clients.http import HttpClient, Limits
from flowgen.errors import FlowgenError, PermanentError, TransientError
from flowgen.events import json_codec
from flowgen.serving.config import UserAuthSettings
from flowgen.serving.secrets import SigningSecrets

# A token with an unknown key may mean a rotation, but must not let anybody flood the issuer.
SECONDS_BETWEEN_FETCHES = 5.0
_SECONDS_KEYS_LAST = 300.0
_LEEWAY_SECONDS = 60
_LIMITS = Limits(timeout=10.0, too_large="the answer is larger than 1 MiB")
_TOKEN = re.compile(r"[\x21-\x7e]+")


class Users:
    def __init__(self, settings: UserAuthSettings, credentials: Credentials) -> None:
        self._settings = settings
        path = settings.credentials_path
        self._secrets = credentials.open(path, SigningSecrets) if path else None
        self._http = HttpClient()
        self._issuer = settings.issuer
        self._jwks_url = None if settings.secret or path else settings.jwks_url
        self._keys: list[jwt.PyJWK] = []
        self._tried_at = self._fetched_at = -_SECONDS_KEYS_LAST
        self._fetch: asyncio.Task[None] | None = None

    async def start(self) -> None:
        if self._settings.type == "oidc" and self._jwks_url is None:
            await self._discover()
        if self._jwks_url and not self._keys:
            await self._fetch_keys()

    async def close(self) -> None:
        if self._fetch:
            self._fetch.cancel()
        await self._http.close()

    async def identify(self, token: str) -> User | None:
        """None for a token that is not good. Raises `FlowgenError` when that cannot be told at the moment."""
        if not _TOKEN.fullmatch(token):
            return None
        is_session = self._settings.type == "session"
        claims = await (self._session(token) if is_session else self._verified(token))
        id = claims and claims.get(self._settings.user_id_field if is_session else self._settings.user_id_claim)
        return User(id, claims, token) if claims and id and isinstance(id, str) else None

    async def _session(self, token: str) -> dict[str, Any] | None:
        url, headers = URL(self._settings.validation_url or ""), {"authorization": f"Bearer {token}"}
        answer = await self._http.send("GET", url, headers, None, _LIMITS._replace(follow_redirects=False))
        if answer.status == 429 or answer.status >= 500:
            raise TransientError(f"validation_url answered with status {answer.status}")
        with contextlib.suppress(json_codec.InvalidJson):
            if answer.status < 300 and isinstance(claims := json_codec.loads(answer.body), dict):
                return claims
        return None

    async def _verified(self, token: str) -> dict[str, Any] | None:
        try:
            key_id = jwt.get_unverified_header(token).get("kid")
        except (jwt.PyJWTError, RecursionError):
            return None
        audience = self._settings.audience
        for key, algorithm in await self._candidates(key_id):
            with contextlib.suppress(jwt.PyJWTError):
                options: Any = {"require": ["exp"], "verify_aud": audience is not None}
                return jwt.decode(
                    token, key, [algorithm], options, audience=audience, issuer=self._issuer, leeway=_LEEWAY_SECONDS
                )
        return None

    async def _candidates(self, key_id: Any) -> list[tuple[Any, str]]:
        """Each key decides its algorithm. The token has no say."""
        if not self._jwks_url:
            secrets = self._secrets.current().all() if self._secrets else [self._settings.secret or ""]
            return [(secret, "HS256") for secret in secrets]
        now, known = time.monotonic(), any(key_id in (None, key.key_id) for key in self._keys)
        wanted = not known or now - self._fetched_at > _SECONDS_KEYS_LAST
        if wanted and now - self._tried_at >= SECONDS_BETWEEN_FETCHES and (not self._fetch or self._fetch.done()):
            self._tried_at = now
            self._fetch = asyncio.create_task(self._refresh())
        if wanted and self._fetch:
            await asyncio.shield(self._fetch)
        return [(key.key, key.algorithm_name) for key in self._keys if key_id in (None, key.key_id)]

    async def _refresh(self) -> None:
        try:
            await self._fetch_keys()
        except FlowgenError as error:
            structlog.get_logger().warning("Keeping the signing keys from before", error=str(error))

    async def _discover(self) -> None:
        issuer = (self._settings.issuer_url or "").rstrip("/")
        found = await self._document(f"{issuer}/.well-known/openid-configuration", "the OpenID configuration")
        if not all(isinstance(found.get(name), str) for name in ("issuer", "jwks_uri")):
            raise TransientError("the OpenID configuration lacks issuer or jwks_uri; check auth.issuer_url")
        self._issuer, self._jwks_url = self._issuer or found["issuer"], found["jwks_uri"]

    async def _fetch_keys(self) -> None:
        document = await self._document(self._jwks_url or "", "the signing keys")
        try:
            keys = jwt.PyJWKSet.from_dict(document).keys
        except (jwt.PyJWTError, AttributeError, TypeError):
            raise TransientError("the JWKS holds no usable key") from None
        # Anybody could sign with a shared secret that is published.
        self._keys = [key for key in keys if key.key_type != "oct" and key.public_key_use in (None, "sig")]
        self._fetched_at = time.monotonic()

    async def _document(self, url: str, what: str) -> dict[str, Any]:
        try:
            answer = await self._http.send("GET", URL(url), {}, None, _LIMITS)
            if answer.status != 200 or not isinstance(document := json_codec.loads(answer.body), dict):
                raise PermanentError(f"the answer has status {answer.status}, and must be a JSON object")
        except (FlowgenError, ValueError) as error:
            raise TransientError(f"cannot fetch {what}: {error}") from None
        return document
