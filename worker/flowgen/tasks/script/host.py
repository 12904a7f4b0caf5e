"""`ctx.cache` and `ctx.resource` for one run of a script."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from flowgen.api import CacheSession
from flowgen.errors import TransientError
from flowgen.store.resources import Resources

Answer = TypeVar("Answer")


class Host:
    """Its methods are called on the script's thread, and wait there for the event loop."""

    def __init__(self, cache: CacheSession, resources: Resources) -> None:
        self._cache = cache
        self._resources = resources
        self._loop = asyncio.get_running_loop()
        self.was_used = False

    def get(self, key: str) -> str | None:
        return self._ask(self._cache.get, key)

    def put(self, key: str, value: str, ttl: int | None) -> bool:
        self.was_used = True
        self._cache.put(key, value, ttl)
        return True

    def delete(self, key: str) -> bool:
        self.was_used = True
        self._cache.delete(key)
        return True

    def list_keys(self, prefix: str) -> list[str]:
        return self._ask(self._cache.list_keys, prefix)

    def put_if_absent(self, key: str, value: str, ttl: int | None) -> bool:
        return self._ask(self._cache.put_if_absent, key, value, ttl)

    def increment(self, key: str, by: int, ttl: int | None) -> int | None:
        return self._ask(self._cache.increment, key, by, ttl)

    def resource(self, key: str) -> str | None:
        return self._ask(self._resources.get, key)

    def _ask(self, question: Callable[..., Coroutine[Any, Any, Answer]], *arguments: Any) -> Answer:
        self.was_used = True
        if not self._cache.is_open:
            raise TransientError("the script was stopped with its flow")
        return asyncio.run_coroutine_threadsafe(question(*arguments), self._loop).result()
