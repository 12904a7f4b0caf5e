"""object_store_inbox: each file is one message, whose batches are read as fast as the flow takes them."""

import asyncio
import contextlib
from collections import deque
from collections.abc import AsyncGenerator, Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from logging import WARNING
from time import monotonic
from typing import Any, TypeVar

from flowgen.api import FOLDED, Inlet, Queue, Source, TaskContext
from flowgen.errors import FlowgenError, PermanentError, TransientError, describe
from flowgen.events.event import Event, Failure
from flowgen.events.payloads import Arrow, Json, Payload
from flowgen.tasks.object_store import hive_folders
from flowgen.tasks.object_store.bytes_read import BytesRead
from flowgen.tasks.object_store.config import INBOX_TIMESTAMP, ObjectStoreInboxConfig
from flowgen.tasks.object_store.faults import Unreadable
from flowgen.tasks.object_store.file_reader import FileReader
from flowgen.tasks.object_store.inbox_folder import InboxFolder
from flowgen.tasks.object_store.inbox_ledger import Full, Ledger, Mark
from flowgen.tasks.object_store.locations import printable, stem_of
from flowgen.tasks.object_store.stores.interface import Entry
from flowgen.tasks.object_store.task import stores_for

Answer = TypeVar("Answer")

_FILES_AT_ONCE = 4
_TIDIED_AT_ONCE = 8
_LOCAL_MIN_AGE = 5.0
_REST_PER_SECOND_OF_LISTING = 20
_SECONDS_BETWEEN_SAVES = 0.5
# About what a file holds in memory while it is read, however large it is.
_MOST_COUNTED_BYTES = 8 * 2**20
# A file that is one event of at most this size is put into its dead letter whole.
_SMALL_BYTES = 64 * 1024
_MOST_SMALL_FILES_KEPT = 1000
_FULL, _LEFT, _UNTIDY = "StateFull", "FilesLeftUnread", "CannotMoveFile"


@dataclass(slots=True, eq=False)
class _Reading:
    """What one delivery of a file has found."""

    rows: int = 0
    error: str | None = None  # why it cannot be parsed
    has_changed: bool = False


@dataclass(slots=True, eq=False)
class _File:
    """A version of a file, from its first delivery until it is remembered or has left the folder."""

    version: str
    entry: Entry
    deliveries: int = 0
    reading: _Reading | None = None  # None for a delivery that went to the dead_letter chain
    content: Payload | None = None  # of a small file
    timer: asyncio.TimerHandle | None = None

    def batch_id(self, number: int) -> str:
        return f"{stem_of(self.entry.location)}-{self.version}-{number:06}"


