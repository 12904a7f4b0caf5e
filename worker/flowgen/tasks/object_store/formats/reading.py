"""Picks the reader for a file, and says which file an error is about."""

import functools
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import BinaryIO, cast

import pyarrow

from flowgen.errors import FlowgenError, PermanentError, describe
from flowgen.events import schemas
from flowgen.events.payloads import Arrow, Bytes, Payload
from flowgen.events.rows import cast_batch, to_arrow
from flowgen.tasks.object_store.faults import SetAside, Unreadable
from flowgen.tasks.object_store.format_options import FormatOptions
from flowgen.tasks.object_store.formats import (
    avro_files,
    csv_files,
    json_files,
    names,
    packing,
    parquet_files,
    signatures,
    zip_files,
)
from flowgen.tasks.object_store.formats.source import MAX_BATCH_BYTES, MIB, Opener, Watched, buffered, watching, whole


def read(
    open_file: Callable[[], BinaryIO],
    name: str,
    options: FormatOptions,
    schema_text: str | None,
    on_bad_row: Callable[[str, int, str, str], None] | None = None,
) -> Iterator[Payload]:
    """The file's events, as they are asked for. `open_file` gives a fresh, seekable handle on one version of it.

    With `on_bad_row`, a bad row is left out, and that is given its file's name, its line, its text and the error.
    """
    schema = None if schema_text is None else schemas.columns(schema_text)
    store_failures: list[Exception] = []

    @contextmanager
    def opened() -> Iterator[BinaryIO]:
        with watching(store_failures):
            handle = open_file()
        with handle:
            yield cast(BinaryIO, Watched(handle, store_failures))

    def tell(line: int, text: str, error: str) -> None:
        assert on_bad_row
        with watching(store_failures):
            on_bad_row(name, line, text, error)

    set_aside = tell if on_bad_row else None
    try:
        kind = names.kind_of(name, options)
        if kind.compression != "zip":
            yield from _payloads(_unpacking(opened, kind, options, store_failures), kind, options, schema, set_aside)
            return
        archive_name = name
        with opened() as file, zip_files.archive(file) as archive:
            for member, inner in zip_files.members(archive, kind, options):
                name = f"{member.filename} in {archive_name}"
                opener = cast(Opener, functools.partial(archive.open, member))
                yield from _payloads(
                    _unpacking(opener, inner, options, store_failures, True), inner, options, schema, set_aside
                )
    except MemoryError:
        raise
    except Exception as error:  # each library has its own errors for damaged data, OSError among them
        if store_failures:
            raise store_failures[0] from None
        cause = str(error) if isinstance(error, FlowgenError) else f"it is damaged or cut short ({describe(error)})"
        raise Unreadable(f"cannot read {name}: {cause}") from None


def _unpacking(
    opened: Opener, kind: names.Kind, options: FormatOptions, failures: list[Exception], in_archive: bool = False
) -> Opener:
    @contextmanager
    def unpacked() -> Iterator[BinaryIO]:
        with opened() as file:
            if kind.compression and not (kind.format == "avro" and _is_plain_avro(file)):
                file = packing.unpacked(file, kind.compression, options.max_unpacked_bytes)
            if kind.format not in ("parquet", "xlsx") or not (kind.compression or in_archive):
                yield file
                return
            # These readers jump about in a file, and each jump back would unpack it again from its start.
            with watching(failures):
                copy = tempfile.TemporaryFile()  # noqa: SIM115
            with copy:
                while part := file.read(MIB):
                    with watching(failures):
                        copy.write(part)
                copy.seek(0)
                yield copy

    return unpacked


def _is_plain_avro(file: BinaryIO) -> bool:
    """orders.avro.zstd may be named after the codec of its blocks."""
    head = file.read(signatures.LENGTH)
    file.seek(0)
    return signatures.kind_of(head) == "avro"


def _payloads(
    opened: Opener, kind: names.Kind, options: FormatOptions, schema: pyarrow.Schema | None, set_aside: SetAside | None
) -> Iterator[Payload]:
    if (file_format := kind.format) is None:
        raise names.no_format(kind)
    if file_format == "csv":
        yield from map(Arrow, _in_batches(csv_files.read(opened, options, schema, set_aside), options.batch_size))
        return
    with opened() as file:
        if file_format == "bytes":
            yield Bytes(whole(file, options.max_unpacked_bytes, "use the `move` operation if it only changes place"))
        elif file_format == "xlsx":
            from flowgen.tasks.object_store.formats import xlsx_files  # openpyxl is slow to import

            yield from map(Arrow, _in_batches(xlsx_files.read(file, options, schema, set_aside), options.batch_size))
        elif file_format == "parquet":
            rows = 0
            for batch in _in_batches(parquet_files.read(file, options.batch_size), options.batch_size):
                yield Arrow(batch if schema is None else cast_batch(batch, schema, first_row=rows))
                rows += batch.num_rows
        elif file_format == "avro":
            for index, record in enumerate(avro_files.read(buffered(file))):
                try:
                    payload = record if schema is None else Arrow(to_arrow(record, schema))
                except PermanentError as error:
                    raise PermanentError(str(error).replace("row 1:", f"row {index + 1}:", 1)) from None
                yield payload
        elif file_format == "jsonl":
            yield from json_files.read_lines(file, options, schema, set_aside)
        else:
            for values in json_files.read_document(file, options):
                yield values if schema is None else Arrow(to_arrow(values, schema))


def _in_batches(blocks: Iterable[pyarrow.RecordBatch], rows: int) -> Iterator[pyarrow.RecordBatch]:
    parts: list[pyarrow.RecordBatch] = []
    missing, size = rows, 0
    for block in blocks:
        while block.num_rows:
            part, block = block[:missing], block[missing:]
            parts.append(part)
            missing -= part.num_rows
            size += part.nbytes
            if not missing or size > MAX_BATCH_BYTES:
                yield pyarrow.concat_batches(parts) if len(parts) > 1 else part
                parts, missing, size = [], rows, 0
    if parts:
        yield pyarrow.concat_batches(parts)
