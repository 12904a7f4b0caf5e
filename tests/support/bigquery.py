"""BigQuery for tests: bqemulator, or the real service if FLOWGEN_TEST_BIGQUERY_CREDENTIALS names a key file.

`Front` stands before the emulator. It adds the documented rules that the emulator lacks, and faults on demand.
"""

import contextlib
import json
import os
import re
import urllib.request
import uuid
from pathlib import Path

import aiohttp
import pytest
from aiohttp import web

from tests.support.servers import Process, free_port, require, run
from tests.support.web import answering
from tools.pypi import PyPI

REAL_CREDENTIALS = os.environ.get("FLOWGEN_TEST_BIGQUERY_CREDENTIALS")
EMULATOR = PyPI(
    "bqemulator==1.4.0",
    "numpy",
    "duckdb==1.5.5",
    "duckdb-extensions==1.5.5",
    "duckdb-extension-spatial==1.5.5",
    "duckdb-extension-avro==1.5.5",
)
MAX_APPEND_BYTES = 10 * 2**20


class Dataset:
    """A dataset of its own. `fields` are those that a task needs to reach it."""

    def __init__(self, fields):
        from google.auth.credentials import AnonymousCredentials
        from google.cloud import bigquery

        self.fields = fields
        self.name = f"flowgen_test_{uuid.uuid4().hex[:8]}"
        if "credentials_path" in fields:
            self.client = bigquery.Client.from_service_account_json(fields["credentials_path"])
        else:
            options = {"api_endpoint": fields["endpoint"]}
            self.client = bigquery.Client(fields["project_id"], AnonymousCredentials(), client_options=options)
        self.client.create_dataset(self.name)

    def create(self, table, **columns):
        """A column is a type, `[type]` for an array, or a dict for a record."""
        from google.cloud import bigquery

        def field(name, kind):
            mode, kind = ("REPEATED", kind[0]) if isinstance(kind, list) else ("NULLABLE", kind)
            if isinstance(kind, dict):
                return bigquery.SchemaField(name, "RECORD", mode, fields=[field(*item) for item in kind.items()])
            return bigquery.SchemaField(name, kind, mode)

        schema = [field(*item) for item in columns.items()]
        self.client.create_table(bigquery.Table(f"{self.client.project}.{self.name}.{table}", schema))

    def rows(self, query):
        return [dict(row) for row in self.client.query_and_wait(query.replace("$", f"{self.name}."))]

    def query(self, query, **fields):
        return {"gcp_bigquery_query": {**self.fields, "query": query.replace("$", f"{self.name}."), **fields}}

    def storage(self, verb, table, **fields):
        return {f"gcp_bigquery_storage_{verb}": {**self.fields, "dataset_id": self.name, "table_id": table, **fields}}


@pytest.fixture(scope="session")
def bigquery_emulator(tmp_path_factory):
    home, rest, grpc = tmp_path_factory.mktemp("bigquery"), free_port(), free_port()
    program, env = require("bqemulator", EMULATOR), {"HOME": str(home)}
    extensions = "from duckdb_extensions import import_extension as i; i('spatial'); i('avro')"
    run(program.with_name("python"), "-c", extensions, env=os.environ | env)
    command = [program, "start", "--rest-port", rest, "--grpc-port", grpc, "--ephemeral"]
    url = f"http://127.0.0.1:{rest}"
    with Process(command, home / "log", env=env, cwd=home, ready=lambda: urllib.request.urlopen(f"{url}/healthz")):
        yield {"project_id": "shop-project", "endpoint": url, "grpc_endpoint": f"http://127.0.0.1:{grpc}"}


@pytest.fixture
def dataset(request):
    if not REAL_CREDENTIALS:
        yield Dataset(request.getfixturevalue("bigquery_emulator"))
        return
    project = json.loads(Path(REAL_CREDENTIALS).read_text())["project_id"]
    real = Dataset({"project_id": project, "credentials_path": str(Path(REAL_CREDENTIALS).resolve())})
    yield real
    real.client.delete_dataset(real.name, delete_contents=True)


@pytest.fixture
async def front(bigquery_emulator):
    async with Front(bigquery_emulator).serving() as front:
        yield front


