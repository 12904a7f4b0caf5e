"""A flow that captures a test's database, and what the test may ask of its slot."""

import contextlib
import json

from flowgen.tasks.postgres.changes import parse_lsn
from tests.support.flows import eventually


def source(db, **fields):
    """It reads the publication `pub` through a slot that is named after the database."""
    defaults = {"name": "changes", "publication": "pub", "slot": db.name, "status_interval": "100ms"}
    return {"postgres_cdc": {**db.fields, **defaults, "backoff": ["50ms"], **fields}}


@contextlib.asynccontextmanager
async def capturing(db, *middle, reading=True, dead_letter=None, **fields):
    """Runs the source, `middle` and a probe named `sink`. With `reading`, it first waits until the slot is read."""
    tasks = [source(db, **fields), *middle, {"probe": {"name": "sink", "retry": {"max_attempts": 1}}}]
    async with db.run({"tasks": tasks, "dead_letter": dead_letter}, config={"shutdown_timeout": "2s"}) as flow:
        if reading:
            await eventually(lambda: flow["changes"].lag_bytes is not None, what="the slot to be read")
        yield flow


def seen(flow):
    return [(event.meta["operation_type"], event.data) for event in flow["sink"].events]


async def until_seen(flow, count):
    await eventually(lambda: len(flow["sink"].events) >= count, what=f"{count} events")
    return seen(flow)


async def problem(flow, reason):
    """Waits for it, and returns its message."""
    problems = flow.runner.context.problems
    return (await eventually(lambda: problems.get(("changes", reason)), what=reason)).message


async def cursor_of(db):
    entry = await (await db.backend.open("test")).cursors.get("changes")
    return entry and json.loads(entry.value)["position"]


def end_of_wal(db):
    return parse_lsn(db.value("SELECT pg_current_wal_flush_lsn()::text"))


def slot_lsn(db, column="confirmed_flush_lsn"):
    return parse_lsn(db.value(f"SELECT {column}::text FROM pg_replication_slots WHERE slot_name = %s", db.name))


def reader_of_slot(db):
    return db.value("SELECT active_pid FROM pg_replication_slots WHERE slot_name = %s", db.name)
