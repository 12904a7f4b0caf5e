"""A NATS key-value bucket, as every NATS client sees it.

It speaks the JetStream API itself: reads go to the stream's leader, so they are never stale, and listing takes no
consumer, whose wildcard filter is slow on a 2.9 server.
"""

import asyncio
import base64
import contextlib
import math
import re
from collections.abc import AsyncGenerator, Iterable
from datetime import datetime
from typing import Any, NamedTuple

import nats.errors
import orjson
import structlog
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.js.errors import APIError

from flowgen.clients import nats as connections
from flowgen.clients.credentials import Credentials
from flowgen.errors import FlowgenError, PermanentError, TransientError
from flowgen.store.config import CacheSettings
from flowgen.store.nats_deliveries import SECONDS_BETWEEN_HEARTBEATS, Batches, Hints

_SECONDS_TO_ANSWER = 3.0
_SECONDS_TO_LIST = 20.0
_REQUESTS_IN_FLIGHT = 256
_READS_AT_ONCE = 32  # of 1 MiB each, they stay below what a server buffers for one client
_RECORDS_IN_A_BATCH = 500
_TOKENS_IN_A_SHORT_REPLY = 9
_HEADER_BYTES = 128
_PAGE_OVERLAP = 1000  # keys that are removed between two pages shift the second
_MARKER = re.compile(rb"^(KV-Operation: *(DEL|PURGE)|Nats-Marker-Reason:)", re.MULTILINE)
_LIGHT_CONSUMER = {"mem_storage": True, "num_replicas": 1}

# JetStream's error codes
_NO_MESSAGE = 10037
_NAME_IN_USE = 10058
_NO_STREAM = 10059
_WRONG_REVISION = (10071, 10164)


class Record(NamedTuple):
    """What was written to a key."""

    value: bytes | None  # None: the marker of a delete
    revision: int
    written: float  # Unix time


def _delivered(message: Msg) -> Record:
    deleted = message.headers and any(_MARKER.match(f"{n}: {v}".encode()) for n, v in message.headers.items())
    # `message.metadata` says the same, at several times the cost. The longer form begins with a domain and an account.
    tokens = message.reply.split(".")
    revision, _, nanoseconds = tokens[5:8] if len(tokens) == _TOKENS_IN_A_SHORT_REPLY else tokens[7:10]
    return Record(None if deleted else message.data, int(revision), int(nanoseconds) / 1e9)


