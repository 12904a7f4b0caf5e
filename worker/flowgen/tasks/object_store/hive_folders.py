"""Reads a folder as Spark and Hive write it: `name=value` folders are columns, and marker files are no data."""

import functools
import io
import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any
from urllib.parse import unquote

import fastavro
import pyarrow

from flowgen.errors import PermanentError
from flowgen.events import arrow_values, avro_codec, avro_schema, schemas
from flowgen.events.payloads import Arrow, Avro, Bytes, Json, Payload
from flowgen.events.rows import rows_of
from flowgen.tasks.object_store.faults import Unreadable
from flowgen.tasks.object_store.locations import Location

NULL = "__HIVE_DEFAULT_PARTITION__"
_MARKER = re.compile(
    r"_SUCCESS|_(common_)?metadata|_(started|committed)_(vacuum)?\d+|\..+\.crc|.*_\$folder\$", re.DOTALL
)
_CLOCK = ("month", "day", "hour", "minute")  # in which a leading zero is padding, and elsewhere part of a code
_TYPES: list[tuple[str, pyarrow.DataType, Callable[[str], object]]] = [
    (r"0|-?[1-9][0-9]{0,18}", pyarrow.int64(), lambda text: -(2**63) <= int(text) < 2**63),
    (r"-?[0-9]+\.[0-9]+", pyarrow.float64(), lambda text: repr(float(text)) == text),
    (r"true|false", pyarrow.bool_(), bool),
]


def is_marker(file: Location, glob: Location) -> bool:
    """A glob that asks for such files by name, as `*/_SUCCESS` or `.*.crc` do, gets them."""
    asked_for = glob.name.startswith(("_", ".")) or glob.name.endswith((".crc", "_SUCCESS", "$"))
    return not asked_for and bool(_MARKER.fullmatch(file.name))


def values_in(file: Location) -> dict[str, str | None]:
    steps = (step.partition("=") for step in file.key.split("/")[:-1])
    return {_text(name): None if value == NULL else _text(value) for name, sign, value in steps if name and sign}


def left_out(file: Location, payload: Payload, has_schema: bool) -> list[str]:
    """The folders' columns that the data lacks. A schema fills those with null."""
    if not (names := values_in(file)) or isinstance(payload, Bytes):
        return []
    if isinstance(payload, Arrow):
        batch = payload.batch
        held = {
            name
            for name, it in zip(batch.schema.names, batch.columns, strict=True)
            if not has_schema or it.null_count < len(it)
        }
        return [name for name in names if name not in held]
    try:
        rows = rows_of(payload)
    except PermanentError:  # it is no table
        return []
    return [name for name in names if rows and not any(name in row for row in rows)]


class Columns:
    """The folders' columns for all the files of one read, so that each has one type."""

    def __init__(self, files: Iterable[Location], schema: str | None) -> None:
        texts = defaultdict[str, set[str | None]](set)
        for file in files:
            for name, text in values_in(file).items():
                texts[name].add(text)
        self._schema = schema
        self._declared = {field.name: field for field in schemas.columns(schema)} if schema else {}
        self._fields = [self._declared.get(name) or _inferred(name, found) for name, found in texts.items()]

    def file_schema(self, file: Location, by_position: bool) -> str | None:
        """`schema`, in which the file may lack the columns of its folders."""
        names = values_in(file).keys() & self._declared.keys()
        document = json.loads(self._schema.removeprefix("\ufeff")) if self._schema and names else None
        if not isinstance(document, dict) or "fields" not in document:
            return self._schema
        for field in list(document["fields"]):
            if field["name"] not in names:
                continue
            if by_position:
                document["fields"].remove(field)
            elif "type" not in document:
                field["nullable"] = True
            elif not self._declared[field["name"]].nullable:
                field["type"] = [*(field["type"] if isinstance(field["type"], list) else [field["type"]]), "null"]
        return json.dumps(document)

    def adder(self, file: Location) -> Callable[[Payload], Payload]:
        texts = values_in(file)
        fields = [field for field in self._fields if field.name in texts or field.name not in self._declared]
        try:
            row = arrow_values.batch_of([texts], pyarrow.schema(fields), drop_extra=False)
        except PermanentError as error:
            raise Unreadable(f"cannot read the folders of {file}: {error}".replace(", row 1:", ":")) from None
        return _Adder(file, row, set(self._declared)) if fields else lambda payload: payload


class _Adder:
    def __init__(self, file: Location, row: pyarrow.RecordBatch, declared: set[str]) -> None:
        self._file = file
        self._row = row
        self._declared = declared
        # The files in one zip archive can each have a schema of their own.
        self._avro = functools.lru_cache(maxsize=1)(self._longer_record)

    def __call__(self, payload: Payload) -> Payload:
        try:
            if isinstance(payload, Arrow):
                return Arrow(self._with_columns(payload.batch))
            if isinstance(payload, Avro):
                schema, tail = self._avro(payload.schema)
                return Avro(schema, payload.datum + tail)
            (cells,), copy = Arrow(self._row).view(), Json(text=payload.json())
            for row in rows_of(payload if isinstance(payload, Bytes) else copy):
                row.update({name: cell for name, cell in cells.items() if name not in row})
            return Json(copy.view())
        except PermanentError as error:
            raise Unreadable(f"cannot add the folders' columns to {self._file}: {error}") from None

    def _with_columns(self, batch: pyarrow.RecordBatch) -> pyarrow.RecordBatch:
        for field, cell in zip(self._row.schema, self._row.columns, strict=True):
            column = pyarrow.repeat(cell[0], batch.num_rows)
            if field.name not in batch.schema.names:
                batch = batch.append_column(field, column)
            elif field.name in self._declared:
                own = batch[field.name]
                is_absent = own.null_count == len(own)  # `schema` has filled it in
                batch = batch.set_column(batch.schema.get_field_index(field.name), field, column if is_absent else own)
        return batch

    def _longer_record(self, text: str) -> tuple[str, bytes]:
        """A record is its fields one after another, so the new ones are simply appended."""
        record: Any = json.loads(text)
        if not isinstance(record, dict) or "fields" not in record:
            raise PermanentError("its Avro values are not records")
        taken = {*avro_schema.arrow_schema_of(text).names, *(field["name"] for field in record["fields"])}
        names = [name for name in self._row.schema.names if taken.isdisjoint((name, avro_schema.avro_name(name)))]
        if not names:
            return text, b""
        schema, (cells,) = avro_codec.to_avro_records(Arrow(self._row.select(names)), None, keep_names=True)
        fastavro.schemaless_writer(tail := io.BytesIO(), json.loads(schema), cells)
        return json.dumps({**record, "fields": record["fields"] + json.loads(schema)["fields"]}), tail.getvalue()


def _text(escaped: str) -> str:
    try:
        return unquote(escaped, errors="strict")
    except UnicodeError:
        return escaped


def _inferred(name: str, found: set[str | None]) -> pyarrow.Field:
    """Text, unless another type gives back every value just as it is written."""
    texts = [re.sub(r"^0(?=[0-9]$)", "", text) if name in _CLOCK else text for text in found if text is not None]
    for pattern, kind, fits in _TYPES:
        if texts and all(re.fullmatch(pattern, text) and fits(text) for text in texts):
            return pyarrow.field(name, kind)
    return pyarrow.field(name, pyarrow.string())
