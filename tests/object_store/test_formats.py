import csv
import gzip
import io
from decimal import Decimal

import fastavro
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flowgen.errors import PermanentError
from flowgen.events.payloads import Bytes, Json
from flowgen.events.rows import rows_of
from flowgen.tasks.object_store import formats
from flowgen.tasks.object_store.format_options import FormatOptions
from flowgen.tasks.object_store.formats import parquet_files

CLEAN = 'zip,day,total,note\n00123,2024-01-02,19.9,"two\nlines, é"\n10115,2024-01-03,5,\n'
ROWS = [
    {"zip": "00123", "day": "2024-01-02", "total": 19.9, "note": "two\nlines, é"},
    {"zip": "10115", "day": "2024-01-03", "total": 5.0, "note": None},
]
SEMICOLONS = 'zip;day;total;note\n00123;2024-01-02;19,9;"two\nlines, é"\n10115;2024-01-03;5;\n'


def read(content, name="a.csv", schema=None, **options):
    content = content.encode() if isinstance(content, str) else content
    payloads = formats.read(lambda: io.BytesIO(content), name, FormatOptions(**options), schema)
    return [row for payload in payloads for row in rows_of(payload)]


def write(data, **options):
    return formats.plan_write(data if isinstance(data, Bytes) else Json(data), FormatOptions(**options), None)


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (CLEAN, {}),
        ("\ufeff" + CLEAN, {}),
        (CLEAN.replace("\n", "\r\n").replace("two\r", "two"), {}),
        (CLEAN.rstrip("\n"), {}),
        (SEMICOLONS, {}),
        ("sep=;\n" + SEMICOLONS, {}),
        (SEMICOLONS.replace(";", "\t").replace("19,9", "19.9"), {}),
        ("\n\n" + CLEAN.replace("10115", "\n,,,\n10115") + "\n\n", {}),
        (CLEAN, {"name": "ORDERS.CSV"}),
        (gzip.compress(CLEAN.encode(), mtime=0), {"name": "a.csv.gz"}),
        (CLEAN, {"name": "a.txt", "format": "csv"}),
        ("Orders in May\n\n" + CLEAN, {"skip_rows": 2}),
        (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
        (CLEAN.encode("cp1252"), {"encoding": "windows-1252"}),
    ],
)
def test_csv_as_people_save_it(content, options):
    assert read(content, **options) == ROWS


@pytest.mark.parametrize(
    ("content", "name", "advice"),
    [
        ("Orders, May\n\n" + CLEAN, "a.csv", "skip_rows: 2"),
        ("Orders,May,,\n" + CLEAN, "a.csv", "skip_rows: 1"),
        (CLEAN.encode("cp1252"), "a.csv", "`encoding`"),
        ("a,b;c\n1,2;3\n", "a.csv", "`delimiter`"),
        ("a;b\n1,234;x\n", "a.csv", "`decimal_mark` or `schema`"),
        (CLEAN + "1,2\n", "a.csv", "has 2 fields"),
        (CLEAN + '1,2,3,"open\n', "a.csv", "never closed"),
        (CLEAN, "a.txt", "`format`"),
        ('{"a": 1}\n{"a": 2}\n', "a.json", "format: jsonl"),
        ('{"a": 1}\n{"a": \n', "a.jsonl", "line 2"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], "a.csv.gz", "cut short"),
        ("PAR1 and no more", "a.parquet", "damaged"),
    ],
)
def test_an_error_names_what_settles_it(content, name, advice):
    with pytest.raises(PermanentError) as error:
        read(content, name)
    assert advice in str(error.value) and name in str(error.value)


@pytest.mark.parametrize(
    ("content", "name"),
    [
        ('\ufeff[{"zip": "00123",\r\n "day": "2024-01-02"}]\r\n', "A.JSON"),
        ('\ufeff{"zip": "00123", "day": "2024-01-02"}\r\n\r\n', "a.ndjson"),
    ],
)
def test_json_as_people_save_it(content, name):
    assert read(content, name) == [{"zip": "00123", "day": "2024-01-02"}]


