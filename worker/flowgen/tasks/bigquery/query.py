"""Runs a statement as a job, and emits its rows."""

import asyncio
import contextlib
import math
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any

from google.cloud.bigquery_storage_v1 import types

from flowgen.api import Processor, TaskContext
from flowgen.errors import FlowgenError, PermanentError
from flowgen.events import json_codec
from flowgen.events.event import Event
from flowgen.events.payloads import Arrow
from flowgen.events.statements import Statement
from flowgen.events.templates import Template, compile_value
from flowgen.tasks.bigquery import googlesql, names, pages
from flowgen.tasks.bigquery.config import BigqueryQueryConfig, Dataset
from flowgen.tasks.bigquery.connection import Connection, Resource
from flowgen.tasks.bigquery.failures import job_error
from flowgen.tasks.bigquery.job_names import JobNames
from flowgen.tasks.bigquery.jobs import Jobs, Labels, Projects
from flowgen.tasks.bigquery.reading import Reading

# How long BigQuery holds a request for results. It also holds a thread, which a stopping worker waits for.
_POLL_SECONDS = 2.0
_PAUSE_SECONDS = 0.1


@dataclass(slots=True)
class _Progress:
    jobs: Jobs | None = None
    name: str | None = None
    deadline: float | None = None
    finished: Resource | None = None  # the job, once it has succeeded
    page_token: str | None = None
    reading: Reading | None = None


class BigqueryQuery(Processor[BigqueryQueryConfig]):
    def __init__(self, config: BigqueryQueryConfig, context: TaskContext) -> None:
        super().__init__(config, context)
        self._projects = Projects(config)
        self._location = names.Name(config.location, "location")
        self._labels = Labels(config.labels)
        self._parameters = compile_value(config.parameters, "parameters")
        dataset = config.default_dataset
        if isinstance(dataset, Dataset):
            dataset = f"{dataset.project_id}.{dataset.dataset_id}" if dataset.project_id else dataset.dataset_id
        self._dataset = Template(dataset or "", "default_dataset", _one_name)
        self._names = JobNames(context)

    async def start(self) -> None:
        config = self.config
        dialect = googlesql.LEGACY_SQL if config.use_legacy_sql else googlesql.GOOGLESQL
        self._statement = Statement(await self.context.text_of(config.query), "query", dialect)
        self._from_resources = {
            name: _json_or_text(await self.context.flow.resources.require(key))
            for name, key in config.resource_parameters().items()
        }
        self._connection = Connection.shared(self.context, config)
        await self._connection.reach(storage=config.use_storage_read)

    async def process(self, event: Event) -> AsyncIterator[Event]:
        subject = f"{event.subject}.{self.name}"
        progress = self.context.progress(event, _Progress)
        jobs = progress.jobs = progress.jobs or Jobs(
            self._connection, self._projects.billed(event), self._location.optional(event)
        )
        page = None if progress.finished else await self._run(jobs, event, progress)
        assert progress.finished
        id = progress.finished["jobReference"]["jobId"]
        meta = event.meta
        if session := progress.finished.get("statistics", {}).get("sessionInfo"):
            meta = {**meta, "session_id": session["sessionId"]}
        if progress.reading:
            async with contextlib.aclosing(progress.reading.batches()) as batches:
                async for payload in batches:
                    yield self.output(event, payload, subject, meta=meta)
            return
        while True:
            token = progress.page_token
            page = page or await jobs.results(id, maxResults=self.config.max_results or None, pageToken=token)
            if "numDmlAffectedRows" in page:
                meta = {**meta, "affected_rows": int(page["numDmlAffectedRows"])}
            batch = await asyncio.to_thread(pages.batch_of, page)
            yield self.output(event, Arrow(batch), subject, None if token else id, meta)
            progress.page_token, page = page.get("pageToken"), None
            if not progress.page_token:
                return

    async def _run(self, jobs: Jobs, event: Event, progress: _Progress) -> Resource | None:
        """Runs the job to its end. Returns the first page, if waiting has brought it."""
        config = self.config
        query = self._query(event)
        if progress.name is None:
            # A SELECT does no harm twice, and its earlier results may be stale or gone.
            afresh = config.rerun_on_redelivery or googlesql.only_reads(query["query"])
            progress.name = self._names.of(event, query, afresh)
        deadline = progress.deadline = progress.deadline or time.monotonic() + config.timeout
        limit = str(math.ceil(config.timeout * 1000))
        job = await jobs.start(progress.name, {"query": query, "labels": self._labels.of(event), "jobTimeoutMs": limit})
        if error := job_error(job):
            raise error
        id = job["jobReference"]["jobId"]
        page = await self._wait(jobs, id, deadline)
        if config.use_storage_read or config.create_session:
            job = await jobs.get(id)
        if config.use_storage_read:
            progress.reading = self._reading(jobs, job)
        progress.finished = job
        return None if config.use_storage_read else page

    async def _wait(self, jobs: Jobs, id: str, deadline: float) -> Resource:
        size = 0 if self.config.use_storage_read else self.config.max_results or None
        while True:
            wait = min(max(deadline - time.monotonic(), 0), _POLL_SECONDS)
            try:
                page = await jobs.results(id, maxResults=size, timeoutMs=math.ceil(wait * 1000))
            except PermanentError as error:
                raise job_error(await jobs.get(id)) or error from None
            if page.get("jobComplete"):
                return page
            if time.monotonic() >= deadline:
                with contextlib.suppress(FlowgenError):  # the job also has the limit itself
                    await jobs.cancel(id)
                raise PermanentError(f"job {id} ran past the timeout of {self.config.timeout:g} s and was cancelled")
            await asyncio.sleep(_PAUSE_SECONDS)

    def _reading(self, jobs: Jobs, job: Resource) -> Reading | None:
        """None unless the job is a SELECT: the destination of any other statement is the table that it changed."""
        table = job["configuration"]["query"].get("destinationTable")
        if not table or job.get("statistics", {}).get("query", {}).get("statementType") != "SELECT":
            return None
        path = names.TableName(table["projectId"], table["datasetId"], table["tableId"]).path
        request = types.CreateReadSessionRequest(
            parent=f"projects/{jobs.project}",
            read_session={"table": path, "data_format": "ARROW"},
            max_stream_count=1,  # keeps the order of ORDER BY
        )
        return Reading(self._connection, request)

    def _query(self, event: Event) -> Resource:
        config = self.config
        query: Resource = {
            "query": self._statement.text(event),
            "useLegacySql": config.use_legacy_sql,
            "useQueryCache": config.use_query_cache,
        }
        if values := self._parameters(event) | self._from_resources:
            query["parameterMode"] = "NAMED"
            query["queryParameters"] = [googlesql.parameter(name, value) for name, value in values.items()]
        if config.create_session:
            query["createSession"] = True
        if dataset := self._dataset.optional_text(event):
            project, _, name = dataset.rpartition(".")
            query["defaultDataset"] = {
                "projectId": names.checked("default_dataset.project_id", project or self._projects.data(event)),
                "datasetId": names.checked("default_dataset.dataset_id", name),
            }
        return query


def _one_name(text: str, before: str) -> str:
    if "." in text:
        raise ValueError("has a dot, which would name another project")
    return text


def _json_or_text(text: str) -> Any:
    try:
        return json_codec.loads(text.encode())
    except json_codec.InvalidJson:
        return text
