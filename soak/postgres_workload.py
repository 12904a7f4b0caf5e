"""Seeded transactions on three tables. Most rows are long left alone, so a change that is lost stays visible."""

import random
import threading
import time

import psycopg

from tests.support.mirroring import LARGE

COLUMNS = "id int PRIMARY KEY, code int NOT NULL UNIQUE, price numeric, facts jsonb, body text"
# Only `drafts` is truncated, and `notes` sends whole old rows.
TABLES = ("items", "notes", "drafts")
_ROWS = f"""
INSERT INTO {{table}} SELECT n, nextval('codes'), round((n * random())::numeric, 2),
    CASE n % 3 WHEN 0 THEN 'null'::jsonb END,
    CASE WHEN n % 20 = 0 THEN n || {LARGE} ELSE E'line\\n\\t' || n END
FROM generate_series({{low}}, {{high}}) n ON CONFLICT (id) DO NOTHING
"""
_SOME = "WHERE id BETWEEN {low} AND {high}"
_MOVE = (
    "UPDATE {table} SET id = -id "
    + _SOME
    + " AND -id NOT IN (SELECT id FROM {table} WHERE id BETWEEN -{high} AND -{low})"
)
# Each with its weight.
_STEPS = {
    (_ROWS,): 8,
    ("UPDATE {table} SET price = price + 0.10 " + _SOME,): 6,
    ("UPDATE {table} SET facts = jsonb_build_object('price', price), body = id || left(body, -1) " + _SOME,): 2,
    ("DELETE FROM {table} " + _SOME + " AND id % 3 = 0",): 3,
    (_MOVE, _ROWS): 3,
    ("UPDATE {table} SET price = price + 1 WHERE id BETWEEN -{high} AND -{low}",): 2,
    (  # neighbours swap their codes
        "UPDATE {table} SET code = -code " + _SOME,
        "UPDATE {table} t SET code = -coalesce((SELECT code FROM {table} WHERE id = t.id # 1 AND code < 0), t.code) "
        + _SOME,
    ): 2,
}


def create_tables(source, target, rows):
    source.sql("CREATE SEQUENCE codes")
    target.sql("CREATE SCHEMA mirror")
    for table in TABLES:
        source.sql(f"CREATE TABLE {table} ({COLUMNS});" + _ROWS.format(table=table, low=1, high=rows))
        target.sql(f"CREATE TABLE mirror.{table} ({COLUMNS})")
    source.sql(f"ALTER TABLE notes REPLICA IDENTITY FULL; CREATE PUBLICATION shop FOR TABLE {', '.join(TABLES)}")


class Workload(threading.Thread):
    """Commits at least `changes` changes, spread over `seconds`. It waits out the server's restarts."""

    def __init__(self, source, seed, rows, changes, seconds):
        super().__init__(daemon=True)
        self.committed = self.truncates = 0
        self.is_cancelled = False
        self._source, self._chance = source, random.Random(seed)
        self._newest, self._changes, self._seconds = rows, changes, seconds

    def run(self):
        began = time.monotonic()
        while not self._is_over():
            try:
                with self._source.connect() as connection:
                    while not self._is_over():
                        self._transact(connection)
                        time.sleep(max(began + self._seconds * self.committed / self._changes - time.monotonic(), 0))
            except psycopg.OperationalError:
                time.sleep(0.05)

    def _is_over(self):
        return self.is_cancelled or self.committed >= self._changes

    def _transact(self, connection):
        chance = self._chance
        statements, self._newest = [], self._newest + 20
        for _ in range(chance.randint(1, 5)):
            # Mostly recent rows, so that several changes of one row often share a batch.
            high = (
                self._newest - int(chance.expovariate(1 / 60))
                if chance.random() < 0.8
                else chance.randint(1, self._newest)
            )
            high = max(high, 1)
            span = {"low": max(high - (3000 if chance.random() < 0.002 else chance.randint(0, 40)), 1), "high": high}
            [step] = chance.choices(list(_STEPS), list(_STEPS.values()))
            table = chance.choice(TABLES)
            statements += [statement.format(table=table, **span) for statement in step]
            statements += ["TRUNCATE drafts"] * (chance.random() < 0.01)
        with connection.transaction():
            connection.execute("SELECT setseed(%s)", [chance.random()])
            count = sum(max(connection.execute(statement).rowcount, 0) for statement in statements)
        self.committed += count
        self.truncates += statements.count("TRUNCATE drafts")
