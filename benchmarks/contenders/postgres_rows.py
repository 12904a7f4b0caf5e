"""Moves orders between Arrow and PostgreSQL, and prints the rate of its second turn: `WAY CREDENTIALS ROWS`."""

import asyncio
import contextlib
import io
import json
import sys
import time
from pathlib import Path

import psycopg
import pyarrow
import pyarrow.compute
import pyarrow.csv
import uvloop

from flowgen.api import Arrow
from flowgen.conformance.harness.in_process import running

BATCH = 10_000
way, credentials, rows = sys.argv[1], Path(sys.argv[2]), int(sys.argv[3])
url = json.loads(credentials.read_text())["url"]
schema = pyarrow.schema(
    {
        "number": pyarrow.int64(),
        **dict.fromkeys(("customer", "country", "sku"), pyarrow.string()),
        "quantity": pyarrow.int32(),
        "price": pyarrow.float64(),
        "paid": pyarrow.bool_(),
        "placed": pyarrow.timestamp("us"),
        "address": pyarrow.string(),
    }
)


def select(count):
    return f"SELECT * FROM orders LIMIT {count}"


def bare_batches(connection, count):
    with connection.transaction(), connection.cursor("orders") as cursor:
        cursor.execute(select(count))
        while fetched := cursor.fetchmany(BATCH):
            yield pyarrow.record_batch(
                list(map(pyarrow.array, zip(*fetched, strict=True), schema.types)), schema=schema
            )


@contextlib.asynccontextmanager
async def bare_read(connection):
    async def turn(count):
        return sum(pyarrow.compute.sum(batch["quantity"]).as_py() for batch in bare_batches(connection, count))

    yield turn


@contextlib.asynccontextmanager
async def flowgen_read(connection):
    task = {"name": "read", "credentials_path": str(credentials), "query": select("{{event.data}}")}
    async with running([{"feed": {"name": "in"}}, {"postgres_query": task}, {"probe": {"name": "out"}}]) as flow:

        async def turn(count):
            sums, events = [], flow["out"].events
            flow["out"].behave = lambda _: sums.append(
                pyarrow.compute.sum(events.pop().payload.batch["quantity"]).as_py()
            )
            await flow["in"].send(count)
            return sum(sums)

        yield turn


@contextlib.asynccontextmanager
async def writing(connection, write_all):
    [batch] = bare_batches(connection, BATCH)

    async def turn(count):
        connection.execute("TRUNCATE written")
        await write_all([batch] * (count // BATCH))
        return connection.execute("SELECT sum(quantity) FROM written").fetchone()[0]

    yield turn


def bare_write(connection):
    async def write_all(batches):
        for batch in batches:
            text = io.BytesIO()
            pyarrow.csv.write_csv(batch, text, pyarrow.csv.WriteOptions(include_header=False))
            with connection.cursor().copy("COPY written FROM STDIN (FORMAT csv)") as copy:
                copy.write(text.getbuffer())

    return writing(connection, write_all)


@contextlib.asynccontextmanager
async def flowgen_write(connection):
    task = {"name": "write", "credentials_path": str(credentials), "table": "written"}
    async with running([{"feed": {"name": "in"}}, {"postgres_write": task}]) as flow:

        async def write_all(batches):
            await asyncio.gather(*(flow["in"].send(Arrow(batch)) for batch in batches))

        async with writing(connection, write_all) as turn:
            yield turn


async def main():
    ways = {each.__name__: each for each in (bare_read, flowgen_read, bare_write, flowgen_write)}
    with psycopg.connect(url, autocommit=True) as connection:
        async with ways[way](connection) as turn:
            await turn(10 * BATCH)
            began, cpu = time.perf_counter(), time.process_time()
            total = await turn(rows)
            seconds, cpu = time.perf_counter() - began, time.process_time() - cpu
    if total != rows // 10 * 55:
        raise AssertionError(f"{way} did not move every row")
    return {"per_cpu_second": rows / cpu, "per_second": rows / seconds}


with contextlib.redirect_stdout(sys.stderr):
    figures = uvloop.run(main())
print(json.dumps(figures))
