"""Flows and resources that users write to a NATS bucket, as plain values under `<prefix>.<key>`."""

import contextlib
import re
from collections.abc import AsyncGenerator

from flowgen.clients.credentials import Credentials
from flowgen.errors import PermanentError
from flowgen.store.config import CacheSettings, StoredFiles
from flowgen.store.nats_bucket import Bucket
from flowgen.store.resources import Resources, python_refusal, resource_text

_KEY = re.compile(r"[^\x00-\x20\x7f.*>]+(\.[^\x00-\x20\x7f.*>]+)*")
_MAX_KEY_BYTES = 2048


class NatsFiles:
    def __init__(self, section: str, files: StoredFiles, server: CacheSettings, credentials: Credentials) -> None:
        self.bucket = Bucket(files.db_name, server, credentials)
        self.prefix = f"{files.prefix or section}."

    async def get(self, key: str) -> bytes | None:
        # A wildcard would read another key, and a space or line break would end the subject.
        if not _KEY.fullmatch(key) or len(key.encode()) > _MAX_KEY_BYTES:
            return None
        record = await self.bucket.read(self.prefix + key)
        return record.value if record else None

    async def follow(self) -> AsyncGenerator[dict[str, bytes], None]:
        """All the files, now and after each change."""
        files: dict[str, bytes] = {}
        async with contextlib.aclosing(self.bucket.follow(self.prefix + ">")) as batches:
            async for batch in batches:
                changed = {**files, **{key.removeprefix(self.prefix): value for key, value in batch.items()}}
                files = {key: value for key, value in changed.items() if value is not None}
                yield files

    async def close(self) -> None:
        await self.bucket.close()


class NatsResources(Resources):
    """The bucket is asked for what the worker's folder does not have."""

    def __init__(self, files: NatsFiles, folder: Resources, allows_python: bool = False) -> None:
        self._files = files
        self._folder = folder
        self._allows_python = allows_python

    async def get(self, key: str) -> str | None:
        text = await self._folder.get(key)
        return resource_text(key, await self._files.get(key)) if text is None else text

    async def get_bytes(self, key: str) -> bytes | None:
        content = await self._folder.get_bytes(key)
        return await self._files.get(key) if content is None else content

    async def python_code(self, key: str) -> str:
        if self._allows_python:
            return await self.require(key)
        if (text := await self._folder.get(key)) is None:
            raise PermanentError(python_refusal(f"the Python code '{key}'"))
        return text
