"""What the tasks need to know of a type: its family, and for an array its elements."""

from collections.abc import Iterable
from typing import NamedTuple

from flowgen.tasks.postgres.connecting import Connection

_FAMILIES = {
    16: "bool",
    17: "bytea",
    20: "int8",
    21: "int2",
    23: "int4",
    114: "json",
    700: "float4",
    701: "float8",
    1082: "date",
    1083: "time",
    1114: "timestamp",
    1184: "timestamptz",
    1700: "numeric",
    3802: "json",
}
INTEGERS = ("int2", "int4", "int8")
DATED = ("date", "timestamp", "timestamptz")
# An array whose elements are not parted by commas, as those of `box` are not, is left as text.
_LOOK_UP = """
SELECT t.oid, t.typbasetype, CASE WHEN t.typinput = 'array_in'::regproc AND t.typdelim = ',' THEN t.typelem END
FROM pg_catalog.pg_type t WHERE t.oid = ANY(%s::oid[])
"""


class Type(NamedTuple):
    """A domain counts as its base type."""

    oid: int
    family: str  # "array", one of `_FAMILIES`, or "text" for a type that is only read and written as text
    element: "Type | None" = None


class Types:
    """The types of one connection. An OID keeps its meaning there, so each is looked up once."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._known = {oid: Type(oid, family) for oid, family in _FAMILIES.items()}

    async def of(self, oids: Iterable[int]) -> list[Type]:
        wanted = list(oids)
        if unknown := list(set(wanted) - self._known.keys()):
            for oid, base, element in await (await self._connection.execute(_LOOK_UP, [unknown])).fetchall():
                [inner] = await self.of([base or element]) if base or element else [None]
                self._known[oid] = inner if base and inner else Type(oid, "array" if inner else "text", inner)
        return [self._known.get(oid) or Type(oid, "text") for oid in wanted]
