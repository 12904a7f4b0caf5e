"""Lookup tables that are resources in a NATS bucket."""

import io

import pyarrow
import pyarrow.parquet
import pytest
import yaml

from tests.python.test_from_nats import loader_in, started
from tests.runtime.test_stored_flows import bucket_on
from tests.support.flows import eventually
from tests.support.nats import nats_server

__all__ = ["nats_server"]


def parquet(town):
    pyarrow.parquet.write_table(pyarrow.table({"town": [town]}), file := io.BytesIO())
    return file.getvalue()


def csv(town):
    return f"town\n{town}\n".encode()


@pytest.mark.parametrize("file_of", [csv, parquet])
async def test_a_stored_flow_reads_a_stored_table_and_follows_its_edits(file_of, tmp_path, nats_server, logs):
    key = f"towns.{file_of.__name__}"
    query = {"name": "q", "query": "FROM towns", "tables": {"towns": {"resource": key}}}
    tasks = [{"generate": {"name": "in", "interval": "50ms"}}, {"sql": query}, {"log": {"name": "show"}}]
    async with bucket_on(nats_server) as bucket:
        await bucket.put("flows.a", yaml.safe_dump({"flow": {"tasks": tasks}}).encode())
        async with started(loader_in(tmp_path, nats_server.url)):
            for town in ("Bonn", "Lyon"):
                await bucket.put(f"resources.{key}", file_of(town))
                await eventually(lambda town=town: any(town in str(line.get("data")) for line in logs))
