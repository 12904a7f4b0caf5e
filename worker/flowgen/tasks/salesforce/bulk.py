"""salesforce_bulkapi_query_job: starts, follows and reads Bulk API 2.0 query jobs."""

import asyncio
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import Any

import pyarrow

from flowgen.api import Result, TaskContext
from flowgen.errors import PermanentError, TransientError
from flowgen.events.event import Event
from flowgen.events.payloads import Arrow, Json
from flowgen.tasks.salesforce import bulk_rows
from flowgen.tasks.salesforce.config import SalesforceBulkConfig
from flowgen.tasks.salesforce.inputs import Input, checked_name
from flowgen.tasks.salesforce.org import DATA, Refused
from flowgen.tasks.salesforce.query import Querying

_RUNNING = ("UploadComplete", "InProgress")


@dataclass(slots=True)
class _Progress:
    began: float = field(default_factory=time.monotonic)
    job: dict[str, Any] | None = None
    locator: str | None = None
    schema: pyarrow.Schema | None = None
    batches: int = 0
    rows: int = 0


class SalesforceBulk(Querying[SalesforceBulkConfig]):
    def __init__(self, config: SalesforceBulkConfig, context: TaskContext) -> None:
        super().__init__(config, context)
        self._id = Input(config.job_id, "job_id")

    def process(self, event: Event) -> Result:
        return self._results(event) if self.config.operation == "get_results" else self._job(event)

    async def _job(self, event: Event) -> Event:
        operation = self.config.operation
        progress = self.context.progress(event, _Progress)
        if operation == "create":
            progress.job = progress.job or await self.org.json("POST", "/jobs/query", body=self._new(event), once=True)
            job = await self._awaited(progress.job, progress)
        elif operation == "get":
            job = await self._awaited(await self.org.json("GET", f"/jobs/query/{self._id.id(event)}"), progress)
        elif operation == "abort":
            job = await self.org.json("PATCH", f"/jobs/query/{self._id.id(event)}", body={"state": "Aborted"})
        else:
            await self.org.json("DELETE", f"/jobs/query/{(id := self._id.id(event))}")
            return self.output(event, Json({"job_id": id, "deleted": True}), id=id)
        return self.output(event, Json(job), id=job["id"])

    def _new(self, event: Event) -> dict[str, str]:
        config = self.config
        formats = {
            "contentType": config.content_type,
            "columnDelimiter": config.column_delimiter,
            "lineEnding": config.line_ending,
        }
        chosen = {name: value.upper() for name, value in formats.items() if value}
        return {"operation": config.query_operation, "query": self.soql(event), **chosen}

    async def _awaited(self, job: dict[str, Any], progress: _Progress) -> dict[str, Any]:
        config = self.config
        while config.wait and job["state"] in _RUNNING:
            if time.monotonic() - progress.began > config.max_poll_duration:
                raise PermanentError(f"job {job['id']} is still {job['state']} after max_poll_duration, and runs on")
            await asyncio.sleep(config.poll_interval)
            job = await self.org.json("GET", f"/jobs/query/{job['id']}")
        if config.wait or config.operation == "get_results":
            if job["state"] in _RUNNING:
                raise TransientError(f"job {job['id']} is still {job['state']}; `wait: true` waits for it")
            if job["state"] != "JobComplete":
                raise PermanentError(
                    f"job {job['id']} ended as {job['state']}: {job.get('errorMessage', 'no results')}"
                )
        return job

    async def _results(self, event: Event) -> AsyncIterator[Event]:
        id = self._id.id(event)
        progress = self.context.progress(event, _Progress)
        job = progress.job = progress.job or await self._awaited(
            await self.org.json("GET", f"/jobs/query/{id}"), progress
        )
        while progress.locator != "null":
            batch, progress.locator = await self._page(job, progress)
            if batch is not None and batch.num_rows:
                progress.batches += 1
                progress.rows += batch.num_rows
                yield self.output(event, Arrow(batch), id=f"{id}-{progress.batches - 1}")
        if not progress.batches:
            yield self.output(event, Arrow(pyarrow.RecordBatch.from_pylist([], progress.schema)), id=id)

    async def _page(self, job: dict[str, Any], progress: _Progress) -> tuple[pyarrow.RecordBatch | None, str]:
        query = {"maxRecords": self.config.batch_size, "locator": progress.locator}
        answer = await self.org.send("GET", f"{DATA}/jobs/query/{job['id']}/results", query, {"accept": "text/csv"})
        following = answer.headers.get("Sforce-Locator") or "null"
        cells = await asyncio.to_thread(bulk_rows.cells_of, answer.body, job.get("columnDelimiter"))
        expected = int(answer.headers.get("Sforce-NumberOfRecords", -1))
        if cells is None and expected <= 0:
            return None, following
        first = [column[0].as_py() for column in cells.columns] if cells else []
        if cells and progress.schema is None:
            progress.schema = await self._schema(first, job["object"])
        if cells and progress.schema and first == progress.schema.names and cells.num_rows != expected:
            cells = cells[1:]
        if cells is None or expected not in (-1, cells.num_rows):
            raise TransientError(f"a page of job {job['id']} does not have the {expected:,} rows that it announces")
        return await asyncio.to_thread(bulk_rows.typed, cells, progress.schema, progress.rows), following

    async def _schema(self, columns: list[str], sobject: str) -> pyarrow.Schema:
        known: dict[str, list[dict[str, Any]]] = {}

        async def describe(name: str) -> list[dict[str, Any]]:
            if name not in known:
                try:
                    known[name] = (await self.org.json("GET", f"/sobjects/{checked_name(name, 'object')}/describe"))[
                        "fields"
                    ]
                except Refused as refusal:
                    self.log.warning(f"The columns of {name} stay text, as it cannot be described", error=str(refusal))
                    known[name] = []
            return known[name]

        return await bulk_rows.schema_of(columns, sobject, describe, self.config.numbers)
