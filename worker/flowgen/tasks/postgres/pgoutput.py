"""Reads a slot's stream, in version 1 of the `pgoutput` protocol, and submits its changes with their rows undecoded."""

import enum
import struct
import time

from flowgen.api import Arrivals, TransientError, Watermark
from flowgen.events.statements import quoted
from flowgen.tasks.postgres.changes import COPYING, STREAMING, Change, Column, Operation, Position, Table, lsn_text
from flowgen.tasks.postgres.connecting import Connection
from flowgen.tasks.postgres.copy_channel import CopyChannel
from flowgen.tasks.postgres.slot_progress import Progress

_KEEPALIVE, _BEGIN, _COMMIT, _RELATION, _TYPE, _TRUNCATE, _NEW = b"kBCRYTN"
_OPERATIONS: dict[int, Operation] = {ord("I"): "insert", ord("U"): "update", ord("D"): "delete"}
_HEADER = 25  # of a message that carries WAL data
_MICROSECONDS_TO_2000 = 946_684_800_000_000
_NEVER = 2**64
_MESSAGES_BETWEEN_YIELDS = 64
# The stream names the base type of a domain. These are the types that do not stay text.
_BASE_TYPES = {"bool": 16, "int8": 20, "int2": 21, "int4": 23, "json": 114, "float4": 700, "float8": 701, "jsonb": 3802}

# Its commit's LSN as text, and its time in Unix microseconds.
_Transaction = tuple[str, int]


class _Stop(enum.Enum):
    """Why no more changes join a run."""

    FULL = enum.auto()
    NOTHING_MORE = enum.auto()  # has arrived
    REACHED = enum.auto()  # the LSN that it was to read up to
    ENDED = enum.auto()  # by the server