def test_long_numbers_keep_their_digits():
    text = "id,price,phone\n9007199254740993,12345678901234567890.123456789,+4930123\n"
    assert read(text) == [{"id": 2**53 + 1, "price": Decimal("12345678901234567890.123456789"), "phone": "+4930123"}]


def test_a_schema_sets_the_types_and_names_the_cell_that_does_not_fit():
    schema = '{"fields": [{"name": "zip", "type": "int32"}, {"name": "total", "type": "decimal(9, 2)"}]}'
    assert read("zip,total\n00123,19.9\n", schema=schema) == [{"zip": 123, "total": Decimal("19.90")}]
    with pytest.raises(PermanentError, match="column 'total', row 2"):
        read("zip,total\n1,1\n2,0.001\n", schema=schema)


def test_a_last_row_that_changes_type_is_named_or_read_whole():
    text = "n,padding\n" + f"1,{'x' * 5000}\n" * 2200 + "oops,x\n"
    with pytest.raises(PermanentError, match=r"column 'n' starts as int64, but row 2201 holds 'oops'.*`schema`"):
        read(text)
    assert [row["n"] for row in read(text, infer_types_from="whole_file")] == ["1"] * 2200 + ["oops"]


def test_no_column_hides_another():
    assert read("a,a,\n1,2,3\n") == [{"a": 1, "a_2": 2, "column_3": 3}]
    assert read("1,2\n", has_header=False) == [{"column_1": 1, "column_2": 2}]
    assert read("") == read("a,b\n") == []


def test_quoted_line_breaks_survive_the_ends_of_blocks():
    cells = [f'{n} "says"\n,{"x" * (n % 997)}\r\n' for n in range(6000)]
    text = io.StringIO()
    csv.writer(text).writerows([("n", "cell"), *enumerate(cells)])
    assert [row["cell"] for row in read(text.getvalue())] == cells


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(st.lists(st.text('ab,;"\n\r\t é').map(lambda text: f"x{text}"), min_size=1, max_size=5))
def test_written_csv_reads_back(cells):
    rows = [{"n": n, "cell": cell} for n, cell in enumerate(cells)]
    assert read(write(rows, format="csv").content, delimiter=",") == rows


@pytest.mark.parametrize(
    ("file_format", "compression"),
    [
        *(("parquet", codec) for codec in ("none", "snappy", "gzip", "zstd", "lz4", "brotli")),
        *(("avro", codec) for codec in ("none", "snappy", "gzip")),
        *((kind, codec) for kind in ("csv", "json", "jsonl") for codec in ("none", "gzip")),
    ],
)
def test_format_really_converts(file_format, compression):
    rows = [{"id": 2**53 + 1, "price": Decimal("12345678901234567890.123456789")}, {"id": 1, "late": "00123"}]
    file = write(rows, format=file_format, compression=compression)
    back = read(file.content, f"a.{file.extension}")
    assert [{key: value for key, value in row.items() if value is not None} for row in back] == rows
    if file_format == "parquet":
        written = pyarrow.parquet.read_metadata(io.BytesIO(file.content)).row_group(0).column(0).compression
        assert written.lower().startswith(compression.replace("none", "uncompressed"))
    if file_format == "avro":
        assert next(fastavro.reader(io.BytesIO(file.content)))["price"] == rows[0]["price"]


def test_bytes_are_written_as_they_are_but_never_under_a_false_name():
    assert (file := write(Bytes(b"\xff"))).content + file.extension.encode() == b"\xffbin"
    with pytest.raises(PermanentError, match="no parquet file"):
        write(Bytes(b"\xff"), format="parquet")
    assert write([], format="parquet") is None


def test_a_packed_file_past_the_limit_is_refused():
    with pytest.raises(PermanentError, match="over 128 MiB"):
        read(gzip.compress(bytes(2**20), 1) * 2000, "a.json.gz")


def test_parquet_keeps_dictionaries_for_the_columns_that_repeat():
    rows = range(10_000)
    batch = pyarrow.record_batch({"id": rows, "a.b": [f"r{n % 7}" for n in rows], "name": [f"n{n}" for n in rows]})
    file = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(parquet_files.encode(batch, "zstd")))
    assert [file.metadata.row_group(0).column(n).has_dictionary_page for n in range(3)] == [False, True, False]
    assert file.read().to_batches() == [batch]
