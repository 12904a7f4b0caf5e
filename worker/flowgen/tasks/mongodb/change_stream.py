"""Emits the changes of a database or collection, and remembers the last one that was acknowledged."""

import asyncio
import contextlib
import hashlib
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from flowgen.api import Cursor, Inlet, Source, TaskContext, Watermark
from flowgen.events.payloads import Json
from flowgen.tasks.mongodb import initial_copy
from flowgen.tasks.mongodb.config import MongodbChangeStreamConfig
from flowgen.tasks.mongodb.driver import Connection, Document, HistoryLost, Namespace
from flowgen.tasks.mongodb.extended_json import TO_JSON
from flowgen.tasks.mongodb.position import Copying, Position

_HISTORY_LOST = "HistoryLost"
_CURSOR_MISMATCH = "CursorMismatch"
_SECONDS_BETWEEN_IDLE_MOVES = 5.0
_SECONDS_BETWEEN_LOOKS_AT_LOST_HISTORY = 30.0
_SECONDS_A_START_TOKEN_LASTS = 300.0
_COPY_BYTES_IN_FLOW = 32 * 2**20


class MongodbChangeStream(Source[MongodbChangeStreamConfig]):
    tells_connection = True
    _read: Position  # how far it has read in this term, which is ahead of the cursor

    def __init__(self, config: MongodbChangeStreamConfig, context: TaskContext) -> None:
        super().__init__(config, context)
        self._namespace = Namespace(config.db_name, config.collection)
        self._to_json = TO_JSON[config.json_form]
        self._cursor: Cursor | None = None
        self._watermark: Watermark[Position] | None = None

    async def start(self) -> None:
        self._connection = Connection.shared(self.context, self.config.credentials_path)
        # This proves the right to watch, and a first start then misses nothing that follows the worker's turning ready.
        self._start_token = await self._connection.present_token(self._namespace)
        self._started_at = time.monotonic()

    async def run(self, inlet: Inlet) -> None:
        cursor = await inlet.cursors.open()
        try:
            # After a lost connection the term goes on, with its unacknowledged changes still in the flow.
            if cursor is not self._cursor or self._watermark is None:
                await self.finish()
                self._read = await self._starting_position(cursor)
                self._cursor = cursor
                stream = str(self._namespace)
                self._watermark = inlet.open_stream(stream, lambda position: cursor.move(position.stored()))
            if self._read.copying is not None:
                await self._copy(inlet, self._watermark, self._read.copying)
            while True:
                try:
                    await self._follow(self._watermark)
                except HistoryLost as error:
                    trouble = f"Changes of {self._namespace} since the cursor are no longer in the oplog. {error}."
                    self._ask_for_reset(_HISTORY_LOST, trouble, self._read)
                    await asyncio.sleep(_SECONDS_BETWEEN_LOOKS_AT_LOST_HISTORY)
        except asyncio.CancelledError:
            self._cursor = None
            if self._watermark is not None:
                self._watermark.stop()
            self.context.recover(_HISTORY_LOST)
            self.context.recover(_CURSOR_MISMATCH)
            raise

    async def finish(self) -> None:
        if self._watermark is not None:
            self._watermark.close()
            self._watermark = None

    async def _starting_position(self, cursor: Cursor) -> Position:
        config = self.config
        why = "Found no cursor"
        if cursor.position is not None:
            stored = Position.load(cursor.position)
            if config.reset_generation <= stored.reset_generation:
                if stored.namespace != self._namespace:
                    trouble = f"The cursor belongs to {stored.namespace}, but the task now watches {self._namespace}."
                    self._ask_for_reset(_CURSOR_MISMATCH, trouble, stored)
                    await asyncio.Future()
                await cursor.flush()  # a start that could not be stored before
                return stored if config.initial_copy else stored._replace(copying=None)
            why = f"Discarded the cursor for reset_generation {config.reset_generation}"
        token = self._start_token
        if time.monotonic() - self._started_at > _SECONDS_A_START_TOKEN_LASTS:
            token = await self._connection.present_token(self._namespace)
        position = Position(self._namespace, config.reset_generation, token, Copying() if config.initial_copy else None)
        self.log.info(f"{why}, so {self._namespace} is {'copied and ' if config.initial_copy else ''}watched from now")
        cursor.move(position.stored())
        await cursor.flush()
        return position

    def _ask_for_reset(self, reason: str, trouble: str, position: Position) -> None:
        copy = "copies the documents" if self.config.initial_copy else "add initial_copy to copy the documents"
        remedy = f"Nothing is read until you set reset_generation: {position.reset_generation + 1}"
        self.connected()
        self.is_starved = True
        self.context.report(reason, f"{trouble} {remedy}, which starts from now ({copy} first).")

    async def _copy(self, inlet: Inlet, watermark: Watermark[Position], start: Copying) -> None:
        sizes: deque[int] = deque()

        def has_room() -> bool:
            while len(sizes) > len(watermark):
                sizes.popleft()
            return sum(sizes) < _COPY_BYTES_IN_FLOW

        size = self.config.copy_batch_size
        batches = initial_copy.batches(self._connection, self._namespace, start, size, self._to_json)
        async with contextlib.aclosing(batches):
            async for copying, text in batches:
                self.connected()
                await _pause_until(has_room, inlet, watermark)
                await watermark.wait_for_room()
                sizes.append(len(text))
                self._read = self._read._replace(copying=copying)
                # Not a count: a resumed copy may cut its batches elsewhere, and they must not pass for duplicates.
                id = f"{self._read.token}-copy-{copying.collection}-{hashlib.sha256(text).hexdigest()[:32]}"
                meta = self._meta(copying.collection, "copy", None)
                watermark.submit(self._read, Json(text=text), copying.collection, id, meta)
        # A batch that is delivered again must not overwrite a later change.
        await _pause_until(lambda: not len(watermark), inlet, watermark)
        self._read = self._read._replace(copying=None)
        watermark.pass_over(self._read)
        self.log.info(f"Finished the initial copy of {self._namespace}")

    async def _follow(self, watermark: Watermark[Position]) -> None:
        namespace, generation, token, _ = self._read
        moved_at = time.monotonic()
        batches = self._connection.changes(namespace, token)
        async with contextlib.aclosing(batches):
            async for changes, token in batches:
                self.connected()
                self.context.recover(_HISTORY_LOST)
                self.is_starved = False
                for change in changes:
                    await watermark.wait_for_room()
                    self._read = Position(namespace, generation, change["_id"]["_data"])
                    if change["operationType"] == "invalidate":
                        watermark.pass_over(self._read)
                    else:
                        self._submit(watermark, change)
                if changes:
                    moved_at = time.monotonic()
                elif token != self._read.token and time.monotonic() - moved_at >= _SECONDS_BETWEEN_IDLE_MOVES:
                    moved_at = time.monotonic()
                    self._read = Position(namespace, generation, token)
                    watermark.pass_over(self._read)

    def _submit(self, watermark: Watermark[Position], change: Document) -> None:
        operation = change["operationType"]
        collection = change.get("ns", {}).get("coll")
        key = self._to_json(change.get("documentKey"))
        data = key if operation == "delete" else self._to_json(change.get("fullDocument"))
        meta = self._meta(collection, operation, key)
        if "to" in change:
            meta["renamed_to"] = f"{change['to']['db']}.{change['to']['coll']}"
        made = int(change["wallTime"]) * 1000 if "wallTime" in change else change["clusterTime"].time * 1_000_000
        watermark.submit(self._read, Json(data), collection or self.config.db_name, self._read.token, meta, made)

    def _meta(self, collection: str | None, operation: str, key: Any) -> dict[str, Any]:
        return {
            "database": self.config.db_name,
            "collection": collection,
            "operation_type": operation,
            "document_key": key,
        }


async def _pause_until(condition: Callable[[], bool], inlet: Inlet, watermark: Watermark[Position]) -> None:
    """Meanwhile the buffers below are told that nothing more comes."""
    try:
        while not condition():
            inlet.set_paused(True)
            await inlet.wait_for_change()
    finally:
        inlet.set_paused(watermark.full)
