"""Replication slots: making them, and telling whether one can still be read from a position."""

import asyncio
import time
from typing import NamedTuple

import psycopg

from flowgen.events.statements import quoted
from flowgen.tasks.postgres.changes import lsn_text, parse_lsn
from flowgen.tasks.postgres.connecting import Connection
from flowgen.tasks.postgres.publication import ask

_SECONDS_FOR_A_READER_TO_LEAVE = 2.0

_SLOT = """
SELECT coalesce(plugin = 'pgoutput' AND database = current_database(), false), active_pid,
    (confirmed_flush_lsn - '0/0')::int8,
    CASE WHEN coalesce(to_jsonb(s) ->> 'invalidation_reason', '') <> '' THEN 'lost' ELSE wal_status END,
    (CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_flush_lsn() END - '0/0')::int8
FROM pg_replication_slots s WHERE slot_name = {}
"""


class Blocked(Exception):
    """Nothing can be read until somebody acts. With `needs_reset`, changes are lost, and only a new start helps."""

    def __init__(self, reason: str, trouble: str, needs_reset: bool = False) -> None:
        super().__init__(trouble)
        self.reason = reason
        self.needs_reset = needs_reset


class Slot(NamedTuple):
    is_suitable: bool
    reader: int | None
    confirmed: int
    wal_status: str | None
    end_of_wal: int


async def find(connection: Connection, name: str) -> Slot | None:
    return next((Slot(*row) for row in await ask(connection, _SLOT, name)), None)


async def find_free(connection: Connection, name: str) -> Slot | None:
    """Raises `Blocked` if the slot is not ours to read."""
    deadline = time.monotonic() + _SECONDS_FOR_A_READER_TO_LEAVE
    while (slot := await find(connection, name)) is not None:
        if not slot.is_suitable:
            trouble = f"The slot {name} belongs to another database or is not a pgoutput slot. Choose another `slot`."
            raise Blocked("SlotInUse", trouble)
        if slot.reader is None:
            break
        if time.monotonic() > deadline:
            raise Blocked(
                "SlotInUse",
                f"The slot {name} is held by the server's process {slot.reader}. An earlier leader's is ended after "
                f"wal_sender_timeout, or by `SELECT pg_terminate_backend({slot.reader})`. Flows cannot share a slot.",
            )
        await asyncio.sleep(0.05)
    return slot


def check_resumable(slot: Slot | None, name: str, lsn: int) -> None:
    position = f"the stored position {lsn_text(lsn)}"
    if slot is None:
        trouble = f"The slot {name} is missing, as after a failover or a restore, so changes since {position} are lost."
        raise Blocked("SlotMissing", trouble, needs_reset=True)
    if slot.wal_status == "lost":
        trouble = f"The slot {name} has lost the WAL since {position}; see max_slot_wal_keep_size."
        raise Blocked("SlotLost", trouble, needs_reset=True)
    if slot.confirmed > lsn:
        earliest = lsn_text(slot.confirmed)
        trouble = (
            f"The slot {name} is at {earliest}, which is past {position}. If you moved the cursor back, set its lsn "
            f"to {earliest}, since a slot cannot go back. Otherwise, something else has moved the slot."
        )
        raise Blocked("SlotMoved", trouble, needs_reset=True)
    if slot.end_of_wal < lsn:
        trouble = f"The server's WAL ends at {lsn_text(slot.end_of_wal)}, before {position}, as after a restore."
        raise Blocked("CursorMismatch", trouble, needs_reset=True)


async def create(replication: Connection, name: str, for_snapshot: bool = False) -> int:
    """Returns where its changes begin. The server first waits for every open transaction that has written."""
    kind = "TEMPORARY LOGICAL pgoutput USE_SNAPSHOT" if for_snapshot else "LOGICAL pgoutput NOEXPORT_SNAPSHOT"
    try:
        [(_, lsn, *_)] = await ask(replication, f"CREATE_REPLICATION_SLOT {quoted(name)} {kind}")
    except psycopg.errors.ConfigurationLimitExceeded:
        raise Blocked(
            "NoFreeSlot",
            "The server has no free replication slot, and a copy needs a second one for a moment. Drop one, or raise "
            "the limit with `ALTER SYSTEM SET max_replication_slots = ...` and restart the server.",
        ) from None
    return parse_lsn(lsn)


async def drop(replication: Connection, name: str) -> None:
    await replication.execute(f"DROP_REPLICATION_SLOT {quoted(name)}")
