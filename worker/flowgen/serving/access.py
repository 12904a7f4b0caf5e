"""Decides whether a request may come in: by a fixed key, as a signed-in user, or both."""

import hmac
from collections.abc import Mapping
from typing import TYPE_CHECKING

from flowgen.api import TaskContext, User
from flowgen.errors import FlowgenError
from flowgen.serving.answers import Refusal, unavailable
from flowgen.serving.auth import Gate

if TYPE_CHECKING:
    from flowgen.serving.users import Users

_PROBLEM = "UserAuthUnavailable"


def has_headers(headers: Mapping[str, str], wanted: Mapping[str, str]) -> bool:
    return all(
        hmac.compare_digest(headers.get(name, "\n").encode(errors="replace"), value.encode())
        for name, value in wanted.items()
    )


class Access:
    def __init__(self, gate: Gate | None, users: "Users | None", needs_user: bool, context: TaskContext) -> None:
        self.is_open = gate is None and users is None
        self.has_users = users is not None
        self._gate = gate
        self._users = users
        self._needs_user = needs_user
        self._context = context

    def check_key(self, headers: Mapping[str, str]) -> str | None:
        """Returns the bearer token, unless that was the key. With the key in X-API-Key, a caller can give both."""
        authorization, api_key = headers.get("Authorization", ""), headers.get("X-API-Key", "")
        scheme, _, token = authorization.partition(" ")
        bearer = token.strip() if scheme.lower() == "bearer" else None
        if self._gate is None:
            return bearer if authorization else api_key
        if api_key and self._gate.admits(f"Bearer {api_key}", self._context):
            return bearer
        self._gate.check(authorization, self._context)
        return bearer if self._needs_user else None

    def has_key(self, headers: Mapping[str, str]) -> bool:
        try:
            self.check_key(headers)
        except Refusal:
            return False
        return True

    async def check(self, headers: Mapping[str, str]) -> User | None:
        token, user = self.check_key(headers), None
        if token and self._users:
            try:
                user = await self._users.identify(token)
            except FlowgenError as error:
                self._context.report(_PROBLEM, str(error))
                raise unavailable("credentials cannot be checked at the moment") from None
            self._context.recover(_PROBLEM)
        if user is None and self._needs_user:
            raise Refusal(401, "a valid bearer token is required", {"WWW-Authenticate": "Bearer"})
        return user