class ObjectStoreInbox(Source[ObjectStoreInboxConfig]):
    tells_connection = True

    def __init__(self, config: ObjectStoreInboxConfig, context: TaskContext) -> None:
        super().__init__(config, context)
        self._threads = ThreadPoolExecutor(_FILES_AT_ONCE + _TIDIED_AT_ONCE + 1, "inbox")
        self._has_started = False
        self._ledger = Ledger(context)
        self._new: deque[_File] = deque()
        self._taken: dict[str, _File] = {}
        self._being_read: set[_File] = set()  # from a delivery until its last batch has been taken
        self._failed: set[_File] = set()  # they wait for their next delivery
        self._due: deque[_File] = deque()
        self._ended: set[str] = set()  # since the last listing began, which may still show them
        self._young: dict[str, float] = {}  # when each was first seen
        self._errors: dict[str, str] = {}  # of the unreadable files that stay
        self._tidying: set[asyncio.Task[None]] = set()
        self._tidy_slots = asyncio.Semaphore(_TIDIED_AT_ONCE)
        self._untidy: list[_File] = []
        self._wake = asyncio.Event()
        self._is_listed = False
        self._submitted = 0

    async def start(self) -> None:
        config = self.config
        stores = stores_for(config.credentials_path, config.client_options, self.context)
        self._schema = await self.context.text_of(config.row_schema) if config.row_schema else None
        self._reader = FileReader(config, self._schema, stores, self.context)
        self._folder = InboxFolder(config, stores)
        await self._blocking(self._folder.reach)
        self._has_started = True

    async def run(self, inlet: Inlet) -> None:
        inlet.unfold_with(self._deliver, _FILES_AT_ONCE)
        inlet.when_room_opens(self._wake.set)
        queue = inlet.open_queue(self, name_of=lambda key: f"the file {key[0]}")
        await self._ledger.open(inlet)
        jobs = [asyncio.create_task(job) for job in (self._watch(), self._feed(inlet, queue), self._keep_saved())]
        try:
            await asyncio.gather(*jobs)
        finally:
            for job in jobs:
                job.cancel()
            self._is_listed = False
            self._new.clear()

    async def finish(self) -> None:
        # Another leader may deliver these before this one runs again.
        for file in (*self._failed, *self._untidy):
            if file.timer:
                file.timer.cancel()
            del self._taken[file.version]
        for files in (self._failed, self._due, self._untidy):
            files.clear()
        self._ledger.save()
        await asyncio.gather(*self._tidying)
        for reason in (_FULL, _LEFT, _UNTIDY):
            self.context.flow.problems.pop((self.name, reason), None)

    async def close(self) -> None:
        for task in self._tidying:
            task.cancel()
        self._threads.shutdown(wait=False, cancel_futures=True)

    def backlog(self) -> int | None:
        return len(self._new) + len(self._taken) if self._is_listed else None

    def ack(self, key: tuple[str, str]) -> None:
        file, config = self._taken[key[1]], self.config
        self._close(file)
        file.content = None
        if (reading := file.reading) is None:
            self._end(file, Mark.GIVEN_UP)
        elif reading.has_changed:
            self._end(file, None)
        elif reading.error is not None:
            self._count_unreadable(file, reading.error, reading.rows)
            self._tidy_soon(file) if config.quarantine else self._end(file, Mark.UNREADABLE)
        else:
            self._end(file, Mark.READ) if config.on_success == "keep" else self._tidy_soon(file)

    def retry(self, key: tuple[str, str], delay: float) -> None:
        self._close(file := self._taken[key[1]])
        if len(self._failed) >= _MOST_SMALL_FILES_KEPT:
            file.content = None
        self._failed.add(file)
        file.timer = asyncio.get_running_loop().call_later(delay, self._fall_due, file)

    def drop(self, key: tuple[str, str]) -> None:
        self._close(file := self._taken[key[1]])
        self._end(file, Mark.GIVEN_UP)

    async def unfold(self, letter: Event) -> AsyncGenerator[Event, None]:
        """Replays a dead letter: reads the file that it names, and leaves it where it is."""
        if letter.meta.get(FOLDED) is not True:
            yield letter
            return
        if not self._has_started:
            await self.start()
        named = letter.data if isinstance(letter.data, dict) else {}
        entry = await self._blocking(self._folder.named, str(named.get("url")))
        if entry is None or entry.version() != named.get("version"):
            raise PermanentError(f"{named.get('url')} is gone, or has changed since it failed")
        async for event in self._batches(letter, _File(entry.version(), entry)):
            yield event

    async def _watch(self) -> None:
        config, was_early = self.config, False
        min_age = config.min_age
        if min_age is None:  # a bucket shows an object only once it is whole
            min_age = _LOCAL_MIN_AGE if self._folder.glob.system == "file" else 0.0
        while True:
            self._ended.clear()
            began = monotonic()
            try:
                listed = await self._blocking(self._folder.files, len(self._ledger))
            except PermanentError as error:  # such as a bucket that is gone, which a restart would not cure
                raise TransientError(str(error)) from None
            self._sort_out(listed, min_age)
            self.connected()
            self._is_listed = True
            self._wake.set()
            rest_until = monotonic() + _REST_PER_SECOND_OF_LISTING * (monotonic() - began)
            # One look may come early, so that a file does not wait a long interval more just to come of age.
            was_early = bool(self._young) and not was_early
            await asyncio.sleep(min(min_age, config.interval) if was_early else config.interval)
            # While files wait their turn, listing a large folder again and again would only slow their reading.
            while self._new and monotonic() < rest_until:
                await asyncio.sleep(config.interval)

    def _sort_out(self, listed: dict[str, Entry], min_age: float) -> None:
        config, now = self.config, monotonic()
        self._ledger.keep_only(listed.keys() | self._ended if self._ended else listed)
        self._errors = {version: error for version, error in self._errors.items() if version in listed}
        untidy, self._untidy = self._untidy, []
        for file in untidy:
            self._tidy_soon(file)
        if not untidy and not self._tidying:
            self.context.recover(_UNTIDY)
        ready = {file.version for file in self._new}
        first_seen, self._young, self._new = self._young, {}, deque()
        left = []
        for version, entry in listed.items():
            mark = self._ledger.mark_of(version)
            if mark is not None and mark != Mark.READ:
                left.append(version)
            elif (mark and config.on_success == "keep") or version in self._taken or version in self._ended:
                continue
            elif mark:  # it was read while `on_success` was `keep`
                self._taken[version] = file = _File(version, entry)
                self._tidy_soon(file)
            # Its own time proves nothing: a copy may be given an old one, and clocks differ.
            elif version in ready or now - first_seen.get(version, now) >= min_age:
                self._new.append(_File(version, entry))
            else:
                self._young[version] = first_seen.get(version, now)
        if left:
            example = self._errors.get(left[-1]) or printable(str(listed[left[-1]].location))
            self.context.report(_LEFT, f"{len(left)} failed file(s) stay unread until they change, such as: {example}")
        else:
            self.context.recover(_LEFT)

    async def _keep_saved(self) -> None:
        while True:
            await asyncio.sleep(_SECONDS_BETWEEN_SAVES)
            self._ledger.save()

    async def _feed(self, inlet: Inlet, queue: Queue[tuple[str, str]]) -> None:
        while True:
            await inlet.wait_for_room()
            self._wake.clear()
            # A file that waited behind others would use up its `ack_timeout` there, and time out half read.
            if self.config.ack_timeout is not None and len(self._being_read) >= _FILES_AT_ONCE:
                await self._wake.wait()
            elif self._due:
                self._failed.remove(file := self._due.popleft())
                self._submit(file, inlet, queue)
            elif not self._new or (inlet.window == 1 and self._failed):
                await self._wake.wait()
            elif not await self._can_remember(inlet):
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(self.config.interval):
                        await self._wake.wait()
            elif self._new:
                file = self._new.popleft()
                self._taken[file.version] = file
                self._submit(file, inlet, queue)

    async def _can_remember(self, inlet: Inlet) -> bool:
        if self.config.on_success != "keep":
            return True
        try:
            await self._ledger.make_room(len(self._taken))
        except Full as error:
            self.is_starved = True
            self.context.report(
                _FULL,
                "The state store has no room to remember more files, so none is read. Keep the state in NATS with "
                f"`cache.type: nats`, or set `on_success: {{move_to: URL}}`. The store said: {error}",
            )
        else:
            self.is_starved = False
            self.context.recover(_FULL)
        inlet.set_paused(self.is_starved)
        return not self.is_starved

    def _submit(self, file: _File, inlet: Inlet, queue: Queue[tuple[str, str]]) -> None:
        entry, url = file.entry, printable(str(file.entry.location))
        file.reading, file.deliveries = None, file.deliveries + 1
        self._submitted += 1
        self._being_read.add(file)
        timestamp = round(entry.modified.timestamp() * 1_000_000)
        meta: dict[str, Any] = {"file": printable(entry.location.key), INBOX_TIMESTAMP: timestamp}
        if (payload := file.content) is None:
            payload, meta[FOLDED] = Json({"url": url, "version": file.version, "size": entry.size}), True
        queue.submit(
            (url, file.version),
            payload,
            id=file.batch_id(1),
            meta=meta,
            timestamp=timestamp,
            size=min(entry.size, _MOST_COUNTED_BYTES),
            # An earlier worker may have crashed on one of the first files.
            deliveries=None if self._submitted <= inlet.window and file.deliveries == 1 else file.deliveries,
        )

    def _close(self, file: _File) -> None:
        self._being_read.discard(file)
        self._wake.set()

    def _fall_due(self, file: _File) -> None:
        self._due.append(file)
        self._wake.set()

    async def _deliver(self, message: Event) -> AsyncGenerator[Event, None]:
        """A file that cannot be parsed ends well, so that it is set aside only once its earlier rows have arrived."""
        key = self.context.idempotency_key(message)
        if key is None or key.place is None:  # it has timed out, and comes again
            raise TransientError("the file was not opened within ack_timeout")
        file = self._taken[key.place[1]]
        reading = file.reading = _Reading()
        if message.meta.get(FOLDED) is not True:
            reading.rows = _rows_in(message.payload)
            yield message
            self._close(file)
            return
        first, count = None, 0
        try:
            async for event in self._batches(message, file):
                count += 1
                first = event.payload if count == 1 and event.payload.size() <= _SMALL_BYTES else None
                reading.rows += _rows_in(event.payload)
                yield event
        except FlowgenError as error:
            if await self._blocking(self._folder.is_unchanged, file.entry):
                if not isinstance(error, Unreadable):
                    raise
                reading.error = printable(str(error))
            else:
                reading.has_changed = True
                text = "The file changed or left while it was read; any new version will be read from its start"
                self.context.log_failure(text, printable(str(error)), WARNING, rows_emitted=reading.rows)
        else:
            file.content = first
        if file.reading is reading:  # or else it has timed out, and is in its next delivery
            self._close(file)

    async def _batches(self, message: Event, file: _File) -> AsyncGenerator[Event, None]:
        entry, number = file.entry, 0
        meta = {key: value for key, value in message.meta.items() if key != FOLDED}
        columns = hive_folders.Columns([entry.location], self._schema) if self.config.hive_partitioning else None
        payloads = self._reader.payloads(entry, columns, bytes_read := BytesRead())
        with self.context.stats.measuring(entry.size, "byte", bytes_read):
            while (payload := await self._blocking(next, payloads, None)) is not None:
                number += 1
                event = self.output(message, payload, id=file.batch_id(number), meta=meta)
                event.timestamp = message.timestamp
                yield event
        if entry.location.system == "file" and not await self._blocking(self._folder.is_unchanged, entry):
            raise TransientError(f"{entry.location} changed while it was read")

    def _count_unreadable(self, file: _File, error: str, rows: int) -> None:
        """Like a dead letter, it is set aside and not delivered."""
        stats, quarantine = self.context.stats, self.config.quarantine
        stats.dead_lettered += 1
        stats.acked_undelivered += 1
        stats.last_error, stats.last_loss = error, Failure(self.name, error, permanent=True)
        outcome = "goes to quarantine" if quarantine else "stays, and is not read again until it changes"
        url = printable(str(file.entry.location))
        self.log.error(f"A file cannot be parsed, and {outcome}", file=url, error=error, rows_emitted=rows)
        if not quarantine:
            self._errors[file.version] = error

    def _tidy_soon(self, file: _File) -> None:
        task = asyncio.create_task(self._tidy(file))
        self._tidying.add(task)
        task.add_done_callback(self._tidying.discard)

    async def _tidy(self, file: _File) -> None:
        """A file that cannot be moved is not read again. The move is tried at each look."""
        reading = file.reading
        try:
            async with self._tidy_slots:
                if reading and reading.error is not None:
                    await self._blocking(self._folder.quarantine, file.entry, reading.error, reading.rows)
                else:
                    await self._blocking(self._folder.clear_away, file.entry)
        except Exception as error:
            self._untidy.append(file)
            self.context.report(_UNTIDY, f"Cannot move or delete a finished file: {printable(describe(error))}")
        else:
            self._end(file, None)

    def _end(self, file: _File, mark: Mark | None) -> None:
        del self._taken[file.version]
        self._ended.add(file.version)
        if mark is not None:
            self._ledger.note(file.version, mark)

    async def _blocking(self, work: Callable[..., Answer], *arguments: Any) -> Answer:
        return await asyncio.get_running_loop().run_in_executor(self._threads, work, *arguments)


def _rows_in(payload: Payload) -> int:
    if isinstance(payload, Arrow):
        return int(payload.batch.num_rows)
    return len(values) if isinstance(payload, Json) and isinstance(values := payload.view(), list) else 1
