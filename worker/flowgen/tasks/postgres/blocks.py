"""An event's data as blocks of rows for COPY. These functions block, so call them on a thread for a large event."""

import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow
import pyarrow.compute
import pyarrow.csv
import pyarrow.types as kinds

from flowgen.api import Arrow, Avro, Payload, PermanentError
from flowgen.events import arrow_view
from flowgen.events.rows import exact_rows, parts_of
from flowgen.events.values import NANOS, Misfit
from flowgen.tasks.postgres.tables import Column, Table
from flowgen.tasks.postgres.texts import Writer, writer_of
from flowgen.tasks.postgres.types import DATED

# The text of each column that a row has. None is NULL.
Row = dict[str, str | None]

_NO_HEADER = pyarrow.csv.WriteOptions(include_header=False, batch_size=16_384)
_FIRST_DAY, _LAST_DAY = -719_162, 2_932_896  # of the years 1 to 9999, whose text Arrow and the server agree on


class Block(NamedTuple):
    """Rows that have the same columns."""

    columns: tuple[str, ...]
    rows: "list[Row] | pyarrow.Table"
    first: int | None  # the number of its first row in the event, from 0, if they still stand in that order
    text: bytes | memoryview | None = None  # its `csv`, if that has been made

    def csv(self) -> bytes | memoryview:
        if isinstance(self.rows, list):
            lines = (",".join([_field(row.get(name)) for name in self.columns]) for row in self.rows)
            return ("\n".join(lines) + "\n").encode()
        # Arrow's allocator reuses its memory, where a BytesIO on a thread has the kernel clear new pages each time.
        text = pyarrow.BufferOutputStream()
        pyarrow.csv.write_csv(self.rows, text, _NO_HEADER)
        return memoryview(text.getvalue())

    def texts(self) -> list[Row]:
        if isinstance(self.rows, list):
            return self.rows
        return list(self.rows.cast(pyarrow.schema((name, pyarrow.string()) for name in self.columns)).to_pylist())


def _field(text: str | None) -> str:
    return "" if text is None else '"' + text.replace('"', '""') + '"'


def blocks_of(payload: Payload, table: Table, change_type: str | None) -> list[Block]:
    """In the event's order. They lack the columns that the change does not use."""
    key = table.key if change_type else ()
    used = {
        name: column
        for name, column in table.columns.items()
        if name in key or not (column.is_generated or change_type == "delete")
    }
    # To an append, a missing column without a default is null, which saves cutting the block there.
    nulls = () if change_type else [name for name, column in used.items() if not column.has_default]
    blocks: list[Block] = []
    count = 0
    for form, parts in itertools.groupby(parts_of(payload), lambda part: (isinstance(part, Arrow), type(part) is Avro)):
        is_arrow, is_avro = form
        if is_arrow:
            batches, first = [], count
            for batch in (part.batch for part in parts if isinstance(part, Arrow) and part.batch.num_rows):
                batches.append(_writable_batch(batch, table, used, key, count))
                count += batch.num_rows
            blocks += _arrow_runs(batches, first)
        else:
            rows = [row for part in parts for row in exact_rows(part)]
            writers = {name: writer_of(column.type, is_avro) for name, column in used.items()}
            blocks += _runs(list(_texts(rows, table, writers, key, count)), list(used), nulls, count)
            count += len(rows)
    return blocks


def merged(rows: Iterable[Row], same_key: Iterable[int], table: Table) -> list[Block]:
    """One row for each key, with the last value that any of its rows gives for each column."""
    latest: dict[int, Row] = {}
    for row, key in zip(rows, same_key, strict=True):
        latest.setdefault(key, {}).update(row)
    by_columns: dict[frozenset[str], list[Row]] = {}
    for row in latest.values():
        by_columns.setdefault(frozenset(row), []).append(row)
    return [Block(_in_order(table.columns, names), alike, None) for names, alike in by_columns.items()]


def _in_order(columns: Iterable[str], names: Collection[str]) -> tuple[str, ...]:
    return tuple(name for name in columns if name in names)


def _runs(rows: list[Row], columns: Sequence[str], nulls: Sequence[str], first: int) -> Iterator[Block]:
    given = set().union(*rows).intersection(nulls)
    for names, alike in itertools.groupby(rows, given.union):
        run = list(alike)
        yield Block(_in_order(columns, names), run, first)
        first += len(run)


