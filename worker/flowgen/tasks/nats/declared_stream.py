"""Creates and updates the stream that a task declares, as far as its owner allows."""

import asyncio
import contextlib
import random
from time import monotonic

from flowgen.api import TaskContext
from flowgen.clients.nats import NOT_A_CLUSTER
from flowgen.errors import FlowgenError, PermanentError, TransientError, describe
from flowgen.tasks.nats import stream_settings
from flowgen.tasks.nats.config import Stream
from flowgen.tasks.nats.link import Link, Refused
from flowgen.tasks.nats.owners import BUCKET, NAME_IN_USE, OwnerRecord, Ownership
from flowgen.tasks.nats.stream_settings import Settings
from flowgen.tasks.nats.streams import STREAM_NOT_FOUND

_TOO_MANY_STREAMS = 10027
_SECONDS_TO_SETTLE = 0.1
_SECONDS_TO_INSIST = 3.0
_BUCKET_PREFIXES = ("KV_", "OBJ_")


class DeclaredStream:
    """The stream of a task that has `create_or_update`."""

    def __init__(self, link: Link, context: TaskContext, stream: Stream, domain: str | None) -> None:
        self.name = stream.name
        self._link = link
        self._context = context
        self._log = context.log
        self._identity = context.flow.identity
        self._stream = stream
        self._record = OwnerRecord(link, stream.name, in_domain=bool(domain))
        self._trouble = ""  # why the record could not be used, the last time that it was tried
        self._has_applied = False

    async def apply(self, subject: str | None) -> None:
        """`subject` is what a new stream holds if the flow lists none."""
        stream = self._stream
        current = await self._current() or await self._create(subject)
        changes = stream_settings.changes_to(current, stream)
        if self._has_applied and not changes:
            self._warn(None)
            return
        may_adopt = stream_settings.limits_match(current, stream) and not stream.name.startswith(_BUCKET_PREFIXES)
        ownership = await self._claim(current, may_adopt)
        is_ours = ownership.owner == self._identity or (stream.take_over and bool(self._trouble))
        if is_ours:
            self._warn(None)
        else:
            changes = self._without_harm(changes, current, ownership.owner)
        if changes.get("num_replicas", 1) > current["num_replicas"]:
            await _check_for_a_cluster(self._link, current | changes)
        if changes:
            current = await self._update(current | changes, stream.subjects)
        if ownership.owner == self._identity and ownership.settings != current:
            with contextlib.suppress(FlowgenError):  # the next start tries again
                await self._record.write(self._identity, current, ownership.revision)
        self._has_applied = True

    async def create_if_missing(self, subject: str | None) -> bool:
        """It leaves an existing stream alone, whose settings may be a newer revision's."""
        if await self._current():
            return False
        await self._create(subject)
        return True

    async def _current(self) -> Settings | None:
        try:
            current: Settings = (await self._link.ask(f"STREAM.INFO.{self.name}"))["config"]
        except Refused as refusal:
            if refusal.err_code != STREAM_NOT_FOUND:
                raise
            return None
        return current

    async def _create(self, subject: str | None) -> Settings:
        name, subjects = self.name, self._stream.subjects or ([subject] if subject else [])
        if not subjects:
            raise PermanentError(f"to create the stream '{name}', set stream.subjects")
        own = stream_settings.stated(self._stream) | {"subjects": subjects}
        # The record comes first, so that of two flows that start at once, both create what the owner states.
        ownership = await self._claim(own, may_adopt=True)
        settings = own
        if ownership.owner not in (None, self._identity):
            held = ownership.settings.get("subjects") or []
            settings = ownership.settings | {"name": name, "subjects": stream_settings.with_subjects(held, subjects)}
        try:
            return await self._send_create(settings)
        except Refused as refusal:
            if refusal.err_code == NAME_IN_USE:
                await asyncio.sleep(_SECONDS_TO_SETTLE)  # the server may still be creating it for another flow
                if current := await self._current():
                    return await self._add_subjects(current, subjects)
            if (ownership.owner, ownership.settings) == (self._identity, own):
                with contextlib.suppress(FlowgenError):  # a flow that cannot create the stream must not hold its name
                    await self._record.delete(ownership.revision)
            raise TransientError(f"cannot create the stream '{name}': {refusal.description}") from None

    async def _send_create(self, settings: Settings) -> Settings:
        try:
            created: Settings = (await self._link.ask(f"STREAM.CREATE.{settings['name']}", settings))["config"]
        except Refused as refusal:
            if refusal.err_code != _TOO_MANY_STREAMS or not self._record.has_made_bucket:
                raise
            await self._record.delete_bucket()  # it has taken the last stream that the account may have
            return await self._send_create(settings)
        return created

    async def _add_subjects(self, current: Settings, subjects: list[str]) -> Settings:
        held = current.get("subjects") or []
        wanted = stream_settings.with_subjects(held, subjects)
        return current if wanted == held else await self._update(current | {"subjects": wanted}, subjects)

    async def _update(self, settings: Settings, subjects: list[str]) -> Settings:
        try:
            await self._link.ask(f"STREAM.UPDATE.{self.name}", settings)
        except Refused as refusal:
            raise TransientError(f"cannot update the stream '{self.name}': {refusal.description}") from None
        # An update replaces all settings, so that of a flow which starts at the same moment may undo this one.
        await asyncio.sleep(_SECONDS_TO_SETTLE * random.uniform(1, 2))
        return await self._add_subjects(await self._current() or settings, subjects)

    async def _claim(self, settings: Settings, may_adopt: bool) -> Ownership:
        """Who owns the stream afterwards. A flow runs on without the bucket, and then knows of no owner."""
        self._trouble, deadline = "", monotonic() + _SECONDS_TO_INSIST
        while True:
            try:
                if ownership := await self._try_to_claim(settings, may_adopt):
                    return ownership
            except FlowgenError as error:
                # A bucket that another flow is still creating does not answer yet.
                if isinstance(error, PermanentError | Refused) or monotonic() > deadline:
                    self._trouble = describe(error)
                    return Ownership(None, {}, 0)
                await asyncio.sleep(_SECONDS_TO_SETTLE)

    async def _try_to_claim(self, settings: Settings, may_adopt: bool) -> Ownership | None:
        found = await self._record.read()
        # Only at the start, or two flows that both say `take_over` would trade it at each reconnect.
        takes_over = self._stream.take_over and not self._has_applied
        if found.owner == self._identity or not (takes_over or (may_adopt and found.owner is None)):
            return found
        if not (revision := await self._record.write(self._identity, settings, found.revision)):
            return None
        if found.owner:
            self._log.warning("Took the stream over", stream=self.name, earlier_owner=found.owner)
        return Ownership(self._identity, settings, revision)

    def _without_harm(self, changes: Settings, current: Settings, owner: str | None) -> Settings:
        harmful = {
            key: value for key, value in changes.items() if stream_settings.is_for_the_owner(key, value, current)
        }
        name = self.name
        if self._trouble:
            warning = f"Cannot use the bucket {BUCKET} for the owner of the stream '{name}': {self._trouble}."
        elif owner:
            warning = f"The stream '{name}' belongs to the flow '{owner}'."
        else:
            warning = f"The stream '{name}' has no recorded owner, and this flow cannot adopt it as it is."
        if harmful:
            warning += (
                " These settings could make it lose messages, so they are left out: "
                f"{', '.join(stream_settings.field_names(harmful, self._stream))}. "
                "If the stream is this flow's, set stream.take_over: true."
            )
        self._warn(warning if harmful or self._trouble else None)
        return {key: value for key, value in changes.items() if key not in harmful}

    def _warn(self, warning: str | None) -> None:
        """In the log, and in the Flow's status until None withdraws it."""
        shown, task = self._context.flow.warnings, self._context.name
        if warning is None:
            shown.pop(task, None)
        elif warning != shown.get(task):
            shown[task] = warning
            self._log.warning(warning)


async def _check_for_a_cluster(link: Link, settings: Settings) -> None:
    """A single server takes an update to several replicas, and keeps one. It objects only when asked to create them."""
    try:
        await link.ask(f"STREAM.CREATE.{settings['name']}", settings)
    except Refused as refusal:
        if refusal.err_code == NOT_A_CLUSTER:  # a cluster says that the name is in use
            raise TransientError(f"cannot update the stream '{settings['name']}': {refusal.description}") from None
