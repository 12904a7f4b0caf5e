"""Emits the changes of a publication, and lets the server discard its WAL once they are acknowledged."""

import asyncio
import contextlib
import time
from collections.abc import Iterator

import psycopg

from flowgen.api import Cursor, Inlet, PermanentError, Source, TaskContext, TransientError
from flowgen.tasks.postgres import initial_copy, slots
from flowgen.tasks.postgres.cdc_config import PostgresCdcConfig
from flowgen.tasks.postgres.changes import COPYING, lsn_text
from flowgen.tasks.postgres.connecting import Connection, Connector, explain
from flowgen.tasks.postgres.pgoutput import ChangeStream
from flowgen.tasks.postgres.publication import ask, published_tables, server_mistake, table_mistakes
from flowgen.tasks.postgres.slot_progress import Progress, Stored
from flowgen.tasks.postgres.slots import Blocked

_SET_UP = "SetUpMistake"
_TABLE_MISTAKE = "TableMistake"
_TOO_NEW = "PublicationTooNew"
_AT_RISK = "SlotAtRisk"
_WAITING = "WaitingForTransactions"
_SECONDS_BETWEEN_SAVES = 1.0
_SECONDS_BETWEEN_LOOKS_WHILE_BLOCKED = 5.0
_SECONDS_TO_CREATE_A_SLOT = 5.0


