"""Reads one file of a store, for `read` and for the inbox. Everything here blocks."""

import tempfile
from collections.abc import Iterator
from typing import IO, BinaryIO

from flowgen.api import TaskContext
from flowgen.events import json_codec, schemas
from flowgen.events.payloads import Payload
from flowgen.tasks.object_store import formats, hive_folders, locations
from flowgen.tasks.object_store.bytes_read import BytesRead
from flowgen.tasks.object_store.config import BadRowsFolder, ReadOptions
from flowgen.tasks.object_store.faults import Unreadable
from flowgen.tasks.object_store.stores.content import codings_of, open_content
from flowgen.tasks.object_store.stores.interface import Entry
from flowgen.tasks.object_store.stores.pool import Stores


class _BadRows:
    """They wait on the disk, since a large file may have nothing else."""

    def __init__(self) -> None:
        self.count = 0
        self.first = ""
        self.spool: IO[bytes] | None = None

    def add(self, file: str, line: int, text: str, error: str) -> None:
        self.spool = self.spool or tempfile.NamedTemporaryFile()  # noqa: SIM115
        row = {"file": locations.printable(file), "line": line, "text": text, "error": error}
        self.spool.write(json_codec.dumps(row) + b"\n")
        self.count += 1
        self.first = self.first or f"line {line}: {error}"


class FileReader:
    def __init__(self, options: ReadOptions, schema: str | None, stores: Stores, context: TaskContext) -> None:
        if schema is not None:
            schemas.check(schema, as_table=True)
        self._options = options
        self._schema = schema
        self._stores = stores
        self._log = context.log
        self._may_warn = "hive_partitioning" not in options.model_fields_set
        bad_rows = options.bad_rows
        self._bad_rows = locations.parse(bad_rows.write_to) if isinstance(bad_rows, BadRowsFolder) else None

    def payloads(self, entry: Entry, columns: hive_folders.Columns | None, count: BytesRead) -> Iterator[Payload]:
        """The file's bad rows are stored before it ends."""
        bad = _BadRows()
        count.next_file(entry.size)
        try:
            yield from self._parsed(entry, columns, bad, count)
        except Unreadable:
            self._store(entry, bad)
            raise
        else:
            self._store(entry, bad)
        finally:
            if bad.spool:
                bad.spool.close()

    def _parsed(
        self, entry: Entry, columns: hive_folders.Columns | None, bad: _BadRows, count: BytesRead
    ) -> Iterator[Payload]:
        file, options, store = entry.location, self._options, self._stores.of(entry.location)
        codings = codings_of(store, entry)

        def opener() -> BinaryIO:
            content = open_content(store, entry, codings, options.compression)
            return content if codings else count.counting(content)  # the size of what a coding hides is not known

        schema = columns.file_schema(file, by_position=not options.has_header) if columns else self._schema
        payloads = formats.read(opener, str(file), options, schema, bad.add if self._bad_rows else None)
        if columns:
            yield from map(columns.adder(file), payloads)
            return
        for index, payload in enumerate(payloads):
            if not index and self._may_warn and (names := hive_folders.left_out(file, payload, bool(schema))):
                self._may_warn = False
                self._log.warning(
                    "Columns that only the folders' names hold are left out; `hive_partitioning: true` reads them",
                    columns=names,
                    file=str(file),
                )
            yield payload

    def _store(self, entry: Entry, bad: _BadRows) -> None:
        if bad.spool and self._bad_rows:
            target = self._bad_rows.child(f"{locations.stem_of(entry.location)}-{entry.version()}.jsonl")
            bad.spool.flush()
            self._stores.of(target).upload(bad.spool.name, target)
            file = locations.printable(str(entry.location))
            self._log.warning("Left out bad rows", file=file, rows=bad.count, first=bad.first, written_to=str(target))