def _texts(
    rows: Iterable[dict[str, Any]], table: Table, writers: dict[str, Writer], key: Sequence[str], first: int
) -> Iterator[Row]:
    for number, row in enumerate(rows, first):
        texts: Row = {}
        for name, value in row.items():
            if (write := writers.get(name)) is None:
                table.column(name)
                continue
            try:
                texts[name] = None if value is None else write(value)
            except Misfit as misfit:
                raise misfit.under(name).in_row(number) from None
        for name in key:
            if texts.get(name) is None:
                raise _without_key(number, name, table)
        if not texts:
            raise _without_columns(number, table)
        yield texts


def _without_key(number: int, name: str, table: Table) -> PermanentError:
    return PermanentError(f"row {number + 1} has no value for {name!r}, which is in the primary key of {table.name}")


def _without_columns(number: int, table: Table) -> PermanentError:
    return PermanentError(f"row {number + 1} has no column that can be written to {table.name}")


def _arrow_runs(batches: list[pyarrow.RecordBatch], first: int) -> Iterator[Block]:
    """A buffer may hold thousands of small batches, and each block costs a COPY."""
    for schema, alike in itertools.groupby(batches, lambda batch: batch.schema):
        run = pyarrow.Table.from_batches(alike, schema)
        yield Block(tuple(schema.names), run, first)
        first += run.num_rows


def _writable_batch(
    batch: pyarrow.RecordBatch, table: Table, used: dict[str, Column], key: Sequence[str], first: int
) -> pyarrow.RecordBatch:
    given = batch.schema.names
    for name in given:
        if given.count(table.column(name).name) > 1:
            raise PermanentError(f"the data has two columns named {name!r}")
    for name in key:
        if name not in given or batch[name].null_count:
            row = batch[name].is_null().index(True).as_py() if name in given else 0
            raise _without_key(first + row, name, table)
    if not (names := _in_order(used, given)):
        raise _without_columns(first, table)
    return pyarrow.record_batch([_writable(batch[name], used[name], first) for name in names], names)


def _writable(cells: pyarrow.Array, column: Column, first: int) -> pyarrow.Array:
    """The cells in a type whose text, as Arrow writes it, the server reads for this column."""
    kind, family = cells.type, column.type.family
    if kinds.is_dictionary(kind):
        return _writable(cells.dictionary_decode(), column, first)
    if kinds.is_integer(kind) or kinds.is_boolean(kind) or kinds.is_string(kind) or kinds.is_large_string(kind):
        if family != "bytea" and (family not in DATED or not _may_be_before_year_one(cells)):
            return cells
    elif kinds.is_float32(kind) or kinds.is_float64(kind) or kinds.is_decimal(kind):
        if family in ("float4", "float8", "numeric"):
            return cells
    elif (kinds.is_timestamp(kind) or kinds.is_date32(kind)) and family in DATED and _has_usual_years(cells):
        # The session is in UTC, and Arrow is many times slower with a zone.
        return cells.view(pyarrow.timestamp(kind.unit)) if kinds.is_timestamp(kind) else cells
    write, texts = writer_of(column.type, is_typed=True), list[str | None]()
    try:
        for value in arrow_view.cells(cells, _binary_leaves if family == "bytea" else _leaves):
            texts.append(None if value is None else write(value))
    except Misfit as misfit:
        raise misfit.under(column.name).in_row(first + len(texts)) from None
    return pyarrow.array(texts, pyarrow.large_string())


def _may_be_before_year_one(cells: pyarrow.Array) -> bool:
    return bool(pyarrow.compute.any(pyarrow.compute.less(cells.cast(pyarrow.large_string()), "0001")).as_py())


def _has_usual_years(cells: pyarrow.Array) -> bool:
    per_day = NANOS["day"] // NANOS[getattr(cells.type, "unit", "day")]
    bounds = pyarrow.compute.min_max(cells.view(pyarrow.int64() if per_day > 1 else pyarrow.int32())).as_py()
    return all(count is None or _FIRST_DAY <= count // per_day <= _LAST_DAY for count in bounds.values())


def _binary_leaves(cells: pyarrow.Array) -> list[Any]:
    return arrow_view.plain_leaves(cells) if kinds.is_binary(cells.type) else _leaves(cells)


def _leaves(cells: pyarrow.Array) -> list[Any]:
    """The JSON view, but for what that loses."""
    if kinds.is_floating(cells.type):
        return arrow_view.plain_leaves(cells)
    if kinds.is_interval(cells.type):
        return [
            leaf and f"{leaf.months:+} mons {leaf.days:+} days {leaf.nanoseconds // 1000:+} microseconds"
            for leaf in cells.to_pylist()
        ]
    return arrow_view.leaves_with_infinity(cells)
