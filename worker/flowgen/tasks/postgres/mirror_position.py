"""The table `flowgen_mirror`, which says for each mirror the last change that it holds.

A mirror's row is locked before it is read, and changed in the transaction that changes the mirror. So any number of
writers, such as an old leader beside a new one, apply each change once.
"""

from collections.abc import Sequence
from typing import NamedTuple

import psycopg

from flowgen.api import PermanentError
from flowgen.tasks.postgres.changes import COPYING, Change, Position, lsn_text, parse_lsn
from flowgen.tasks.postgres.connecting import Connection, explain
from flowgen.tasks.postgres.mirror_effects import Arrival
from flowgen.tasks.postgres.mirror_target import Target, run

# A regclass follows a table that is renamed or restored from a dump, and not one that is dropped and created again.
_CREATE = (
    "CREATE TABLE IF NOT EXISTS flowgen_mirror (target regclass PRIMARY KEY, source text, source_table text, "
    "lsn pg_lsn, stage smallint, number bigint, copy_lsn pg_lsn)"
)
_LOCK = """
INSERT INTO flowgen_mirror (target) VALUES ($1::oid) ON CONFLICT (target) DO UPDATE SET source = flowgen_mirror.source
RETURNING source, source_table, lsn::text, stage, number, copy_lsn::text
"""
_STORE = """
UPDATE flowgen_mirror SET (source, source_table, lsn, stage, number, copy_lsn) = ($2, $3, $4, $5, $6, $7)
WHERE target = $1::oid
"""


class Recorded(NamedTuple):
    source: str
    source_table: str
    position: Position
    copy_lsn: int | None


async def create_table(connection: Connection) -> None:
    await run(connection, "SELECT pg_advisory_xact_lock(hashtext('flowgen_mirror'))")
    try:
        await run(connection, _CREATE)
    except psycopg.errors.InsufficientPrivilege as error:
        role = psycopg.sql.Identifier(connection.info.user).as_string(connection)
        raise explain(error, f"Run `{_CREATE}; GRANT SELECT, INSERT, UPDATE ON flowgen_mirror TO {role}`") from None


async def lock(connection: Connection, target: Target) -> Recorded | None:
    [(source, table, lsn, stage, number, copy_lsn)] = await run(connection, _LOCK, target.oid)
    if source is not None:
        return Recorded(source, table, Position(parse_lsn(lsn), stage, number), copy_lsn and parse_lsn(copy_lsn))
    if await run(connection, f"SELECT FROM {target.own_rows} LIMIT 1"):
        raise PermanentError(
            f"{target.sql_name} has rows but no position in flowgen_mirror, so a mirror did not write them. "
            f"Name another table, or run `TRUNCATE {target.own_rows}`"
        )
    return None


async def store(connection: Connection, target: Target, recorded: Recorded) -> None:
    source, table, (lsn, stage, number), copy_lsn = recorded
    copy = None if copy_lsn is None else lsn_text(copy_lsn)
    await run(connection, _STORE, target.oid, source, table, lsn_text(lsn), stage, number, copy)


def unapplied(
    arrivals: Sequence[Arrival], target: Target, recorded: Recorded | None
) -> tuple[list[Arrival], Recorded | None]:
    """The changes that the mirror lacks, and what to record once it has them."""
    first = arrivals[0].change
    source, name, position, copy_lsn = recorded or (first.table.source, _name_of(first), Position(-1, 0, 0), None)
    fresh, table = [], None
    for arrival in arrivals:
        change = arrival.change
        if change.table.source != source:
            raise _start_again(target, f"mirrors the server and slot {source}, but this is {change.table.source}")
        if change.position <= position:
            if change.position.stage == COPYING and change.position.lsn != copy_lsn:
                raise _start_again(target, "is ahead of this copy, as after a restore of the source from a backup")
            continue
        if change.table is not table and _name_of(change) != name:
            raise _other_table(target, name, _name_of(change))
        table, position = change.table, change.position
        if position.stage == COPYING:
            copy_lsn = position.lsn
        fresh.append(arrival)
    return fresh, Recorded(source, name, position, copy_lsn) if fresh else None


def _name_of(change: Change) -> str:
    return f"{change.table.schema}.{change.table.name}"


def _start_again(target: Target, trouble: str) -> PermanentError:
    return PermanentError(
        f"{target.sql_name} {trouble}. To fill it anew from an initial copy, run "
        f"`TRUNCATE {target.own_rows}; DELETE FROM flowgen_mirror WHERE target = {target.oid}`"
    )


def _other_table(target: Target, recorded: str, other: str) -> PermanentError:
    name = psycopg.sql.Literal(other).as_string()
    return PermanentError(
        f"{target.sql_name} mirrors {recorded}, but this is a change of {other}. Give each table a mirror of its own, "
        "as with `table: mirror.{{event.meta.table}}`. If the source's table was renamed, run "
        f"`UPDATE flowgen_mirror SET source_table = {name} WHERE target = {target.oid}`"
    )
