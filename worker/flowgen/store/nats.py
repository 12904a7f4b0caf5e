"""State in NATS key-value buckets. Expiry is ours, since servers before 2.11 have no TTL for a single key."""

import asyncio
import contextlib
import random
import time
from collections.abc import AsyncGenerator

import structlog

from flowgen.clients.credentials import Credentials
from flowgen.errors import FlowgenError, describe
from flowgen.store import nats_format
from flowgen.store.config import CacheSettings
from flowgen.store.interface import Backend, Change, Entry, FlowState, Store
from flowgen.store.nats_bucket import Bucket, Record
from flowgen.store.nats_format import ROOT, Item
from flowgen.store.nats_sweep import sweep

_SECONDS_BETWEEN_SWEEPS = 60.0
_REST_PER_SECOND_OF_READING = 20  # a large cache is swept less often


class NatsStore(Store):
    def __init__(self, bucket: Bucket, root: str) -> None:
        self._bucket = bucket
        self._root = f"{root}."

    async def get(self, key: str) -> Entry | None:
        record = await self._bucket.read(self._name(key))
        item = _live(record)
        return Entry(item.value, record.revision, item.expires) if item and record else None

    async def put(self, key: str, value: bytes, ttl: float | None = None) -> None:
        await self._bucket.write(self._name(key), nats_format.encode(key, value, ttl))

    async def compare_and_set(
        self, key: str, value: bytes, revision: int | None, ttl: float | None = None
    ) -> int | None:
        name = self._name(key)
        while True:
            # The server cannot tell that a marker or an expired entry stands for a missing key.
            record = await self._bucket.read(name)
            if (record.revision if record and _live(record) else None) != revision:
                return None
            written = await self._bucket.write(
                name, nats_format.encode(key, value, ttl), record.revision if record else 0
            )
            # A missing key stays missing when a sweep removes its record, so that is worth another look.
            if written is not None or revision is not None or record is None:
                return written

    async def delete(self, key: str) -> None:
        await self._bucket.write(self._name(key), None)

    async def list(self, prefix: str = "") -> list[str]:
        found = set()
        start = self._name(prefix)
        async for page in self._bucket.keys(self._root + nats_format.pattern(prefix)):
            async for records in self._bucket.read_many(n for n in page if nats_format.may_start_with(n, start)):
                found |= {item.key for item in map(_live, records.values()) if item and item.key.startswith(prefix)}
        return sorted(found)

    async def watch(self, prefix: str = "") -> AsyncGenerator[Change, None]:
        keys: dict[str, str] = {}  # by name, since a marker does not hold its key
        async with contextlib.aclosing(self._bucket.follow(self._root + nats_format.pattern(prefix))) as batches:
            async for batch in batches:
                for name, stored in batch.items():
                    item = None if stored is None else nats_format.decode(stored)
                    if item and not item.expired and item.key.startswith(prefix):
                        keys[name] = item.key
                        yield Change(item.key, item.value)
                    elif name in keys:
                        yield Change(keys.pop(name), None)

    def _name(self, key: str) -> str:
        return self._root + nats_format.subject(key)


class NatsBackend(Backend):
    def __init__(self, settings: CacheSettings, credentials: Credentials) -> None:
        self._runtime = Bucket(settings.runtime.db_name, settings, credentials)
        self._system = Bucket(settings.system.db_name, settings, credentials)
        self._marker_ttl = settings.tombstone_ttl
        self._sweepers: list[asyncio.Task[None]] = []

    async def open(self, identity: str) -> FlowState:
        await self._system.open()
        await self._runtime.open()
        if self._system.max_age:
            structlog.get_logger().warning(
                f"The bucket drops keys after {self._system.max_age:g}s, so a source that is stopped for longer "
                "loses its cursor and may skip messages; remove the bucket's TTL",
                bucket=self._system.name,
            )
        self._sweepers = self._sweepers or [
            asyncio.create_task(_keep_swept(bucket, self._marker_ttl)) for bucket in (self._runtime, self._system)
        ]
        flow = nats_format.token(identity)
        return FlowState(
            cache=NatsStore(self._runtime, f"{ROOT}.cache.{flow}"),
            cursors=NatsStore(self._system, f"{ROOT}.cursors.{flow}"),
            leases=NatsStore(self._system, f"{ROOT}.leases.{flow}"),
        )

    async def close(self) -> None:
        for sweeper in self._sweepers:
            sweeper.cancel()
        await asyncio.gather(self._runtime.close(), self._system.close())


async def _keep_swept(bucket: Bucket, marker_ttl: float) -> None:
    # Workers take turns, to save work. Two sweeps at once would do no harm.
    turns = NatsStore(bucket, ROOT)
    interval = min(_SECONDS_BETWEEN_SWEEPS, marker_ttl)
    task = asyncio.current_task()
    while task and not task.cancelling():  # `wait_for` in nats-py can swallow a cancellation
        try:
            if await turns.compare_and_set("sweep", b"", None, interval) is not None:
                began = time.monotonic()
                kept = await sweep(bucket, marker_ttl)
                if (rest := (time.monotonic() - began) * kept * _REST_PER_SECOND_OF_READING) > interval:
                    await turns.put("sweep", b"", rest)
        except FlowgenError as error:
            structlog.get_logger().warning("Could not remove expired keys", bucket=bucket.name, error=describe(error))
        await asyncio.sleep(interval * random.uniform(1.0, 1.25))


def _live(record: Record | None) -> Item | None:
    if record is None or record.value is None:
        return None
    item = nats_format.decode(record.value)
    return None if item.expired else item
