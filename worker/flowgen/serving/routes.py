"""Which task answers which request. Routes come and go while the listener runs."""

import time
from collections.abc import Coroutine, Sequence
from functools import partial
from typing import Any, Generic, Protocol, TypeVar
from urllib.parse import unquote

from aiohttp import web

from flowgen.errors import PermanentError
from flowgen.serving.answers import Refusal, not_running
from flowgen.serving.paths import parse_path

# Senders give up on a 404 and retry a 503, so a route whose flow is restarting stays known for this long.
VACANCY_SECONDS = 120.0

_Steps = tuple[str | None, ...]
Answer = web.StreamResponse | Coroutine[Any, Any, web.StreamResponse]
Step = partial[Answer]


async def response_of(answer: Answer) -> web.StreamResponse:
    return answer if isinstance(answer, web.StreamResponse) else await answer


class Instance(Protocol):
    @property
    def has_room(self) -> bool:
        """Whether it would take a request now."""


class Handler(Instance, Protocol):
    def answer(self, request: web.BaseRequest, parameters: Sequence[str]) -> Answer | Step:
        """May raise `Refusal`, as may what it returns.

        A step is called once the other requests that came with this one are read. A coroutine runs in the request's
        task, and is cancelled when the caller leaves.
        """


Member = TypeVar("Member", bound=Instance)


class Route(Generic[Member]):
    """One path or name, with a handler for each parallel instance of the task that owns it."""

    def __init__(self, owner: str) -> None:
        self.owner = owner
        self.handlers: list[Member] = []
        self._turn = 0
        self._left_at = 0.0

    @property
    def gone(self) -> bool:
        return not self.handlers and time.monotonic() - self._left_at >= VACANCY_SECONDS

    def remove(self, handler: Member) -> None:
        self.handlers.remove(handler)
        self._left_at = time.monotonic()

    def next_handler(self) -> Member:
        """Each in turn, passing over those that are full or stopping while another is not."""
        handlers = self.handlers
        if len(handlers) == 1:
            return handlers[0]
        if not handlers:
            raise not_running()
        for _ in handlers:
            self._turn = (self._turn + 1) % len(handlers)
            if handlers[self._turn].has_room:
                break
        return handlers[self._turn]


class Directory(Generic[Member]):
    """Tasks that share a route and are told apart by name, as the tools of an MCP server are."""

    def __init__(self) -> None:
        self._routes: dict[str, Route[Member]] = {}

    def add(self, name: str, owner: str, member: Member) -> Route[Member]:
        self._routes = {key: route for key, route in self._routes.items() if not route.gone}
        route = self._routes.get(name)
        if route is None or not route.handlers:
            route = self._routes[name] = Route(owner)
        elif route.owner != owner:
            raise PermanentError(f"'{name}' is already taken by {route.owner}")
        route.handlers.append(member)
        return route

    def find(self, name: str) -> Member | None:
        route = self._routes.get(name)
        return None if route is None or route.gone else route.next_handler()

    def all(self) -> list[Member]:
        return [route.handlers[0] for _, route in sorted(self._routes.items()) if route.handlers]


class Routes:
    def __init__(self, prefixes: Sequence[str]) -> None:
        self._prefixes = prefixes
        self._routes: dict[tuple[str, _Steps], Route[Handler]] = {}
        self._exact: dict[tuple[str, str], Route[Handler]] = {}
        self._in_order: list[tuple[str, _Steps, Route[Handler]]] = []

    def add(self, method: str, path: str, owner: str, handler: Handler) -> Route[Handler]:
        key = (method, tuple(step and unquote(step) for step in parse_path(path).steps))
        route = self._routes.get(key)
        if route is None or not route.handlers:
            route = self._routes[key] = Route(owner)
        elif route.owner != owner:
            raise PermanentError(f"its method and path are already answered by {route.owner}")
        route.handlers.append(handler)
        self._index()
        return route

    def find(self, method: str, raw_path: str) -> tuple[Route[Handler], Sequence[str]]:
        route = self._exact.get((method, raw_path))
        if route is not None and route.handlers:
            return route, ()
        try:
            # Split first, so that an encoded slash stays inside its parameter.
            given = [unquote(step, errors="strict") for step in raw_path.encode().decode().split("/")[1:]]
        except UnicodeError:
            raise Refusal(400, "the path is not UTF-8 text") from None
        allowed = set()
        for its_method, steps, route in self._in_order:
            if len(steps) != len(given) or route.gone:
                continue
            if all(text if step is None else text == step for step, text in zip(steps, given, strict=True)):
                if its_method == method:
                    return route, [text for step, text in zip(steps, given, strict=True) if step is None]
                allowed.add(its_method)
        if allowed:
            methods = ", ".join(sorted(allowed))
            raise Refusal(405, f"this path takes {methods}", {"Allow": methods})
        raise Refusal(404, "there is no endpoint at this path")

    def _index(self) -> None:
        self._routes = {key: route for key, route in self._routes.items() if not route.gone}
        entries = [
            (method, (*prefix.split("/")[1:], *steps), route)
            for prefix in self._prefixes
            for (method, steps), route in self._routes.items()
        ]
        # A fixed step wins over a parameter, from the left.
        self._in_order = sorted(entries, key=lambda entry: [step is None for step in entry[1]])
        self._exact = {
            (method, "".join(f"/{step}" for step in steps)): route
            for method, steps, route in reversed(self._in_order)
            if all(step is not None and "%" not in step and "/" not in step for step in steps)
        }
