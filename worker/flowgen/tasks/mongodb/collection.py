"""Reads, inserts and upserts documents."""

import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import Any

from bson import ObjectId

from flowgen.api import Processor, Result, TaskContext
from flowgen.errors import PermanentError, TransientError
from flowgen.events.event import Event
from flowgen.events.payloads import Json, Payload
from flowgen.tasks.mongodb.config import MongodbCollectionConfig
from flowgen.tasks.mongodb.driver import Connection, Document, Namespace
from flowgen.tasks.mongodb.extended_json import TO_JSON
from flowgen.tasks.mongodb.queries import compile_filter, document_of, rows_of, update_for


@dataclass(slots=True)
class _Progress:
    """What the attempts at one event have done so far."""

    last_read: Document | None = None
    generated_ids: dict[int, ObjectId] = field(default_factory=dict)
    upserted: int = 0


class MongodbCollection(Processor[MongodbCollectionConfig]):
    def __init__(self, config: MongodbCollectionConfig, context: TaskContext) -> None:
        super().__init__(config, context)
        self._namespace = Namespace(config.db_name, config.collection_name)
        self._filter = compile_filter(config.filter, config.allow_operators)
        self._to_json = TO_JSON[config.json_form]

    async def start(self) -> None:
        self._connection = Connection.shared(self.context, self.config.credentials_path)
        await self._connection.ping()

    def preload(self, payload: Payload) -> None:
        payload.view()

    def process(self, event: Event) -> Result:
        if self.config.operation == "read":
            return self._read(event)
        return self._write(event) if self.config.operation == "write" else self._upsert(event)

    async def _read(self, event: Event) -> AsyncIterator[Event]:
        progress = self.context.progress(event, _Progress)
        sent = progress.last_read
        since = sent if sent is not None and "_id" in sent else None  # a view may hide it
        batches = self._connection.find(self._namespace, self._filter(event), since)
        async with contextlib.aclosing(batches):
            async for documents in batches:
                if sent == documents[0]:
                    del documents[0]
                sent = None
                for document in documents:
                    progress.last_read = document
                    yield self._document(event, document)
        if progress.last_read is None and self.config.into is None:
            yield self.output(event, Json({"matched": 0}))

    async def _write(self, event: Event) -> Event:
        rows = rows_of(event.data)
        progress = self.context.progress(event, _Progress)
        generated = progress.generated_ids
        documents = []
        for index, document in enumerate(_documents(event.data, rows)):
            id = document.pop("_id", None)
            if id is None:
                id = generated.get(index) or generated.setdefault(index, ObjectId())
            documents.append({"_id": id, **document})
        try:
            if documents:
                await self._connection.insert(self._namespace, documents)
        except PermanentError:
            # The good documents will come again, in a smaller batch or a redelivery, and get new ids.
            if len(documents) > 1 and generated:
                await self._take_back(list(generated.values()))
            raise
        ids = [self._to_json(document["_id"]) for document in documents]
        result = {"insertedId": ids[0]} if rows is None else {"insertedIds": ids, "insertedCount": len(ids)}
        return self.output(event, Json(result), str(self._namespace))

    async def _take_back(self, ids: list[ObjectId]) -> None:
        try:
            await self._connection.delete(self._namespace, ids)
        except (PermanentError, TransientError) as error:
            self.log.warning("Could not remove the rest of a refused batch, so it may repeat", error=str(error))

    async def _upsert(self, event: Event) -> AsyncIterator[Event]:
        rows = rows_of(event.data)
        progress = self.context.progress(event, _Progress)
        # All are checked before any is written.
        updates = [update_for(document, self.config.allow_operators) for document in _documents(event.data, rows)]
        queries = [self._filter(event)] if rows is None else [self._filter(_as_row(event, row)) for row in rows]
        if not all(queries):
            raise PermanentError("filter is empty, so the upsert would change an arbitrary document")
        for index in range(progress.upserted, len(updates)):
            document = await self._connection.upsert(self._namespace, queries[index], updates[index])
            progress.upserted += 1
            yield self._document(event, document)

    def _document(self, event: Event, document: Document) -> Event:
        # It has no id: with `_id` as one, a broker would drop a later version of the document as a duplicate.
        return self.output(event, Json(self._to_json(document)), "document")


def _documents(data: Any, rows: list[Any] | None) -> list[Document]:
    if rows is None:
        return [document_of(data, "the data")]
    return [document_of(row, f"item {index + 1} of the data") for index, row in enumerate(rows)]


def _as_row(event: Event, row: Any) -> Event:
    single = event.copy()
    single.payload = Json(row)
    return single
