"""Writes the net effect of a table's changes: it deletes every row that they touch, and then adds the final rows.

No row is ever in a state in between, so rows can swap the values of any unique constraint.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from flowgen.api import PermanentError
from flowgen.events import json_codec
from flowgen.events.statements import quoted
from flowgen.tasks.postgres.changes import Row, Table
from flowgen.tasks.postgres.connecting import Connection
from flowgen.tasks.postgres.mirror_effects import Effect, Key, Partial, described, key_is_taken
from flowgen.tasks.postgres.mirror_target import Target, run
from flowgen.tasks.postgres.sql_text import listed

_ESCAPES = str.maketrans({"\\": "\\\\", "\t": "\\t", "\n": "\\n", "\r": "\\r"})

# Counting `gone` makes the server finish the delete before it inserts a row.
_CARRY = """
WITH given AS (
    SELECT value -> 0 AS origin, value -> 1 AS sent, ordinality FROM jsonb_array_elements($1::jsonb) WITH ORDINALITY
),
gone AS (
    DELETE FROM {own_rows} AS held USING given WHERE ({held_key}) = ({given_key})
    RETURNING given.ordinality, given.sent, held.*::{table} AS held
),
added AS (
    INSERT INTO {table} ({columns}) OVERRIDING SYSTEM VALUE
    SELECT {values} FROM gone WHERE (SELECT count(*) FROM gone) > 0
)
SELECT ordinality FROM gone
"""


class Statements:
    """Making it takes a while for a large batch, so do that on a thread."""

    def __init__(self, effect: Effect, target: Target, table: Table) -> None:
        self._effect, self._target, self._table = effect, target, table
        self._partial = [row for row in effect.rows.values() if isinstance(row, Partial)]
        self._whole = _as_copies(row for row in effect.rows.values() if not isinstance(row, Partial))
        self._copied = [
            piece
            for columns, rows in effect.copies
            for piece in ([(columns, rows)] if isinstance(rows, bytes) else _as_copies(rows))
        ]
        origins = {row.origin for row in self._partial if row.origin}
        self._gone = _json(effect.gone - origins), _json(origins)
        self._carried = _json((row.origin, row.values) for row in self._partial)
        self._sent = {name for row in self._partial for name in row.values}

    def columns(self) -> set[str]:
        """Those that the mirror must have."""
        named = {name for columns, _ in (*self._copied, *self._whole) for name in columns}
        return {*named, *self._sent, *self._effect.key}

    async def execute(self, connection: Connection) -> None:
        effect, name = self._effect, self._target.own_rows
        if effect.empties:
            await run(connection, f"TRUNCATE {name}")
        await self._copy(connection, self._copied)
        # The rows that have a key of $1 and none of $2. Only the server knows that 1.0 and 1.00 are the same key.
        held, given = self._keys()
        keys = (
            f"jsonb_array_elements($1::jsonb) AS given (origin) WHERE ({held}) = ({given}) "
            f"AND ({held}) NOT IN (SELECT {given} FROM jsonb_array_elements($2::jsonb) AS given (origin))"
        )
        if effect.vacant:
            query = f"SELECT given.origin FROM {name} AS held, {keys} LIMIT 1"
            if taken := await run(connection, query, _json(effect.vacant), _json(effect.gone - effect.vacant)):
                raise key_is_taken(self._table, effect.key, taken[0][0])
        if effect.gone:
            await run(connection, f"DELETE FROM {name} AS held USING {keys}", *self._gone)
        if self._partial:
            await self._carry(connection)
        await self._copy(connection, self._whole)

    async def _carry(self, connection: Connection) -> None:
        """The large values that updates left unchanged stay in the server."""
        columns = self._target.columns
        writable = [name for name, column in columns.items() if not column.is_generated]
        values = [
            f"CASE WHEN sent ? ${number} THEN (sent ->> ${number})::{columns[name].type_name} "
            f"ELSE (held).{quoted(name)} END"
            for number, name in enumerate(writable, start=2)
        ]
        held_key, given_key = self._keys()
        statement = _CARRY.format(
            table=self._target.sql_name,
            own_rows=self._target.own_rows,
            held_key=held_key,
            given_key=given_key,
            columns=listed(writable),
            values=", ".join(values),
        )
        found = {number for (number,) in await run(connection, statement, self._carried, *writable)}
        absent = [self._completed(row) for number, row in enumerate(self._partial, start=1) if number not in found]
        await self._copy(connection, _as_copies(absent))

    def _completed(self, row: Partial) -> Row:
        """For a row that the mirror does not hold, as when a filter or the lack of an initial copy has kept it out."""
        table, key = self._table, self._effect.key
        if len(row.old) < len(table.columns):
            origin: Key = row.origin or tuple(row.values[name] for name in key)
            raise PermanentError(
                f"an update left a large value out, and {self._target.sql_name} lacks the row "
                f"{described(key, origin)} that has it. Insert that row, or copy the tables again by raising "
                f"reset_generation. To prevent this, run `ALTER TABLE {quoted(table.schema)}.{quoted(table.name)} "
                "REPLICA IDENTITY FULL` at the source"
            )
        return {name: row.old[name] for name in row.left_out if name in self._target.columns} | row.values

    def _keys(self) -> tuple[str, str]:
        """In SQL, the key of the mirror's row `held`, and the key in the JSON array `given.origin`."""
        columns, key = self._target.columns, self._effect.key
        return (
            listed(key, "held."),
            ", ".join(f"(given.origin ->> {index})::{columns[name].type_name}" for index, name in enumerate(key)),
        )

    async def _copy(self, connection: Connection, pieces: Sequence[tuple[tuple[str, ...], bytes]]) -> None:
        for columns, text in pieces:
            statement = f"COPY {self._target.sql_name} ({listed(columns)}) FROM STDIN"
            async with connection.cursor().copy(statement.encode()) as copy:
                await copy.write(text)


def _as_copies(rows: Iterable[Row]) -> list[tuple[tuple[str, ...], bytes]]:
    lines: defaultdict[tuple[str, ...], list[str]] = defaultdict(list)
    for row in rows:
        cells = ["\\N" if text is None else text.translate(_ESCAPES) for text in row.values()]
        lines[tuple(row)].append("\t".join(cells) + "\n")
    return [(columns, "".join(texts).encode()) for columns, texts in lines.items()]


def _json(items: Iterable[object]) -> str:
    return json_codec.dumps(list(items)).decode()
