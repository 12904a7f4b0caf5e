"""Where a subscription is, and who keeps that: the flow's store or Salesforce."""

import asyncio
import base64
import contextlib
import time
from abc import ABC, abstractmethod
from typing import Any, ClassVar

from flowgen.api import Cursor, TaskContext
from flowgen.errors import FlowgenError, PermanentError
from flowgen.events.payloads import Avro
from flowgen.tasks.salesforce.bus import Stream
from flowgen.tasks.salesforce.config import Topic

_CLOCK_LEEWAY_MS = 60_000
_SECONDS_BETWEEN_COMMITS = 1.0


class Position(ABC):
    method: ClassVar[str]

    async def begin(self) -> None:  # noqa: B027
        pass

    @abstractmethod
    def first_request(self, stream: Stream) -> dict[str, Any]: ...

    @abstractmethod
    async def is_new(self, replay_id: bytes, payload: Avro | None) -> bool:
        """Notes that reading has got this far. A keepalive has no payload."""

    @abstractmethod
    def acked(self, replay_id: bytes) -> None: ...

    def is_keepalive(self, response: Any) -> bool:
        """Whether a response with no events says that all up to its `latest_replay_id` has been sent."""
        return bool(response.latest_replay_id)

    def heard(self, response: Any) -> None:  # noqa: B027
        pass

    async def finish(self) -> None:  # noqa: B027
        pass


class OwnPosition(Position):
    """The cursor is `{topic, replay_id}`, or `{topic, since}` until the first ack.

    Nothing names the place before a topic's first event to arrive. So a restart without a replay id reads from the
    earliest event, and passes over those from before `since`.
    """

    method = "Subscribe"

    def __init__(self, topic: Topic, cursor: Cursor | None, context: TaskContext) -> None:
        self._topic = topic.name
        self._cursor = cursor
        self._log = context.log
        self._preset = topic.durable_consumer_options.replay_preset.upper()
        stored = (cursor and cursor.position) or {}
        if stored and stored["topic"] != topic.name:
            self._log.warning(f"The cursor is for {stored['topic']}, so it is not used")
            stored = {}
        self._read = base64.b64decode(stored.get("replay_id", ""))
        self._since: int | None = stored.get("since")
        self._catching_up = self._since is not None

    async def begin(self) -> None:
        if self._read or self._since is not None:
            return
        self._log.info(f"Found no cursor, so {self._topic} is read from its {self._preset.lower()} event")
        await self._keep_since(time.time_ns() // 10**6 - _CLOCK_LEEWAY_MS if self._preset == "LATEST" else 0)

    async def start_over(self, preset: str) -> None:
        self._read, self._since, self._preset, self._catching_up = b"", None, preset.upper(), False
        await self.begin()

    def first_request(self, stream: Stream) -> dict[str, Any]:
        if self._read:
            return {"topic_name": self._topic, "replay_preset": "CUSTOM", "replay_id": self._read}
        preset, self._preset = "EARLIEST" if self._catching_up else self._preset, "EARLIEST"
        self._catching_up = preset == "EARLIEST"
        return {"topic_name": self._topic, "replay_preset": preset}

    async def is_new(self, replay_id: bytes, payload: Avro | None) -> bool:
        is_new = True
        if payload and self._since and (made := _time_of(payload)) is not None and made < self._since:
            if self._catching_up:
                is_new = False
            else:
                await self._keep_since(made)
        self._catching_up &= not is_new
        self._read = replay_id
        return is_new

    def acked(self, replay_id: bytes) -> None:
        self._since = None
        if self._cursor:
            self._cursor.move({"topic": self._topic, "replay_id": base64.b64encode(replay_id).decode()})

    async def _keep_since(self, since: int) -> None:
        if self._cursor:
            self._cursor.move({"topic": self._topic, "since": since})
            await self._cursor.flush()
        self._since = since


def _time_of(payload: Avro) -> int | None:
    with contextlib.suppress(PermanentError, AttributeError):
        data = payload.view()
        made = data.get("ChangeEventHeader", {}).get("commitTimestamp") or data.get("CreatedDate")
        return made if type(made) is int else None
    return None


class ManagedPosition(Position):
    method = "ManagedSubscribe"

    def __init__(self, name: str, context: TaskContext) -> None:
        self._name = name
        self._context = context
        self._stream: Stream | None = None
        # A new stream starts at the last commit, and so brings events again that are already in the flow.
        self._past_commit: dict[bytes, None] = {}
        self._repeating = self._has_sent = False
        self._acked = self._committed = b""
        self._timer: asyncio.TimerHandle | None = None

    def first_request(self, stream: Stream) -> dict[str, Any]:
        self._stream, self._repeating = stream, True
        self.acked(self._acked)
        return {"developer_name": self._name}

    async def is_new(self, replay_id: bytes, payload: Avro | None) -> bool:
        if replay_id in self._past_commit:
            return False
        self._past_commit[replay_id], self._repeating = None, False
        return True

    def acked(self, replay_id: bytes) -> None:
        self._acked = replay_id
        if self._timer is None:
            wait = _SECONDS_BETWEEN_COMMITS if self._has_sent else 0.0
            self._timer = asyncio.get_running_loop().call_later(wait, self._commit)

    def is_keepalive(self, response: Any) -> bool:
        return super().is_keepalive(response) and not response.HasField("commit_response")

    def heard(self, response: Any) -> None:
        if not response.HasField("commit_response"):
            return
        answer = response.commit_response
        if answer.HasField("error"):
            self._context.report("CursorNotSaved", f"Salesforce refused a commit: {answer.error.msg}")
            self.acked(self._acked)
            return
        self._context.recover("CursorNotSaved")
        self._committed = answer.replay_id
        if answer.replay_id in self._past_commit and not self._repeating:
            ids = list(self._past_commit)
            self._past_commit = dict.fromkeys(ids[ids.index(answer.replay_id) :])

    async def finish(self) -> None:
        self._commit()
        try:
            while self._acked != self._committed:
                if self._stream is None or not self._stream.is_open:
                    raise FlowgenError("the subscription is closed")
                self.heard(await self._stream.receive())
        finally:
            self._stream = None

    def _commit(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
        if self._stream and self._acked != self._committed:
            self._has_sent = True
            request = {"commit_request_id": self._acked.hex(), "replay_id": self._acked}
            self._stream.send(commit_replay_id_request=request)
