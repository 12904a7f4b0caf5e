"""Parquet, Avro and JSON: what is written reads back equal, and what others wrote is read as they meant it."""

import datetime
import io
import json
import math
import re
import zlib
from decimal import Decimal

import fastavro
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flowgen.errors import PermanentError
from flowgen.events.avro_codec import to_avro
from flowgen.events.payloads import Arrow, Batch, Json
from flowgen.events.rows import rows_of, to_arrow
from flowgen.tasks.object_store import formats
from flowgen.tasks.object_store.format_options import COMPRESSIONS, FormatOptions
from flowgen.tasks.object_store.stores.content import zstd
from tests.support.flows import Failed, through

KINDS = [(kind, codec) for kind in ("parquet", "avro", "json", "jsonl") for codec in COMPRESSIONS[kind]]
SEEDED = settings(derandomize=True, max_examples=150, deadline=None, database=None)


def read(content, name, **options):
    return list(formats.read(lambda: io.BytesIO(content), name, FormatOptions(**options), None))


def rows(payloads):
    return [row for payload in payloads for row in rows_of(payload)]


def write(payload, kind, compression=None):
    return formats.plan_write(payload, FormatOptions(format=kind, compression=compression), None)


def again(payload, kind, compression=None):
    file = write(payload, kind, compression)
    return read(file.content, f"a.{file.extension}")


def table(**columns):
    return Arrow(pa.record_batch(columns))


def integers(bits):
    low, high = -(2 ** (bits - 1)), 2 ** (bits - 1) - 1
    return st.integers(low, high) | st.sampled_from([low, high, 0])


