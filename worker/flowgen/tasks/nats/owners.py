"""Which flow owns a stream. The record is in a bucket on the same server, since NATS 2.9 drops a stream's metadata."""

import asyncio
import base64
import contextlib
from typing import Any, NamedTuple

import nats.errors
import orjson

from flowgen.clients.nats import explain
from flowgen.errors import PermanentError
from flowgen.store.nats_format import token
from flowgen.tasks.nats.link import SECONDS_TO_ANSWER, Link, Refused
from flowgen.tasks.nats.streams import STREAM_NOT_FOUND

BUCKET = "flowgen_stream_owners"
_STREAM = f"KV_{BUCKET}"
_FORMAT_VERSION = 1

# JetStream's error codes
NAME_IN_USE = 10058
_NO_MESSAGE = 10037
_WRONG_REVISION = (10071, 10164)


class Ownership(NamedTuple):
    owner: str | None  # a flow's identity
    settings: dict[str, Any]  # as the owner left them, for a flow that finds the stream gone
    revision: int


class OwnerRecord:
    """Its methods raise `FlowgenError` when the bucket cannot be used."""

    def __init__(self, link: Link, stream: str, in_domain: bool) -> None:
        self.has_made_bucket = False
        self._link = link
        self._key = f"$KV.{BUCKET}.{token(stream)}"
        # Leaf nodes pass no `$KV` subject from one domain to another, except below the domain's prefix.
        self._write_subject = link.api_prefix + self._key if in_domain else self._key
        self._has_bucket = False

    async def read(self) -> Ownership:
        try:
            # NATS 2.9 crashes when it is asked for a message of a stream that another client is still creating.
            if not (await self._api("INFO", None))["state"]["messages"]:
                self._has_bucket = True
                return Ownership(None, {}, 0)
            message = (await self._api("MSG.GET", {"last_by_subj": self._key}))["message"]
        except Refused as refusal:
            if refusal.err_code not in (_NO_MESSAGE, STREAM_NOT_FOUND):
                raise
            self._has_bucket = refusal.err_code == _NO_MESSAGE
            return Ownership(None, {}, 0)
        self._has_bucket = True
        if not message.get("data"):  # the marker of a delete
            return Ownership(None, {}, message["seq"])
        with contextlib.suppress(ValueError, KeyError, TypeError):
            record = orjson.loads(base64.b64decode(message["data"]))
            if record["version"] == _FORMAT_VERSION:
                return Ownership(str(record["owner"]), dict(record["settings"]), message["seq"])
        raise PermanentError("the record is not in format 1: a later release or another program wrote it")

    async def write(self, owner: str, settings: dict[str, Any], revision: int) -> int | None:
        """Returns the new revision, or None if the record is no longer at `revision`."""
        if not self._has_bucket:
            await self._make_bucket(settings.get("num_replicas", 1))
        return await self._put(
            orjson.dumps({"version": _FORMAT_VERSION, "owner": owner, "settings": settings}), revision
        )

    async def delete(self, revision: int) -> None:
        await self._put(b"", revision, {"KV-Operation": "DEL"})

    async def delete_bucket(self) -> None:
        await self._api("DELETE", None)
        self.has_made_bucket = self._has_bucket = False

    async def _put(self, body: bytes, revision: int, headers: dict[str, str] | None = None) -> int | None:
        headers = {"Nats-Expected-Last-Subject-Sequence": str(revision), **(headers or {})}
        try:
            return int((await self._request(self._write_subject, body, headers))["seq"])
        except Refused as refusal:
            if refusal.err_code not in _WRONG_REVISION:
                raise
            return None

    async def _make_bucket(self, replicas: int) -> None:
        layout = {"name": _STREAM, "subjects": [f"$KV.{BUCKET}.>"], "max_msgs_per_subject": 1, "discard": "new"}
        rights = {"allow_rollup_hdrs": True, "allow_direct": True, "deny_delete": True}
        try:
            await self._api("CREATE", {**layout, **rights, "storage": "file", "num_replicas": replicas})
            self.has_made_bucket = True
        except Refused as refusal:
            if refusal.err_code != NAME_IN_USE:
                raise

    async def _api(self, action: str, request: dict[str, Any] | None) -> dict[str, Any]:
        body = orjson.dumps(request) if request else b""
        return await self._request(f"{self._link.api_prefix}STREAM.{action}.{_STREAM}", body)

    async def _request(self, subject: str, body: bytes, headers: dict[str, str] | None = None) -> dict[str, Any]:
        client = self._link.client
        earlier_error = client.last_error
        asking = asyncio.create_task(client.request(subject, body, SECONDS_TO_ANSWER, headers=headers))
        try:
            # A forbidden request gets no answer. The server only complains, and does so before it answers a ping.
            await asyncio.wait([asking], timeout=0.1)
            if not asking.done():
                await self._link.flush()
                if client.last_error is not earlier_error and BUCKET in str(client.last_error):
                    raise PermanentError(f"this login may not publish to {subject}")
            answer: dict[str, Any] = orjson.loads((await asking).data)
        except nats.errors.Error as error:
            raise explain(error) from None
        finally:
            asking.cancel()
        if "error" in answer:
            raise Refused(answer["error"])
        return answer
