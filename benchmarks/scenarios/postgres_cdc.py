"""Change capture from PostgreSQL: its speed into a buffer, and its memory in a copy and in one large transaction."""

import functools
import re
import time
import urllib.request

from benchmarks.measuring import OURS, Contender, Running, compare, flowgen, module
from tests.support.postgres import Database, PostgresServer
from tools.processes import free_port, wait_for

_COLUMNS = {
    "id": ("bigint PRIMARY KEY", "n"),
    "email": ("text", "'customer' || n || '@example.com'"),
    "country": ("text", "'de'"),
    "quantity": ("int", "n % 10"),
    "price": ("numeric(12, 2)", "n % 10000 / 100.0"),
    "paid": ("bool", "n % 2 = 0"),
    "placed": ("timestamptz", "now()"),
    "note": ("text", "md5(n::text)"),
}
_BUFFER = {"buffer": {"name": "batch", "size": 1000}}


def _create(db, name):
    columns = ", ".join(f"{column} {kind}" for column, (kind, _) in _COLUMNS.items())
    db.sql(f"CREATE TABLE {name} ({columns}); CREATE PUBLICATION {name} FOR TABLE {name}")


def _insert(name, first, last):
    values = ", ".join(value for _, value in _COLUMNS.values())
    return f"INSERT INTO {name} SELECT {values} FROM generate_series({first}, {last}) n"


def _keep_changes(db, name):
    """The slot that each turn reads a copy of."""
    db.sql("SELECT pg_create_logical_replication_slot(%s, 'pgoutput')", name)


def _counting(rows):
    """A script, which is given every row as JSON."""
    return {"script": {"name": "count", "code": f"print(`results: ${{{rows}}}`)"}}


_COUNT_BATCH = _counting("event.data.batch.len()")


def _flow(db, name, *tasks, config=None, **fields):
    source = {"name": "changes", "credentials_path": str(db.folder / "postgres.json"), "publication": name}
    tasks = [{"postgres_cdc": {**source, "slot": "turn", **fields}}, *tasks]
    return flowgen(db.folder, f"{name}{len(tasks)}", tasks, **config or {})


def _printed(process):
    return sum(map(int, re.findall(r"results: (\d+)", process.output())))


def _acked(port):
    time.sleep(0.2)  # each scrape costs the worker time
    metrics = urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics").read().decode()
    return sum(map(float, re.findall(r'flowgen_source_messages_total{.*outcome="acked".*} (.*)', metrics)))


def _measure(db, contender, rows, changes=None, count=_printed):
    if changes:
        db.sql("SELECT pg_copy_logical_replication_slot(%s, 'turn')", changes)
    with Running(contender.command, db.folder) as process:
        counted = functools.partial(count, process)
        wait_for(counted, "the first rows", 120)
        figures, before = {}, counted()
        with process.timed(figures, lambda: rows - before):
            wait_for(lambda: counted() >= rows, "all rows", 900)
        if counted() != rows:
            raise AssertionError(f"{contender.name} gave {counted()} rows, not {rows}")
        figures["peak_mb"] = process.peak_megabytes()
    (db.folder / "contender.log").unlink()
    wait_for(lambda: not db.value("SELECT active FROM pg_replication_slots WHERE slot_name = 'turn'"), "a free slot")
    db.sql("SELECT pg_drop_replication_slot('turn')")
    return figures


def postgres_cdc(folder, options):
    rows, port = options.scaled(400) * 1000, free_port()
    with PostgresServer() as server, Database(server, folder) as db:
        _create(db, "orders")
        _keep_changes(db, "orders")
        for first in range(0, rows, 100):
            db.sql(_insert("orders", first, first + 99))
        bare = module("pgoutput_loop", folder / "postgres.json", "turn", "orders", *_COLUMNS)
        contenders = [
            Contender(OURS, _flow(db, "orders", _BUFFER, config={"health": {"port": port}})),
            Contender("Flowgen, with a script after the buffer", _flow(db, "orders", _BUFFER, _COUNT_BATCH)),
            Contender("Bare loop that only decodes", bare),
        ]

        def measure(one):
            return _measure(db, one, rows, "orders", (lambda _: _acked(port)) if one.name == OURS else _printed)

        return compare("PostgreSQL changes → buffer", options.chosen(contenders), measure, options.runs)


def postgres_cdc_memory(folder, options):
    with PostgresServer() as server, Database(server, folder) as db:
        contenders, cases = [], {}
        for rows in (options.scaled(1000) * 1000, options.scaled(10_000) * 1000):
            _create(db, name := f"copy_{rows}")
            db.sql(_insert(name, 1, rows))
            contenders.append(
                Contender(f"A copy of {rows:,} rows", _flow(db, name, _counting("event.data.len()"), initial_copy=True))
            )
            cases[contenders[-1].name] = (rows, None)
        for rows in (options.scaled(100) * 1000, options.scaled(1000) * 1000):
            _create(db, name := f"transaction_{rows}")
            _keep_changes(db, name)
            db.sql(_insert(name, 1, rows))
            contenders.append(Contender(f"A transaction of {rows:,} rows", _flow(db, name, _BUFFER, _COUNT_BATCH)))
            cases[contenders[-1].name] = (rows, name)
        title = "Change capture by the size of the job"
        return compare(title, contenders, lambda one: _measure(db, one, *cases[one.name]), options.runs)
