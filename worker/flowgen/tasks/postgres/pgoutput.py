"""Reads a slot's stream, in version 1 of the `pgoutput` protocol, and submits its changes with their rows undecoded."""

import struct
import time

from flowgen.api import TransientError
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
        self._commit_text = ""
        self._committed_at = 0
        self._number = 0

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
        take, watermark, inlet = self._channel.take, self._progress.watermark, self._progress.inlet
        while until != _NEVER or not self.is_interrupted:
            await watermark.wait_for_room()
            for _ in range(_MESSAGES_BETWEEN_YIELDS):
                length, message = take(1)
                if length <= 0:
                    await self._wait(has_ended=length < 0)
                    break
                if message[0] == _KEEPALIVE:
                    if self._note_keepalive(message, until):
                        return
                elif operation := _OPERATIONS.get(message[_HEADER]):
                    content = bytes(message[_HEADER:])
                    self._submit(operation, content[1:5], content)
                    if watermark.full or not inlet.room:
                        break
                elif message[_HEADER] == _TRUNCATE:
                    await self._truncate(bytes(message[_HEADER:]))
                    break
                else:
                    self._note(bytes(message[_HEADER:]))
                    if self._commit is not None and self._commit >= until:
                        return

    async def _wait(self, has_ended: bool) -> None:
        if has_ended:
            await self._channel.end()
            raise TransientError("PostgreSQL has ended the replication stream, as it does when it shuts down")
        await self._channel.receive()

    def _submit(self, operation: Operation, oid: bytes, content: bytes) -> None:
        progress, number = self._progress, self._number
        self._number = number + 1
        position = tuple.__new__(Position, (self._commit, STREAMING, number))  # half the cost of Position(...)
        if position <= progress.read:
            return
        if progress.followed is not None and oid not in progress.followed:
            progress.read = position
            return  # the table's copy is yet to come, and will hold this
        table, lsn = self._tables[oid], self._commit_text
        change = Change(operation, table, position, content)
        meta: dict[str, object] = {"schema": table.schema, "table": table.name, "lsn": lsn, "operation_type": operation}
        if content and content[5] != _NEW:
            meta["before"] = change.before()
        progress.read = progress.last_submitted = position
        progress.watermark.submit(
            position, change, table.name, f"{lsn}-{number}", meta, self._committed_at, len(content)
        )

    async def _truncate(self, content: bytes) -> None:
        for at in range(6, len(content), 4):
            await self._progress.watermark.wait_for_room()
            self._submit("truncate", content[at : at + 4], b"")

    def _note(self, content: bytes) -> None:
        kind = content[0]
        if kind == _BEGIN:
            commit, committed_at = struct.unpack_from("!Qq", content, 1)
            self._commit, self._commit_text, self._number = commit, lsn_text(commit), 0
            self._committed_at = committed_at + _MICROSECONDS_TO_2000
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
        if lsn > self._progress.read.lsn:
            self._progress.read = Position(lsn, COPYING, -1)
            self.received = max(self.received, lsn)

    def _send_status(self, flushed: int, asks_for_reply: bool) -> None:
        now = time.time_ns() // 1000 - _MICROSECONDS_TO_2000
        written = max(self.received, flushed)
        self._channel.send(struct.pack("!cQQQq?", b"r", written, flushed, flushed, now, asks_for_reply))
