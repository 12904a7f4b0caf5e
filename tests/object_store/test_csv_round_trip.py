"""Any table that is written as CSV reads back with every row and every cell's text."""

import datetime
import json
import math
from decimal import Decimal

import pyarrow
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flowgen.events.payloads import Arrow, Json
from flowgen.events.rows import rows_of
from flowgen.tasks.object_store import formats
from flowgen.tasks.object_store.format_options import COMPRESSIONS, FormatOptions
from tests.object_store.files import read

TEXT = st.text('a1,;|"\\\n\r\t .\ufeff\0', max_size=6) | st.text(max_size=6)
# A header's names are trimmed, and a NUL at the start of a file is taken for UTF-16.
NAMES = TEXT.map(lambda name: name.replace("\0", "").strip()).filter(bool)
VALUES = {
    pyarrow.string(): TEXT,
    pyarrow.null(): st.none(),
    pyarrow.bool_(): st.booleans(),
    pyarrow.int64(): st.integers(-(2**63), 2**63 - 1),
    pyarrow.uint64(): st.integers(0, 2**64 - 1),
    pyarrow.float64(): st.floats(),
    pyarrow.decimal128(38, 12): st.integers(1 - 10**38, 10**38 - 1).map(lambda n: Decimal(f"{n}E-12")),
    pyarrow.date32(): st.dates() | st.integers(-(2**31), 2**31 - 1),
    pyarrow.timestamp("us", "UTC"): st.datetimes(timezones=st.just(datetime.UTC)),
    pyarrow.timestamp("ns"): st.integers(1 - 2**63, 2**63 - 1),
    pyarrow.timestamp("s"): st.integers(-(2**40), 2**40),
    pyarrow.list_(pyarrow.string()): st.lists(TEXT, max_size=2),
}


@st.composite
def tables(draw):
    names, rows = draw(st.lists(NAMES, min_size=1, max_size=4, unique=True)), draw(st.integers(1, 5))
    kinds = [draw(st.just(pyarrow.string()) | st.sampled_from(list(VALUES))) for _ in names]
    cells = [draw(st.lists(st.none() | VALUES[kind], min_size=rows, max_size=rows)) for kind in kinds]
    return pyarrow.record_batch([pyarrow.array(*column) for column in zip(cells, kinds, strict=True)], names)


def stands_for(text, column, index):
    if not column[index].is_valid:
        return text is None
    if pyarrow.types.is_temporal(column.type):
        (row,) = rows_of(Arrow(pyarrow.record_batch([column[index : index + 1]], ["cell"])))
        return text.removeprefix("+") == str(row["cell"]).removeprefix("+")
    value = column[index].as_py()
    if isinstance(value, bool | list):
        return json.loads(text) == value
    if isinstance(value, float) and math.isnan(value):
        return math.isnan(float(text))
    return type(value)(text or "") == value


@pytest.mark.parametrize("compression", COMPRESSIONS["csv"])
@settings(derandomize=True, max_examples=80, deadline=None, database=None)
@given(table=tables(), delimiter=st.sampled_from([None, None, ";", "\t", "|", "-"]))
def test_a_written_table_reads_back(compression, table, delimiter):
    file = formats.plan_write(
        Arrow(table), FormatOptions(format="csv", compression=compression, delimiter=delimiter), None
    )
    name, names = f"a.{file.extension}", table.schema.names
    options = {"delimiter": delimiter} if delimiter == "-" else {}
    as_text = json.dumps({"fields": [{"name": name, "type": "string"} for name in names]})
    rows = read(file.content, name, schema=as_text, **options)
    assert len(rows) == table.num_rows
    for index, row in enumerate(rows):
        assert all(stands_for(row[name], table[name], index) for name in names), row
    assert [list(row) for row in read(file.content, name, decimal_mark=".", **options)] == [names] * table.num_rows


@pytest.mark.parametrize("has_header", [True, False])
@pytest.mark.parametrize(
    "cells",
    [
        [[None], ["x"], [""], [None]],
        [[None, None]],
        [["x", None, None], [None] * 3, ["a", "b", "c"]],
        [[("x" * 999 + "\n") * 600, "y"]],
    ],
    ids=["one column", "only nulls", "a sparse first row", "a long first row"],
)
def test_rows_that_look_blank_or_like_a_title_are_kept(cells, has_header):
    rows = [{f"column_{n}": cell for n, cell in enumerate(row, 1)} for row in cells]
    file = formats.plan_write(Json(rows), FormatOptions(format="csv", has_header=has_header), None)
    expected = [{name: cell or None for name, cell in row.items()} for row in rows]
    assert read(file.content, has_header=has_header) == expected
