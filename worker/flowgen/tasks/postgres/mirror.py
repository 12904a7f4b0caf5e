"""`change_type: mirror`: applies the events of `postgres_cdc`, each once, in one transaction for an event or a batch.

The engine gives it the changes in order and with no gap, but may give them again. See `needs_order`.
"""

import asyncio
import itertools
from collections import defaultdict

import psycopg

from flowgen.api import Event, PermanentError, TaskContext, TransientError
from flowgen.tasks.postgres import mirror_position
from flowgen.tasks.postgres.changes import Change
from flowgen.tasks.postgres.connecting import Connection, explain
from flowgen.tasks.postgres.mirror_effects import Arrival, fold
from flowgen.tasks.postgres.mirror_target import Target, find_target, require_columns, run
from flowgen.tasks.postgres.mirror_writing import Statements
from flowgen.tasks.postgres.pool import Pool, Session
from flowgen.tasks.postgres.privileges import missing_grant
from flowgen.tasks.postgres.sql_text import TableName

# The source forgets a change once it is acknowledged, so the commit must outlast a crash. A writer that freezes must
# not hold its locks against the next leader for ever.
_PREPARE = """
SELECT to_regclass('flowgen_mirror') IS NULL,
    set_config('idle_in_transaction_session_timeout', current_setting('statement_timeout'), true),
    CASE current_setting('synchronous_commit') WHEN 'off' THEN set_config('synchronous_commit', 'local', true) END
"""
_PRIVILEGES = "SELECT, INSERT, UPDATE, DELETE, TRUNCATE"  # the update is for flowgen_mirror

Name = tuple[str, ...]


async def mirror(event: Event, table: TableName, context: TaskContext, pool: Pool) -> dict[str, object]:
    """Returns the task's output. The changes that the mirror already had do not count as written."""
    by_table: defaultdict[Name, list[Arrival]] = defaultdict(list)
    for member in context.members(event):
        if not isinstance(change := context.original(member), Change):
            raise TransientError("the source has given up on this change, and will send it again")
        by_table[table.parts(member)].append(Arrival(change, member.payload))
    async with pool.session() as session:
        with session.deadline():
            try:
                count = await _transaction(session, by_table)
            except psycopg.errors.InsufficientPrivilege as error:
                await session.roll_back()
                said = error.diag.message_primary or ""
                schema = next((name[0] for name in by_table if len(name) > 1 and said.endswith(f" {name[1]}")), "")
                raise explain(error, await missing_grant(error, session, _PRIVILEGES, schema)) from None
    return {"table": ", ".join(".".join(name) for name in by_table), "rows_written": count}


async def _transaction(session: Session, by_table: dict[Name, list[Arrival]]) -> int:
    connection = session.connection
    await run(connection, "BEGIN ISOLATION LEVEL READ COMMITTED")
    [(lacks_positions, *_)] = await run(connection, _PREPARE)
    if lacks_positions:
        await mirror_position.create_table(connection)
    targets = [(await find_target(session, name, found[0].change.table), found) for name, found in by_table.items()]
    targets.sort(key=lambda pair: pair[0].oid)  # all writers lock in the same order
    for (target, _), (following, _) in itertools.pairwise(targets):
        if target.oid == following.oid:
            raise PermanentError(f"table: {target.sql_name} is named both with and without its schema; use one name")
    count = sum([await _apply_to(connection, *pair) for pair in targets])
    await run(connection, "COMMIT")
    return count


async def _apply_to(connection: Connection, target: Target, arrivals: list[Arrival]) -> int:
    before = await mirror_position.lock(connection, target)
    fresh, after = mirror_position.unapplied(arrivals, target, before)
    if after is None:
        return 0
    source = fresh[-1].change.table

    def prepare() -> list[Statements]:
        return [Statements(effect, target, source) for effect in fold(fresh, target, before and before.copy_lsn)]

    for statements in await asyncio.to_thread(prepare):
        await require_columns(connection, target, source, statements.columns())
        await statements.execute(connection)
    await mirror_position.store(connection, target, after)
    return sum(change.content.count(b"\n") if change.operation == "copy" else 1 for change, _ in fresh)
