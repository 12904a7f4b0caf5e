"""Schemas as the registry gave them. A look-up never waits: it raises `Pending`, and goes on until it has an answer."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Hashable, Iterable
from time import monotonic
from typing import NamedTuple

from flowgen.api import CANNOT_CONNECT, TaskContext
from flowgen.errors import PermanentError, TransientError, describe
from flowgen.tasks.kafka.registry import schemas
from flowgen.tasks.kafka.registry.api import Api, Stored, StoredReference
from flowgen.tasks.kafka.registry.config import RegistrySettings
from flowgen.tasks.kafka.registry.pending import Pending

SECONDS_TO_KEEP_LATEST = 60.0
SECONDS_TO_KEEP_A_REFUSAL = 5.0
_FIRST_WAIT, _LONGEST_WAIT = 0.1, 5.0
_MOST_ENTRIES = 1000
_PART = "registry"


class Schema(NamedTuple):
    id: int | str
    codec: schemas.Codec


class _Entry(NamedTuple):
    answer: Schema | str  # or why there is none
    good_until: float


class Registry:
    def __init__(self, settings: RegistrySettings, context: TaskContext) -> None:
        self._api = Api(settings, context.flow.credentials)
        self._context = context
        self._entries: dict[Hashable, _Entry] = {}
        self._lookups: dict[Hashable, asyncio.Task[None]] = {}
        self._failing: set[Hashable] = set()

    def by_id(self, id: int | str) -> Schema:
        async def fetch() -> Schema:
            return Schema(id, await self._compiled(await self._api.by_id(id)))

        return self._get(id, fetch)

    def version(self, subject: str, version: str) -> Schema:
        async def fetch() -> Schema:
            stored = await self._api.version(subject, version)
            return Schema(stored.id, await self._compiled(stored))

        return self._get((subject, version), fetch, SECONDS_TO_KEEP_LATEST if version == "latest" else math.inf)

    def own(
        self, subject_for: Callable[[str | None], str], stored: Stored, register: bool, key: tuple[str, str, str]
    ) -> Schema:
        """A schema that the task brings. `subject_for` is given its record's name."""

        async def fetch() -> Schema:
            codec = await self._compiled(stored)
            body = stored.model_dump(by_alias=True, exclude_defaults=True)
            return Schema(await self._api.id_of(subject_for(codec.name), body, register), codec)

        return self._get(key, fetch)

    async def close(self) -> None:
        lookups = list(self._lookups.values())
        for lookup in lookups:
            lookup.cancel()
        await asyncio.gather(*lookups, return_exceptions=True)
        await self._api.close()
        self._context.recover(CANNOT_CONNECT, _PART)

    def _get(self, key: Hashable, fetch: Callable[[], Awaitable[Schema]], lifetime: float = math.inf) -> Schema:
        answer, good_until = self._entries.get(key, ("", 0.0))
        if monotonic() >= good_until:
            if key not in self._lookups:
                self._lookups[key] = asyncio.create_task(self._look_up(key, fetch, lifetime, answer))
            if isinstance(answer, str):  # an older schema still serves
                raise Pending(self._lookups[key])
        if isinstance(answer, str):
            raise PermanentError(answer)
        return answer

    async def _look_up(
        self, key: Hashable, fetch: Callable[[], Awaitable[Schema]], lifetime: float, answer: Schema | str
    ) -> None:
        try:
            answer = await (self._wait_for(key, fetch) if isinstance(answer, str) else fetch())
        except TransientError as error:
            self._context.log.warning("Going on with the schema that was the latest", error=str(error))
        except Exception as error:
            answer, lifetime = describe(error), SECONDS_TO_KEEP_A_REFUSAL
        finally:
            del self._lookups[key]
        self._entries.pop(key, None)
        self._entries[key] = _Entry(answer, monotonic() + lifetime)
        if len(self._entries) > _MOST_ENTRIES:
            del self._entries[next(iter(self._entries))]

    async def _wait_for(self, key: Hashable, fetch: Callable[[], Awaitable[Schema]]) -> Schema:
        wait = _FIRST_WAIT
        try:
            while True:
                try:
                    return await fetch()
                except TransientError as error:
                    self._failing.add(key)
                    self._context.report(CANNOT_CONNECT, str(error), _PART)
                await asyncio.sleep(wait)
                wait = min(wait * 2, _LONGEST_WAIT)
        finally:
            self._failing.discard(key)
            if not self._failing:
                self._context.recover(CANNOT_CONNECT, _PART)

    async def _compiled(self, stored: Stored) -> schemas.Codec:
        texts: dict[str, str] = {}
        await self._add_references(stored.references or (), texts, set())
        return schemas.compiled(stored.language, stored.text, texts)

    async def _add_references(
        self, references: Iterable[StoredReference], texts: dict[str, str], seen: set[str]
    ) -> None:
        for reference in references:
            if reference.name not in seen:
                seen.add(reference.name)
                # Records outlive the deletion of a version that their schema uses.
                stored = await self._api.version(reference.subject, reference.version, deleted=True)
                await self._add_references(stored.references or (), texts, seen)
                texts[reference.name] = stored.text