class Bucket:
    """Each has its own connection, so that a busy cache does not delay the renewal of a lease."""

    def __init__(self, name: str, settings: CacheSettings, credentials: Credentials, ttl: float | None = None) -> None:
        """With `ttl`, the server expires each value that is written."""
        self.name = name
        self.max_age = 0.0  # after which the server drops any key; 0 is never. Known once it is open.
        self._ttl = ttl
        self._settings = settings
        self._credentials = credentials
        self._stream = f"KV_{name}"
        self._root = f"$KV.{name}."
        self._api_prefix = connections.api_prefix(settings.domain)
        # Leaf nodes pass no `$KV` subject from one domain to another, except below the domain's prefix.
        self._write_prefix = self._api_prefix + self._root if settings.domain else self._root
        self._keeps_history = False
        self._client: Client | None = None
        self._exists = False
        self._was_written = False
        self._opening = asyncio.Lock()
        self._slots = asyncio.Semaphore(_REQUESTS_IN_FLIGHT)
        self._followers: set[Hints] = set()

    @property
    def most_bytes(self) -> int:
        """The largest value that the server takes."""
        return self._connected().max_payload - _HEADER_BYTES

    async def open(self) -> None:
        """Connects, and creates the bucket if it is missing. One that exists is left as it is."""
        async with self._opening:
            if self._client is None:
                self._client = await connections.connect(
                    self._settings.url,
                    self._credentials,
                    self._settings.credentials_path,
                    f"flowgen {self.name}",
                    on_disconnect=self._disconnected,
                )
            if not self._exists:
                await self._find_or_create()
                self._exists = True

    async def close(self) -> None:
        if self._client is not None:
            await connections.close(self._client)

    async def read(self, key: str) -> Record | None:
        found = await self._get({"last_by_subj": self._root + key})
        return found[1] if found else None

    async def read_from(self, pattern: str, revision: int) -> tuple[str, Record] | None:
        """The oldest record of any matching key that is at `revision` or later, with its key."""
        return await self._get({"next_by_subj": self._root + pattern, "seq": revision})

    async def read_many(self, keys: Iterable[str]) -> AsyncGenerator[dict[str, Record | None], None]:
        """A few records at a time."""
        keys = list(keys)
        for start in range(0, len(keys), _READS_AT_ONCE):
            some = keys[start : start + _READS_AT_ONCE]
            yield dict(zip(some, await asyncio.gather(*map(self.read, some)), strict=True))

    async def write(self, key: str, value: bytes | None, revision: int | None = None) -> int | None:
        """None deletes. With `revision` (0: no record), it writes only if the key is at it, and else gives None."""
        await self._ready()
        if len(value or b"") > (limit := self.most_bytes):
            raise PermanentError(f"a key with its value is larger than the {limit:,} bytes that this NATS server takes")
        headers = {"KV-Operation": "DEL"} if value is None else {}
        if value is not None and self._ttl is not None:
            headers["Nats-TTL"] = f"{math.ceil(self._ttl)}s"
            if self._keeps_history:  # the value before this one would come back when it expires
                headers["Nats-Rollup"] = "sub"
        if revision is not None:
            headers["Nats-Expected-Last-Subject-Sequence"] = str(revision)
        answer = await self._request(self._write_prefix + key, value or b"", _WRONG_REVISION, headers or None)
        return None if "error" in answer else int(answer["seq"])

    async def erase(self, pattern: str, revision: int) -> None:
        """Removes the records of the matching keys up to `revision`, with no marker. A later write stays."""
        await self._api("STREAM.PURGE", {"filter": self._root + pattern, "seq": revision + 1}, (), _SECONDS_TO_LIST)

    async def created(self) -> str:
        """Tells this bucket from an earlier one of its name, whose revisions meant other records."""
        return str((await self._api("STREAM.INFO", {}))["created"])

    async def scan(self) -> AsyncGenerator[list[tuple[str, Record]], None]:
        """Batches of the present records with their keys, oldest first.

        It may leave some out: a 2.9 server moves its consumers on when anyone erases anything.
        """
        last = (await self._api("STREAM.INFO", {}))["state"]["last_seq"]
        config = {"ack_policy": "none", "inactive_threshold": int(_SECONDS_TO_LIST * 1e9), **_LIGHT_CONSUMER}
        made = await self._api("CONSUMER.CREATE", {"stream_name": self._stream, "config": config}, (), _SECONDS_TO_LIST)
        consumer = f"{self._stream}.{made['name']}"
        client, batches = self._connected(), Batches(_RECORDS_IN_A_BATCH)
        pull = orjson.dumps({"batch": _RECORDS_IN_A_BATCH, "max_bytes": 4 * client.max_payload, "no_wait": True})
        try:
            inbox = await client.subscribe(client.new_inbox(), cb=batches.receive)
            try:
                while True:
                    await client.publish(f"{self._api_prefix}CONSUMER.MSG.NEXT.{consumer}", pull, inbox.subject)
                    messages = await batches.take(_SECONDS_TO_LIST / 2)
                    yield [(message.subject.removeprefix(self._root), _delivered(message)) for message in messages]
                    if not messages or messages[-1].metadata.sequence.stream >= last:
                        return
            finally:
                await inbox.unsubscribe()
                await client.publish(f"{self._api_prefix}CONSUMER.DELETE.{consumer}", b"", inbox.subject)
        except (nats.errors.Error, OSError) as failure:
            raise self._explained(failure) from None

    async def keys(self, pattern: str) -> AsyncGenerator[list[str], None]:
        """Pages of the keys that have a record, if only a marker. Pages overlap."""
        offset = 0
        while True:
            query = {"subjects_filter": self._root + pattern, "offset": offset}
            answer = await self._api("STREAM.INFO", query, timeout=_SECONDS_TO_LIST)
            page = [subject.removeprefix(self._root) for subject in answer["state"].get("subjects") or ()]
            yield page
            if len(page) <= _PAGE_OVERLAP or offset + len(page) >= answer.get("total", 0):
                return
            offset += len(page) - _PAGE_OVERLAP

    async def follow(self, pattern: str) -> AsyncGenerator[dict[str, bytes | None], None]:
        """All present values, even if there are none, and then what has changed. It waits out an outage.

        Only the first step raises.
        """
        known: dict[str, int] = {}
        first = True
        while True:
            try:
                async with self._hints(pattern) as hints:
                    keys = {key async for page in self.keys(pattern) for key in page} | known.keys()
                    while True:
                        if (changes := await self._changes(keys, known)) or first:
                            first = False
                            yield changes
                        keys = {subject.removeprefix(self._root) for subject in await hints.take()}
            except FlowgenError:
                if first:
                    raise
                await asyncio.sleep(0.5)

    async def _get(self, query: dict[str, Any]) -> tuple[str, Record] | None:
        if await self._is_unwritten():
            return None
        if (message := (await self._api("STREAM.MSG.GET", query, (_NO_MESSAGE,))).get("message")) is None:
            return None
        deleted = "hdrs" in message and _MARKER.search(base64.b64decode(message["hdrs"]))
        value = None if deleted else base64.b64decode(message.get("data", ""))
        record = Record(value, message["seq"], datetime.fromisoformat(message["time"]).timestamp())
        return message["subject"].removeprefix(self._root), record

    async def _is_unwritten(self) -> bool:
        """NATS 2.9 crashes when it is asked for a message of a stream that another client is still creating."""
        await self._ready()
        if self._was_written:
            return False
        info = await self._api("STREAM.INFO", {})
        self._was_written = info["state"]["last_seq"] > 0
        # In a cluster with no leader, a replica that is behind may have answered.
        return not self._was_written and ("cluster" not in info or bool(info["cluster"].get("leader")))

    async def _find_or_create(self) -> None:
        look = f"{self._api_prefix}STREAM.INFO.{self._stream}"
        if "error" in (info := await self._request(look, b"", (_NO_STREAM,))):
            config = orjson.dumps(self._stream_config())
            await self._request(f"{self._api_prefix}STREAM.CREATE.{self._stream}", config, (_NAME_IN_USE,))
            structlog.get_logger().info("Created a NATS bucket", bucket=self.name)
            info = await self._request(look, b"", ())
        self._was_written = info["state"]["last_seq"] > 0
        self._take_note_of(info["config"])

    def _take_note_of(self, config: dict[str, Any]) -> None:
        self.max_age = config.get("max_age", 0) / 1e9
        self._keeps_history = config.get("max_msgs_per_subject") != 1
        if self._ttl is not None and not config.get("allow_msg_ttl"):
            raise PermanentError(f"ttl needs NATS 2.11 or later, and per-key TTL enabled on the bucket '{self.name}'")
        if self._ttl is not None and self._keeps_history and not config.get("allow_rollup_hdrs"):
            raise PermanentError(f"ttl needs the bucket '{self.name}' to allow rollups, or to have a history of 1")
        if config["num_replicas"] < (self._settings.replicas or 1):
            structlog.get_logger().warning(
                f"The bucket exists with fewer replicas ({config['num_replicas']}) than the {self._settings.replicas} "
                f"that are set; on a cluster, `nats stream edit {self._stream} --replicas N` changes that",
                bucket=self.name,
            )

    async def _changes(self, keys: set[str], known: dict[str, int]) -> dict[str, bytes | None]:
        # All are read before `known` is touched, so that a failure half way loses nothing.
        records = {key: record async for some in self.read_many(sorted(keys)) for key, record in some.items()}
        changes: dict[str, bytes | None] = {}
        for key, record in records.items():
            if record is None or record.value is None:
                if known.pop(key, None) is not None:
                    changes[key] = None
            elif known.get(key) != (version := hash((record.revision, record.written))):  # a new bucket counts anew
                known[key] = version
                changes[key] = record.value
        return changes

    @contextlib.asynccontextmanager
    async def _hints(self, pattern: str) -> AsyncGenerator[Hints, None]:
        await self._ready()
        client, hints = self._connected(), Hints()
        subscription = await client.subscribe(client.new_inbox(), cb=hints.receive)
        self._followers.add(hints)
        config = {
            "deliver_subject": subscription.subject,
            "filter_subject": self._root + pattern,
            "deliver_policy": "new",
            "ack_policy": "none",
            "headers_only": True,
            "idle_heartbeat": SECONDS_BETWEEN_HEARTBEATS * 10**9,
            **_LIGHT_CONSUMER,
        }
        try:
            await self._api("CONSUMER.CREATE", {"stream_name": self._stream, "config": config})
            yield hints
        finally:
            self._followers.discard(hints)
            with contextlib.suppress(nats.errors.Error):
                await subscription.unsubscribe()  # the server then drops the consumer

    def _disconnected(self) -> None:
        self._was_written = False  # the server may come back empty
        for hints in self._followers:
            hints.lose()

    async def _ready(self) -> None:
        if not self._exists:
            await self.open()

    def _connected(self) -> Client:
        if self._client is None or not self._client.is_connected:
            raise TransientError(f"NATS at {connections.without_secrets(self._settings.url)} is unreachable")
        return self._client

    async def _api(
        self, action: str, query: dict[str, Any], expected: tuple[int, ...] = (), timeout: float = _SECONDS_TO_ANSWER
    ) -> dict[str, Any]:
        await self._ready()
        return await self._request(
            f"{self._api_prefix}{action}.{self._stream}", orjson.dumps(query), expected, None, timeout
        )

    async def _request(
        self,
        subject: str,
        body: bytes,
        expected: tuple[int, ...],
        headers: dict[str, str] | None = None,
        timeout: float = _SECONDS_TO_ANSWER,
    ) -> dict[str, Any]:
        """The server's answer, which holds an error only if its code is `expected`."""
        try:
            async with self._slots:
                reply = await self._connected().request(subject, body, timeout, headers=headers)
            answer: dict[str, Any] = orjson.loads(reply.data)
            if (error := answer.get("error")) and error.get("err_code") not in expected:
                raise APIError(error.get("code"), error.get("description"), error.get("err_code"))
        except (nats.errors.Error, OSError) as failure:
            if isinstance(failure, nats.errors.NoRespondersError) or getattr(failure, "err_code", 0) == _NO_STREAM:
                self._exists = False
            raise self._explained(failure) from None
        return answer

    def _explained(self, failure: Exception) -> FlowgenError:
        explained = connections.explain(failure, self._settings.domain)
        return type(explained)(f"cannot use the bucket {self.name}. {explained}")

    def _stream_config(self) -> dict[str, Any]:
        return {
            # Whichever task comes first makes the bucket, and a later one may need this. Before 2.11 it is ignored.
            "allow_msg_ttl": True,
            **({"num_replicas": self._settings.replicas} if self._settings.replicas else {}),
            "name": self._stream,
            "subjects": [self._root + ">"],
            "storage": "file",
            "discard": "new",
            "max_msgs_per_subject": self._settings.history,
            "allow_rollup_hdrs": True,
            "allow_direct": True,
            "deny_delete": True,
        }
