"""The statements that append, upsert and delete blocks of rows. The caller sees to the transaction."""

import asyncio
import re
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

import psycopg

from flowgen.api import Payload
from flowgen.events.statements import quoted
from flowgen.tasks.postgres.blocks import Block, blocks_of, merged
from flowgen.tasks.postgres.pool import Session
from flowgen.tasks.postgres.sql_text import listed
from flowgen.tasks.postgres.tables import Table

Made = TypeVar("Made")

_STAGE = "pg_temp.flowgen_stage"
_LINE = re.compile(r"^COPY .*?, line (\d+)(?:, column (.*?): (?:\"|null input))?", re.MULTILINE)


class Writing:
    """One attempt at one event. Each way to write gives the number of rows written."""

    def __init__(self, session: Session, table: Table, is_large: bool) -> None:
        self._session = session
        self._execute = session.connection.execute
        self._table = table
        self._is_large = is_large
        self._copying: Block | None = None
        self._is_staged = False
        # The column that numbers the staged rows, under a name that no column of the table has.
        self._number = "row number"
        while self._number in table.columns:
            self._number += "_"

    async def compute(self, work: Callable[[], Made]) -> Made:
        return await asyncio.to_thread(work) if self._is_large else work()

    async def blocks_of(self, payload: Payload, change_type: str | None) -> list[Block]:
        """Also makes the text of a lone block, which saves a second trip to a thread."""

        def work() -> list[Block]:
            blocks = blocks_of(payload, self._table, change_type)
            return [blocks[0]._replace(text=blocks[0].csv())] if len(blocks) == 1 else blocks

        return await self.compute(work)

    def place_of(self, error: psycopg.Error) -> str:
        """The column and row that an error is about, as far as the server says."""
        if (block := self._copying) is None or not (found := _LINE.search(error.diag.context or "")):
            return ""
        places = [f"column '{found[2]}'"] if found[2] else []
        # The server counts the line breaks in a value as lines.
        if block.first is not None and bytes(block.text or block.csv()).count(b"\n") == len(block.rows):
            places.append(f"row {block.first + int(found[1])}")
        return ", ".join(places)

    async def append(self, blocks: Sequence[Block]) -> int:
        count = 0
        for block in blocks:
            if self._table.refuses_copy:
                await self._stage([block])
                names = listed(block.columns)
                rows = f"SELECT {names} FROM {_STAGE} ORDER BY {quoted(self._number)}"
                done = await self._execute(f"INSERT INTO {self._table.name} ({names}) OVERRIDING SYSTEM VALUE {rows}")
                count += done.rowcount
            else:
                count += await self._copy(self._table.name, block)
        return count

    async def delete(self, blocks: Sequence[Block]) -> int:
        key, staged = listed(self._table.key), await self._stage(blocks)
        deleted = await self._execute(f"DELETE FROM {self._table.name} WHERE ({key}) IN (SELECT {key} FROM {staged})")
        return deleted.rowcount

    async def upsert(self, blocks: Sequence[Block], any_order: bool) -> int:
        if len({block.columns for block in blocks}) == 1:
            return await self._upsert_alike(blocks, any_order)
        # Only the server knows which keys are equal, such as a UUID in upper and in lower case.
        key = self._table.key
        rows = await self.compute(lambda: [row for block in blocks for row in block.texts()])
        await self._stage([Block(key, rows, 0)])
        ranks = f"SELECT dense_rank() OVER (ORDER BY {listed(key)}) FROM {_STAGE} ORDER BY {quoted(self._number)}"
        same_key = [rank for (rank,) in await (await self._execute(ranks)).fetchall()]
        blocks = await self.compute(lambda: merged(rows, same_key, self._table))
        return sum([await self._upsert_alike([block], any_order) for block in blocks])

    async def _upsert_alike(self, blocks: Sequence[Block], any_order: bool) -> int:
        table, given, staged = self._table, blocks[0].columns, await self._stage(blocks)
        key, number = listed(table.key), quoted(self._number)
        written = [name for name in given if not table.columns[name].is_generated]
        changed = [name for name in written if name not in table.key and not table.columns[name].is_always_identity]
        steps = [f"latest AS (SELECT DISTINCT ON ({key}) * FROM {staged} ORDER BY {key}, {number} DESC)"]
        only_new = on_conflict = ""
        # An insert checks NOT NULL and draws from sequences before it finds a conflict, so it cannot stand in for an
        # update of some columns.
        if table.key_is_deferrable or len(written) < sum(not each.is_generated for each in table.columns.values()):
            same = f"({listed(table.key, 'target.')}) = ({listed(table.key, 'latest.')})"
            only_new = f"WHERE NOT EXISTS (SELECT FROM {table.name} AS target WHERE {same})"
            if changed:
                update = f"UPDATE {table.name} AS target SET {_taking(changed, 'latest')} FROM latest WHERE {same}"
                # Row-level security makes an update skip a row in silence. The insert then gets it, and is refused.
                if table.refuses_copy:
                    update += f" RETURNING {listed(table.key, 'target.')}"
                    only_new = f"WHERE NOT EXISTS (SELECT FROM updated AS target WHERE {same})"
                steps.append(f"updated AS ({update})")
        if not table.key_is_deferrable:
            on_conflict = f"ON CONFLICT ({key}) DO " + (
                f"UPDATE SET {_taking(changed, 'excluded')}" if changed else "NOTHING"
            )
        # Writers that lock rows in the order of the key do not deadlock.
        rows = f"SELECT {listed(written)} FROM latest {only_new} ORDER BY {key if any_order else number}"
        insert = f"INSERT INTO {table.name} AS target ({listed(written)}) OVERRIDING SYSTEM VALUE {rows}"
        steps.append(f"inserted AS ({insert} {on_conflict})")
        [(count,)] = await (await self._execute(f"WITH {', '.join(steps)} SELECT count(*) FROM latest")).fetchall()
        return int(count)

    async def _stage(self, blocks: Sequence[Block]) -> str:
        """Puts just these rows in the connection's temporary table, and returns them as an item for FROM."""
        columns = [f"{quoted(name)} {column.definition}" for name, column in self._table.columns.items()]
        definition = ", ".join([*columns, f"{quoted(self._number)} bigint GENERATED ALWAYS AS IDENTITY (CACHE 1000)"])
        # The table is kept, since one for each event would bloat the catalogue.
        if self._session.stage != definition:
            create = f"CREATE TABLE {_STAGE} ({definition}) ON COMMIT DELETE ROWS"
            await self._execute(f"DROP TABLE IF EXISTS {_STAGE}; {create}")
            self._session.stage = definition
        elif self._is_staged:
            await self._execute(f"DELETE FROM {_STAGE}")
        self._is_staged = True
        count = sum([await self._copy(_STAGE, block) for block in blocks])
        # The limit tells the planner how few rows there are, so that it does not scan the whole target for them.
        return f"(SELECT * FROM {_STAGE} LIMIT {count}) AS staged"

    async def _copy(self, target: str, block: Block) -> int:
        text = block.text or await self.compute(block.csv)
        self._copying = block
        cursor = self._session.connection.cursor()
        async with cursor.copy(f"COPY {target} ({listed(block.columns)}) FROM STDIN (FORMAT csv)") as copy:
            await copy.write(text)
        self._copying = None
        return cursor.rowcount


def _taking(names: Iterable[str], source: str) -> str:
    return ", ".join(f"{quoted(name)} = {source}.{quoted(name)}" for name in names)
