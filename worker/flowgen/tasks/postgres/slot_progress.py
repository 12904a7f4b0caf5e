"""How far a leader has read, what of that is acknowledged, and the cursor that keeps it.

The server is told only of a position that is stored. So a slot that is past the cursor was moved by somebody else.
"""

import re
from collections.abc import Iterable
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from flowgen.api import Cursor, Inlet, PermanentError, PositionEdit, Watermark
from flowgen.tasks.postgres.changes import COPYING, Position, lsn_text, parse_lsn
from flowgen.tasks.postgres.publication import Published


class Stored(BaseModel, defer_build=True):
    version: Literal[1] = 1
    system: str
    slot: str
    reset_generation: int
    lsn: str
    stage: int
    number: int
    # With initial_copy, the tables that events may have been emitted for. One whose copy is done has its `edition`.
    tables: dict[str, tuple[int, int] | None] | None

    @staticmethod
    def load(value: Any) -> "Stored":
        try:
            return Stored.model_validate(value)
        except ValidationError:
            raise PermanentError(
                "the cursor is not one of postgres_cdc; rename the task, or use `flowgen state delete --cursors`"
            ) from None


def checked_position(edit: PositionEdit) -> dict[str, Any]:
    """Of one that a user has written."""
    fields = edit.fields(*Stored.model_fields)
    try:
        stored = Stored.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        raise ValueError(f"'{first['loc'][0]}': {first['msg']}") from None
    if not re.fullmatch(r"[0-9A-Fa-f]{1,8}/[0-9A-Fa-f]{1,8}", stored.lsn):
        raise ValueError("'lsn' must be an LSN, such as 0/16B3748")
    old = edit.stored if isinstance(edit.stored, dict) else {}
    if stored.lsn != old.get("lsn") and (stored.stage, stored.number) == (old.get("stage"), old.get("number")):
        # They count the changes of the old transaction, and would skip as many of the new one.
        return fields | {"stage": COPYING, "number": -1}
    return fields


class Progress:
    """It lasts for a leader's term, so what is in the flow outlives a lost connection."""

    def __init__(self, inlet: Inlet, cursor: Cursor, stored: Stored) -> None:
        self.inlet = inlet
        self.cursor = cursor
        self.system = stored.system
        self.source = f"{stored.system}/{stored.slot}"
        self.read = Position(parse_lsn(stored.lsn), stored.stage, stored.number)
        self.last_submitted = self._acked = self._saved = self.read
        self.stored_lsn = self.read.lsn
        self.followed: set[bytes] | None = None  # the OIDs of the tables whose changes are emitted; None for all
        self.watermark: Watermark[Position] = inlet.open_stream(f"slot {stored.slot}", self._note_acked)
        self._stored = stored
        self._note_tables()

    @property
    def has_unsaved_events(self) -> bool:
        return self._saved < self.last_submitted

    def move_cursor(self) -> int:
        """Returns the LSN that the cursor now has."""
        if not len(self.watermark):
            self._acked = self.read
        if self._acked != self._saved:
            self._saved = self._acked
            self._write()
        return self._saved.lsn

    async def save(self) -> None:
        lsn = self.move_cursor()
        await self.cursor.flush()
        self.stored_lsn = max(self.stored_lsn, lsn)

    def uncopied(self, tables: Iterable[Published]) -> list[Published]:
        known = self._stored.tables
        if known is None:
            return []
        return [table for table in tables if table.may_copy and known.get(table.sql_name) != table.edition]

    def has_emitted(self, table: Published) -> bool:
        """Whether the flow may already have rows of it, under this name or another."""
        return table.sql_name in (self._stored.tables or ()) or table.oid.to_bytes(4) in (self.followed or ())

    async def note_copies(self, tables: list[Published], are_done: bool) -> None:
        """Call it while nothing is in the flow."""
        assert self._stored.tables is not None
        oids = {table.oid for table in tables}
        old_names = [name for name, edition in self._stored.tables.items() if edition and edition[0] in oids]
        self._stored.tables |= dict.fromkeys(old_names)
        self._stored.tables |= {table.sql_name: table.edition if are_done else None for table in tables}
        self._note_tables()
        self.move_cursor()
        self._write()
        await self.save()

    def _note_acked(self, position: Position) -> None:
        self._acked = position

    def _note_tables(self) -> None:
        if self._stored.tables is not None:
            self.followed = {edition[0].to_bytes(4) for edition in self._stored.tables.values() if edition}

    def _write(self) -> None:
        stored, (lsn, stage, number) = self._stored, self._saved
        stored.lsn, stored.stage, stored.number = lsn_text(lsn), stage, number
        self.cursor.move(stored.model_dump(mode="json"))
