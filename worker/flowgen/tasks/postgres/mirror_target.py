"""The table that a mirror writes, and what to run when it does not fit the source's."""

from typing import Any, NamedTuple

import psycopg

from flowgen.api import PermanentError
from flowgen.events.statements import quoted
from flowgen.tasks.postgres.changes import Table
from flowgen.tasks.postgres.connecting import Connection
from flowgen.tasks.postgres.pool import Session
from flowgen.tasks.postgres.sql_text import listed
from flowgen.tasks.postgres.types import Type

# The types are named without their lengths, since a cast to varchar(3) would cut a longer text instead of refusing it.
_DESCRIBE = """
SELECT c.oid, c.oid::regclass::text, c.relkind = 'p',
    (
        SELECT json_agg(json_build_array(attname, format_type(atttypid, -1), attgenerated <> '', atttypid::int8))
        FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped
    ),
    ARRAY(
        SELECT attname::text FROM pg_constraint JOIN pg_attribute ON attrelid = conrelid AND attnum = ANY(conkey)
        WHERE conrelid = c.oid AND contype = 'p' ORDER BY attnum
    ),
    (
        SELECT string_agg(format('ALTER TABLE %s DROP CONSTRAINT %I', conrelid::regclass, conname), '; ')
        FROM pg_constraint WHERE confrelid = c.oid AND conparentid = 0
    )
FROM pg_class c WHERE c.oid = to_regclass($1)
"""
# Only the types that come with PostgreSQL have the same OID in every database.
_TYPE_NAMES = """
SELECT CASE WHEN type < 10000 THEN format_type(type, -1) ELSE 'text' END
FROM unnest($1::oid[]) WITH ORDINALITY AS types (type) ORDER BY ordinality
"""


class TargetColumn(NamedTuple):
    type_name: str
    is_generated: bool
    type: Type


class Target(NamedTuple):
    oid: int
    sql_name: str
    own_rows: str  # in SQL: with its partitions, but without the tables that inherit, which are mirrors themselves
    columns: dict[str, TargetColumn]
    primary_key: tuple[str, ...]


async def run(connection: Connection, statement: str, *parameters: object) -> list[tuple[Any, ...]]:
    cursor = await psycopg.AsyncRawCursor(connection).execute(statement.encode(), parameters or None)
    return await cursor.fetchall() if cursor.description is not None else []


async def find_target(session: Session, name: tuple[str, ...], source: Table) -> Target:
    connection, sql_name = session.connection, ".".join(map(quoted, name))
    key = listed(source.key) if 0 < len(source.key) < len(source.columns) else "<its key>"
    if not (found := await run(connection, _DESCRIBE, sql_name)):
        columns = ", ".join(await _definitions(connection, source, list(source.columns)))
        raise PermanentError(
            f"there is no table {sql_name}. Run `CREATE TABLE {sql_name} ({columns}, PRIMARY KEY ({key}))`"
        )
    [(oid, sql_name, is_partitioned, described, primary_key, foreign_keys)] = found
    if not primary_key:
        raise PermanentError(f"{sql_name} has no primary key. Run `ALTER TABLE {sql_name} ADD PRIMARY KEY ({key})`")
    if foreign_keys:
        raise PermanentError(
            f"a foreign key refers to {sql_name}, whose rows a mirror deletes and inserts again. Run `{foreign_keys}`"
        )
    types = await session.types.of(column[3] for column in described)
    table = {each[0]: TargetColumn(each[1], each[2], kind) for each, kind in zip(described, types, strict=True)}
    return Target(oid, sql_name, sql_name if is_partitioned else f"ONLY {sql_name}", table, tuple(primary_key))


async def require_columns(connection: Connection, target: Target, source: Table, wanted: set[str]) -> None:
    if missing := sorted(wanted - target.columns.keys()):
        additions = ", ".join(f"ADD COLUMN {each}" for each in await _definitions(connection, source, missing))
        raise PermanentError(
            f"{target.sql_name} has no column {listed(missing)}. Run `ALTER TABLE {target.sql_name} {additions}`"
        )


async def _definitions(connection: Connection, source: Table, names: list[str]) -> list[str]:
    types = dict(zip(source.columns, source.types, strict=True))
    found = await run(connection, _TYPE_NAMES, [types.get(name, psycopg.postgres.types["text"].oid) for name in names])
    return [f"{quoted(name)} {type_name}" for name, (type_name,) in zip(names, found, strict=True)]
