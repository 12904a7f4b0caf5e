"""The durable consumer at the server: its name, and keeping its settings as the flow says."""

import hashlib
import math
import re
from datetime import datetime
from time import monotonic
from typing import Any

from flowgen.api import TaskContext
from flowgen.errors import TransientError
from flowgen.tasks.nats.config import NatsSubscriberConfig
from flowgen.tasks.nats.link import Link, Refused
from flowgen.tasks.nats.starting import SECONDS_CREATION_MAY_SHIFT, Start
from flowgen.tasks.nats.streams import STREAM_NOT_FOUND, NoStream, nanoseconds, stream_of

_CONSUMER_NOT_FOUND = 10014
_WORK_QUEUE_NEEDS_ALL = 10101
_NOT_UPDATED = "ConsumerNotUpdated"
# Unless the flow sets max_ack_pending, it leaves room for this many workers' windows.
_WINDOWS_PENDING = 16


def default_name(identity: str, task: str) -> str:
    """Readable, and with a digest so that two flows never share a name. Changing this would orphan every consumer."""
    digest = hashlib.sha256(f"{identity}\0{task}".encode()).hexdigest()[:10]
    return f"{re.sub(r'[^A-Za-z0-9_-]+', '_', f'{identity}_{task}')[-80:]}_{digest}"


class Consumer:
    def __init__(self, config: NatsSubscriberConfig, context: TaskContext, link: Link) -> None:
        self.name = config.durable_name or default_name(context.flow.identity, config.name)
        self.stream = ""
        self.info: dict[str, Any] = {}  # as last seen
        self.seen_at = -math.inf
        self.has_new_subject = False
        self._config = config
        self._context = context
        self._link = link
        self._start = Start(config, context, link, self.name)
        self._declared = None
        if config.stream and config.stream.create_or_update:
            from flowgen.tasks.nats.declared_stream import DeclaredStream

            self._declared = DeclaredStream(link, context, config.stream, config.domain)
        self._has_pulled = False
        self._created_at = math.inf  # of the consumer that was last pulled from

    @property
    def settings(self) -> dict[str, Any]:
        settings: dict[str, Any] = self.info["config"]
        return settings

    async def check(self) -> None:
        """Looks at it again, and raises if its messages are no longer this task's."""
        await self._refresh()
        self._check_subject()

    def _check_subject(self) -> None:
        # Changing it back would make old and new replicas take turns, and each turn skips the other's messages.
        if (subject := self.settings.get("filter_subject", ">")) != self._config.subject:
            raise TransientError(
                f"the consumer '{self.name}' now reads '{subject}', not '{self._config.subject}'; "
                "unless this flow is being replaced, give each subscriber its own durable_name"
            )

    async def _refresh(self) -> None:
        self.info = await self._link.ask(f"CONSUMER.INFO.{self.stream}.{self.name}")
        self.seen_at = monotonic()

    async def apply(self, window: int | None = None) -> bool:
        """Creates or updates it. With a `window`, pulling begins, and it returns whether this is another consumer."""
        if self._declared is not None:
            await self._declared.apply(self._config.subject)
        try:
            is_missing = not await self._find()
        except NoStream:
            await self._start.note_missing_stream()
            raise
        if is_missing:
            self._created_at = math.inf
        is_just_created = is_missing and await self._create()
        await self._start.note_consumer(self.info, is_just_created)
        if self._has_pulled:
            self._check_subject()
        await self._update(window)
        if not window:
            return False
        before, self._created_at = self._created_at, datetime.fromisoformat(self.info["created"]).timestamp()
        self._has_pulled = True
        return abs(self._created_at - before) > SECONDS_CREATION_MAY_SHIFT  # another replica may have created it

    def _wanted(self) -> dict[str, Any]:
        config = self._config
        wanted = {
            "filter_subject": config.subject,
            "ack_wait": nanoseconds(config.ack_wait or config.ack_timeout or 30),
            # The server would count crashes and other messages' failures too, so the subscriber does the counting.
            "max_deliver": -1,
            "max_ack_pending": 1 if config.ordered else config.max_ack_pending,
            "max_waiting": config.max_waiting,
        }
        return {name: value for name, value in wanted.items() if value}

    async def _find(self) -> bool:
        config = self._config
        self.stream = config.stream.name if config.stream else await stream_of(self._link, config.subject)
        try:
            await self._refresh()
        except Refused as refusal:
            if refusal.err_code == STREAM_NOT_FOUND:
                message = f"there is no stream '{self.stream}'; create it, or set stream.create_or_update"
                raise NoStream(message) from None
            if refusal.err_code != _CONSUMER_NOT_FOUND:
                raise
            return False
        return True

    async def _create(self) -> bool:
        """Returns False if another replica has created it meanwhile, with another start."""
        start = await self._start.settings(self.stream)
        try:
            await self._put({"durable_name": self.name, "ack_policy": "explicit"} | start | self._wanted())
        except Refused as refusal:
            if await self._find():
                return False
            reason = refusal.description
            if refusal.err_code == _WORK_QUEUE_NEEDS_ALL:
                reason = f"the work-queue stream '{self.stream}' can only be read from the beginning; remove start_at"
            raise TransientError(f"cannot create the consumer '{self.name}': {reason}") from None
        start_at = self._config.start_at
        where = " at the start of the stream" if start_at == "beginning" else ""
        self._context.log.info(f"Created a consumer{where}", stream=self.stream, consumer=self.name, start_at=start_at)
        return True

    async def _update(self, window: int | None) -> None:
        if self.settings.get("deliver_subject") or self.settings["ack_policy"] != "explicit":
            raise TransientError(
                f"the consumer '{self.name}' is not a pull consumer with explicit acks; choose another durable_name"
            )
        # The server's own schedule would replace the ack wait.
        wanted = {"backoff": None} | self._wanted()
        if not window:  # a revision that never gets to run must not take the subject from the one that does
            del wanted["filter_subject"]
        # One at a time, so that a setting that is fixed does not hold back the others.
        for name, value in wanted.items():
            try:
                if self.settings.get(name) != value:
                    await self._put(self.settings | {name: value})
                    self.has_new_subject |= name == "filter_subject"
                    self._context.log.info("Updated the consumer", consumer=self.name, setting=name)
                self._context.recover(_NOT_UPDATED, name)
            except Refused as refusal:
                message = (
                    f"cannot change {name} of the consumer '{self.name}' from {self.settings.get(name)} to {value} "
                    f"({refusal.description}); delete the consumer, or choose another durable_name"
                )
                if name in ("filter_subject", "max_deliver"):  # it would get the wrong messages, or lose some
                    raise TransientError(message) from None
                self._context.report(_NOT_UPDATED, message, name)
        if (
            window
            and "max_ack_pending" not in wanted
            and 0 < self.settings["max_ack_pending"] < window * _WINDOWS_PENDING
        ):
            try:
                await self._put(self.settings | {"max_ack_pending": window * _WINDOWS_PENDING})
            except Refused as refusal:
                self._context.log.info("The consumer keeps its max_ack_pending", reason=refusal.description)

    async def _put(self, settings: dict[str, Any]) -> None:
        request = {"stream_name": self.stream, "config": settings}
        self.info = await self._link.ask(f"CONSUMER.DURABLE.CREATE.{self.stream}.{self.name}", request)
        self.seen_at = monotonic()
