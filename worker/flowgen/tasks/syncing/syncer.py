"""Tasks that emit a remote's files when its revision changes, and record the revision only once they are acked.

A run marks its revision as begun before its first event, so that after a failure or a crash even a return to the
revision before is emitted. It is marked done as a staged effect of the trigger's message.
"""

import asyncio
import hashlib
import tempfile
from abc import abstractmethod
from collections.abc import AsyncIterator
from typing import IO, Any

from flowgen.api import Config, Outcome, Processor, TaskContext
from flowgen.errors import PermanentError
from flowgen.events import json_codec
from flowgen.events.event import Event
from flowgen.events.payloads import Bytes, Json
from flowgen.store.interface import Entry
from flowgen.tasks.syncing.snapshots import File, Snapshot

FORMAT_VERSION = 1


class NotPublished(PermanentError):
    """The server answers, but has no such branch or tag. It may have one by the next run."""


class _Run:
    """One emission of a revision, as an effect of its trigger's message."""

    def __init__(self, ledger: "_Ledger", revision: str, outcome: Outcome) -> None:
        self.task = ledger.task
        self.revision = revision
        self.outcome = outcome
        self.whole = False  # a handler may settle a failure that came halfway through the files
        self._ledger = ledger

    async def commit(self) -> None:
        await self._ledger.finish(self)

    def discard(self) -> None:
        self.whole = False
        self._ledger.open.discard(self)


class _Ledger:
    """What one task has synced, and its runs that are not yet acked. Parallel instances share it."""

    def __init__(self, context: TaskContext, source: str) -> None:
        self.task = context.name
        self.open: set[_Run] = set()
        self.turn = asyncio.Lock()
        self._context = context
        self._key = f"{context.name}.synced"
        self._source = hashlib.sha256(source.encode()).hexdigest()
        self._latest: _Run | None = None
        self._writing = asyncio.Lock()

    async def covers(self, revision: str, event: Event) -> bool:
        """Whether the revision is delivered, or on its way. If on its way, `event` shares the fate of that run."""
        if self.open and (latest := self._latest):
            if latest.revision != revision or not latest.whole or latest.outcome.failed:
                return False
            self._context.depend_on(event, latest.outcome)
            return True
        return self._parsed(await self._context.flow.state.cursors.get(self._key)) == self._record(revision, True)

    async def begin(self, revision: str, event: Event) -> _Run:
        async with self._writing:
            await self._context.flow.state.cursors.put(self._key, json_codec.dumps(self._record(revision, False)))
            run = self._latest = _Run(self, revision, self._context.outcome_of(event))
            self.open.add(run)
        self._context.stage(event, run)
        return run

    async def finish(self, run: _Run) -> None:
        async with self._writing:
            try:
                # Of runs that overlap, the last to end has the say, since its files may have landed last.
                if run.whole and self.open == {run}:
                    await self._mark_done(run.revision)
            finally:
                self.open.discard(run)

    async def _mark_done(self, revision: str) -> None:
        store = self._context.flow.state.cursors
        while entry := await store.get(self._key):
            stored = self._parsed(entry)
            # If another revision has begun since, this run may have overwritten its files, so that one is not done.
            wanted = {**stored, "done": {**stored, "done": True} == self._record(revision, True)}
            if wanted == stored or await store.compare_and_set(self._key, json_codec.dumps(wanted), entry.revision):
                return

    def _record(self, revision: str, done: bool) -> dict[str, Any]:
        return {"version": FORMAT_VERSION, "source": self._source, "revision": revision, "done": done}

    def _parsed(self, entry: Entry | None) -> dict[str, Any]:
        if entry is None:
            return {}
        record = json_codec.loads(entry.value)
        if not isinstance(record, dict) or record.get("version") != FORMAT_VERSION:
            raise PermanentError(f"the cursor '{self._key}' is in a format that this version of Flowgen cannot read")
        return record


class Syncer(Processor[Config]):
    def __init__(
        self, config: Config, context: TaskContext, source: str, force: bool, max_file_size: int, max_total_size: int
    ) -> None:
        """`source` says what is synced. When it changes, the recorded revision no longer counts."""
        super().__init__(config, context)
        self._force = force
        self._limits = (max_file_size, max_total_size)
        self._ledger = context.flow.per_flow.get(_Ledger, lambda: _Ledger(context, source), key=self.name)

    @abstractmethod
    async def revision(self) -> str:
        """Asks the remote for its present revision, cheaply."""

    @abstractmethod
    async def fetch(self, revision: str, snapshot: Snapshot) -> None:
        """Fills the snapshot with exactly that revision's files."""

    def scratch_file(self) -> IO[bytes]:
        return tempfile.TemporaryFile()

    async def start(self) -> None:
        try:
            await self.revision()
        except NotPublished as error:
            self.log.warning("There is nothing to sync yet", error=str(error))

    async def process(self, event: Event) -> AsyncIterator[Event]:
        async with self._ledger.turn:
            revision = await self.revision()
            if not self._force and await self._ledger.covers(revision, event):
                return
            with self.scratch_file() as spool:
                snapshot = Snapshot(spool, *self._limits)
                await self.fetch(revision, snapshot)
                run = await self._ledger.begin(revision, event)
                if snapshot.files:
                    self.log.info("Syncing", revision=revision, files=len(snapshot.files))
                else:
                    self.log.warning("The revision has no files to emit", revision=revision)
                meta = {**event.meta, "file_count": len(snapshot.files)}
                for file in snapshot.files:
                    yield self._event_of(event, file, snapshot.read(file.content), meta)
                run.whole = True

    def _event_of(self, trigger: Event, file: File, content: bytes, meta: dict[str, Any]) -> Event:
        try:
            text = content.decode()
        except UnicodeDecodeError:
            return self.output(trigger, Bytes(content), meta={**meta, "path": file.path, **file.facts})
        return self.output(trigger, Json({"path": file.path, "content": text, **file.facts}), meta=meta)
