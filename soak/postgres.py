"""Mirrors tables from one PostgreSQL server to another while the worker and both servers fail, and compares them."""

import asyncio
import contextlib
import random
import time
from collections import Counter
from dataclasses import dataclass

import psycopg

from soak.postgres_workload import TABLES, Workload, create_tables
from soak.workers import peak_megabytes
from tests.support.flows import WorkerProcess, eventually
from tests.support.mirroring import mirror_flow
from tests.support.nats import NatsServer
from tests.support.postgres import Database, PostgresServer

_PATIENCE = 300
_POSITIONS = "SELECT target::text, copy_lsn::text FROM flowgen_mirror ORDER BY 1"


@dataclass
class MirrorReport:
    seed: int
    seconds: float
    changes: int
    truncates: int
    faults: Counter
    rows: int
    differences: list  # the table and id of each row that is missing, left over or wrong
    was_copied_again: bool
    peak_megabytes: float

    def failures(self):
        found = [f"{len(self.differences):,} rows differ, such as {self.differences[:10]}."] * bool(self.differences)
        return found + ["A finished copy was made again, which would hide lost changes."] * self.was_copied_again

    def markdown(self):
        rows = {
            "Changes": f"{self.changes:,}",
            "Truncates": f"{self.truncates:,}",
            "Duration": f"{self.seconds:.0f} s",
            **dict(sorted(self.faults.items())),
            "Rows at the end": f"{self.rows:,}",
            "Rows that differ": f"{len(self.differences):,}",
            "Peak memory of a worker": f"{self.peak_megabytes:.0f} MB",
        }
        lines = [f"| PostgreSQL mirror | Seed {self.seed} |", "|---|---:|"]
        lines += [f"| {name} | {value} |" for name, value in rows.items()]
        return "\n".join([*lines, "", *(f"**Failed.** {failure}\n" for failure in self.failures())])


class _Rig:
    def __init__(self, stack, folder):
        self.source = Database(stack.enter_context(PostgresServer()), folder, "source.json")
        self.target = Database(stack.enter_context(PostgresServer()), folder, "target.json")
        for database in (self.source, self.target):
            stack.enter_context(database)
        store = stack.enter_context(NatsServer(folder / "nats"))
        retry = {"initial_backoff": "50ms", "max_backoff": "500ms", "max_attempts": 3}
        buffer = {"size": 1000, "timeout": "100ms"}
        tasks = mirror_flow(self.source, buffer=buffer, source={"backoff": ["200ms"]}, sink=self.target.fields)
        # Without an election, the next worker need not wait for the lease of the one that was killed.
        flow = {"tasks": tasks, "require_leader_election": False}
        config = {"cache": {"type": "nats", "url": store.url}, "retry": retry}
        self.worker = WorkerProcess(folder, flow, config, ["--credentials", folder])
        self.faults = Counter()
        self.peak_megabytes = 0
        self.harms = {
            "Worker killed": self._kill_worker,
            "Source restarted": self.source.server.restart,
            "Source crashed": lambda: _crash(self.source.server),
            "Target crashed": lambda: _crash(self.target.server),
        }

    async def suffer(self, fault):
        self.note_memory()
        await asyncio.to_thread(self.harms[fault])
        self.faults[fault] += 1

    def note_memory(self):
        self.peak_megabytes = max(self.peak_megabytes, peak_megabytes(self.worker.process.pid))

    def position(self):
        """It changes with each write to a mirror."""
        with contextlib.suppress(psycopg.errors.UndefinedTable):
            return self.target.sql("SELECT lsn::text, number FROM flowgen_mirror ORDER BY target")

    def _kill_worker(self):
        self.worker.kill()
        self.worker.start()


def _crash(server):
    server.kill()
    server.start()


async def soak_mirror(folder, changes, seconds, rounds, seed):
    """Each round has every fault once, in a random order."""
    chance, began, rows = random.Random(seed), time.monotonic(), max(changes // 20, 4000)
    with contextlib.ExitStack() as stack:
        rig = _Rig(stack, folder)
        create_tables(rig.source, rig.target, rows)
        workload = Workload(rig.source, seed, rows, changes, seconds)
        stack.callback(setattr, workload, "is_cancelled", True)
        await _interrupt_the_copy(rig, stack, workload, rows)
        copies = rig.target.sql(_POSITIONS)
        faults = [fault for _ in range(rounds) for fault in chance.sample(list(rig.harms), len(rig.harms))]
        left = max(changes - workload.committed, 0)
        for due, fault in zip(sorted(chance.uniform(changes - left, changes) for _ in faults), faults, strict=True):
            await _until_it_writes(rig, workload, due)
            await asyncio.sleep(chance.uniform(0, 0.2))
            await rig.suffer(fault)
        await eventually(lambda: not workload.is_alive(), _PATIENCE, "the workload to end")
        assert workload.committed >= changes, "the workload failed"
        rig.source.sql("INSERT INTO items VALUES (0, 0)")
        last = "SELECT FROM mirror.items WHERE id = 0"
        await eventually(lambda: rig.target.sql(last), _PATIENCE, "the last change to arrive")
        rig.note_memory()
        wanted, found = _digests(rig.source, "public"), _digests(rig.target, "mirror")
        return MirrorReport(
            seed,
            time.monotonic() - began,
            workload.committed,
            workload.truncates,
            rig.faults,
            len(wanted),
            sorted({row[:2] for row in wanted ^ found}),
            rig.target.sql(_POSITIONS) != copies,
            rig.peak_megabytes,
        )


async def _interrupt_the_copy(rig, stack, workload, rows):
    """A constraint holds the copy half way, so that the faults are sure to strike it."""
    rig.target.sql(f"ALTER TABLE mirror.items ADD CONSTRAINT half CHECK (id < {rows // 2})")
    stack.enter_context(rig.worker)
    await rig.worker.ready()
    workload.start()
    await eventually(lambda: rig.target.sql("SELECT FROM mirror.items LIMIT 1"), _PATIENCE, "the copy to begin")
    await rig.suffer("Worker killed")
    await eventually(lambda: rig.worker.logs("Copying"), _PATIENCE, "the copy to begin again")
    await rig.suffer("Source crashed")
    begun = len(rig.worker.logs("Copying"))
    rig.target.sql("ALTER TABLE mirror.items DROP CONSTRAINT half")
    # A table that is rewritten after the snapshot takes a second pass, as does one that the workload truncates then.
    await eventually(
        lambda: len(rig.worker.logs("Copying")) > begun or rig.worker.logs("Finished the copy"), _PATIENCE, "a snapshot"
    )
    rig.source.sql("VACUUM FULL notes")
    await eventually(lambda: rig.worker.logs("Finished the copy"), _PATIENCE, "the copy to end")


async def _until_it_writes(rig, workload, due):
    """A fault is worth most while changes are on their way."""
    await eventually(lambda: workload.committed >= due or not workload.is_alive(), _PATIENCE, "the workload")
    before = rig.position()
    await eventually(lambda: rig.position() != before or not workload.is_alive(), _PATIENCE, "the mirror to move")


def _digests(database, schema):
    query = "SELECT id, md5(whole::text) FROM {}.{} AS whole"
    return {(table, *row) for table in TABLES for row in database.sql(query.format(schema, table))}
