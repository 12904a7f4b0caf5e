"""What the server says of a table that is written to."""

from dataclasses import dataclass
from typing import NamedTuple

from flowgen.api import PermanentError
from flowgen.errors import did_you_mean
from flowgen.events.statements import quoted
from flowgen.tasks.postgres.pool import Session
from flowgen.tasks.postgres.types import Type

# A row of the catalogue has a new xmin after any change to it.
_VERSION = """
SELECT string_agg(version, ',' ORDER BY version) FROM (
    SELECT concat(attnum, ':', xmin) FROM pg_catalog.pg_attribute WHERE attrelid = to_regclass(%(name)s) AND attnum > 0
    UNION ALL
    SELECT oid::text FROM pg_catalog.pg_constraint WHERE conrelid = to_regclass(%(name)s) AND contype = 'p'
) AS parts (version)
"""
_COLUMNS = f"""
SELECT format('%%I.%%I', n.nspname, c.relname), ({_VERSION}),
    c.relkind = 'v' OR row_security_active(c.oid), coalesce(k.condeferrable, false),
    a.attname, a.atttypid, a.atttypmod, nullif(a.attcollation, 0)::regcollation::text,
    a.atthasdef OR a.attidentity <> '' OR t.typdefault IS NOT NULL OR c.relkind = 'v',
    a.attgenerated <> '', a.attidentity = 'a', coalesce(a.attnum = ANY(k.conkey), false)
FROM pg_catalog.pg_class c
JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
JOIN pg_catalog.pg_attribute a ON a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
JOIN pg_catalog.pg_type t ON t.oid = a.atttypid
LEFT JOIN pg_catalog.pg_constraint k ON k.conrelid = c.oid AND k.contype = 'p'
WHERE c.oid = to_regclass(%(name)s) ORDER BY a.attnum
"""
_TYPE_NAMES = "SELECT format_type(oid, modifier) FROM unnest(%s::oid[], %s::int[]) AS types (oid, modifier)"
_SIMILAR = "SELECT relname FROM pg_catalog.pg_class WHERE lower(relname) = lower(%s) AND relname <> %s LIMIT 1"


class Column(NamedTuple):
    name: str
    type: Type
    definition: str  # its type and collation in SQL, without a domain's constraints
    has_default: bool
    is_generated: bool
    is_always_identity: bool


@dataclass(frozen=True)
class Table:
    name: str  # in SQL, with its schema
    asked_as: str  # in SQL
    version: str
    columns: dict[str, Column]
    key: tuple[str, ...]
    key_is_deferrable: bool
    refuses_copy: bool  # as a view does, or a table under row-level security

    def column(self, name: str) -> Column:
        if name not in self.columns:
            raise PermanentError(f"{self.name} has no column {name[:100]!r}.{did_you_mean(name, self.columns)}")
        return self.columns[name]

    async def is_current(self, session: Session) -> bool:
        found = await session.connection.execute(_VERSION, {"name": self.asked_as})
        return await found.fetchone() == (self.version,)


async def describe(session: Session, parts: tuple[str, ...]) -> Table:
    connection, asked_as = session.connection, ".".join(map(quoted, parts))
    rows = await (await connection.execute(_COLUMNS, {"name": asked_as})).fetchall()
    if not rows:
        similar = await (await connection.execute(_SIMILAR, [parts[-1], parts[-1]])).fetchone()
        hint = f"The case must match, as in {similar[0]!r}" if similar else "Create it, or name its schema"
        raise PermanentError(f"there is no table {asked_as} with columns. {hint}")
    name, version, refuses_copy, key_is_deferrable = rows[0][:4]
    names, oids, modifiers, collations, defaults, generated, identities, in_key = list(zip(*rows, strict=True))[4:]
    types = await session.types.of(oids)
    found = await connection.execute(_TYPE_NAMES, [[kind.oid for kind in types], list(modifiers)])
    definitions = [
        f"{type_name} COLLATE {collation}" if collation else type_name
        for (type_name,), collation in zip(await found.fetchall(), collations, strict=True)
    ]
    columns = dict(zip(names, map(Column, names, types, definitions, defaults, generated, identities), strict=True))
    key = tuple(column for column, is_key in zip(names, in_key, strict=True) if is_key)
    return Table(name, asked_as, version, columns, key, key_is_deferrable, refuses_copy)