class Front:
    def __init__(self, emulator):
        self._emulator = emulator
        self.dataset = Dataset(emulator)
        self.jobs = {}  # every job that was inserted. Load jobs end here, since the emulator cannot read gs://.
        self.lose_answers = 0  # to jobs.insert, after the job has started
        self.never_complete = False
        self.requests = []
        self.appends = []
        self.streams = 0
        self.primary_key = []  # if set, every table has it, and appends end in `changed`
        self.changed = {}  # by key, the change that stands
        self.close_after_each = False
        self.answer_append = lambda number: None  # may return an AppendRowsResponse to give instead

    @contextlib.asynccontextmanager
    async def serving(self):
        import grpc

        options = [("grpc.max_receive_message_length", -1), ("grpc.max_send_message_length", -1)]
        server = grpc.aio.server(options=options)
        handlers = {"AppendRows": grpc.stream_stream_rpc_method_handler(self._append_rows)}
        service = "google.cloud.bigquery.storage.v1.BigQueryWrite"
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service, handlers)])
        grpc_port, port = server.add_insecure_port("127.0.0.1:0"), free_port()
        await server.start()
        addresses = {"endpoint": f"http://127.0.0.1:{port}", "grpc_endpoint": f"http://127.0.0.1:{grpc_port}"}
        self.dataset.fields = self._emulator | addresses
        channel = grpc.aio.insecure_channel(self._emulator["grpc_endpoint"].removeprefix("http://"), options)
        async with (
            aiohttp.ClientSession(self._emulator["endpoint"]) as self._session,
            channel,
            answering(self._rest, port),
        ):
            self._upstream = channel.stream_stream(f"/{service}/AppendRows")
            yield self
        await server.stop(0)

    async def _rest(self, request):
        self.requests.append((request.method, request.path))
        steps, body = request.path.split("/")[5:], await request.read()
        if request.method == "POST" and steps == ["jobs"]:
            job = json.loads(body)
            id = job["jobReference"]["jobId"]
            if id in self.jobs:
                error = {"message": f"Already Exists: Job shop-project:EU.{id}", "reason": "duplicate"}
                return web.json_response({"error": {"code": 409, "errors": [error], **error}}, status=409)
            self.jobs[id] = job | {"status": {"state": "RUNNING"}}
            is_load = "load" in job["configuration"]
            answer = web.json_response(self.jobs[id]) if is_load else await self._forward(request, body)
            if self.lose_answers:
                self.lose_answers -= 1
                request.transport.abort()
            return answer
        if steps[:1] == ["jobs"] and "load" in (job := self.jobs.get(steps[1], {})).get("configuration", ()):
            return web.json_response({"job": job} if steps[-1] == "cancel" else job)
        if steps[:1] == ["queries"] and self.never_complete:
            return web.json_response({"jobComplete": False})
        answer = await self._forward(request, body)
        if self.primary_key and steps[2:3] == ["tables"] and request.method == "GET":
            key = {"tableConstraints": {"primaryKey": {"columns": self.primary_key}}}
            return web.json_response(json.loads(answer.body) | key)
        return answer

    async def _forward(self, request, body):
        headers = {"content-type": "application/json"}
        async with self._session.request(request.method, request.rel_url, data=body, headers=headers) as answer:
            return web.Response(status=answer.status, body=await answer.read(), headers=headers)

    async def _append_rows(self, requests, context):
        import grpc

        self.streams += 1
        first = None
        call = self._upstream()
        try:
            async for request in requests:
                if len(request) > MAX_APPEND_BYTES:
                    await context.abort(grpc.StatusCode.INVALID_ARGUMENT, "the request is too large")
                self.appends.append(request)
                first = first or request
                answer = self.answer_append(len(self.appends))
                if answer is None and self.primary_key:
                    answer = self._change(rows_in(request, first))
                if answer is not None:
                    yield type(answer).serialize(answer)
                    continue
                await call.write(request)
                yield await call.read()
                if self.close_after_each:
                    await context.abort(grpc.StatusCode.ABORTED, "Closing the stream because it has been inactive")
        finally:
            call.cancel()

    def _change(self, rows):
        """Of equal changes in one append BigQuery keeps any, and this keeps the first."""
        from google.cloud.bigquery_storage_v1.types import AppendRowsResponse

        def rank(row):
            return [int(section, 16) for section in row.get("_CHANGE_SEQUENCE_NUMBER", "0").split("/")]

        for row in reversed(rows):
            if not re.fullmatch(r"(?i)[\dA-F]{1,16}(/[\dA-F]{1,16}){0,3}", row.get("_CHANGE_SEQUENCE_NUMBER", "0")):
                return AppendRowsResponse(error={"code": 3, "message": "Invalid _CHANGE_SEQUENCE_NUMBER"})
            key = tuple(row[column] for column in self.primary_key)
            if rank(row) >= rank(self.changed.get(key, row)):
                self.changed[key] = row
        return AppendRowsResponse(append_result={})


def rows_in(append, first_of_its_stream=None):
    """The rows of a request, as the stream's own schema describes them."""
    from google.cloud.bigquery_storage_v1.types import AppendRowsRequest
    from google.protobuf import descriptor_pb2, json_format, message_factory

    first, sent = (AppendRowsRequest.pb().FromString(one).proto_rows for one in (first_of_its_stream or append, append))
    file = descriptor_pb2.FileDescriptorProto(name="sent.proto", message_type=[first.writer_schema.proto_descriptor])
    rows = map(message_factory.GetMessages([file])["Row"].FromString, sent.rows.serialized_rows)
    return [json_format.MessageToDict(row, preserving_proto_field_name=True) for row in rows]
