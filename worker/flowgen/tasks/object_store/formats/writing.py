"""Turns a payload into the content of a file. All that can go wrong with the data does so before a file is opened."""

from dataclasses import dataclass

import pyarrow

from flowgen.errors import PermanentError
from flowgen.events import json_codec, schemas
from flowgen.events.avro_codec import to_avro_records
from flowgen.events.payloads import Arrow, Bytes, Json, Payload
from flowgen.events.rows import rows_of, to_arrow
from flowgen.tasks.object_store.format_options import XLSX_IS_ONLY_READ, FormatOptions
from flowgen.tasks.object_store.formats import avro_files, csv_files, json_checks, packing, parquet_files

NATURAL = {"arrow": "parquet", "avro": "avro", "json": "json", "bytes": "bytes"}
_MAGIC = {"parquet": b"PAR1", "avro": avro_files.MAGIC}


@dataclass(frozen=True)
class Encoding:
    extension: str  # without the leading dot
    content: bytes
    columns: pyarrow.Schema | None = None  # of a Parquet file that we made


def plan_write(payload: Payload, options: FormatOptions, schema_text: str | None) -> Encoding | None:
    """None when the format holds rows, and the payload has none."""
    file_format = NATURAL[payload.format] if options.format == "auto" else options.format
    if file_format == "xlsx":
        raise PermanentError(XLSX_IS_ONLY_READ)
    if problem := options.compression_problem(file_format):
        raise PermanentError(problem)
    try:
        if file_format == "parquet" and not isinstance(payload, Bytes):
            return _parquet(payload, options, schema_text)
        content = _content(payload, file_format, options, schema_text)
    except (pyarrow.ArrowInvalid, pyarrow.ArrowNotImplementedError, pyarrow.ArrowTypeError) as error:
        raise PermanentError(f"the data cannot be written as {file_format}: {error}") from None
    if content is None:
        return None
    extension = "bin" if file_format == "bytes" else file_format
    if options.compression in packing.EXTENSIONS and file_format not in _MAGIC:
        extension += f".{packing.EXTENSIONS[options.compression]}"
        content = packing.pack(content, options.compression)
    return Encoding(extension, content)


def _content(payload: Payload, file_format: str, options: FormatOptions, schema_text: str | None) -> bytes | None:
    if isinstance(payload, Bytes):
        return _verbatim(payload.content, file_format)
    if file_format == "bytes":
        is_text = isinstance(payload, Json) and payload.json().lstrip().startswith(b'"')
        return payload.view().encode() if is_text else payload.json()
    if file_format == "avro":
        if schema_text is not None and not schemas.is_avro(schema_text):
            payload, schema_text = Arrow(to_arrow(payload, schemas.columns(schema_text))), None
        schema, records = to_avro_records(payload, schema_text, keep_names=True)
        return avro_files.encode(schema, records, options.compression) if records else None
    if schema_text is not None or file_format == "csv":
        payload = Arrow(to_arrow(payload, None if schema_text is None else schemas.columns(schema_text)))
    if file_format in ("json", "jsonl"):
        json_checks.refuse_losses(payload)
    if file_format == "json":
        return payload.json()
    if file_format == "jsonl":
        return b"".join(json_codec.dumps(row) + b"\n" for row in rows_of(payload)) or None
    assert isinstance(payload, Arrow)
    if not payload.batch.num_rows:
        return None
    return csv_files.encode(payload.batch, options)


def _verbatim(content: bytes, file_format: str) -> bytes:
    """Bytes have no rows to convert, but may be a finished file already, such as a download."""
    if not content.startswith(_MAGIC.get(file_format, b"")):
        raise PermanentError(f"the event holds bytes that are no {file_format} file, and bytes cannot be converted")
    if file_format == "json":
        json_codec.check(content)
    return content


def _parquet(payload: Payload, options: FormatOptions, schema_text: str | None) -> Encoding | None:
    batch = to_arrow(payload, None if schema_text is None else schemas.columns(schema_text))
    if not batch.num_rows:
        return None
    return Encoding("parquet", parquet_files.encode(batch, options.compression), batch.schema)
