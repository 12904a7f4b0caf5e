"""Starts load jobs, and waits for, cancels and deletes jobs."""

import asyncio
import time
from dataclasses import dataclass

from flowgen.api import Processor, TaskContext
from flowgen.errors import PermanentError
from flowgen.events.event import Event
from flowgen.events.json_codec import type_name
from flowgen.events.payloads import Json
from flowgen.events.templates import Template
from flowgen.tasks.bigquery.config import BigqueryJobConfig, Column
from flowgen.tasks.bigquery.connection import Connection, Resource
from flowgen.tasks.bigquery.failures import NotFound, job_error
from flowgen.tasks.bigquery.job_names import JobNames
from flowgen.tasks.bigquery.jobs import Jobs, Labels, Projects
from flowgen.tasks.bigquery.names import Name


@dataclass(slots=True)
class _Progress:
    name: str | None = None
    deadline: float | None = None
    deleting: bool = False


class BigqueryJob(Processor[BigqueryJobConfig]):
    def __init__(self, config: BigqueryJobConfig, context: TaskContext) -> None:
        super().__init__(config, context)
        self._projects = Projects(config)
        self._location = Name(config.location, "location")
        self._job_id = Name(config.job_id, "job_id")
        uris = config.source_uris or []
        self._uris = (
            Template(uris, "source_uris")
            if isinstance(uris, str)
            else [Template(uri, "source_uris", _one_file) for uri in uris]
        )
        self._table = {
            field.replace("_id", "Id"): Name(source, f"destination_table.{field}")
            for field, source in config.destination_table or ()
        }
        self._labels = Labels(config.labels)
        self._names = JobNames(context)

    async def start(self) -> None:
        self._connection = Connection.shared(self.context, self.config)
        await self._connection.reach()

    async def process(self, event: Event) -> Event:
        jobs = Jobs(self._connection, self._projects.billed(event), self._location.optional(event))
        subject = f"{event.subject}.{self.name}"
        progress = self.context.progress(event, _Progress)
        if self.config.operation == "create":
            job = await self._create(jobs, event, progress)
        elif self.config.operation == "get":
            job = await self._wait(jobs, self._job_id.of(event), progress)
        elif self.config.operation == "cancel":
            job = await jobs.cancel(self._job_id.of(event))
        else:
            return self.output(event, Json(await self._delete(jobs, self._job_id.of(event), progress)), subject)
        return self.output(event, Json(job), subject, job["jobReference"]["jobId"])

    async def _create(self, jobs: Jobs, event: Event, progress: _Progress) -> Resource:
        configuration = {"load": self._load(event), "labels": self._labels.of(event)}
        if progress.name is None:
            progress.name = self._names.of(event, configuration["load"], self.config.rerun_on_redelivery)
        job = await jobs.start(progress.name, configuration)
        if error := job_error(job):
            raise error
        return job

    async def _wait(self, jobs: Jobs, id: str, progress: _Progress) -> Resource:
        deadline = progress.deadline = progress.deadline or time.monotonic() + self.config.max_poll_duration
        while (job := await jobs.get(id))["status"]["state"] != "DONE":
            left = deadline - time.monotonic()
            if left <= 0:
                raise PermanentError(f"job {id} is still {job['status']['state']} after max_poll_duration, and runs on")
            await asyncio.sleep(min(self.config.poll_interval, left))
        if error := job_error(job):
            raise PermanentError(str(error))  # looking again would find the same
        return job

    async def _delete(self, jobs: Jobs, id: str, progress: _Progress) -> Resource:
        repeated, progress.deleting = progress.deleting, True
        try:
            await jobs.delete(id)
        except NotFound:
            if not repeated:
                raise
        return {"job_id": id, "project_id": jobs.project, "deleted": True}

    def _load(self, event: Event) -> Resource:
        config = self.config
        uris = self._uris.value(event) if isinstance(self._uris, Template) else [uri.text(event) for uri in self._uris]
        if not isinstance(uris, list) or not uris or not all(isinstance(uri, str) for uri in uris):
            raise PermanentError(f"source_uris must give a list of one or more strings, but gives {type_name(uris)}")
        load = {
            "sourceUris": uris,
            "destinationTable": {key: name.of(event) for key, name in self._table.items()},
            "sourceFormat": config.source_format.upper(),
            "writeDisposition": config.write_disposition.upper(),
            "createDisposition": config.create_disposition.upper(),
            "autodetect": config.autodetect,
            "schema": {"fields": [_field(column) for column in config.columns]} if config.columns else None,
            "skipLeadingRows": config.skip_leading_rows,
            "maxBadRecords": config.max_bad_records,
            # Without these, a list loads as a record around a record, and a time as an integer.
            "parquetOptions": {"enableListInference": True} if config.source_format == "parquet" else None,
            "useAvroLogicalTypes": True if config.source_format == "avro" else None,
        }
        return {key: value for key, value in load.items() if value is not None}


def _one_file(text: str, before: str) -> str:
    if "*" in text or ".." in text.split("/"):
        raise ValueError("would add a wildcard or a '..' step to the path")
    return text


def _field(column: Column) -> Resource:
    field = {
        "name": column.name,
        "type": column.type.upper(),
        "mode": column.mode.upper(),
        "description": column.description,
        "fields": [_field(child) for child in column.columns()],
    }
    return {key: value for key, value in field.items() if value}
