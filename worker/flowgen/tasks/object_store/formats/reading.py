"""Picks the reader for a file, and says which file an error is about."""

import gzip
import io
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import BinaryIO, cast

import pyarrow

from flowgen.errors import FlowgenError, PermanentError, describe
from flowgen.events import schemas
from flowgen.events.payloads import Arrow, Bytes, Payload
from flowgen.events.rows import cast_batch, to_arrow
from flowgen.tasks.object_store.format_options import FormatOptions
from flowgen.tasks.object_store.formats import avro_files, csv_files, json_files, parquet_files
from flowgen.tasks.object_store.formats.source import MAX_BATCH_BYTES, Opener, Watched, watching, whole

_EXTENSIONS = {
    "parquet": "parquet",
    "pq": "parquet",
    "csv": "csv",
    "tsv": "csv",
    "json": "json",
    "jsonl": "jsonl",
    "ndjson": "jsonl",
    "avro": "avro",
    "bin": "bytes",
}


def read(
    open_file: Callable[[], BinaryIO], name: str, options: FormatOptions, schema_text: str | None
) -> Iterator[Payload]:
    """The file's events, as they are asked for. `open_file` gives a fresh, seekable handle on one version of it."""
    schema = None if schema_text is None else schemas.columns(schema_text)
    store_failures: list[Exception] = []

    @contextmanager
    def opened() -> Iterator[BinaryIO]:
        with watching(store_failures):
            handle = open_file()
        with handle:
            file = cast(BinaryIO, Watched(handle, store_failures))
            yield cast(BinaryIO, gzip.GzipFile(fileobj=file)) if packed else file

    try:
        file_format, packed = _kind(name, options)
        yield from _payloads(opened, file_format, options, schema)
    except MemoryError:
        raise
    except Exception as error:  # each library has its own errors for damaged data, OSError among them
        if store_failures:
            raise store_failures[0] from None
        cause = str(error) if isinstance(error, FlowgenError) else f"it is damaged or cut short ({describe(error)})"
        raise PermanentError(f"cannot read {name}: {cause}") from None


def _kind(name: str, options: FormatOptions) -> tuple[str, bool]:
    """The format, and whether gzip is wrapped around it."""
    extensions = name.lower().rpartition("/")[2].split(".")[1:]
    named_gzip = extensions[-1:] in (["gz"], ["gzip"])
    if named_gzip:
        extensions.pop()
    file_format = _EXTENSIONS.get("".join(extensions[-1:])) if options.format == "auto" else options.format
    if file_format is None:
        raise PermanentError("its extension names no format. Set `format` to csv, json, jsonl, parquet, avro or bytes")
    # Parquet and Avro compress their own parts. orders.parquet.gzip is a common name for such a file.
    if file_format == "parquet":
        return file_format, False
    if options.compression is None or file_format == "avro":
        # With `format: bytes`, a file is copied as it is.
        return file_format, named_gzip and options.format != "bytes"
    if problem := options.compression_problem(file_format):
        raise PermanentError(problem)
    return file_format, options.compression == "gzip"


def _payloads(
    opened: Opener, file_format: str, options: FormatOptions, schema: pyarrow.Schema | None
) -> Iterator[Payload]:
    if file_format == "csv":
        yield from map(Arrow, _in_batches(csv_files.read(opened, options, schema), options.batch_size))
        return
    with opened() as file:
        if file_format == "bytes":
            yield Bytes(whole(file, "Use the `move` operation for a file that only changes place"))
        elif file_format == "parquet":
            rows = 0
            for batch in _in_batches(parquet_files.read(file, options.batch_size), options.batch_size):
                yield Arrow(batch if schema is None else cast_batch(batch, schema, first_row=rows))
                rows += batch.num_rows
        elif file_format == "avro":
            for record in avro_files.read(cast(BinaryIO, io.BufferedReader(cast(io.RawIOBase, file)))):
                yield record if schema is None else Arrow(to_arrow(record, schema))
        else:
            reader = json_files.read_document if file_format == "json" else json_files.read_lines
            for values in reader(file, options):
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
