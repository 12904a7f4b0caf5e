"""`start_at`: where a consumer begins when it is created, or created again."""

import time
from datetime import UTC, datetime
from typing import Any

import orjson

from flowgen.api import TaskContext
from flowgen.errors import PermanentError, TransientError
from flowgen.tasks.nats.config import NatsSubscriberConfig
from flowgen.tasks.nats.link import Link, Refused

_NO_MESSAGE_FOUND = 10037
# The server does not keep what the flow asked for, so the consumer's description does.
_LABEL = "Flowgen start_at: "
# After a restart the server gives the time at which it stored the consumer, which is a moment later.
SECONDS_CREATION_MAY_SHIFT = 1.0
_SECONDS_CLOCKS_MAY_DIFFER = 60.0


class Start:
    """What `new` meant the first time is noted in the flow's store, so that a lost consumer skips nothing."""

    def __init__(self, config: NatsSubscriberConfig, context: TaskContext, link: Link, consumer: str) -> None:
        self._start_at = config.start_at
        self._is_stated = "start_at" in config.model_fields_set
        self._context = context
        self._link = link
        self._consumer = consumer
        self._key = f".start.{consumer}"  # no task's name starts with a dot, so no cursor has such a key
        self._since: float | None = None

    async def settings(self, stream: str) -> dict[str, Any]:
        """Those that put a new consumer in its place."""
        if self._start_at == "beginning":
            return {"deliver_policy": "all"}
        label = {"description": _LABEL + self._start_at}
        if self._start_at != "new":
            since = _seconds(self._start_at)
            if since > time.time():  # the server would deliver the messages before that time too
                raise TransientError(f"start_at is {self._start_at}, which is in the future; reading starts then")
        elif (noted := await self._noted()) is None:
            return label | {"deliver_policy": "new"}
        else:
            since = noted
            self._context.log.warning(
                "The consumer is missing. To skip nothing, it starts where this flow first started, not at the end",
                consumer=self._consumer,
                since=datetime.fromtimestamp(since, UTC).isoformat(),
            )
        # Not `by_start_time`, since a 2.9 server refuses every later update of such a consumer.
        sequence = await self._first_sequence(stream, since)
        if sequence == 1:
            return label | {"deliver_policy": "all"}
        return label | {"deliver_policy": "by_start_sequence", "opt_start_seq": sequence}

    async def note_missing_stream(self) -> None:
        """Whatever the stream holds once it exists is new, though the consumer comes later."""
        if self._start_at == "new":
            await self._note(time.time() - _SECONDS_CLOCKS_MAY_DIFFER)

    async def note_consumer(self, info: dict[str, Any], is_just_created: bool) -> None:
        settings = info["config"]
        if self._start_at == "new":
            created = _seconds(info["created"]) - (0 if is_just_created else SECONDS_CREATION_MAY_SHIFT)
            await self._note(created if settings["deliver_policy"] == "new" else 0.0)
        is_labelled = settings.get("description", "").startswith(_LABEL)
        began = settings["description"].removeprefix(_LABEL) if is_labelled else _start_of(settings)
        warnings, name = self._context.flow.warnings, f"{self._context.name}.start_at"
        if began == self._start_at or not (self._is_stated or is_labelled):
            warnings.pop(name, None)
        elif name not in warnings:
            warnings[name] = (
                f"The consumer '{self._consumer}' was created to start at '{began}' and keeps its position, so "
                f"start_at '{self._start_at}' has no effect. To start again from there, choose another durable_name."
            )
            self._context.log.warning(warnings[name])

    async def _noted(self) -> float | None:
        if self._since is None and (entry := await self._context.flow.state.cursors.get(self._key)):
            try:
                note = orjson.loads(entry.value)
                self._since = {1: float(note["since"])}[note["version"]]
            except (ValueError, KeyError, TypeError):
                raise PermanentError(f"the cursor '{self._key}' is damaged, or from a later release") from None
        return self._since

    async def _note(self, since: float) -> None:
        """The first note stays, whichever replica wrote it."""
        while await self._noted() is None:
            note = orjson.dumps({"version": 1, "since": since})
            await self._context.flow.state.cursors.compare_and_set(self._key, note, None)

    async def _first_sequence(self, stream: str, since: float) -> int:
        """A binary search for the sequence after the last message that was stored before `since`."""
        low: int = 1
        high: int = (await self._link.ask(f"STREAM.INFO.{stream}"))["state"]["last_seq"] + 1
        while low < high:
            middle = (low + high) // 2
            found = await self._message_from(stream, middle)
            if found and _seconds(found["time"]) < since:
                low = found["seq"] + 1
            else:
                high = middle
        return low

    async def _message_from(self, stream: str, sequence: int) -> dict[str, Any] | None:
        try:
            answer = await self._link.ask(f"STREAM.MSG.GET.{stream}", {"seq": sequence, "next_by_subj": ">"})
        except Refused as refusal:
            if refusal.err_code != _NO_MESSAGE_FOUND:
                raise
            return None
        message: dict[str, Any] = answer["message"]
        return message


def _seconds(text: str) -> float:
    return datetime.fromisoformat(text).timestamp()


def _start_of(settings: dict[str, Any]) -> str:
    """Of a consumer that was made by hand, or with `beginning`."""
    policy: str = settings["deliver_policy"]
    return "beginning" if policy == "all" else settings.get("opt_start_time", policy)