NAMES = st.sampled_from(["id", "order id", "1st", "", "größe", "имя", "год", "名前", "اسم", "🙂", "a.b", "batch"])
SECONDS = st.sampled_from([-62135596800, 253402300799, 0, -1]) | st.integers(-62135596800, 253402300799)
LEAVES = {
    pa.null(): st.none(),
    pa.bool_(): st.booleans(),
    pa.int8(): integers(8),
    pa.int64(): integers(64),
    pa.uint32(): st.integers(0, 2**32 - 1),
    pa.uint64(): st.integers(0, 2**64 - 1) | st.just(2**64 - 1),
    pa.float32(): st.floats(width=32),
    pa.float64(): st.floats(),
    pa.decimal128(38, 9): st.integers(1 - 10**38, 10**38 - 1).map(lambda digits: Decimal(f"{digits}e-9")),
    pa.decimal256(76, 0): st.sampled_from([Decimal(10**76 - 1), Decimal(1 - 10**76), Decimal(0)]),
    pa.string(): st.text(max_size=5) | st.sampled_from(["", "null", "\ufeff", "\u2028\r\n", "\0"]),
    pa.binary(): st.binary(max_size=4),
    pa.date32(): SECONDS.map(lambda seconds: seconds // 86_400) | integers(32),
    pa.timestamp("s"): SECONDS | integers(64),
    pa.timestamp("us", "UTC"): SECONDS.map(lambda seconds: seconds * 10**6) | integers(64),
    pa.timestamp("ns", "Asia/Tokyo"): integers(64),
    pa.time32("s"): st.integers(0, 86_399),
    pa.time64("ns"): st.integers(0, 86_400 * 10**9 - 1),
    pa.duration("ns"): integers(64),
}


def structs(types):
    return st.dictionaries(NAMES, types, min_size=1, max_size=4).map(pa.struct)


TYPES = st.recursive(
    st.sampled_from(list(LEAVES)),
    lambda inner: inner.map(pa.list_) | inner.map(lambda kind: pa.map_(pa.string(), kind)) | structs(inner),
    max_leaves=3,
)


def values_of(kind):
    if pa.types.is_struct(kind):
        return st.fixed_dictionaries({field.name: st.none() | values_of(field.type) for field in kind})
    if pa.types.is_map(kind):
        return st.dictionaries(NAMES, st.none() | values_of(kind.item_type), max_size=2).map(lambda it: [*it.items()])
    return st.lists(st.none() | values_of(kind.value_type), max_size=3) if pa.types.is_list(kind) else LEAVES[kind]


@st.composite
def batches(draw):
    kind = draw(structs(TYPES))
    return pa.RecordBatch.from_struct_array(pa.array(draw(st.lists(values_of(kind), min_size=1, max_size=4)), kind))


def plain(value):
    """pyarrow's own account of a value, in which NaN equals NaN and times are counts."""
    if not value.is_valid:
        return None
    kind = value.type
    if pa.types.is_struct(kind):
        return {name: plain(item) for name, item in value.items()}
    if pa.types.is_list(kind) or pa.types.is_map(kind):
        return [plain(item) for item in value.values]
    return value.value if pa.types.is_temporal(kind) else repr(value.as_py())


FORCED = {
    "parquet": ["overflow|out of bounds"],  # it has no seconds
    "avro": ["outside the range of a timestamp in ms", "would lose digits as a time in us"],
    "json": ["has no form in JSON"],
}


@pytest.mark.parametrize("kind", ["parquet", "avro", "json", "jsonl"])
def test_a_typed_table_reads_back_equal_or_fails_for_a_cause_that_the_format_forces(kind):
    @SEEDED
    @given(batches(), st.sampled_from(COMPRESSIONS[kind]))
    def check(batch, compression):
        try:
            file = write(Arrow(batch), kind, compression)
        except PermanentError as error:
            assert re.match(rf"column '.*', row \d: .*({'|'.join(FORCED[kind.removesuffix('l')])})", str(error))
            return
        back = read(file.content, f"a.{file.extension}")
        if kind.startswith("json"):
            assert json.loads(back[0].json()) == json.loads(Arrow(batch).json())
            if any(name in str(batch.schema) for name in ("timestamp", "date")):
                return  # a schema reads only the years 1 to 9999 from text
        found = pa.concat_batches([to_arrow(payload, batch.schema) for payload in back])
        assert list(map(plain, found.to_struct_array())) == list(map(plain, batch.to_struct_array()))

    check()


JSON_COLUMNS = st.recursive(
    st.sampled_from(
        [
            st.none(),
            st.booleans(),
            st.text(max_size=4) | st.sampled_from(["", "007", "9999-12-31"]),
            integers(64) | st.integers(2**63, 10**40).map(Decimal),
            st.floats(allow_nan=False, allow_infinity=False),
            st.just({}),
        ]
    ),
    lambda inner: (
        inner.map(lambda cells: st.lists(st.none() | cells, max_size=2))
        | st.dictionaries(NAMES, inner.map(st.none().__or__), min_size=1, max_size=2).map(st.fixed_dictionaries)
    ),
    max_leaves=3,
)


@SEEDED
@given(st.data(), st.dictionaries(NAMES, JSON_COLUMNS.map(st.none().__or__), min_size=1, max_size=4))
def test_json_rows_read_back_equal_from_every_format(data, columns):
    written = data.draw(st.lists(st.fixed_dictionaries(columns), min_size=1, max_size=3))
    for kind in ("parquet", "avro", "json", "jsonl"):
        back = again(Json(written), kind, data.draw(st.sampled_from(COMPRESSIONS[kind])))
        assert [row for it in back for row in (it.view() if isinstance(it.view(), list) else [it.view()])] == written


@pytest.mark.parametrize(("kind", "compression"), KINDS)
def test_names_in_any_script_read_back(kind, compression):
    written = [{"имя": "a", "год": {"名前": ""}, "größe": None, "order id": 1}]
    assert rows(again(Json(written), kind, compression)) == written


def test_avro_fields_have_legal_names_that_can_be_told_apart():
    (record,) = to_avro(Json([{"имя": "a", "год": "b", "größe": 1, "order-id": 2}]), None)
    names = [field["name"] for field in json.loads(record.schema)["fields"]]
    assert names == ["_x0438_x043C_x044F", "_x0433_x043E_x0434", "gr__e", "order_id"]
    assert record.view() == {"имя": "a", "год": "b", "größe": 1, "order_id": 2}
    assert to_arrow(record).to_pylist() == rows(again(record, "avro")) == [record.view()]


def test_a_schema_with_underscores_still_takes_such_a_name():
    schema = '{"type": "record", "name": "R", "fields": [{"name": "___", "type": "string"}]}'
    assert next(to_avro(Json({"имя": "a"}), schema)).view() == {"___": "a"}


@pytest.mark.parametrize("kind", ["parquet", "avro", "json", "csv"])
def test_a_float32_has_its_shortest_digits(kind):
    payload = table(x=pa.array([0.1, 1.5], pa.float32()), y=[1, 2])
    assert rows(again(payload, kind)) == payload.view() == [{"x": 0.1, "y": 1}, {"x": 1.5, "y": 2}]


def test_narrow_floats_keep_their_digits_when_nested_or_widened():
    payload = table(x=pa.array([[0.1, None]], pa.list_(pa.float32())), half=pa.array([0.1]).cast(pa.float16()))
    assert payload.view() == [{"x": [0.1, None], "half": 0.1}]
    wider = pa.schema({"x": pa.list_(pa.float64()), "half": pa.string()})
    assert to_arrow(payload, wider).to_pylist() == [{"x": [0.1, None], "half": "0.1"}]


async def test_a_failed_write_names_the_file_the_column_and_the_row(folder_in):
    folder, payload = folder_in("file"), table(x=[[1.0], [2.0, math.nan]])
    task = folder.task("write", format="jsonl", file_name="a.jsonl")
    async with through(task) as send:
        with pytest.raises(Failed, match=r"a\.jsonl: column 'x\[1\]', row 2: nan has no form in JSON.*`convert`"):
            await send(payload)
    async with through({"convert": {"target_format": "json"}}, task) as send:
        await send(payload)
    assert folder.files() == {"a.jsonl": b'{"x":[1.0]}\n{"x":[2.0,null]}\n'}


def test_json_refuses_what_it_would_drop():
    with pytest.raises(PermanentError, match="2 columns named 'a'"):
        write(Arrow(pa.record_batch([[1], [2]], ["a", "a"])), "json")
    with pytest.raises(PermanentError, match=r"column 'at', row 2: .* has no text form"):
        write(table(at=pa.array([0, 90_000], pa.int32()).view(pa.time32("s"))), "json")


def test_the_farthest_times_have_a_text_form():
    payload = table(at=pa.array([2**63 - 1], pa.timestamp("us", "UTC")), day=pa.array([-(2**31)], pa.date32()))
    assert payload.view() == [{"at": "294247-01-10T04:00:54.775807Z", "day": "-5877641-06-23"}]


def int96(**columns):
    file = io.BytesIO()
    pyarrow.parquet.write_table(pa.table(columns), file, use_deprecated_int96_timestamps=True, store_schema=False)
    return file.getvalue()


FAR = [datetime.datetime(2024, 5, 1), None, datetime.datetime(9999, 12, 31, 23, 59, 59), datetime.datetime(1, 1, 1)]
FAR_TEXT = ["2024-05-01T00:00:00", None, "9999-12-31T23:59:59", "0001-01-01T00:00:00"]


def test_int96_times_keep_far_years_and_nanoseconds():
    content = int96(to=FAR, nested=[{"all": [it]} for it in FAR], fine=pa.array([1] * 4, pa.timestamp("ns")))
    assert rows(read(content, "a.parquet", batch_size=1)) == [
        {"to": text, "nested": {"all": [text]}, "fine": "1970-01-01T00:00:00.000000001"} for text in FAR_TEXT
    ]


def test_int96_files_with_and_without_far_years_join():
    parts = [*read(int96(to=FAR[:1]), "a.parquet"), *read(int96(to=FAR[1:]), "b.parquet")]
    assert [row["to"] for row in Arrow(to_arrow(Batch(parts, {"batch_size": 2}))).view()] == FAR_TEXT


def test_an_int96_column_that_no_timestamp_holds_is_refused():
    file = io.BytesIO()
    options = {"use_deprecated_int96_timestamps": True, "compression": "none", "use_dictionary": False}
    pyarrow.parquet.write_table(pa.table({"to": FAR[2:]}), file, store_schema=False, **options)
    midnight_of_year_1 = bytes(8) + (1721426).to_bytes(4, "little")
    with pytest.raises(PermanentError, match="column 'to', row 2: the column has both nanoseconds and years"):
        read(file.getvalue().replace(midnight_of_year_1, b"\1" + midnight_of_year_1[1:]), "a.parquet")


def test_a_parquet_page_that_lies_about_its_size_is_refused():
    file = io.BytesIO()
    pyarrow.parquet.write_table(pa.table({"x": ["a" * 2**21]}), file, compression="zstd", use_dictionary=False)
    content = file.getvalue()
    assert content[4:7] in (b"\x15\x00\x15", b"\x15\x06\x15")  # a data page, whose unpacked size follows in four bytes
    with pytest.raises(PermanentError, match="damaged"):
        read(content[:7] + long(2**27 - 1) + content[11:], "a.parquet")


def test_a_parquet_row_past_the_limit_is_refused():
    file = write(table(x=[bytes(130 * 2**20)]), "parquet", "lz4")
    with pytest.raises(PermanentError, match="a row unpacks to over 128 MiB"):
        read(file.content, "a.parquet")


ID = {"type": "record", "name": "R", "fields": [{"name": "id", "type": "long"}]}


def avro(codec, records=({"id": 42},), schema=ID):
    fastavro.writer(file := io.BytesIO(), schema, records, codec, sync_marker=b"m" * 16)
    return file.getvalue()


def long(number):
    fastavro.schemaless_writer(file := io.BytesIO(), "long", number)
    return file.getvalue()


def with_block(codec, count, packed, schema=ID):
    return avro(codec, [], schema) + long(count) + long(len(packed)) + packed + b"m" * 16


@pytest.mark.parametrize("codec", ["null", "deflate", "snappy", "bzip2", "xz", "zstandard"])
def test_every_avro_codec_is_read_and_a_cut_block_fails(codec):
    records = [{"id": number} for number in range(70)]
    content = avro(codec, records)
    assert rows(read(content, "a.avro")) == records
    for length in range(len(avro(codec, [])) + 1, len(content)):
        with pytest.raises(PermanentError, match="cut short"):
            read(content[:length], "a.avro")


@pytest.mark.parametrize(("compression", "codec"), [("zstd", "zstandard"), ("bzip2", "bzip2"), ("xz", "xz")])
def test_other_readers_take_our_avro_codecs(compression, codec):
    reader = fastavro.reader(io.BytesIO(write(Json([{"id": 42}]), "avro", compression).content))
    assert (reader.codec, list(reader)) == (codec, [{"id": 42}])


def test_fastavros_lz4_codec_is_read():
    packed = (1).to_bytes(4, "little") + pa.compress(long(42), "lz4_raw", asbytes=True)
    assert rows(read(with_block("bzip2", 1, packed).replace(b"\x0abzip2", b"\x06lz4"), "a.avro")) == [{"id": 42}]


def endless_deflate():
    packer = zlib.compressobj(wbits=-15)
    return (packer.compress(bytes(2**20)) + packer.flush(zlib.Z_FULL_FLUSH)) * 8000


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lambda: with_block("zstandard", 1, zstd.compress(bytes(2**24)) * 1000), "over 128 MiB"),
        (lambda: with_block("deflate", 1, endless_deflate()), "over 128 MiB"),
        (lambda: with_block("snappy", 1, b"\xff\xff\xff\xff\x07" + bytes(8)), "over 128 MiB"),
        (lambda: with_block("xz", 1, b"\xff\xff\xff\x7f" + bytes(8)).replace(b"\x04xz", b"\x06lz4"), "over 128 MiB"),
        (lambda: avro("null", []) + long(1) + long(2**40), "over 128 MiB"),
        (lambda: with_block("null", 2**60, b"", "null"), "counts"),
        (lambda: with_block("null", 1, b"\2\4"), "more than the 1 records"),
        (lambda: with_block("snappy", 1, b"\1\0\2" + bytes(4)), "checksum"),
        (lambda: avro("bzip2").replace(b"bzip2", b"lzo-1"), "codec 'lzo-1' is none of"),
    ],
)
def test_an_avro_block_that_lies_is_refused(content, cause):
    with pytest.raises(PermanentError, match=cause):
        read(content(), "a.avro")
