"""`nats_kv_store`: plain keys and values, as every other NATS client reads and writes them."""

import asyncio
import base64
from collections.abc import Callable, Coroutine, Iterable
from typing import Any

from flowgen.api import Processor, TaskContext
from flowgen.errors import PermanentError
from flowgen.events import json_codec
from flowgen.events.event import Event
from flowgen.events.payloads import Json, Payload
from flowgen.events.templates import Template
from flowgen.store.config import CacheSettings, SystemBucket
from flowgen.store.nats_bucket import Bucket
from flowgen.store.nats_format import ROOT
from flowgen.tasks.nats.config import NatsKvConfig
from flowgen.tasks.nats.subjects import check_key
from flowgen.tasks.nats.wire import as_base64

_WRITES_AT_ONCE = 32


class NatsKv(Processor[NatsKvConfig]):
    def __init__(self, config: NatsKvConfig, context: TaskContext) -> None:
        super().__init__(config, context)
        self._key = Template(config.key or "", "key")
        self._prefix = Template(config.key_prefix or "", "key_prefix")
        server = CacheSettings(
            type="nats",
            url=config.url,
            credentials_path=config.credentials_path,
            domain=config.domain,
            history=config.history,
            replicas=config.replicas,
        )
        ttl = config.ttl if config.operation == "put" else None
        self._bucket = Bucket(config.bucket, server, context.flow.credentials, ttl)
        # Ours in any bucket, and the Rust Flowgen's leases in the one that it may share with us.
        self._reserved = (f"{ROOT}.", "lease.") if config.bucket == SystemBucket().db_name else (f"{ROOT}.",)
        operations: dict[str, Callable[[Event], Coroutine[Any, Any, dict[str, Any]]]] = {
            "put": self._put_entries if config.key is None else self._put,
            "get": self._get,
            "list": self._list,
            "delete": self._delete,
        }
        self._operation = operations[config.operation]

    async def start(self) -> None:
        await self._bucket.open()

    async def close(self) -> None:
        await self._bucket.close()

    def preload(self, payload: Payload) -> None:
        payload.view()

    async def process(self, event: Event) -> Event:
        return self.output(event, Json(await self._operation(event)))

    async def _get(self, event: Event) -> dict[str, Any]:
        key = _valid(self._key.text(event))
        record = await self._bucket.read(key)
        if record is None or record.value is None:
            return {"key": key, "content": None, "found": False}
        if (content := _text(record.value)) is None:
            return {"key": key, "content": None, "content_base64": as_base64(record.value), "found": True}
        return {"key": key, "content": content, "found": True}

    async def _put(self, event: Event) -> dict[str, Any]:
        key = self._writable(self._key.text(event))
        if (content := _field(event.data, "content")) is not None:
            value = _stored(content)
        elif (encoded := _field(event.data, "content_base64")) is not None:
            value = _from_base64(encoded, "event.data.content_base64")
        else:
            raise PermanentError("put needs the value in event.data.content")
        return {"key": key, "revision": await self._bucket.write(key, value)}

    async def _delete(self, event: Event) -> dict[str, Any]:
        key = self._writable(self._key.text(event))
        await self._bucket.write(key, None)
        return {"key": key}

    async def _list(self, event: Event) -> dict[str, Any]:
        prefix = self._prefix.text(event)
        found = await self._under(prefix, self.config.include_values)
        listing: dict[str, Any] = {"keys": list(found), "count": len(found), "prefix": prefix}
        if self.config.include_values:
            listing["values"] = {key: text for key, value in found.items() if (text := _text(value)) is not None}
            if binary := {key: as_base64(value) for key, value in found.items() if key not in listing["values"]}:
                listing["values_base64"] = binary
        return listing

    async def _put_entries(self, event: Event) -> dict[str, Any]:
        prefix = self._prefix.text(event)
        entries = self._entries(event, prefix)
        if self.config.prune:
            if not prefix.endswith((".", "/")):
                raise PermanentError(f"with prune, key_prefix must end in . or /, but it is {prefix[:100]!r}")
            self._writable(prefix + "x")
            if not entries and not self.config.allow_empty:
                raise PermanentError(f"with no entries, prune would delete every key under '{prefix}'; set allow_empty")
            present = await self._under(prefix)
        else:
            present = await self._values(entries)
        # With a TTL, writing the same value again is what keeps the key alive.
        changed = [key for key, value in entries.items() if self.config.ttl or present.get(key) != value]
        stale = [key for key in present if key not in entries]
        for keys in (changed, stale):
            for start in range(0, len(keys), _WRITES_AT_ONCE):
                some = keys[start : start + _WRITES_AT_ONCE]
                await asyncio.gather(*(self._bucket.write(key, entries.get(key)) for key in some))
        return {"put": changed, "deleted": stale, "unchanged": len(entries) - len(changed)}

    def _entries(self, event: Event, prefix: str) -> dict[str, bytes]:
        items = _field(event.data, "entries")
        if not isinstance(items, list):
            raise PermanentError("a put without key needs event.data.entries, a list of {key, value}")
        limit = self._bucket.most_bytes
        entries: dict[str, bytes] = {}
        for index, item in enumerate(items):
            if not isinstance(_field(item, "key"), str) or not ("value" in item or "value_base64" in item):
                raise PermanentError(f"entries[{index}] needs a key, which is a string, and a value")
            key = self._writable(prefix + item["key"])
            if "value" in item:
                entries[key] = _stored(item["value"])
            else:
                entries[key] = _from_base64(item["value_base64"], f"entries[{index}].value_base64")
            if len(entries[key]) > limit:
                raise PermanentError(f"the value of '{key}' is larger than the {limit:,} bytes that the server takes")
        return entries

    async def _under(self, prefix: str, with_values: bool = True) -> dict[str, bytes]:
        whole_words = prefix.rpartition(".")[0]
        pattern = f"{_valid(whole_words)}.>" if whole_words else ">"
        keys = {key async for page in self._bucket.keys(pattern) for key in page if key.startswith(prefix)}
        return await self._values(sorted(keys), with_values)

    async def _values(self, keys: Iterable[str], keep: bool = True) -> dict[str, bytes]:
        return {
            key: record.value if keep else b""
            async for records in self._bucket.read_many(keys)
            for key, record in records.items()
            if record is not None and record.value is not None
        }

    def _writable(self, key: str) -> str:
        if key.startswith(self._reserved):
            raise PermanentError(f"the key {key[:100]!r} is among Flowgen's own leases, cursors and cache entries")
        return _valid(key)


def _valid(key: str) -> str:
    try:
        return check_key(key)
    except ValueError as error:
        raise PermanentError(str(error)) from None


def _field(data: Any, name: str) -> Any:
    return data.get(name) if isinstance(data, dict) else None


def _stored(value: Any) -> bytes:
    return value.encode() if isinstance(value, str) else json_codec.dumps(value)


def _from_base64(text: Any, field: str) -> bytes:
    try:
        return base64.b64decode(text, validate=True)
    except (ValueError, TypeError):
        raise PermanentError(f"{field} is not base64") from None


def _text(value: bytes) -> str | None:
    try:
        return value.decode()
    except UnicodeDecodeError:
        return None
