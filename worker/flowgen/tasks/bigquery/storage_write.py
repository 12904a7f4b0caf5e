"""Appends rows through the Storage Write API."""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from flowgen.api import Processor, TaskContext
from flowgen.errors import FlowgenError, PermanentError
from flowgen.events.event import Event
from flowgen.events.payloads import Json, Payload
from flowgen.events.rows import exact_rows
from flowgen.events.templates import Template
from flowgen.tasks.bigquery import changes, names
from flowgen.tasks.bigquery.append_stream import AppendStream
from flowgen.tasks.bigquery.config import BigqueryStorageWriteConfig
from flowgen.tasks.bigquery.connection import Connection
from flowgen.tasks.bigquery.failures import status_error
from flowgen.tasks.bigquery.proto_rows import Row, RowEncoder

_APPEND_BYTES = 8_000_000  # far enough below the API's limit to leave room for the widest schema
_BYTES_AROUND_A_ROW = 6
_MOST_ROW_ERRORS = 10
_MOST_WARNINGS = 1000


@dataclass(slots=True)
class _Progress:
    written: int = 0
    offset: int | None = None


class BigqueryStorageWrite(Processor[BigqueryStorageWriteConfig]):
    def __init__(self, config: BigqueryStorageWriteConfig, context: TaskContext) -> None:
        super().__init__(config, context)
        fields = ("project_id", "dataset_id", "table_id")
        self._table = names.TableName(*(names.checked(field, getattr(config, field)) for field in fields))
        prefix = f"{self._table.path}/streams/"
        if "/" in (stream := config.stream_name.removeprefix(prefix)):
            raise PermanentError(f"stream_name must be a stream's id, or start with {prefix}")
        self._stream_name = prefix + stream
        self._trace_id = Template(config.trace_id or "", "trace_id")
        self._streams: list[AppendStream] = []  # the last is current
        self._encoder: RowEncoder | None = None
        self._stale = True
        self._reading_columns = asyncio.Lock()
        self._warned: set[str] = set()

    async def start(self) -> None:
        self._connection = Connection.shared(self.context, self.config)
        await self._current_encoder()
        await (await self._connection.clients()).reach_storage()

    async def close(self) -> None:
        for stream in self._streams:
            stream.abort()
        await asyncio.gather(*(stream.ended for stream in self._streams), return_exceptions=True)

    async def process(self, event: Event) -> Event:
        progress = self.context.progress(event, _Progress)
        options = {"trace_id": self._trace_id.optional_text(event)}
        if self.config.use_column_defaults:
            options["default_missing_value_interpretation"] = "DEFAULT_VALUE"
        # Every row is checked before any is sent.
        encoder, rows = await self._encoded(event.payload)
        for part in _parts(rows[progress.written :]):
            try:
                await self._append(encoder, part, options, progress)
            except FlowgenError as error:
                self._stale = True
                if not progress.written:
                    raise
                raise type(error)(f"{error} (the first {progress.written:,} rows were written)") from None
        result = {"rows_written": progress.written, "offset": progress.offset, "stream_name": self._stream_name}
        return self.output(event, Json(result), f"{event.subject}.{self.name}")

    async def _encoded(self, payload: Payload) -> tuple[RowEncoder, list[Row]]:
        encoder = await self._current_encoder()
        try:
            return await asyncio.to_thread(_encode, encoder, payload)
        except PermanentError:
            self._stale = True  # the table may have changed to suit these rows
            if (newer := await self._current_encoder()) is encoder:
                raise
        return await asyncio.to_thread(_encode, newer, payload)

    async def _current_encoder(self) -> RowEncoder:
        async with self._reading_columns:
            if self._stale or self._encoder is None:
                table = await self._connection.request("GET", self._table.path)
                self._stale = False
                if not (columns := table.get("schema", {}).get("fields")):
                    raise PermanentError(f"the table {self._table} has no columns")
                key = table.get("tableConstraints", {}).get("primaryKey", {}).get("columns", [])
                if self._encoder is None or (columns, key) != (self._encoder.columns, self._encoder.primary_key):
                    self._encoder = RowEncoder(columns, key, self.config, self._warn_once)
            return self._encoder

    async def _append(self, encoder: RowEncoder, rows: list[Row], options: Any, progress: _Progress) -> None:
        clients = await self._connection.clients()
        stream = self._streams[-1] if self._streams else None
        if not (stream and stream.is_open and stream.encoder is encoder and stream.clients is clients):
            if stream:
                stream.retire()
            stream = AppendStream(clients, self._stream_name, encoder)
            self._streams = [*(old for old in self._streams if not old.ended.done()), stream]
        places = changes.latest([row.change for row in rows])
        answer = await stream.append([rows[place].content for place in places], **options)
        if "updated_schema" in answer:
            self._stale = True
        if errors := answer.row_errors:
            shown = [
                f"row {progress.written + places[error.index]}: {error.message}" for error in errors[:_MOST_ROW_ERRORS]
            ]
            more = [f"and {len(errors) - len(shown)} more"] * (len(errors) > len(shown))
            raise PermanentError(f"BigQuery refused {'; '.join(shown + more)}")
        if "append_result" not in answer:
            stream.retire()  # it may have been the schema that was refused
            raise status_error(answer.error.code or 2, answer.error.message or "no result")
        if not progress.written:
            progress.offset = answer.append_result.offset
        progress.written += len(rows)

    def _warn_once(self, message: str) -> None:
        if message not in self._warned and len(self._warned) < _MOST_WARNINGS:
            self._warned.add(message)
            self.log.warning(message, table=str(self._table))


def _parts(rows: list[Row]) -> Iterator[list[Row]]:
    start = size = 0
    for index, row in enumerate(rows):
        if size and size + len(row.content) > _APPEND_BYTES:
            yield rows[start:index]
            start, size = index, 0
        size += len(row.content) + _BYTES_AROUND_A_ROW
    if rows:
        yield rows[start:]


def _encode(encoder: RowEncoder, payload: Payload) -> tuple[RowEncoder, list[Row]]:
    rows = exact_rows(payload)
    encoder = encoder.suited_to(rows)
    return encoder, encoder.encode(rows)