class ChangeStream:
    """One connection's reading of the slot. It goes on from `progress.read`, and moves that."""

    def __init__(self, connection: Connection, progress: Progress) -> None:
        self.received = progress.read.lsn  # how far the server has decoded
        self.is_interrupted = False
        self._channel = CopyChannel(connection)
        self._progress = progress
        self._tables: dict[bytes, Table] = {}  # by OID, as the messages spell it
        self._base_types: dict[int, int] = {}
        self._commit: int | None = None  # of the transaction that is being read
        self._transaction: _Transaction = ("", 0)
        self._number = 0
        # The cursor may move to `progress.read`, so that follows this only once the gathered changes are submitted.
        self._read = progress.read
        self._changes: list[Change] = []
        self._transactions: list[_Transaction] = []  # one for each of those

    async def begin(self, slot: str, publication: str) -> None:
        names = quoted(publication).replace("'", "''")
        start = f"START_REPLICATION SLOT {quoted(slot)} LOGICAL {lsn_text(self._progress.read.lsn)}"
        await self._channel.begin(f"{start} (proto_version '1', publication_names '{names}')")

    def confirm(self, asks_for_reply: bool = False) -> None:
        """Lets the server discard the WAL before the stored position, and shows that we are alive."""
        self._send_status(self._progress.stored_lsn, asks_for_reply)

    def interrupt(self) -> None:
        self.is_interrupted = True
        self.confirm(asks_for_reply=True)  # which wakes `follow` on an idle server

    async def follow(self, until: int = _NEVER) -> None:
        """Returns when all that was committed before `until` is submitted or, without one, when it is interrupted."""
        self._read = self._progress.read  # a copy moves it too
        while until != _NEVER or not self.is_interrupted:
            await self._progress.watermark.wait_for_room()
            stop = self._gather(until)
            self._submit()
            if stop is _Stop.REACHED:
                return
            if stop is _Stop.NOTHING_MORE:
                await self._channel.receive()
            elif stop is _Stop.ENDED:
                await self._channel.end()
                raise TransientError("PostgreSQL has ended the replication stream, as it does when it shuts down")
            elif isinstance(stop, bytes):
                await self._truncate(stop)

    def _gather(self, until: int) -> _Stop | bytes:
        """Takes the changes that have arrived and fit. It stops at a truncate, and returns that message."""
        take, add, gathered = self._channel.take, self._add, self._changes
        room, room_in_bytes = self._progress.watermark.room, self._progress.inlet.room_in_bytes
        has_read = False
        for _ in range(_MESSAGES_BETWEEN_YIELDS):
            length, message = take(1)
            if not length and not has_read:  # libpq reads little at a time, and waiting costs more than a look
                has_read = True
                self._channel.read_arrived()
                length, message = take(1)
            if length <= 0:
                return _Stop.ENDED if length else _Stop.NOTHING_MORE
            if message[0] == _KEEPALIVE:
                if self._note_keepalive(message, until):
                    return _Stop.REACHED
                continue
            content = message[_HEADER:].tobytes()
            if operation := _OPERATIONS.get(content[0]):
                if add(operation, content[1:5], content):
                    room_in_bytes -= length - _HEADER
                    if len(gathered) >= room or room_in_bytes <= 0:
                        break
            elif content[0] == _TRUNCATE:
                return content
            else:
                self._note(content)
                if self._commit is not None and self._commit >= until:
                    return _Stop.REACHED
        return _Stop.FULL

    def _add(self, operation: Operation, oid: bytes, content: bytes) -> bool:
        """Returns whether the change is to be emitted."""
        number, followed = self._number, self._progress.followed
        self._number = number + 1
        position = tuple.__new__(Position, (self._commit, STREAMING, number))  # half the cost of Position(...)
        if position <= self._read:
            return False
        self._read = position
        if followed is not None and oid not in followed:
            return False  # the table's copy is yet to come, and will hold this
        self._changes.append(Change(operation, self._tables[oid], position, content))
        self._transactions.append(self._transaction)
        return True

    def _submit(self) -> None:
        progress, changes, transactions = self._progress, self._changes, self._transactions
        if changes:
            self._changes, self._transactions = [], []
            progress.last_submitted = changes[-1].position
            if len(changes) == 1 or progress.inlet.rewinds:  # these would go one by one anyway, at a higher cost
                submit = progress.watermark.submit
                for change, transaction in zip(changes, transactions, strict=True):
                    subject, id, meta, timestamp = _envelope(change, transaction)
                    submit(change.position, change, subject, id, meta, timestamp, len(change.content))
            else:
                _submit_run(progress.watermark, changes, transactions)
        progress.read = self._read

    async def _truncate(self, content: bytes) -> None:
        for at in range(6, len(content), 4):
            await self._progress.watermark.wait_for_room()
            self._add("truncate", content[at : at + 4], b"")
            self._submit()

    def _note(self, content: bytes) -> None:
        kind = content[0]
        if kind == _BEGIN:
            commit, committed_at = struct.unpack_from("!Qq", content, 1)
            self._commit, self._number = commit, 0
            self._transaction = (lsn_text(commit), committed_at + _MICROSECONDS_TO_2000)
        elif kind == _COMMIT:
            self._commit = None
            self._pass(int.from_bytes(content[10:18]))
        elif kind == _RELATION:
            self._tables[content[1:5]] = self._described(content)
        elif kind == _TYPE:
            schema, name, _ = content[5:].decode().split("\0")
            if not schema and name in _BASE_TYPES:  # pg_catalog goes unnamed
                self._base_types[int.from_bytes(content[1:5])] = _BASE_TYPES[name]

    def _described(self, content: bytes) -> Table:
        schema, name, rest = content[5:].split(b"\0", 2)
        columns, at = [], 3  # after the kind of replica identity and the number of columns
        while at < len(rest):
            end = rest.index(0, at + 1)
            type_oid = int.from_bytes(rest[end + 1 : end + 5])
            base_type = self._base_types.get(type_oid, type_oid)
            columns.append(Column(rest[at + 1 : end].decode(), base_type, is_key=bool(rest[at] & 1)))
            at = end + 9
        return Table(self._progress.source, schema.decode(), name.decode(), columns)

    def _note_keepalive(self, message: memoryview, until: int) -> bool:
        """Returns whether the stream has reached `until`."""
        decoded, _, wants_reply = struct.unpack_from("!Qq?", message, 1)
        self.received = max(self.received, decoded)
        if wants_reply:
            # A server that shuts down waits until all is flushed, unless the reply names no flushed position.
            self._send_status(0, asks_for_reply=False)
        if self._commit is not None:
            return False
        self._pass(min(decoded, until))
        return bool(decoded >= until)

    def _pass(self, lsn: int) -> None:
        if lsn > self._read.lsn:
            self._read = Position(lsn, COPYING, -1)
            self.received = max(self.received, lsn)

    def _send_status(self, flushed: int, asks_for_reply: bool) -> None:
        now = time.time_ns() // 1000 - _MICROSECONDS_TO_2000
        written = max(self.received, flushed)
        self._channel.send(struct.pack("!cQQQq?", b"r", written, flushed, flushed, now, asks_for_reply))


def _submit_run(watermark: Watermark[Position], changes: list[Change], transactions: list[_Transaction]) -> None:
    sizes = [len(change.content) for change in changes]
    arrivals = Arrivals(list(changes), sizes, lambda at: _envelope(changes[at], transactions[at]))
    watermark.submit_run(lambda at: changes[at].position, arrivals)


def _envelope(change: Change, transaction: _Transaction) -> tuple[str, str, dict[str, object], int]:
    lsn, committed_at = transaction
    table, content = change.table, change.content
    meta: dict[str, object] = {
        "schema": table.schema,
        "table": table.name,
        "lsn": lsn,
        "operation_type": change.operation,
    }
    if content and content[5] != _NEW:
        meta["before"] = change.before()
    return table.name, f"{lsn}-{change.position.number}", meta, committed_at
