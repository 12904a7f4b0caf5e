"""HTTP for the schema registry and for token endpoints."""

import ssl
from collections.abc import Callable
from typing import Any

from flowgen.clients.http import Answer, HttpClient


class OccasionalClient(HttpClient):
    """Requests are rare, so each has a connection of its own, with the certificates of that moment."""

    def __init__(self, tls: Callable[[], ssl.SSLContext | None]) -> None:
        self._tls = tls

    async def send(self, *arguments: Any, **options: Any) -> Answer:
        client = HttpClient(self._tls())
        try:
            return await client.send(*arguments, **options)
        finally:
            await client.close()

    async def close(self) -> None:
        """Nothing stays open."""
