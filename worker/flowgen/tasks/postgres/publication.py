"""What a publication holds, and the mistakes in setting one up, each with the statement that mends it."""

from typing import Any, NamedTuple

from psycopg import errors, sql

from flowgen.tasks.postgres.changes import Column
from flowgen.tasks.postgres.connecting import Connection

_MISTAKES_SHOWN = 5

# `to_jsonb` reads the columns that came with PostgreSQL 15, and gives null before it. pg_depend knows both
# the tables and the schemas that a publication names. A table also leaves and comes back with its parent or its schema,
# and the row that ties it to that then has a new xmin.
_TABLES = """
WITH t AS MATERIALIZED (SELECT *, to_jsonb(listed) AS whole FROM pg_publication_tables listed WHERE pubname = {0}),
entries AS MATERIALIZED (
    SELECT jsonb_object_agg(named.refobjid, named.objid) AS by_object
    FROM pg_publication p JOIN pg_depend entry ON (entry.refclassid, entry.refobjid) = (p.tableoid, p.oid),
    LATERAL (SELECT * FROM pg_depend WHERE (classid, objid) = (entry.classid, entry.objid) OFFSET 0) named
    WHERE p.pubname = {0}
)
SELECT c.oid, t.schemaname, t.tablename, format('%I.%I', t.schemaname, t.tablename), c.relkind = 'p',
    coalesce((
        SELECT max(((SELECT by_object FROM entries) ->> named::text)::oid)
        FROM unnest(family.oids || c.relnamespace) named
    ), p.oid)::int8 + (
        SELECT coalesce(sum(xmin::text::int8), 0)::int8 FROM pg_depend
        WHERE classid = c.tableoid AND objid = ANY(family.oids) AND objsubid = 0
            AND refclassid IN (c.tableoid, n.tableoid) AND refobjsubid = 0
    ),
    t.whole ->> 'rowfilter', published.columns,
    CASE
        WHEN NOT has_schema_privilege(c.relnamespace, 'USAGE') THEN format(
            'GRANT USAGE ON SCHEMA %I TO %I; GRANT SELECT ON %I.%I TO %2$I', t.schemaname, current_user,
            t.schemaname, t.tablename)
        WHEN NOT published.may_read THEN format('GRANT SELECT ON %I.%I TO %I', t.schemaname, t.tablename, current_user)
        WHEN row_security_active(c.oid) THEN format('ALTER ROLE %I BYPASSRLS', current_user)
    END,
    ARRAY(
        SELECT format('%s.%I', leaf.relnamespace::regnamespace, leaf.relname) FROM pg_class leaf
        WHERE leaf.oid = ANY(ARRAY(SELECT relid::oid FROM pg_partition_tree(c.oid)) || c.oid)
            AND leaf.relkind = 'r' AND (p.pubupdate OR p.pubdelete)
            AND leaf.relreplident <> 'f' AND pg_get_replica_identity_index(leaf.oid) IS NULL
    )
FROM pg_publication p
JOIN t USING (pubname)
JOIN pg_namespace n ON n.nspname = t.schemaname
JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = t.tablename,
LATERAL (SELECT c.oid || ARRAY(SELECT pg_partition_ancestors(c.oid)::oid) AS oids OFFSET 0) family,
LATERAL (
    SELECT bool_and(has_column_privilege(c.oid, a.attnum, 'SELECT')) AS may_read,
        jsonb_agg(jsonb_build_array(a.attname, (
            WITH RECURSIVE bases AS (
                SELECT oid, typbasetype FROM pg_type WHERE oid = a.atttypid
                UNION SELECT y.oid, y.typbasetype FROM pg_type y JOIN bases ON y.oid = bases.typbasetype
            ) SELECT oid::int8 FROM bases WHERE typbasetype = 0
        ), c.relreplident = 'f' OR EXISTS (
            SELECT FROM pg_index i WHERE i.indrelid = c.oid AND a.attnum = ANY(i.indkey[:i.indnkeyatts - 1])
                AND CASE c.relreplident WHEN 'd' THEN i.indisprimary ELSE i.indisreplident END
        )) ORDER BY a.attnum) FILTER (WHERE {1}) AS columns
    FROM pg_attribute a
    WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
        AND coalesce(t.whole -> 'attnames' ? a.attname, true)
        AND (a.attgenerated = '' OR current_setting('server_version_num')::int >= 180000)
) published
ORDER BY 2, 3
"""
_SERVER = """
SELECT current_setting('wal_level'), current_database(), quote_ident({0}),
    EXISTS (SELECT FROM pg_publication WHERE pubname = {0})
"""


class Published(NamedTuple):
    oid: int
    schema: str
    name: str
    sql_name: str
    is_partitioned: bool
    entry: int  # stands for what puts it in the publication, and is new after a change of that, its filter or columns
    row_filter: str | None
    columns: list[Column]
    missing_grant: str | None
    without_identity: list[str]  # itself, or its partitions

    @property
    def edition(self) -> tuple[int, int]:
        """While this stays the same, the stream has all changes of the rows that a copy took."""
        return self.oid, self.entry

    @property
    def may_copy(self) -> bool:
        return self.missing_grant is None


async def ask(connection: Connection, statement: str, *values: object) -> list[tuple[Any, ...]]:
    """The values become literals in place of `{}`, since a replication connection takes no parameters."""
    cursor = await connection.execute(sql.SQL(statement).format(*map(sql.Literal, values)))
    return await cursor.fetchall()


async def published_tables(
    connection: Connection, publication: str, with_columns: bool = False
) -> list[Published] | None:
    """None while one of them is being altered. To wait for its lock could deadlock the transaction that has it."""
    try:
        async with connection.transaction(force_rollback=True):
            await connection.execute("SET LOCAL lock_timeout = '100ms'; SET LOCAL jit = off")
            tables = [Published(*row) for row in await ask(connection, _TABLES, publication, with_columns)]
    except (errors.LockNotAvailable, errors.UndefinedTable, errors.InternalError_):  # the last two if it was dropped
        return None
    return [table._replace(columns=[Column(*column) for column in table.columns or ()]) for table in tables]


async def server_mistake(connection: Connection, publication: str) -> str | None:
    [(wal_level, database, name, exists)] = await ask(connection, _SERVER, publication)
    if wal_level != "logical":
        return (
            f"The server's wal_level is '{wal_level}', and change capture needs 'logical'. "
            "Run `ALTER SYSTEM SET wal_level = logical` and restart the server."
        )
    if not exists:
        return f"The database {database} has no publication {name}. Run `CREATE PUBLICATION {name} FOR TABLE ...`."
    return None


def table_mistakes(tables: list[Published], are_copied: bool) -> str | None:
    mistakes = [
        f"The table {name} has no replica identity, so PostgreSQL refuses its updates and deletes. "
        f"Give it a primary key, or run `ALTER TABLE {name} REPLICA IDENTITY FULL`."
        for table in tables
        for name in table.without_identity
    ]
    mistakes += [
        f"The copy may not read all rows of {table.sql_name}. Run `{table.missing_grant}`."
        for table in tables
        if are_copied and not table.may_copy
    ]
    more = [f"There are {len(mistakes) - _MISTAKES_SHOWN} more."] if len(mistakes) > _MISTAKES_SHOWN else []
    return " ".join(mistakes[:_MISTAKES_SHOWN] + more) or None
