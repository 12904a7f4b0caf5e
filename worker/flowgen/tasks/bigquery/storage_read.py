"""Reads a table through the Storage Read API."""

import contextlib
import datetime
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any

from google.cloud.bigquery_storage_v1 import types

from flowgen.api import Processor, TaskContext
from flowgen.errors import PermanentError
from flowgen.events.event import Event
from flowgen.events.statements import Statement
from flowgen.events.templates import Template
from flowgen.tasks.bigquery.config import BigqueryStorageReadConfig
from flowgen.tasks.bigquery.connection import Connection
from flowgen.tasks.bigquery.googlesql import GOOGLESQL
from flowgen.tasks.bigquery.jobs import Projects
from flowgen.tasks.bigquery.names import Name, TableName
from flowgen.tasks.bigquery.reading import Reading

_CODECS = {"lz4": "LZ4_FRAME", "zstd": "ZSTD"}


@dataclass(slots=True)
class _Progress:
    reading: Reading | None = None


class BigqueryStorageRead(Processor[BigqueryStorageReadConfig]):
    def __init__(self, config: BigqueryStorageReadConfig, context: TaskContext) -> None:
        super().__init__(config, context)
        self._projects = Projects(config)
        self._dataset = Name(config.dataset_id, "dataset_id")
        self._table = Name(config.table_id, "table_id")
        self._fields = [Template(field, "selected_fields") for field in config.selected_fields]
        self._restriction = Statement(config.row_restriction or "", "row_restriction", GOOGLESQL)
        self._snapshot = Template(config.snapshot_time or "", "snapshot_time")

    async def start(self) -> None:
        self._connection = Connection.shared(self.context, self.config)
        await self._connection.reach(storage=True)

    async def process(self, event: Event) -> AsyncIterator[Event]:
        progress = self.context.progress(event, _Progress)
        progress.reading = progress.reading or Reading(self._connection, self._request(event))
        async with contextlib.aclosing(progress.reading.batches()) as batches:
            async for payload in batches:
                yield self.output(event, payload, f"{event.subject}.{self.name}")

    def _request(self, event: Event) -> types.CreateReadSessionRequest:
        config = self.config
        options: dict[str, Any] = {
            "selected_fields": [field.text(event) for field in self._fields],
            "row_restriction": self._restriction.text(event),
            "sample_percentage": config.sample_percentage,
        }
        if config.data_format == "arrow" and config.compression_codec in _CODECS:
            options["arrow_serialization_options"] = {"buffer_compression": _CODECS[config.compression_codec]}
        session = types.ReadSession(
            table=TableName(self._projects.data(event), self._dataset.of(event), self._table.of(event)).path,
            data_format=config.data_format.upper(),
            read_options=options,
        )
        if snapshot := self._snapshot.optional_text(event):
            session.table_modifiers = types.ReadSession.TableModifiers(snapshot_time=_moment(snapshot))
        return types.CreateReadSessionRequest(
            parent=f"projects/{self._projects.billed(event)}",
            read_session=session,
            max_stream_count=config.max_stream_count,
            preferred_min_stream_count=config.preferred_min_stream_count,
        )


def _moment(text: str) -> datetime.datetime:
    with contextlib.suppress(ValueError):
        if (moment := datetime.datetime.fromisoformat(text)).tzinfo:
            return moment
    raise PermanentError(f"snapshot_time: {text[:40]!r} is not a time with a zone, such as 2026-01-31T12:00:00Z")