class PostgresCdc(Source[PostgresCdcConfig]):
    """It has a connection for the stream, an ordinary one to watch the slot, and a third while it copies."""

    tells_connection = True

    def __init__(self, config: PostgresCdcConfig, context: TaskContext) -> None:
        super().__init__(config, context)
        self._progress: Progress | None = None
        self._replication: Connection | None = None
        self._stream: ChangeStream | None = None
        self._blocked_by = ""
        self._is_copying = False

    async def start(self) -> None:
        config = self.config
        self._connector = Connector(config, self.context)
        try:
            async with await self._connector.connect() as connection:
                mistake = await server_mistake(connection, config.publication)
                # Once there is a slot, one bad table must not stop the others while WAL piles up.
                if mistake is None and await slots.find(connection, config.slot) is None:
                    tables = await published_tables(connection, config.publication)
                    mistake = table_mistakes(tables or [], config.initial_copy)
                if mistake is not None:
                    raise PermanentError(mistake)
                await (await self._connect_for_replication(connection)).close()
        except psycopg.Error as error:
            raise explain(error) from None
        except Blocked as blocked:
            raise PermanentError(str(blocked)) from None

    async def run(self, inlet: Inlet) -> None:
        cursor = await inlet.cursors.open()
        if self._progress is not None and self._progress.cursor is not cursor:
            await self.close()
        try:
            while True:
                try:
                    await self._read(inlet, cursor)
                except Blocked as blocked:
                    self._report(blocked, cursor)
                    if blocked.reason == _TOO_NEW:  # it never passes, and each new look would hide it for a moment
                        await asyncio.Future()
                await asyncio.sleep(min(self.config.status_interval, _SECONDS_BETWEEN_LOOKS_WHILE_BLOCKED))
        except psycopg.Error as error:
            raise explain(error) from None
        except asyncio.CancelledError:
            if self._progress is not None:
                self._progress.watermark.stop()
            for reason in (self._blocked_by, _TABLE_MISTAKE, _AT_RISK):
                self.context.recover(reason)
            raise

    async def finish(self) -> None:
        try:
            if self._progress is not None:
                await self._progress.save()
            if self._stream is not None:
                with contextlib.suppress(psycopg.Error):  # the cursor has it, and the next reader will confirm it
                    self._stream.confirm()
        finally:
            await self.close()

    async def close(self) -> None:
        if self._progress is not None:
            self._progress.watermark.close()
            self._progress = None
        await self._disconnect()

    async def _disconnect(self) -> None:
        replication, self._replication, self._stream = self._replication, None, None
        if replication is not None:
            await replication.close()

    async def _connect_for_replication(self, connection: Connection) -> Connection:
        try:
            return await self._connector.connect(replication=True)
        except TransientError as error:
            # Hosted servers grant the right in ways of their own, so only a refusal shows that it is missing.
            if "walsender" not in str(error).lower().replace(" ", ""):
                raise
        [(role,)] = await ask(connection, "SELECT quote_ident(current_user)")
        raise Blocked(_SET_UP, f"The role {role} may not replicate. Run `ALTER ROLE {role} REPLICATION`.")

    async def _read(self, inlet: Inlet, cursor: Cursor) -> None:
        """Ends only by raising. After a cancellation the stream stays open, for `finish` to confirm the last acks."""
        config = self.config
        try:
            async with await self._connector.connect() as connection:
                if mistake := await server_mistake(connection, config.publication):
                    raise Blocked(_SET_UP, mistake)
                self._replication = replication = await self._connect_for_replication(connection)
                progress = await self._resume(inlet, cursor, connection, replication)
                [(timeout,)] = await ask(
                    replication, "SELECT setting FROM pg_settings WHERE name = 'wal_sender_timeout'"
                )
                stream = ChangeStream(replication, progress)
                await stream.begin(config.slot, config.publication)
                self._stream = stream
                self.connected()
                self.context.recover(self._blocked_by)
                try:
                    async with asyncio.TaskGroup() as jobs:
                        jobs.create_task(self._emit(stream, progress))
                        jobs.create_task(self._save(stream, progress))
                        jobs.create_task(self._keep_alive(stream, int(timeout) / 1000))
                        jobs.create_task(self._watch(connection, stream, progress))
                except ExceptionGroup as errors:
                    raise errors.exceptions[0] from None
        except Exception:
            await self._disconnect()
            raise
        finally:
            self.lag_bytes = None

    async def _resume(self, inlet: Inlet, cursor: Cursor, connection: Connection, replication: Connection) -> Progress:
        config = self.config
        [(system, *_)] = await ask(replication, "IDENTIFY_SYSTEM")
        slot = await slots.find_free(connection, config.slot)
        if self._progress is None:
            stored = None if cursor.position is None else Stored.load(cursor.position)
            if stored is None or stored.reset_generation < config.reset_generation:
                stored = await self._begin_anew(replication, system, slot, stored)
                cursor.move(stored.model_dump(mode="json"))
                slot = await slots.find(connection, config.slot)
            elif stored.slot != config.slot:
                trouble = f"The stored position is one of the slot {stored.slot}, but the task now reads {config.slot}."
                raise Blocked("CursorMismatch", trouble, needs_reset=True)
            if not config.initial_copy:
                stored.tables = None
            self._progress = Progress(inlet, cursor, stored)
        if self._progress.system != system:
            trouble = f"The stored position is one of the server {self._progress.system}, but this is {system}."
            raise Blocked("CursorMismatch", trouble, needs_reset=True)
        slots.check_resumable(slot, config.slot, self._progress.read.lsn)
        await self._progress.save()
        return self._progress

    async def _begin_anew(
        self, replication: Connection, system: str, slot: slots.Slot | None, discarded: Stored | None
    ) -> Stored:
        config = self.config
        # Rows of an earlier reading may have been deleted since, so their tables' copies begin with a truncate.
        emitted = [*((discarded and discarded.tables) or ())]
        if config.initial_copy and (slot is not None or discarded is not None):
            while (tables := await published_tables(replication, config.publication)) is None:
                await asyncio.sleep(1)
            emitted += [table.sql_name for table in tables]
        if slot is not None and discarded is not None and discarded.slot == config.slot:
            await slots.drop(replication, config.slot)
            slot = None
        if slot is None:
            with self._creating_a_slot():
                lsn = await slots.create(replication, config.slot)
        else:
            lsn = slot.confirmed
        why = f"Discarded the cursor for reset_generation {config.reset_generation}" if discarded else "Found no cursor"
        self.log.info(f"{why}, so the {'existing' if slot else 'new'} slot {config.slot} is read from {lsn_text(lsn)}")
        return Stored(
            system=system,
            slot=config.slot,
            reset_generation=config.reset_generation,
            lsn=lsn_text(lsn),
            stage=COPYING,
            number=-1,
            tables=dict.fromkeys(emitted) if config.initial_copy else None,
        )

    async def _emit(self, stream: ChangeStream, progress: Progress) -> None:
        try:
            while True:
                await stream.follow()
                stream.is_interrupted = not await self._copy(stream, progress)
        except psycopg.errors.UndefinedObject as error:
            # The server reads the publication as it was at the time of each change.
            trouble = f"The slot has changes from before the publication was created: {error.diag.message_primary}."
            raise Blocked(_TOO_NEW, trouble, needs_reset=True) from None

    async def _copy(self, stream: ChangeStream, progress: Progress) -> bool:
        """Returns false if it needs another snapshot at once."""
        snapshot = await self._connector.connect(replication=True)
        try:
            with self._creating_a_slot():
                lsn = await initial_copy.take_snapshot(snapshot)
            published = await published_tables(snapshot, self.config.publication, with_columns=True)
            if not (tables := progress.uncopied(published or [])):
                return True
            await stream.follow(until=lsn)
            self._is_copying = True
            self.log.info(f"Copying {len(tables)} table(s) as of {lsn_text(lsn)}")
            copied = await initial_copy.Copy(snapshot, lsn, progress, self.config.copy_batch_size).run(tables)
            if altered := [table.sql_name for table in tables if table not in copied]:
                self.log.info("Some tables were truncated or altered during the copy, so they follow", tables=altered)
            else:
                self.log.info("Finished the copy")
            return not altered
        finally:
            self._is_copying = False
            await snapshot.close()

    async def _save(self, stream: ChangeStream, progress: Progress) -> None:
        """WAL that holds no event is passed only once an interval, which spares the store."""
        interval, saved_at = self.config.status_interval, time.monotonic()
        while True:
            await asyncio.sleep(min(interval, _SECONDS_BETWEEN_SAVES))
            if progress.has_unsaved_events or time.monotonic() - saved_at >= interval:
                saved_at = time.monotonic()
                with contextlib.suppress(TransientError, OSError):  # the cursor reports it, and tries again
                    await progress.save()
                stream.confirm()

    async def _keep_alive(self, stream: ChangeStream, wal_sender_timeout: float) -> None:
        """It does not wait to be asked, since nothing is read while the window is full."""
        while True:
            stream.confirm(asks_for_reply=True)
            await asyncio.sleep(min(self.config.status_interval, wal_sender_timeout / 4 or self.config.status_interval))

    async def _watch(self, connection: Connection, stream: ChangeStream, progress: Progress) -> None:
        config, end_of_wal, received = self.config, 0, 0
        while True:
            try:
                async with asyncio.timeout(config.connection_timeout):
                    slot = await slots.find(connection, config.slot)
                    mistake = await server_mistake(connection, config.publication)
                    tables = await published_tables(connection, config.publication)
            except TimeoutError:
                raise TransientError(f"PostgreSQL has not answered for {config.connection_timeout:g}s") from None
            if mistake is not None:
                raise Blocked(_SET_UP, mistake)
            if slot is None or slot.wal_status == "lost":  # a stream whose window is full has not heard of it
                raise TransientError(f"PostgreSQL no longer serves the slot {config.slot}")
            self.lag_bytes = max(slot.end_of_wal - slot.confirmed, 0)
            self.is_starved = received == stream.received < end_of_wal and not self._is_copying
            end_of_wal, received = slot.end_of_wal, stream.received
            at_risk = f"The slot {config.slot} is past max_slot_wal_keep_size, and the next checkpoint removes its WAL."
            self._show(_AT_RISK, at_risk if slot.wal_status == "unreserved" else None)
            if tables is not None:
                self._show(_TABLE_MISTAKE, table_mistakes(tables, are_copied=progress.followed is not None))
                if progress.uncopied(tables) and not self._is_copying:
                    stream.interrupt()
            await asyncio.sleep(config.status_interval)

    @contextlib.contextmanager
    def _creating_a_slot(self) -> Iterator[None]:
        why = (
            "PostgreSQL creates a slot only once the open transactions have ended; see xact_start in pg_stat_activity."
        )
        timer = asyncio.get_running_loop().call_later(_SECONDS_TO_CREATE_A_SLOT, self._show, _WAITING, why)
        self.is_starved = True
        try:
            yield
        finally:
            timer.cancel()
            self.is_starved = False
            self.context.recover(_WAITING)

    def _show(self, reason: str, trouble: str | None) -> None:
        if trouble is None:
            self.context.recover(reason)
        else:
            self.context.report(reason, trouble)

    def _report(self, blocked: Blocked, cursor: Cursor) -> None:
        trouble = str(blocked)
        if blocked.needs_reset:
            generation = Stored.load(cursor.position).reset_generation + 1
            copy = "copies the tables again" if self.config.initial_copy else "skips what was missed"
            trouble += f" Nothing is read until you set reset_generation: {generation}, which starts anew and {copy}."
        if blocked.reason != self._blocked_by:
            self.context.recover(self._blocked_by)
        self._blocked_by = blocked.reason
        self.connected()
        self.is_starved = True
        self.context.report(blocked.reason, trouble)
